"""Choosing the backend, the chip and the cores."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

from nki_vision import runtime
from nki_vision.hardware import TRN1, TRN2, TRN3, Target
from nki_vision.runtime import child, host, stopwatch
from tests.runtime.calls import assert_pooled, pool


def test_a_laptop_emulates_trn1():
    assert runtime.current_backend() == "emulator"
    assert runtime.current_target() == Target(TRN1, 1)


@pytest.mark.parametrize(
    ("chip", "target"),
    [("inf2", Target(TRN1, 1)), ("trn2", Target(TRN2, 2)), ("trn3", Target(TRN3, 2))],
)
def test_a_neuron_host_uses_its_device_and_the_runtimes_default_cores(fake_sdk, chip, target):
    fake_sdk(chip=chip)
    assert runtime.current_backend() == "device"
    assert runtime.current_target() == target


def test_settings_outrank_the_device_and_are_read_at_each_call(fake_sdk, monkeypatch):
    fake_sdk(chip="trn2")
    assert runtime.current_target() == Target(TRN2, 2)
    monkeypatch.setenv(host.BACKEND, "emulator")
    monkeypatch.setenv(host.TARGET, "gen4")
    monkeypatch.setenv(host.CORES, "1")
    assert runtime.current_backend() == "emulator"
    assert runtime.current_target() == Target(TRN3, 1)


@pytest.mark.parametrize(
    ("name", "value", "way_out"),
    [
        (host.BACKEND, "gpu", "emulator, simulator, device"),
        (host.TARGET, "inf1", "trn1, trn1n, inf2"),
        (host.CORES, "4", "1 or 2"),
        (host.CORES, "2", "trn1 runs a kernel on one; unset it"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, name, value, way_out):
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=f"{name}='?{value}.*{way_out}"):
        pool()


@pytest.mark.parametrize("arch", ["NCv1", None])
def test_an_unknown_chip_is_not_taken_for_trn1(fake_sdk, monkeypatch, arch):
    (path,) = fake_sdk(chip="trn2").root.rglob("arch_type")
    path.write_text(arch) if arch else path.unlink()
    with pytest.raises(runtime.NeuronError, match=f"{arch or 'not name'}.*{host.TARGET}"):
        runtime.current_target()
    monkeypatch.setenv(host.TARGET, "trn2")
    assert runtime.current_target() == Target(TRN2, 2)


def test_the_devices_are_looked_for_once(fake_sdk, monkeypatch):
    fake_sdk(chip="trn2", devices=16)
    searched, glob = [], Path.glob

    def spy(folder, pattern, **options):
        searched.append(folder)
        return glob(folder, pattern, **options)

    monkeypatch.setattr(Path, "glob", spy)
    for _ in range(3):
        assert_pooled(pool())
    assert (searched.count(host.DEV), searched.count(host.SYSFS)) == (1, 1)


def test_recordings_nest_and_end():
    with runtime.recording() as outer:
        pool()
        with runtime.recording() as inner:
            pool()
    pool()
    assert (len(outer), len(inner)) == (2, 1)


def test_emulating_imports_neither_the_sdk_nor_torch(fake_sdk):
    fake_sdk(chip=None)
    code = (
        "import sys, nki_vision.testing; from tests.runtime.calls import pool; pool();"
        "assert not {'nki', 'torch'} & set(sys.modules); import nki"
    )
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ)


@pytest.mark.parametrize("module", [child, stopwatch])
def test_what_runs_beside_nrtpy_needs_only_numpy(module):
    imported = set()
    for node in ast.walk(ast.parse(Path(module.__file__).read_text())):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            imported.add((getattr(node, "module", None) or node.names[0].name).partition(".")[0])
    assert imported - sys.stdlib_module_names <= {"numpy"}
