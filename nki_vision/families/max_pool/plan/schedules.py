"""Choosing the passes: one for all stages, or several through scratch if halos cost more."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product, repeat, takewhile
from math import inf
from typing import NamedTuple

from nki_vision.families.max_pool.plan.bands import can_band
from nki_vision.families.max_pool.plan.cuts import PassDim, Range, held, reached
from nki_vision.families.max_pool.plan.estimate import least_ns
from nki_vision.families.max_pool.plan.passes import Kind, MaxMethod, MaxPass, joined
from nki_vision.families.max_pool.plan.search import PassTiling, best_tiling
from nki_vision.families.max_pool.plan.stages import MaxStage, stages_for
from nki_vision.hardware import MAX_KERNEL_INT
from nki_vision.planning.patterns import packed_strides
from nki_vision.planning.plan import View
from nki_vision.planning.window import Window

# An axis's stages are split over passes wherever their joint span would pass one of these: never,
# at a large block, a small one, a halo worth paying for, and always.
_SPANS = (MAX_KERNEL_INT, 4096, 256, 16, 0)

# The stages of each dimension of the view, and those of one pass with their dimensions.
Chains = tuple[tuple[MaxStage, ...], ...]
Segment = tuple[tuple[int, MaxStage], ...]
# The passes that together deal with one segment.
Way = tuple[MaxPass, ...]
# Tilings by depth. Those that pool run in this order, and those that scatter in reverse.
Schedule = tuple[PassTiling, ...]


class Half(NamedTuple):
    """A core's own half of a problem, along the images (`axis` 0) or their first axis (1)."""

    axis: int
    is_second: bool


class MaxPoolProblem(NamedTuple):
    method: MaxMethod
    view: View
    windows: tuple[Window, ...]
    cores: int
    half: Half | None = None


def _score(schedule: Schedule) -> float:
    return sum(tiling.score for tiling in schedule)


def _chains(problem: MaxPoolProblem) -> Chains:
    *chains, last = (stages_for(window, problem.method.reduces) for window in problem.windows)
    copy = (MaxStage.copying(problem.view.spatial[-1]),)
    return (), *chains, last if last or any(chains) else copy, ()


def _segmentations(chains: Chains) -> Iterator[tuple[Segment, ...]]:
    axes = [axis for axis in reversed(range(len(chains))) if chains[axis]]
    for most, breaks in product(_SPANS, product((False, True), repeat=len(axes) - 1)):
        segments: list[list[tuple[int, MaxStage]]] = []
        for axis, breaks_before in zip(axes, (True, *breaks)):
            span = stride = 1
            for at, stage in enumerate(chains[axis]):
                if (span + (stage.span - 1) * stride > most) if at else breaks_before:
                    segments.append([])
                    span = stride = 1
                segments[-1].append((axis, stage))
                span, stride = span + (stage.span - 1) * stride, stride * stage.stride
        yield tuple(map(tuple, segments))


def _parts(problem: MaxPoolProblem, half: Half, dim: PassDim) -> tuple[list[Range], list[Range]]:
    """For a half, before the first stage and after each: what it pools, and what it scatters to."""
    backward = problem.method.kind.has_masks
    _, total = dim.owned(backward)
    owned = (total // 2, total) if half.is_second else (0, total // 2)
    if total < 2:
        return [], []
    return held(dim, owned, backward), reached(dim, owned) if backward else []


def _ways(problem: MaxPoolProblem, chains: Chains, segments: Sequence[Segment]) -> list[list[Way]]:
    """For each segment, the ways to run it. Nothing if the problem's half is empty."""
    method, (outer, spatial, inner), _, cores, half = problem
    lengths = [outer, *spatial, inner]
    if half:
        pooled, scattered = _parts(problem, half, PassDim(lengths[half.axis], chains[half.axis]))
        if not pooled:
            return []
    ways, level = [], 0
    for depth, segment in enumerate(segments):
        numbers = method.kind is Kind.INDICES and depth == 0
        strides = (0, *packed_strides(spatial), 0) if numbers else repeat(0)
        dims = [
            PassDim(length, tuple(stage for where, stage in segment if where == axis), stride)
            for axis, (length, stride) in enumerate(zip(lengths, strides))
        ]
        lengths, pools, scatters = [dim.out_len for dim in dims], list(dims), list(dims)
        if half:
            split = dims[half.axis]
            scatters[half.axis] = split._replace(part=scattered[level] if scattered else None)
            level += len(split.stages)
            pools[half.axis] = split._replace(part=pooled[level])
        pool = MaxPass(method, joined(pools), depth, depth == len(segments) - 1, cores)
        ways.append(list(_alternatives(pool, pool._replace(dims=joined(scatters)))))
    return ways


def _alternatives(pool: MaxPass, scatter: MaxPass) -> Iterator[Way]:
    """Backward, a pass that is not the last runs twice: it compares again, or saves its masks."""
    kind = pool.method.kind
    pooled = [axis for axis, dim in enumerate(pool.dims) if dim.stages]
    if not kind.has_masks:
        if not pool.method.reduces or all(b == a + 1 for a, b in pairwise(pooled)):
            yield (pool,)
        return
    if kind is Kind.GRADIENT:
        yield (scatter,) if pool.is_last else (pool.as_kind(Kind.VALUES), scatter)
        if pool.is_last and can_band(scatter):
            yield (scatter._replace(method=scatter.method._replace(is_banded=True)),)
    if (kind is Kind.RECORD or not pool.is_last) and _can_record(pool):
        yield (*_halos(pool.as_kind(Kind.VALUES), scatter), scatter.as_kind(Kind.RECORD))


def _can_record(job: MaxPass) -> bool:
    """Blocks cut by their inputs must hold every window, and an int must reach their masks."""
    stages = [stage for dim in job.dims for stage in dim.stages]
    return (
        all(each.touching(0, each.limit)[0] <= 0 < each.limit for each in stages)
        and all(each.touching(0, each.limit)[1] >= each.out_len for each in stages)
        and not any(dim.stages and dim.part for dim in job.dims)
        and job.in_size * sum(min(each.size, 6) for each in stages) < MAX_KERNEL_INT
    )


def _halos(pool: MaxPass, scatter: MaxPass) -> Iterator[MaxPass]:
    """A half pools more rows than it scatters to, for the sake of a later pass's halo."""
    for axis, (more, less) in enumerate(zip(pool.dims, scatter.dims)):
        if more.part and less.part:
            for part in ((more.part[0], less.part[0]), (less.part[1], more.part[1])):
                if part[0] < part[1]:
                    dims = *pool.dims[:axis], more._replace(part=part), *pool.dims[axis + 1 :]
                    yield pool._replace(dims=dims)


def _scratch_fits(ways: Sequence[Sequence[Way]]) -> bool:
    """Whether HBM holds each core's scratch, and each tensor of it is under 4 GiB."""
    first, *later = (some[0][0] for some in ways)
    sizes, method = [job.in_size for job in later], ways[-1][0][-1].method
    # Between two passes lie values, and with them indices or gradients and masks.
    per_element = method.dtype.itemsize + (0 if method.kind is Kind.VALUES else 8)
    cores = 2 if any(dim.part for dim in first.dims) else 1
    needed = sum(sizes) * per_element * cores + first.in_size * method.dtype.itemsize * 2
    return not sizes or (4 * max(sizes) < 2**32 and needed <= method.chip.hbm_bytes)


def _least_ns(ways: Sequence[Sequence[Way]]) -> float:
    return sum(min(sum(least_ns(job) for job in way) for way in some) for some in ways)


def _schedule(ways: Sequence[Sequence[Way]], to_beat: float) -> Schedule:
    """The fastest way for each segment. Empty unless all fit, and score under `to_beat`."""
    schedule: Schedule = ()
    for depth, some in enumerate(ways):
        if _score(schedule) + _least_ns(ways[depth:]) >= to_beat:
            return ()
        tiled = [tuple(filter(None, map(best_tiling, way))) for way in some]
        fitting = [tilings for tilings, way in zip(tiled, some) if len(tilings) == len(way)]
        if not fitting:
            return ()
        schedule += min(fitting, key=_score)
    return schedule if _score(schedule) < to_beat else ()


def _best(problem: MaxPoolProblem, to_beat: float) -> Schedule:
    """The fastest passes by the estimate, if any fit and score under `to_beat`.

    Cores cannot wait for each other, so those that share a problem's tiles have only one pass.
    """
    options = []
    for reduces in (False, True) if problem.method.kind is Kind.VALUES else (False,):
        variant = problem._replace(method=problem.method._replace(reduces=reduces))
        chains = _chains(variant)
        for segments in dict.fromkeys(_segmentations(chains)):
            if len(segments) == 1 or problem.cores == 1:
                options.append(_ways(variant, chains, segments))
    best: Schedule = ()
    for ways in sorted((w for w in options if w and all(w) and _scratch_fits(w)), key=_least_ns):
        best = _schedule(ways, _score(best) if best else to_beat) or best
    return best


def schedules_for(problem: MaxPoolProblem) -> list[Schedule]:
    """One schedule whose tiles the cores share, or one for each core's half. Empty if none fits."""
    divisions = [[problem]]
    if problem.cores > 1:
        alone = problem._replace(cores=1)
        for axis in (0, 1) if problem.view.outer % 2 else (0,):
            divisions.append([alone._replace(half=Half(axis, second)) for second in (True, False)])
        divisions.append([alone])  # The last resort, for one long window say, leaves a core idle.
    best, to_beat = [], inf
    for parts in divisions:
        schedules = list(takewhile(bool, map(_best, parts, repeat(to_beat))))
        if len(schedules) == len(parts):
            best, to_beat = schedules, max(map(_score, schedules))
    return best
