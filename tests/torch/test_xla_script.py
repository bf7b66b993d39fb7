"""`scripts/test-xla` fails, and says why, when it cannot build its environment."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "test-xla"

pytestmark = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="needs x86-64 Linux"
)


@pytest.fixture
def run(tmp_path):
    def run(micromamba=None):
        tools = tmp_path / "bin"
        tools.mkdir()
        for name in ("bash", "cat", "dirname", "ls", "uname"):
            (tools / name).symlink_to(shutil.which(name))
        if micromamba:
            (tools / "micromamba").write_text(f"#!/bin/sh\n{micromamba}\n")
            (tools / "micromamba").chmod(0o755)
        variables = {"PATH": str(tools), "XLA_ENV": str(tmp_path / "env")}
        done = subprocess.run([SCRIPT], env=variables, capture_output=True, text=True)
        assert done.returncode == 1
        return done.stderr

    return run


def test_without_micromamba(run):
    assert "micromamba is not on PATH" in run()


def test_when_conda_forge_cannot_be_reached(run):
    assert "could not make" in run("exit 7")


def test_a_folder_of_the_users_is_not_replaced(run, tmp_path):
    (tmp_path / "env").mkdir()
    (tmp_path / "env" / "notes.txt").touch()
    errors = run("echo replaced >&2")
    assert "set XLA_ENV to a new folder" in errors and "replaced" not in errors
