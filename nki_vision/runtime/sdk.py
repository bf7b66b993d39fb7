"""The Neuron SDK, imported only when a call needs it."""

import importlib
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from nki_vision.hardware import Target
from nki_vision.plan.base import Plan
from nki_vision.runtime import host
from nki_vision.runtime.errors import NeuronError

KERNELS = "nki_vision.kernels"
INSTALL = (
    'pip install --upgrade "nki>=0.5" "neuronx-cc>=2.26,<3" '
    "--extra-index-url=https://pip.repos.neuron.amazonaws.com"
)

_lock = threading.RLock()
_bound_nki: ModuleType | None = None


def import_nki() -> ModuleType:
    try:
        return importlib.import_module("nki")
    except ImportError as error:
        if "WRONG PACKAGE" in str(error):
            cause = "the installed nki is PyPI's placeholder, not AWS's package"
        elif error.name == "nki":
            cause = f"the Neuron SDK's nki package is not installed for {sys.executable}"
        else:
            cause = f"nki is installed but cannot be imported ({error})"
        raise NeuronError(
            f"{cause}. Activate a Neuron virtual environment, or run: {INSTALL}\n"
            f"To run on the CPU without the SDK, set {host.BACKEND}=emulator."
        ) from error


def jit_function(plan: Plan) -> Any:
    """The plan's kernel, bound to the `nki` that is importable now."""
    global _bound_nki
    module, _, function = plan.kernel.rpartition(".")
    with _lock:
        nki = import_nki()
        if nki is not _bound_nki:
            # A kernel module keeps the `nki` that it was first imported with.
            for name in [name for name in sys.modules if f"{name}.".startswith(f"{KERNELS}.")]:
                del sys.modules[name]
            _bound_nki = nki
        return getattr(importlib.import_module(f"{KERNELS}.{module}"), function)


def with_cores(kernel: Any, target: Target) -> Any:
    return kernel[target.cores] if target.cores > 1 else kernel


def target_variables(target: Target) -> dict[str, str]:
    """The settings that make the SDK build for `target` rather than for its own defaults."""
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
