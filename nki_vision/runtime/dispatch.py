"""Send a plan to the current backend, or to whoever is profiling or timing the call."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

import numpy as np

from nki_vision.hardware import Target
from nki_vision.planning.plan import Plan
from nki_vision.runtime import device, host
from nki_vision.runtime.backends import Arrays, Runner, emulate, simulate

T = TypeVar("T")

RUNNERS: dict[str, Runner] = {"emulator": emulate, "simulator": simulate, "device": device.run}

_target: ContextVar[Target | None] = ContextVar("target", default=None)
_runner: ContextVar[Runner | None] = ContextVar("runner", default=None)
_recordings: ContextVar[tuple[list[Plan], ...]] = ContextVar("recordings", default=())


def current_target() -> Target:
    """The chip and cores to plan for: those being profiled, else the environment's."""
    return _target.get() or host.configured_target()


def launch(plan: Plan, arrays: Sequence[np.ndarray]) -> Arrays:
    """Run `plan` on arrays in storage order, and return arrays shaped as `plan.outputs`."""
    runner = _runner.get() or RUNNERS[host.current_backend()]
    for plans in _recordings.get():
        plans.append(plan)
    return runner(plan, arrays)


@contextmanager
def recording() -> Iterator[list[Plan]]:
    """Collect the plans that this thread launches inside the block."""
    plans: list[Plan] = []
    with _setting(_recordings, (*_recordings.get(), plans)):
        yield plans


def diverted(runner: Runner) -> AbstractContextManager[None]:
    """Hand the block's launches to `runner` instead of the backend."""
    return _setting(_runner, runner)


def is_diverted() -> bool:
    """Whether this thread's launches are being priced or timed."""
    return _runner.get() is not None


@contextmanager
def dry_run(target: Target) -> Iterator[list[Plan]]:
    """Plan the block's calls for `target` and launch nothing; their results are zeros."""
    plans: list[Plan] = []
    with _setting(_target, target), diverted(_zeros), _setting(_recordings, (plans,)):
        yield plans


def _zeros(plan: Plan, arrays: Sequence[np.ndarray]) -> Arrays:
    # Fresh zeros take no memory until they are touched.
    return tuple(np.zeros(spec.shape, spec.dtype) for spec in plan.outputs)


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
