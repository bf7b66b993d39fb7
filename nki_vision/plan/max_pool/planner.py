"""From a pooling problem to a launch: share it between the cores and write out their programs."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nki_vision.hardware import INT32, LAUNCH_NS, UINT8, Target, TensorSpec
from nki_vision.plan.base import Plan, View, check_instructions, plain
from nki_vision.plan.max_pool.groups import Group, groups
from nki_vision.plan.max_pool.job import Kind
from nki_vision.plan.max_pool.passes import Problem, Schedule, best_schedule
from nki_vision.plan.max_pool.stages import check_spans
from nki_vision.plan.window import Window

_KERNELS = {
    Kind.VALUES: "max_pool.max_pool",
    Kind.INDICES: "max_pool.max_pool_with_indices",
    Kind.GRADIENT: "max_pool.max_pool_backward",
}


class Pass(NamedTuple):
    """`scratch_size` is 0 for the pass that writes the result."""

    scratch_size: int
    groups: tuple[Group, ...]


class _Work(NamedTuple):
    """A core's work: share number `share` of a schedule that starts at image `first_outer`."""

    schedule: Schedule
    share: int
    first_outer: int


def _ways_to_share(problem: Problem) -> list[list[_Work]]:
    """Cores cannot wait for each other, so they share the tiles of one pass or take whole images."""
    ways = []
    if together := best_schedule(problem, most_passes=1 if problem.cores > 1 else float("inf")):
        ways.append([_Work(together, core, 0) for core in range(problem.cores)])
    if problem.cores > 1:
        half = problem.view.outer // 2
        apart = []
        for first, count in ((half, problem.view.outer - half), (0, half))[: 1 + (half > 0)]:
            part = problem._replace(view=problem.view._replace(outer=count), cores=1)
            if schedule := best_schedule(part):
                apart.append(_Work(schedule, 0, first))
        if len(apart) == 1 + (half > 0):
            ways.append(apart)
    return ways


def _passes(problem: Problem, work: _Work, origins: list[int]) -> list[Pass]:
    _, spatial, inner = problem.view
    in_base = work.first_outer * prod(spatial) * inner
    out_base = work.first_outer * prod(window.out_len for window in problem.windows) * inner
    passes = []
    for tiling in work.schedule.tilings:
        job = tiling.job
        scratch_size = job.in_size if job.backward else job.out_size
        writes_result = job.is_first if job.backward else job.is_last
        bases = in_base if job.is_first else 0, out_base if job.is_last else 0
        passes.append(
            Pass(0 if writes_result else scratch_size, groups(tiling, work.share, bases, origins))
        )
    return passes


def _strategy(works: Sequence[_Work]) -> str:
    tilings = works[0].schedule.tilings
    names = ("scatter" if t.job.backward else "reduce" if t.reduces else "rounds" for t in tilings)
    return ", ".join(names)


@lru_cache(maxsize=128)
def plan_max_pool(
    kind: Kind, windows: tuple[Window, ...], dtype: np.dtype[Any], view: View, target: Target
) -> Plan:
    """The launch that pools `view` with one window for each spatial axis, or its gradient."""
    for window in windows:
        check_spans(window)
    problem = Problem(kind, view, windows, dtype, target.chip, target.cores)
    ways = _ways_to_share(problem)
    if not ways:
        sizes = tuple(window.size for window in windows)
        raise ValueError(
            f"a window of {sizes} over {view.spatial} fits neither SBUF nor, in several passes, "
            "HBM; use a smaller window or less padding, or split the batch over several calls."
        )
    works = min(ways, key=lambda works: max(work.schedule.score for work in works))
    counted = [work.schedule for work in works if work.share == 0]
    check_instructions(sum(tiling.instructions for each in counted for tiling in each.tilings))

    origins: list[int] = [0]
    programs: list[Any] = [_passes(problem, work, origins) for work in works]
    programs += [[]] * (target.cores - len(works))
    out_size = view.outer * prod(window.out_len for window in windows) * view.inner
    x = TensorSpec((view.outer * prod(view.spatial) * view.inner, 1), dtype)
    y = TensorSpec((out_size, 1), dtype)
    lowest = 0.0 if dtype == UINT8 else -np.inf
    if kind is Kind.GRADIENT:
        programs = [(passes[: len(passes) // 2], passes[len(passes) // 2 :]) for passes in programs]
    return Plan(
        kernel=_KERNELS[kind],
        target=target,
        inputs=(x, y) if kind is Kind.GRADIENT else (x,),
        outputs={Kind.VALUES: (y,), Kind.INDICES: (y, y._replace(dtype=INT32))}.get(kind, (x,)),
        tables=(np.array(origins, INT32).reshape(-1, 1),) if kind is Kind.INDICES else (),
        constants=plain(
            (programs, lowest) if kind is Kind.GRADIENT else (programs, out_size, lowest)
        ),
        strategy=_strategy(works),
        estimate_us=(LAUNCH_NS + max(work.schedule.ns for work in works)) / 1000,
    )
