"""The Neuron SDK, imported only when a call needs it."""

import importlib
import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from nki_vision.hardware import Target
from nki_vision.planning.plan import Plan
from nki_vision.planning.records import rebuilt
from nki_vision.runtime import host
from nki_vision.runtime.errors import NeuronError

INDEX = "https://pip.repos.neuron.amazonaws.com"
INSTALL = (
    f'in the nki-vision checkout, run: pip install ".[neuron]" --extra-index-url={INDEX} '
    "(for PyTorch, take the command for your chip from docs/hardware.md)"
)
OLDEST, NEWEST = (0, 5), (0, 7)

_lock = threading.RLock()
_bound_nki: ModuleType | None = None
_launches: WeakKeyDictionary[Plan, Any] = WeakKeyDictionary()


def import_nki() -> ModuleType:
    try:
        return importlib.import_module("nki")
    except ImportError as error:
        if "WRONG PACKAGE" in str(error):
            raise _unusable("the installed nki is PyPI's placeholder, not AWS's package") from error
        if error.name == "nki":
            raise _unusable(f"the Neuron SDK's nki is not installed for {sys.executable}") from None
        raise _unusable(f"nki is installed but cannot be imported ({error})") from error


def _unusable(cause: str) -> NeuronError:
    return NeuronError(
        f"{cause}. Activate a Neuron virtual environment, or {INSTALL}.\n"
        f"To run on the CPU without the SDK, set {host.BACKEND}=emulator."
    )


def release(version: str) -> tuple[int, ...]:
    """(0, 6) for "0.6.0+g1234"."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


def supported_nki() -> ModuleType:
    """`nki`, if it can compile our kernels for a device. One newer than we know may try."""
    nki = import_nki()
    version = getattr(nki, "__version__", "of unknown version")
    if release(version) < OLDEST:
        raise _unusable(
            f"nki {version} is too old: the kernels need 0.5 (Neuron SDK 2.31) or later"
        )
    if os.environ.get("NKI_SIMULATOR", "").lower() not in ("", "0", "false", "no", "off"):
        raise NeuronError(
            "NKI_SIMULATOR is set, so nki would run the kernels on the CPU and not on the device; "
            f"unset it, or set {host.BACKEND}=simulator."
        )
    return nki


def _bind() -> None:
    """Make the kernel modules, when next imported, use the `nki` that is importable now."""
    global _bound_nki
    with _lock:
        nki = import_nki()
        if nki is not _bound_nki:
            # A kernel module keeps the `nki` that it was first imported with.
            for name in list(sys.modules):
                if name.startswith("nki_vision.") and "kernels" in name.split("."):
                    del sys.modules[name]
            _launches.clear()
            _bound_nki = nki


def _imported(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def jit_function(plan: Plan) -> Any:
    """The plan's kernel, as the SDK's `nki.jit` made it."""
    _bind()
    return _imported(*plan.entry)


def sdk_launch(plan: Plan) -> Any:
    """The kernel's last argument, with each record in the class that the SDK's kernel imports."""
    _bind()
    if plan not in _launches:
        _launches[plan] = rebuilt(plan.launch, lambda cls: _imported(cls.__module__, cls.__name__))
    return _launches[plan]


def sdk_kernel(plan: Plan) -> Any:
    """The plan's kernel as the SDK launches it, on NumPy arrays or a framework's tensors."""
    supported_nki()
    # Every version takes brackets; what their absence means changes from one to the next.
    return jit_function(plan)[plan.target.cores]


def target_variables(target: Target) -> dict[str, str]:
    """Untold, nki runs `neuron-ls` at every call, and builds for trn3 if that is missing."""
    return {host.TARGET: target.chip.name, host.CORES: str(target.cores)}


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set variables for one SDK call. The SDK takes its settings in no other way."""
    with _lock:
        before = {name: os.environ.get(name) for name in variables}
        os.environ.update(variables)
        try:
            yield
        finally:
            for name, value in before.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value
