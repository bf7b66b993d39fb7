"""The command group, and the one place where errors become a line and an exit status."""

from collections.abc import Sequence

import click

from nki_vision.cli.bench import bench
from nki_vision.cli.demo import demo
from nki_vision.cli.doctor import doctor
from nki_vision.cli.output import reason, say
from nki_vision.cli.resize import resize
from nki_vision.runtime import NeuronError


@click.group(
    commands=[bench, demo, doctor, resize],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="nki-vision")
def app() -> None:
    """Pooling and resize kernels for AWS Trainium and Inferentia."""


def run(arguments: Sequence[str]) -> int:
    """Run a command and return its exit status: 1 if it failed, 2 for wrong usage."""
    try:
        return app.main(list(arguments) or ["--help"], "nki-vision", standalone_mode=False) or 0
    except click.ClickException as error:
        message, status = error.format_message(), error.exit_code
    except click.Abort:
        message, status = "interrupted.", 130
    except NeuronError as error:  # The SDK's own words may follow, on lines of their own.
        click.echo(f"nki-vision: {error}", err=True)
        return 1
    except (ValueError, TypeError, OSError, MemoryError) as error:
        message, status = f"{reason(error)}.", 1
    say(f"nki-vision: {message}", err=True)
    return status
