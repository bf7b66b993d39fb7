"""The latency of a call: measured on a device, modelled anywhere else."""

import inspect
import os
import shutil
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from nki_vision.planning.plan import Plan
from nki_vision.runtime import backends, child, device, host, sdk, stopwatch
from nki_vision.runtime.advice import NRTPY_PYTHON, explained
from nki_vision.runtime.backends import Arrays, price
from nki_vision.runtime.dispatch import diverted, recording
from nki_vision.runtime.errors import NeuronError

T = TypeVar("T")


@dataclass(frozen=True)
class Latency:
    """`source` is "measured" or "modelled". The model gives one duration, a device one a run."""

    source: str
    durations_us: tuple[float, ...] = field(repr=False)

    def get_latency_percentile(self, percentile: float) -> float:
        """In microseconds."""
        if not 0 <= percentile <= 100:
            raise ValueError(f"percentile={percentile!r} is out of range; pass 0 to 100.")
        return float(np.percentile(self.durations_us, percentile))


def timed(call: Callable[[], T], warmup: int, iters: int) -> tuple[T, Latency]:
    """Make `call` once, and return its result and the latency of its launches together."""
    if host.current_backend() != "device":
        with recording() as plans:
            result = call()
        return result, Latency("modelled", (sum(price(plan).latency_us for plan in plans),))
    totals_us = np.zeros(iters)

    def measure(plan: Plan, arrays: Sequence[np.ndarray]) -> Arrays:
        outputs, durations_us = _measure(plan, arrays, warmup, iters)
        totals_us[:] += durations_us
        return outputs

    with diverted(measure):
        result = call()
    return result, Latency("measured", tuple(totals_us.tolist()))


def _measure(
    plan: Plan, arrays: Sequence[np.ndarray], warmup: int, iters: int
) -> tuple[Arrays, np.ndarray]:
    """Compile once and run `warmup + iters` times. Returns the outputs, and each run's µs."""
    python = os.environ.get(NRTPY_PYTHON)
    if python and not shutil.which(python):
        raise NeuronError(
            f"{NRTPY_PYTHON}={python!r} is not a program; set it to the bin/python of the "
            "virtual environment that has nrtpy, or unset it."
        )
    names = inspect.signature(backends.emulated_kernel(plan)).parameters
    inputs = {
        name: (value.tobytes(), value.dtype.name)
        for name, value in zip(names, backends.sdk_arguments(plan, arrays))
        if isinstance(value, np.ndarray)
    }
    with device.compiled(plan) as neff, explained(f"Timing {plan.kernel}"):
        job, variables = (str(neff), inputs, warmup, iters), device.variables(plan.target)
        if python:
            (timing,) = child.stream(stopwatch.time_neff, ("nrtpy", *job), variables, python)
        else:  # In this process, which may own the only core that it is allowed to use.
            with sdk.environment(variables):
                (timing,) = stopwatch.time_neff("nki.runtime", *job)
    outputs, durations_ms = timing
    if not durations_ms or len(durations_ms) % iters:
        raise NeuronError(
            f"the device reported {len(durations_ms)} durations for {iters} runs of {plan.kernel}, "
            "so its trace lost events; time fewer iterations."
        )
    if len(durations_ms) > iters:
        warnings.warn(
            f"the device reported {len(durations_ms) // iters} durations for each run of "
            f"{plan.kernel}. They are added, which overstates the latency if they overlap.",
            stacklevel=1,
        )
    return _outputs(plan, outputs), 1000 * np.reshape(durations_ms, (iters, -1)).sum(axis=1)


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
    return backends.kernel_results(plan, [array.copy() for array in flat])
