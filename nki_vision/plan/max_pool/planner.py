"""From a pooling problem to a launch: share it between the cores and write out their programs."""

from collections.abc import Sequence
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np

from nki_vision.hardware import INT32, LAUNCH_NS, UINT8, Target, TensorSpec
from nki_vision.plan.common.cache import cached_plans
from nki_vision.plan.common.limits import SizeLimitError, check_instructions
from nki_vision.plan.common.plan import Plan, View
from nki_vision.plan.max_pool.groups import Group, groups
from nki_vision.plan.max_pool.job import Kind
from nki_vision.plan.max_pool.passes import Half, Problem, Schedule, best_schedule
from nki_vision.plan.max_pool.stages import check_spans
from nki_vision.plan.window import Window

_KERNELS = {
    Kind.VALUES: "max_pool.kernel.max_pool",
    Kind.INDICES: "max_pool.kernel.max_pool_with_indices",
    Kind.GRADIENT: "max_pool.kernel.max_pool_backward",
}


class Pass(NamedTuple):
    """The sizes of the scratch that a pass writes: 0 if it writes the result, or has no heats.

    `widens` says that its gradients are sums, and so float32 on chip.
    """

    scratch_size: int
    heats_size: int
    widens: bool
    groups: tuple[Group, ...]


def _halves(problem: Problem, axis: int, to_beat: float) -> list[Schedule]:
    schedules = []
    for is_second in (True, False):
        half = problem._replace(cores=1, half=Half(axis, is_second))
        if (schedule := best_schedule(half, to_beat)) is None:
            return []
        schedules.append(schedule)
    return schedules


def _score(schedules: Sequence[Schedule]) -> float:
    return max((schedule.score for schedule in schedules), default=inf)


def _schedules(problem: Problem) -> list[Schedule]:
    """One schedule whose tiles the cores share, or one for each core's half. Empty if none fits."""
    best = list(filter(None, [best_schedule(problem)]))
    if problem.cores == 1:
        return best
    for axis in (0, 1) if problem.view.outer % 2 else (0,):
        best = _halves(problem, axis, _score(best)) or best
    # The last resort, for one long window say, leaves the second core idle.
    alone = best_schedule(problem._replace(cores=1), _score(best))
    return [alone, Schedule(())] if alone else best


def _passes(schedule: Schedule, core: int, origins: list[int]) -> list[Pass]:
    passes = []
    for tiling in schedule.tilings:
        job = tiling.job
        size, is_result = (
            (job.in_size, job.is_first) if job.backward else (job.out_size, job.is_last)
        )
        heats_size = max(1, job.heats_size) * job.saves_heats
        passes.append(
            Pass(0 if is_result else size, heats_size, job.overlaps, groups(tiling, core, origins))
        )
    return passes


def _strategy(schedule: Schedule) -> str:
    return ", ".join("reduce" if each.reduces else each.job.kind.value for each in schedule.tilings)


@cached_plans
def plan_max_pool(
    kind: Kind, windows: tuple[Window, ...], dtype: np.dtype[Any], view: View, target: Target
) -> Plan:
    """The launch that pools `view` with one window for each spatial axis, or its gradient."""
    for window in windows:
        check_spans(window)
    schedules = _schedules(Problem(kind, view, windows, dtype, target.chip, target.cores))
    if not schedules:
        sizes = tuple(window.size for window in windows)
        raise SizeLimitError(
            f"a window of {sizes} over {view.spatial} fits neither SBUF nor, in several passes, "
            "HBM; use a smaller window or less padding, or split the batch over several calls."
        )
    check_instructions(sum(tiling.instructions for each in schedules for tiling in each.tilings))

    origins = [0]
    sharing = range(target.cores // len(schedules))
    programs: list[Any] = [_passes(each, core, origins) for each in schedules for core in sharing]
    out_size = view.outer * prod(window.out_len for window in windows) * view.inner
    x = TensorSpec((view.outer * prod(view.spatial) * view.inner, 1), dtype)
    y = TensorSpec((out_size, 1), dtype)
    lowest = 0 if dtype == UINT8 else -np.inf  # memset takes an int for an integer tile
    if kind is Kind.GRADIENT:
        programs = [(passes[: len(passes) // 2], passes[len(passes) // 2 :]) for passes in programs]
    table = np.array(origins, INT32).reshape(-1, 1) if len(origins) > 1 else None
    return Plan(
        kernel=_KERNELS[kind],
        target=target,
        inputs=(x, y) if kind is Kind.GRADIENT else (x,),
        outputs={Kind.VALUES: (y,), Kind.INDICES: (y, y._replace(dtype=INT32))}.get(kind, (x,)),
        tables=(table,) if kind is Kind.INDICES else (),
        program=((programs, lowest) if kind is Kind.GRADIENT else (programs, out_size, lowest)),
        strategy=_strategy(schedules[0]),
        estimate_us=(LAUNCH_NS + max(each.ns for each in schedules)) / 1000,
    )
