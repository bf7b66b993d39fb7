"""What `nki-vision doctor` reports. Trouble comes back as data, never as an exception."""

import os
import platform
from collections.abc import Callable, Iterator, Sequence
from importlib import metadata
from importlib.util import find_spec
from typing import Protocol

from nki_vision.hardware import Target
from nki_vision.planning.plan import Plan
from nki_vision.runtime import advice, child, device, host, sdk
from nki_vision.runtime.errors import NeuronError
from nki_vision.runtime.probes import LAUNCH, Outcome

PACKAGES = (
    *("nki-vision", "neuronx-cc", "nrtpy", "torch-neuronx", "libtorch_neuronx_lite", "torch-xla"),
    *("torch", "numpy", "ml_dtypes"),
)
COMPILERS = {"0.5": "2.26", "0.6": "2.27", "0.7": "2.28"}  # neuronx-cc, by the release of nki
# By name: a report is pasted in public, and other variables may hold addresses or keys.
VARIABLES = (
    host.BACKEND,
    host.TARGET,
    host.CORES,
    advice.NRTPY_PYTHON,
    "NEURON_RT_VISIBLE_CORES",
    "NEURON_RT_NUM_CORES",
    host.COMPILER_FLAGS,
    "NKI_SIMULATOR",
    "NKI_ARTIFACTS_DIR",
    "NKI_COMPILER_FRONTEND",
)


class Check(Protocol):
    """A probe, or a real call."""

    def outcome(self, target: Target) -> Outcome:
        """Run on the current backend."""


def summary() -> dict[str, str]:
    """The backend, the target and the version of nki."""
    return {
        "backend": _answer(host.current_backend),
        "target": _answer(_target),
        "nki": _answer(_nki_version),
    }


def host_facts() -> dict[str, str]:
    """Label to text."""
    return {
        **summary(),
        "devices": _answer(_devices),
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: _installed(name) for name in PACKAGES},
        **{name: os.environ[name] for name in VARIABLES if name in os.environ},
    }


def install_problems() -> list[str]:
    """What AWS's manifest (`src/helperscripts/n2-manifest.json`) does not list together."""
    nki = ".".join(map(str, sdk.release(_installed("nki"))))
    compiler, needed = _installed("neuronx-cc"), COMPILERS.get(nki)
    problems = []
    if needed and sdk.release(compiler) not in ((), sdk.release(needed)):
        problems.append(f"nki {nki} goes with neuronx-cc {needed}, not {compiler}")
    if sdk.release(_installed("torch-neuronx")) > (2, 9) and _answer(_devices).endswith("trn1"):
        problems.append("torch-neuronx after 2.9 is for trn2 and trn3, and not for this chip")
    return problems


def _answer(question: Callable[[], str]) -> str:
    try:
        return question()
    except Exception as error:
        return f"error: {_describe(error)}"


def _describe(error: Exception) -> str:
    ours = isinstance(error, (NeuronError, ValueError))
    return str(error) if ours else f"{type(error).__name__}: {error}"


def _target() -> str:
    target = host.configured_target()
    return f"{target.chip.name}, {'2 cores' if target.cores == 2 else '1 core'}"


def _devices() -> str:
    chip = host.device_chip()
    return f"{len(host.devices())} × {chip.name}" if chip else "none"


def _installed(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _nki_version() -> str:
    if host.current_backend() == "emulator":  # which has no reason to import it
        return _installed("nki")
    version = str(getattr(sdk.import_nki(), "__version__", "unknown"))
    if sdk.release(version) > sdk.NEWEST:
        return f"{version} (newer than any that this release was written for)"
    return version


def backend_problem() -> str | None:
    """Why the current backend cannot run a kernel, if it cannot. This claims no core for good."""
    (outcome,) = run_checks([LAUNCH])
    return outcome.detail or None


def run_checks(checks: Sequence[Check]) -> Iterator[Outcome]:
    """One outcome for each check, on the current backend. Only a device settles anything."""
    return _isolated(checks) if _answer(host.current_backend) == "device" else _outcomes(checks)


def _outcomes(checks: Sequence[Check]) -> Iterator[Outcome]:
    for check in checks:
        try:
            outcome = check.outcome(host.configured_target())
        except Exception as error:
            outcome = Outcome("error", _describe(error))
        yield outcome


def _isolated(checks: Sequence[Check]) -> Iterator[Outcome]:
    """Run in a child, and go on in another if a check brings the Neuron runtime down."""
    waiting = list(checks)
    while waiting:
        failure = "it gave no answer"
        try:
            for outcome in child.stream(_outcomes, (waiting,), {host.BACKEND: "device"}):
                waiting.pop(0)
                yield outcome
        except OSError as error:
            failure = str(error)
        if waiting:
            waiting.pop(0)
            yield Outcome("error", f"its process ended: {failure}")


def has_compiler() -> bool:
    """PyPI's placeholder for neuronx-cc has no module."""
    return find_spec("neuronxcc") is not None


def compile_problem(plan: Plan) -> str | None:
    """Why `plan` does not compile to a NEFF, if it does not. No device is needed."""
    try:
        with device.compiled(plan):
            return None
    except Exception as error:
        return _describe(error)
