"""The set-up scripts, against an environment whose `python` records what it is asked to run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# Questions about the environment go to a real Python that sees only `site`; commands are logged.
PYTHON = """#!/bin/bash
case "$1 $2" in
"-m pip")
    echo "pip ${*: -1}" $(sort "$6") >>"$VIRTUAL_ENV/log"
    [ ! -e "$VIRTUAL_ENV/offline" ] || exit 1
    name=${*: -1}; name=${name/.\\[test\\]/nki_vision}; name=${name%==*}
    mkdir -p "$VIRTUAL_ENV/site/$name-1.dist-info"
    printf 'Name: %s\\nVersion: 1\\n' "$name" >"$VIRTUAL_ENV/site/$name-1.dist-info/METADATA" ;;
-m*) printf '%s|' "${@:2}" "$PWD" >>"$VIRTUAL_ENV/log"; echo >>"$VIRTUAL_ENV/log" ;;
*) [ "$1" != -I ] || shift; PYTHONPATH=$VIRTUAL_ENV/site exec "$REAL_PYTHON" -S "$@" ;;
esac
"""


class Machine:
    def __init__(self, folder):
        self.cwd, self.checkout, self.env = folder, folder / "my checkout", folder / "my env"
        shutil.copytree(ROOT / "scripts", self.checkout / "scripts")
        shutil.copy(ROOT / "pyproject.toml", self.checkout)
        (self.env / "bin").mkdir(parents=True)
        (self.env / "bin/python").write_text(PYTHON)
        (self.env / "bin/python").chmod(0o755)
        self.give(pip="24")

    def give(self, **versions):
        for name, version in versions.items():
            folder = self.env / "site" / f"{name}-{version}.dist-info"
            folder.mkdir(parents=True)
            (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")

    def run(self, script, *args, status=0):
        """The commands that the script gave."""
        (self.env / "log").write_text("")
        done = subprocess.run(
            [f"my checkout/scripts/{script}", *args],
            cwd=self.cwd,
            env={**os.environ, "VIRTUAL_ENV": str(self.env), "REAL_PYTHON": sys.executable},
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stderr
        return (self.env / "log").read_text().splitlines()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_set_up_uses_the_active_environment_and_happens_once(machine):
    demo = f"nki_vision.cli|demo|-o|a b.png|{machine.cwd}|"
    assert machine.run("demo", "-o", "a b.png") == ["pip .[test]", demo]
    assert machine.run("demo", "-o", "a b.png") == [demo]
    assert not (machine.checkout / ".venv").exists()
    (machine.checkout / "pyproject.toml").write_text("# changed")
    assert machine.run("demo")[0] == "pip .[test]"


def test_a_failed_install_stops_the_script_and_is_tried_again(machine):
    (machine.env / "offline").touch()
    assert machine.run("demo", status=1) == machine.run("demo", status=1) == ["pip .[test]"]


@pytest.mark.parametrize("args", [["-m", "numeric"], ["-x", "-mperf"]])
def test_numeric_and_perf_install_no_pytorch(machine, args):
    pytest_line = "|".join(["pytest", *args, f"{machine.checkout}|"])
    assert machine.run("test", *args) == ["pip .[test]", pytest_line]


@pytest.mark.parametrize("args", [[], ["-m", "not perf"]])
def test_other_runs_install_pytorch(machine, args):
    assert machine.run("test", *args)[1:3] == ["pip torch==2.13.0", "pip transformers torch==1"]


def test_an_installed_sdk_and_pytorch_are_pinned(machine):
    machine.give(torch="2.9.0", nki="0.5.0", neuronx_cc="2.26", numpy="1.26.4", rich="12")
    pins = "neuronx_cc==2.26 nki==0.5.0 numpy==1.26.4 torch==2.9.0"
    wanted = ".[test]", "transformers", "accelerate"
    assert machine.run("test")[:-1] == [f"pip {name} {pins}" for name in wanted]
