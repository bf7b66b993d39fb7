"""PyTorch is optional."""

import subprocess
import sys


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_the_package_does_not_import_pytorch():
    done = python("import sys, nki_vision; nki_vision.interpolate; print('torch' in sys.modules)")
    assert done.stdout == "False\n", done.stderr


def test_without_pytorch_the_error_names_the_extra():
    done = python("import sys; sys.modules['torch'] = None; import nki_vision.torch")
    assert done.stderr.splitlines()[-1].startswith("ModuleNotFoundError")
    assert 'pip install "nki-vision[torch]"' in done.stderr
