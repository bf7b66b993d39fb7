import subprocess
import sys
from pathlib import Path


def test_python_m_runs_the_command_and_passes_on_its_status():
    command = [sys.executable, "-m", "nki_vision.cli", "resize"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, "nki-vision: Missing argument 'IN'.\n")


def test_no_command_shows_the_commands(cli):
    done = cli("")
    assert done.status == 0
    assert all(name in done.out for name in ("bench", "demo", "doctor", "resize"))
