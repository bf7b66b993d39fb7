"""Choosing the passes: all stages in one, or several through scratch where halos would cost more."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from nki_vision.hardware import MAX_KERNEL_INT, Chip
from nki_vision.plan.base import View
from nki_vision.plan.max_pool.cuts import Dim
from nki_vision.plan.max_pool.job import Job, Kind, joined
from nki_vision.plan.max_pool.search import Tiling, best_tiling
from nki_vision.plan.max_pool.stages import Stage, factored, whole
from nki_vision.plan.max_pool.steps import strides_of
from nki_vision.plan.window import Window

# An axis's stages are split over passes wherever their joint span would pass one of these.
_SPANS = (MAX_KERNEL_INT, 4096, 256, 16, 0)
# More passes must promise this much before they are searched.
_WORTHWHILE = 0.98

Segment = tuple[tuple[int, Stage], ...]


class Problem(NamedTuple):
    kind: Kind
    view: View
    windows: tuple[Window, ...]
    dtype: np.dtype[Any]
    chip: Chip
    cores: int


class Schedule(NamedTuple):
    """Passes in the order in which they run. Backward, those that pool come first."""

    tilings: tuple[Tiling, ...]

    @property
    def ns(self) -> float:
        return sum(tiling.ns for tiling in self.tilings)

    @property
    def score(self) -> float:
        return sum(tiling.score for tiling in self.tilings)


def _chains(problem: Problem) -> list[tuple[tuple[Stage, ...], ...]]:
    """The stages of each axis. Values alone may be found in any way, winners in only one."""
    ways = (whole, factored) if problem.kind is Kind.VALUES else (factored,)
    chains = dict.fromkeys(tuple(map(way, problem.windows)) for way in ways)
    length = problem.view.spatial[-1]
    copy = (Stage(length, length, 1, 1, 0, 1, length),)
    return [chain if any(chain) else (*chain[:-1], copy) for chain in chains]


def _segmentations(chain: Sequence[Sequence[Stage]]) -> Iterator[tuple[Segment, ...]]:
    axes = [axis for axis in reversed(range(len(chain))) if chain[axis]]
    for most, breaks in product(_SPANS, product((False, True), repeat=len(axes) - 1)):
        segments: list[list[tuple[int, Stage]]] = []
        for axis, breaks_before in zip(axes, (True, *breaks)):
            span = stride = 1
            for at, stage in enumerate(chain[axis]):
                if (span + (stage.span - 1) * stride > most) if at else breaks_before:
                    segments.append([])
                    span = stride = 1
                segments[-1].append((axis, stage))
                span, stride = span + (stage.span - 1) * stride, stride * stage.stride
        yield tuple(map(tuple, segments))


def _jobs(problem: Problem, segments: Sequence[Segment]) -> tuple[Job, ...]:
    kind, (outer, spatial, inner), _, dtype, chip, cores = problem
    lengths, jobs = list(spatial), []
    for at, segment in enumerate(segments):
        numbers = kind is Kind.INDICES and at == 0
        dims = [Dim(outer, ())]
        for axis, stride in enumerate(strides_of(spatial)):
            stages = tuple(stage for where, stage in segment if where == axis)
            dims.append(Dim(lengths[axis], stages, stride if numbers else 0))
            lengths[axis] = dims[-1].out_len
        dims.append(Dim(inner, ()))
        jobs.append(Job(kind, joined(dims), dtype, at == 0, at == len(segments) - 1, chip, cores))
    if kind is not Kind.GRADIENT:
        return tuple(jobs)
    return (*(job._replace(kind=Kind.VALUES) for job in jobs[:-1]), *reversed(jobs))


def _scratch_fits(jobs: Sequence[Job]) -> bool:
    """Whether HBM holds all passes' tensors, counted at 4 bytes an element, and each can be addressed."""
    scratch = [4 * job.in_size for job in jobs if not job.is_first]
    held = sum(job.traffic for job in jobs)
    return not scratch or (max(scratch) < 2**32 and held <= jobs[0].chip.hbm_bytes)


def best_schedule(problem: Problem, most_passes: float = float("inf")) -> Schedule | None:
    """The fastest passes by the estimate, or None if no window fits on chip."""
    ways = dict.fromkeys(
        _jobs(problem, segments)
        for chain in _chains(problem)
        for segments in _segmentations(chain)
        if len(segments) <= most_passes
    )
    rate = problem.chip.bytes_per_ns * problem.cores
    best = None
    for jobs in sorted(filter(_scratch_fits, ways), key=lambda jobs: sum(j.traffic for j in jobs)):
        tilings: list[Tiling] = []
        for at, job in enumerate(jobs):
            least = sum(t.score for t in tilings) + sum(j.traffic for j in jobs[at:]) / rate
            if best and least > best.score * (_WORTHWHILE if len(jobs) > 1 else 1):
                break
            if (tiling := best_tiling(job)) is None:
                break
            tilings.append(tiling)
        schedule = Schedule(tuple(tilings))
        if len(tilings) == len(jobs) and (best is None or schedule.score < best.score):
            best = schedule
    return best
