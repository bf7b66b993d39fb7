"""A Neuron host for tests: device files, and an SDK on the import path, backed by the emulator.

It follows AWS's documented interfaces and nothing more can be said for it. Child processes inherit
it. `fake_sdk_modules` holds the behaviour.
"""

import fcntl
import importlib
import json
import os
import shlex
import sys
from pathlib import Path

import pytest

from nki_vision.hardware import CHIPS
from nki_vision.runtime import host

REPOSITORY = Path(__file__).parents[2]
SDK_MODULES = ("nki", "neuronxcc", "nrtpy")
DEFAULTS = {
    "version": "0.6.0+fake",  # "placeholder" for PyPI's package, None for no nki at all
    "chip": "trn1",  # None for a host with no device
    "logical_cores": 2,
    "devices": 1,
    "compiler": True,
    "libnrt": True,
    "nrtpy": True,  # which nki needs from 0.7, and bundles until then
    "bundled_runtime": True,
    "device_clock": True,
    "events_per_run": 1,
    "fails_to_compile": (),  # names of kernel functions, as are the next two
    "crashes": (),
    "miscomputes": (),
}


class FakeSdk:
    def __init__(self, root, monkeypatch, **options):
        assert options.keys() <= DEFAULTS.keys(), f"unknown options in {options}"
        self.root, self.options, self.held = root, {**DEFAULTS, **options}, []
        self.site = root / "site"
        self._write("options.json", json.dumps(self.options))
        self._write("events.jsonl", "")
        self._write_packages()
        self._write_device()
        monkeypatch.setattr(host, "DEV", root / "dev")
        monkeypatch.setattr(host, "SYSFS", root / "sys")
        monkeypatch.syspath_prepend(self.site)
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(self.site), str(REPOSITORY)]))

    def events(self, kind):
        """What any process did: "compile", "run", "benchmark", "simulate" or "neuron-ls"."""
        events = map(json.loads, (self.root / "events.jsonl").read_text().splitlines())
        return [event for event in events if event["kind"] == kind]

    def occupy(self, *cores):
        """Hold cores as another process would; all of them by default."""
        for core in cores or range(self.options["logical_cores"]):
            self.held.append((self.root / f"core{core}").open("w"))
            fcntl.flock(self.held[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)

    def nrtpy_python(self):
        """An interpreter that has nrtpy and no nki."""
        self._write("nrtpy/nrtpy.py", self._module("fill_nrtpy"))
        path = shlex.quote(os.pathsep.join([str(self.root / "nrtpy"), str(REPOSITORY)]))
        script = f'#!/bin/sh\nPYTHONPATH={path} exec {shlex.quote(sys.executable)} "$@"\n'
        self._write("python", script).chmod(0o755)
        return str(self.root / "python")

    def close(self):
        nki = sys.modules.get("nki")
        for file in self.held + (nki.fake.held if hasattr(nki, "fake") else []):
            file.close()

    def _write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def _module(self, filler):
        return (
            f"from tests.support.fake_sdk_modules import {filler}\n"
            f"{filler}(__name__, {str(self.root)!r})\n"
        )

    def _write_packages(self):
        # Absent packages are written too, to hide a real SDK further along the path.
        missing = "raise ModuleNotFoundError(f'No module named {__name__!r}', name=__name__)"
        nki = {None: missing, "placeholder": "raise ImportError('WRONG PACKAGE. See the guide.')"}
        self._write(
            "site/nki/__init__.py", nki.get(self.options["version"], self._module("fill_nki"))
        )
        if self.options["compiler"]:
            self._write("site/neuronxcc/__init__.py", "")
            metadata = "Metadata-Version: 2.1\nName: neuronx-cc\nVersion: 2.27+fake\n"
            self._write("site/neuronx_cc-2.27+fake.dist-info/METADATA", metadata)
        self._write(
            "site/sitecustomize.py",
            "from pathlib import Path\nfrom nki_vision.runtime import host\n"
            f"root = Path({str(self.root)!r})\nhost.DEV, host.SYSFS = root / 'dev', root / 'sys'\n",
        )

    def _write_device(self):
        chip = self.options["chip"]
        for index in range(self.options["devices"] if chip else 0):
            self._write(f"dev/neuron{index}", "")
            arch_type = f"sys/neuron{index}/neuron_core0/info/architecture/arch_type"
            self._write(arch_type, f"NCv{CHIPS[chip].generation}\n")


def _take_sdk_modules():
    names = [name for name in sys.modules if name.partition(".")[0] in SDK_MODULES]
    return {name: sys.modules.pop(name) for name in names}


@pytest.fixture
def fake_sdk(tmp_path_factory, monkeypatch):
    """`fake_sdk(**options)` turns this machine into a Neuron host until the test ends.

    It clears the Neuron and NKI variables, so set any after it. A second call replaces the first.
    """
    real_modules, installed = _take_sdk_modules(), []

    def remove():
        while installed:
            installed.pop().close()
        _take_sdk_modules()
        host.devices.cache_clear()
        host.device_chip.cache_clear()
        importlib.invalidate_caches()

    def install(**options):
        remove()
        monkeypatch.setenv(host.CORES, "")  # A launch leaves it set, and this undoes that too.
        for name in [name for name in os.environ if name.startswith(("NEURON_", "NKI_"))]:
            monkeypatch.delenv(name)
        # Each child would otherwise spend a second on compiling its imports, where none are cached.
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))
        installed.append(FakeSdk(tmp_path_factory.mktemp("sdk"), monkeypatch, **options))
        return installed[0]

    yield install
    remove()
    sys.modules.update(real_modules)
