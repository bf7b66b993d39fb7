"""The `nki-vision` command. Importing this package needs none of the `cli` extra."""

import sys
from importlib.util import find_spec

_EXTRA = ("click", "rich", "PIL", "tifffile", "matplotlib")


def main() -> None:
    """Run the command line, or say what to install first."""
    missing = [name for name in _EXTRA if find_spec(name) is None]
    if missing:
        sys.exit(
            f"nki-vision: the command needs the `cli` extra ({', '.join(missing)} not found); "
            "run `pip install '.[cli]'` in the nki-vision checkout."
        )
    from nki_vision.cli.app import run

    sys.exit(run(sys.argv[1:]))
