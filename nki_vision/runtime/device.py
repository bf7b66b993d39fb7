"""Run, compile and time a plan with the Neuron SDK."""

import inspect
import os
import shutil
import sysconfig
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from nki_vision.hardware import Target
from nki_vision.planning.plan import Plan
from nki_vision.runtime import child, host, sdk, stopwatch
from nki_vision.runtime.advice import NRTPY_PYTHON, explained
from nki_vision.runtime.backends import Arrays, emulated_kernel, kernel_results, sdk_arguments
from nki_vision.runtime.compile_time import warn_if_long
from nki_vision.runtime.errors import NeuronError


@contextmanager
def launching(plan: Plan) -> Iterator[None]:
    """Surround the SDK's call of a kernel for a device, on NumPy arrays or a framework's tensors.

    It warns of a long compile, names the chip and the cores, and explains the SDK's errors.
    """
    warn_if_long(plan)
    if plan.target.chip.max_cores > 1:
        # It stays set: a framework compiles the graph later, and must take the kernel's cores.
        os.environ[host.CORES] = str(plan.target.cores)
    with sdk.environment(sdk.target_variables(plan.target)), explained(f"Running {plan.kernel}"):
        yield


def run(plan: Plan, arrays: Sequence[np.ndarray]) -> Arrays:
    """Compile and run. The SDK compiles anew at every such call, so it must never be timed."""
    with sdk.environment(_variables(plan.target)), launching(plan):
        outputs = sdk.sdk_kernel(plan)(*sdk_arguments(plan, arrays))
    return kernel_results(plan, outputs)


def _variables(target: Target) -> dict[str, str]:
    return {
        **sdk.target_variables(target),
        # Take one free core rather than all, which leaves the others to a timing process.
        # NEURON_RT_VISIBLE_CORES, if the user has set it, overrides this.
        "NEURON_RT_NUM_CORES": os.environ.get("NEURON_RT_NUM_CORES") or "1",
        # nki runs neuronx-cc by name, and this interpreter's environment may not be activated.
        "PATH": os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")]),
    }


@contextmanager
def compiled(plan: Plan) -> Iterator[Path]:
    """The plan's NEFF, until the block ends. This needs a compiler but no free core or device.

    nki has no compile-only call. It keeps the NEFF of an ordinary call, even of one that cannot
    run, in an empty directory that was named before nki was imported.
    """
    sdk.supported_nki()
    warn_if_long(plan)
    with tempfile.TemporaryDirectory(prefix="nki-vision-") as directory:
        neff = Path(directory, "kernel.neff")
        variables = {**_variables(plan.target), "NKI_ARTIFACTS_DIR": directory}
        with explained(f"Compiling {plan.kernel}"):
            try:
                list(child.stream(_call_once, (plan,), variables))
            except ChildProcessError:
                if not neff.exists():
                    raise
            neff.stat()
        yield neff


def _call_once(plan: Plan) -> Iterator[None]:
    zeros = [np.zeros(spec.shape, spec.dtype) for spec in plan.inputs]
    sdk.sdk_kernel(plan)(*sdk_arguments(plan, zeros))
    yield


def measure(
    plan: Plan, arrays: Sequence[np.ndarray], warmup: int, iters: int
) -> tuple[Arrays, np.ndarray]:
    """Compile once and run `warmup + iters` times.

    Returns the outputs, and the device's durations in µs with one row for each iteration.
    """
    python = os.environ.get(NRTPY_PYTHON)
    if python and not shutil.which(python):
        raise NeuronError(
            f"{NRTPY_PYTHON}={python!r} is not a program; set it to the bin/python of the "
            "virtual environment that has nrtpy, or unset it."
        )
    names = inspect.signature(emulated_kernel(plan)).parameters
    inputs = {
        name: (value.tobytes(), value.dtype.name)
        for name, value in zip(names, sdk_arguments(plan, arrays))
        if isinstance(value, np.ndarray)
    }
    with compiled(plan) as neff, explained(f"Timing {plan.kernel}"):
        outputs, durations_ms = _time(plan.target, python, (str(neff), inputs, warmup, iters))
    if not durations_ms or len(durations_ms) % iters:
        raise NeuronError(
            f"the device reported {len(durations_ms)} durations for {iters} runs of {plan.kernel}, "
            "so its trace lost events; time fewer iterations."
        )
    return _outputs(plan, outputs), 1000 * np.reshape(durations_ms, (iters, -1))


def _time(target: Target, python: str | None, job: tuple[Any, ...]) -> stopwatch.Timing:
    if python:
        (timing,) = child.stream(stopwatch.time_neff, ("nrtpy", *job), _variables(target), python)
    else:
        # In this process, which may own the only core that it is allowed to use.
        with sdk.environment(_variables(target)):
            (timing,) = stopwatch.time_neff("nki.runtime", *job)
    return timing


def _outputs(plan: Plan, by_name: dict[str, bytes]) -> Arrays:
    names = [f"output_{index}" for index in range(len(plan.outputs))]
    if len(names) == len(by_name) == 1:
        names = list(by_name)
    if set(names) != set(by_name):
        raise NeuronError(
            f"the NEFF of {plan.kernel} has outputs {sorted(by_name)}, where {names} were "
            "expected. Please report this, with the output of `nki-vision doctor`."
        )
    flat = [np.frombuffer(by_name[name], spec.dtype) for name, spec in zip(names, plan.outputs)]
    return kernel_results(plan, [array.copy() for array in flat])
