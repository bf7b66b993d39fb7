"""Run the device tests against a fake of each PyTorch stack."""

import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch", minversion="2.10", reason="the fakes need PyTorch 2.10")


@pytest.mark.parametrize(
    ("stack", "chip", "version", "cores"),
    [("xla", "trn1", "0.5.0", 1), ("neuron", "trn2", "0.7.0", 2)],
)
def test_device_tests_pass(stack, chip, version, cores, fake_sdk, monkeypatch):
    sdk = fake_sdk(chip=chip, version=version)
    monkeypatch.setenv("FAKE_STACK", stack)
    tests = Path(__file__).with_name("test_device.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.torch.fake_stack", str(tests)]
    done = subprocess.run([*command, "-p", "no:cacheprovider"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert " passed, 1 skipped" in done.stdout, "only the other stack's test may be skipped"
    assert {(each["chip"], each["cores"]) for each in sdk.events("compile")} == {(chip, cores)}
