"""Run the device tests against fakes of the two stacks that cannot be had without a device."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch", minversion="2.10", reason="the fakes need PyTorch 2.10")

from torch import Tensor

from nki_vision.torch.ops import stacks


@pytest.mark.parametrize(
    ("stack", "tests", "chip", "version", "cores"),
    [
        ("native", "test_device.py", "trn2", "0.7.0", 2),
        ("lite", "test_lite.py", "trn1", "0.6.0", 1),
    ],
)
def test_device_tests_pass(stack, tests, chip, version, cores, fake_sdk, monkeypatch):
    sdk = fake_sdk(chip=chip, version=version)
    monkeypatch.setenv("FAKE_STACK", stack)
    options = "-q", "-p", "tests.torch.fake_stack", "-p", "no:cacheprovider", "-k", "not xla"
    command = [sys.executable, "-m", "pytest", *options, str(Path(__file__).with_name(tests))]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"\d passed", done.stdout) and "skipped" not in done.stdout
    assert {(each["chip"], each["cores"]) for each in sdk.events("compile")} == {(chip, cores)}
    assert sdk.events("neuron-ls") == []


def negate(x: Tensor) -> Tensor:
    return -x


def test_the_lite_library_may_be_imported_after_us(tmp_path, monkeypatch):
    (tmp_path / "libtorch_neuronx_lite.py").write_text("raise SystemExit('imported too early')")
    monkeypatch.syspath_prepend(tmp_path)
    assert "nki_vision_lite_" in repr(stacks.neuron_op("negate", negate, negate))


def test_the_lite_ops_are_renamed_when_a_kernel_changes(tmp_path, monkeypatch):
    (tmp_path / "kernels").mkdir()
    monkeypatch.setattr(stacks, "__file__", str(tmp_path / "torch" / "ops" / "stacks.py"))
    names = []
    for source in ("tile = 128", "tile = 512", "tile = 128"):
        (tmp_path / "kernels" / "pool.py").write_text(source)
        names.append(stacks._lite_namespace.__wrapped__())
    assert names[0] == names[2] != names[1]
