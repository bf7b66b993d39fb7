"""pytest on a device: its header, what runs by default, and what counts as passed."""

import os
import subprocess
import sys

import pytest

from tests.support.fake_sdk import REPOSITORY

SUITE = """
import pytest
from nki_vision.bench.real_calls import real_call
from tests.runtime.calls import pool
from tests.support.device_run import on_device
from tests.support.targets import emulating

CALL = real_call("max_pool2d", (2, 3, 8, 10), kernel_size=2)
TIMES = [on_device(CALL, 1, name="once"), on_device(CALL, 2, name="twice")]

@pytest.mark.numeric
@pytest.mark.parametrize("times", TIMES)
def test_listed(times):
    for _ in range(times):
        pool()

@pytest.mark.numeric
def test_unlisted():
    pool()

@pytest.mark.numeric
def test_forces_the_emulator():
    pool()
    with emulating("trn2", 2):
        pool()

@pytest.mark.numeric
def test_launches_nothing():
    assert CALL

def test_unmarked():
    pool()
"""


@pytest.fixture
def run_suite(tmp_path):
    """The exit status and the output of pytest, and each test's outcome."""
    (tmp_path / "test_suite.py").write_text(SUITE)

    def run(*flags):
        command = [sys.executable, "-m", "pytest", "-v", "-p", "tests.support.device_run", *flags]
        env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200"}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        lines = [
            line.split() for line in done.stdout.splitlines() if "test_suite.py::" in line[:15]
        ]
        outcomes = {words[0].partition("::test_")[2]: words[1] for words in lines}
        return done.returncode, done.stdout + done.stderr, outcomes

    return run


def test_by_default_only_listed_calls_reach_the_device(fake_sdk, run_suite):
    sdk = fake_sdk(chip="trn2")
    _, output, outcomes = run_suite()
    assert "device (latency is measured); chip trn2, 2 cores; SDK: nki 0.6.0" in output
    assert "2 launches on the device, about 1 min of compiling; --exhaustive runs 3 more" in output
    assert outcomes == {"listed[once]": "PASSED", "listed[twice]": "FAILED", "unmarked": "PASSED"}
    assert len(sdk.events("compile")) == 3


def test_exhaustive_runs_the_rest_and_only_the_device_counts(fake_sdk, run_suite):
    fake_sdk()
    status, output, outcomes = run_suite("--require-device", "--exhaustive", "-k", "not twice")
    assert status == 0 and "about 4 launches" in output
    assert outcomes == {
        **dict.fromkeys(["listed[once]", "unlisted", "unmarked"], "PASSED"),
        **dict.fromkeys(["forces_the_emulator", "launches_nothing"], "SKIPPED"),
    }


def test_off_a_device_everything_runs(run_suite):
    status, output, outcomes = run_suite("-k", "not twice")
    assert (status, list(outcomes.values())) == (0, ["PASSED"] * 5)
    assert "backend emulator (latency is modelled)" in output and "launches on" not in output


@pytest.mark.parametrize(
    ("options", "message"),
    [({"chip": None}, "the backend is emulator"), ({"version": "0.3.0"}, "nki 0.3.0 is too old")],
)
def test_require_device_stops_a_run_that_would_not_use_one(fake_sdk, options, message):
    fake_sdk(**options)
    command = [sys.executable, "-m", "pytest", "--require-device", __file__]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert f"--require-device: {message}" in done.stderr
