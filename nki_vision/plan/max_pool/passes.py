"""Choosing the passes: one for all stages, or several through scratch if halos cost more."""

from collections.abc import Iterator, Sequence
from itertools import product, repeat
from math import inf
from typing import Any, NamedTuple

import numpy as np

from nki_vision.hardware import MAX_KERNEL_INT, Chip
from nki_vision.plan.common.patterns import packed_strides
from nki_vision.plan.common.plan import View
from nki_vision.plan.max_pool.cuts import Dim, Range, held, reached
from nki_vision.plan.max_pool.job import Job, Kind, joined
from nki_vision.plan.max_pool.search import Tiling, best_tiling
from nki_vision.plan.max_pool.stages import Stage, factored, whole
from nki_vision.plan.window import Window

# An axis's stages are split over passes wherever their joint span would pass one of these.
_SPANS = (MAX_KERNEL_INT, 4096, 256, 16, 0)

Chain = tuple[tuple[Stage, ...], ...]
Segment = tuple[tuple[int, Stage], ...]
# The pass, or backward the two, that deal with one segment.
Leg = tuple[Job, ...]


class Half(NamedTuple):
    """A core's own half of a problem, along the images (`axis` 0) or their first axis (1)."""

    axis: int
    is_second: bool


class Problem(NamedTuple):
    kind: Kind
    view: View
    windows: tuple[Window, ...]
    dtype: np.dtype[Any]
    chip: Chip
    cores: int
    half: Half | None = None


class Schedule(NamedTuple):
    """Passes in the order in which they run. Backward, those that pool come first."""

    tilings: tuple[Tiling, ...]

    @property
    def ns(self) -> float:
        return sum(tiling.ns for tiling in self.tilings)

    @property
    def score(self) -> float:
        return sum(tiling.score for tiling in self.tilings)


def _chains(problem: Problem) -> list[Chain]:
    """Stages for each dimension of the view. Values may be found either way, winners in one."""
    ways = (whole, factored) if problem.kind is Kind.VALUES else (factored,)
    chains = dict.fromkeys(tuple(map(way, problem.windows)) for way in ways)
    length = problem.view.spatial[-1]
    copy = (Stage(length, length, 1, 1, 0, 1, length),)
    return [((), *chain[:-1], chain[-1] if any(chain) else copy, ()) for chain in chains]


def _segmentations(chain: Chain) -> Iterator[tuple[Segment, ...]]:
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


def _parts(problem: Problem, dim: Dim) -> tuple[list[Range], list[Range]]:
    """For a half, before the first stage and after each: what it pools, and what it pays."""
    assert problem.half
    backward = problem.kind is Kind.GRADIENT
    _, total = dim.owned(backward)
    owned = (total // 2, total) if problem.half.is_second else (0, total // 2)
    if total < 2:
        return [], []
    return held(dim, owned, backward), reached(dim, owned) if backward else []


def _legs(problem: Problem, chain: Chain, segments: Sequence[Segment]) -> list[list[Leg]]:
    """For each segment, the ways to run it. Nothing if the problem's half is empty."""
    kind, (outer, spatial, inner), _, dtype, chip, cores, half = problem
    lengths = [outer, *spatial, inner]
    pooled, paid = _parts(problem, Dim(lengths[half.axis], chain[half.axis])) if half else ([], [])
    if half and not pooled:
        return []
    legs, level = [], 0
    for at, segment in enumerate(segments):
        strides = (
            (0, *packed_strides(spatial), 0) if kind is Kind.INDICES and at == 0 else repeat(0)
        )
        dims = [
            Dim(length, tuple(stage for where, stage in segment if where == axis), stride)
            for axis, (length, stride) in enumerate(zip(lengths, strides))
        ]
        lengths, pools, pays = [dim.out_len for dim in dims], list(dims), list(dims)
        if half:
            split = dims[half.axis]
            pays[half.axis] = split._replace(part=paid[level] if paid else None)
            level += len(split.stages)
            pools[half.axis] = split._replace(part=pooled[level])
        job = Job(kind, joined(pools), dtype, at == 0, at == len(segments) - 1, chip, cores)
        legs.append(_alternatives(job, job._replace(dims=joined(pays))))
    return legs


def _alternatives(pool: Job, pay: Job) -> list[Leg]:
    """Backward, a pass that is not the last runs twice: it plays again, or saves its heats."""
    if pool.kind is not Kind.GRADIENT:
        return [(pool,)]
    if pool.is_last:
        return [(pay,)]
    legs: list[Leg] = [(pool._replace(kind=Kind.VALUES), pay)]
    if not any(dim.stages and dim.part for dim in pool.dims):
        legs.append((pool._replace(kind=Kind.RECORD), pay._replace(kind=Kind.REPLAY)))
    return [leg for leg in legs if leg[0].heats_size <= MAX_KERNEL_INT]


def _scratch_fits(legs: Sequence[Sequence[Leg]]) -> bool:
    """Whether HBM holds each core's scratch, and each tensor of it is under 4 GiB."""
    first, *later = (ways[0][0] for ways in legs)
    sizes = [job.in_size for job in later]
    # Between two passes lie values, and with them indices or gradients and heats.
    per_element = first.dtype.itemsize + (0 if legs[-1][0][0].kind is Kind.VALUES else 8)
    cores = 2 if any(dim.part for dim in first.dims) else 1
    needed = sum(sizes) * per_element * cores + first.in_size * first.dtype.itemsize * 2
    return not sizes or (4 * max(sizes) < 2**32 and needed <= first.chip.hbm_bytes)


def _least_ns(legs: Sequence[Sequence[Leg]]) -> float:
    least = (
        min(sum(job.traffic / job.chip.bytes_per_ns for job in leg) for leg in ways)
        for ways in legs
    )
    return sum(least)


def _fastest(ways: Sequence[Leg]) -> Schedule | None:
    tiled = [tuple(filter(None, map(best_tiling, leg))) for leg in ways]
    schedules = [Schedule(tilings) for tilings, leg in zip(tiled, ways) if len(tilings) == len(leg)]
    return min(schedules, key=lambda schedule: schedule.score, default=None)


def _schedule(legs: Sequence[Sequence[Leg]], to_beat: float) -> Schedule | None:
    """The legs nested: each one's second pass comes after all later legs."""
    there: list[Tiling] = []
    back: list[Tiling] = []
    for at, ways in enumerate(legs):
        # A single pass may skip inputs, so its traffic is no bound.
        if len(legs) > 1 and Schedule((*there, *back)).score + _least_ns(legs[at:]) >= to_beat:
            return None
        if (leg := _fastest(ways)) is None:
            return None
        there, back = [*there, leg.tilings[0]], [*leg.tilings[1:], *back]
    schedule = Schedule((*there, *back))
    return schedule if schedule.score < to_beat else None


def best_schedule(problem: Problem, to_beat: float = inf) -> Schedule | None:
    """The fastest passes by the estimate, if any fit and score under `to_beat`.

    Cores cannot wait for each other, so those that share a problem's tiles have only one pass.
    """
    options = [
        _legs(problem, chain, segments)
        for chain in _chains(problem)
        for segments in dict.fromkeys(_segmentations(chain))
        if len(segments) == 1 or problem.cores == 1
    ]
    best = None
    for legs in sorted((legs for legs in options if legs and _scratch_fits(legs)), key=_least_ns):
        best = _schedule(legs, best.score if best else to_beat) or best
    return best
