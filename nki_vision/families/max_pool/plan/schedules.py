"""Choosing the passes: one for all stages, or several through scratch if halos cost more."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, pairwise, product

from nki_vision.families.max_pool.plan.bands import can_band
from nki_vision.families.max_pool.plan.cuts import PassDim, held, reached
from nki_vision.families.max_pool.plan.estimate import least_ns
from nki_vision.families.max_pool.plan.passes import Kind, MaxPass
from nki_vision.families.max_pool.plan.search import TiledPass, best_tiling
from nki_vision.families.max_pool.plan.stages import Range
from nki_vision.hardware import MAX_KERNEL_INT
from nki_vision.planning.cores import spans
from nki_vision.planning.estimate import score
from nki_vision.planning.search import Search

# An axis's stages are split over passes wherever their joint span would pass one of these: never,
# at a large block, a small one, a halo worth paying for, and always.
_SPANS = (MAX_KERNEL_INT, 4096, 256, 16, 0)

Dims = tuple[PassDim, ...]
# For each segment of the stages, the ways to run it. A way is one pass or more.
Ways = list[list[tuple[MaxPass, ...]]]
Schedule = list[TiledPass]


def schedules_for(wholes: Sequence[MaxPass]) -> list[Schedule]:
    """One schedule whose tiles the cores share, or one for each core's part. Empty if none fits.

    `wholes` are the pool as a single pass, by each method. Cores cannot wait for each other, so
    those that share a problem's tiles have only one pass.
    """
    options = [
        [_ways(part, segments) for part in parts]
        for whole in wholes
        for parts in _divisions(whole)
        for segments in dict.fromkeys(_segmentations(whole.dims))
        if len(segments) == 1 or parts[0].cores == 1
    ]
    options = sorted((option for option in options if all(chain(*option))), key=_least_ns)
    search = Search[list[Schedule]]()
    for priced, option in enumerate(options):
        if search.guess(_least_ns(option), priced) is not None:
            break
        schedules = list(map(_schedule, option))
        if all(schedules) and all(map(_scratch_fits, option)):
            ns = max(sum(tiled.ns for tiled in schedule) for schedule in schedules)
            instructions = sum(tiled.instructions for tiled in chain(*schedules))
            search.offer(ns, instructions, partial(list, schedules))
    best = search.best()
    return best.build() if best else []


def _divisions(whole: MaxPass) -> Iterator[list[MaxPass]]:
    """The pool whole, and in parts: of the images or, if they are odd, the channels or rows."""
    yield [whole]
    axes = (0, len(whole.dims) - 1, 1) if whole.dims[0].length % 2 else (0,)
    for axis in axes if whole.cores > 1 else ():
        alone = whole._replace(cores=1, cores_overlap=axis == 1)
        parts = spans(whole.dims[axis].whole(whole.kind.has_masks), whole.cores)
        if len(parts) > 1:
            yield [alone._replace(dims=_owning(whole.dims, axis, (p.start, p.stop))) for p in parts]
        elif axis == 0:  # One long window, say, has one part, and leaves a core idle.
            yield [alone]


def _owning(dims: Dims, axis: int, part: Range) -> Dims:
    return *dims[:axis], dims[axis]._replace(part=part), *dims[axis + 1 :]


def _segmentations(dims: Dims) -> Iterator[tuple[Dims, ...]]:
    """Ways to share the stages among segments, each of which pools the last one's result."""
    axes = [axis for axis in reversed(range(len(dims))) if dims[axis].stages]
    for most, breaks in product(_SPANS, product((False, True), repeat=len(axes) - 1)):
        segments = [[dim._replace(stages=()) for dim in dims]]
        for axis, breaks_before in zip(axes, (False, *breaks)):
            span = stride = 1
            for at, stage in enumerate(dims[axis].stages):
                if (span + (stage.span - 1) * stride > most) if at else breaks_before:
                    segments.append([PassDim(dim.out_len, ()) for dim in segments[-1]])
                    span = stride = 1
                dim = segments[-1][axis]
                segments[-1][axis] = dim._replace(stages=(*dim.stages, stage))
                span, stride = span + (stage.span - 1) * stride, stride * stage.stride
        yield tuple(map(tuple, segments))


def _ways(whole: MaxPass, segments: Sequence[Dims]) -> Ways:
    split = next((axis for axis, dim in enumerate(whole.dims) if dim.part), 0)
    dim, backward, ways, level = whole.dims[split], whole.kind.has_masks, [], 0
    # Before that axis's first stage and after each: what this core pools, and what it scatters to.
    if not (pooled := held(dim, dim.owned(backward), backward)):
        return [[]]
    scattered = reached(dim, dim.owned(backward)) if backward else pooled
    for depth, dims in enumerate(segments):
        job = whole._replace(depth=depth, is_last=depth == len(segments) - 1)
        scatters = _owning(dims, split, scattered[level]) if dim.part else dims
        level += len(dims[split].stages)
        pools = _owning(dims, split, pooled[level]) if dim.part else dims
        ways.append(list(_alternatives(job.over(pools), job.over(scatters))))
    return ways


def _alternatives(pool: MaxPass, scatter: MaxPass) -> Iterator[tuple[MaxPass, ...]]:
    """Backward, a pass that is not the last runs twice: it compares again, or saves its masks."""
    if pool.kind is Kind.GRADIENT and pool.is_last:
        yield (scatter,)
        if pool.depth == 0 and can_band(scatter):
            yield (scatter._replace(is_banded=True),)
    elif pool.kind.has_masks:
        values = pool._replace(kind=Kind.VALUES)
        if pool.kind is Kind.GRADIENT:
            yield values, scatter
        if _can_record(scatter):
            yield *_halos(values, scatter), scatter._replace(kind=Kind.RECORD)
    elif not pool.reduces or all(b == a - 1 for a, b in pairwise(pool.axis_order)):
        yield (pool,)


def _can_record(job: MaxPass) -> bool:
    """Blocks cut by their inputs must hold every window, and an int must reach their masks."""
    stages = [stage for dim in job.dims for stage in dim.stages]
    for stage in stages:
        first, end = stage.touching(0, stage.limit)
        if first > 0 or end < stage.out_len or stage.limit == 0:
            return False
    is_whole = not any(dim.stages and dim.part for dim in job.dims)
    return is_whole and job.in_size * sum(min(stage.size, 6) for stage in stages) < MAX_KERNEL_INT


def _halos(pool: MaxPass, scatter: MaxPass) -> Iterator[MaxPass]:
    """A core pools more rows than it scatters to, for the sake of a later pass's halo."""
    for axis, (more, less) in enumerate(zip(pool.dims, scatter.dims)):
        if more.part and less.part:
            for part in ((more.part[0], less.part[0]), (less.part[1], more.part[1])):
                if part[0] < part[1]:
                    yield pool._replace(dims=_owning(pool.dims, axis, part))


def _scratch_fits(ways: Ways) -> bool:
    """Whether HBM holds each core's scratch, and each tensor of it is under 4 GiB."""
    first, *later = (some[0][0] for some in ways)
    sizes, itemsize = [job.in_size for job in later], first.dtype.itemsize
    # Between two passes lie values, and with them indices or gradients and masks.
    per_element = itemsize + (0 if first.goal is Kind.VALUES else 8)
    cores = 2 if any(dim.part for dim in first.dims) else 1
    needed = sum(sizes) * per_element * cores + first.in_size * itemsize * 2
    return not sizes or (4 * max(sizes) < 2**32 and needed <= first.chip.hbm_bytes)


def _least_ns(parts: Sequence[Ways]) -> float:
    return sum(min(sum(map(least_ns, way)) for way in some) for some in parts[0])


def _schedule(ways: Ways) -> Schedule:
    """The best way for each segment, with those that scatter last. Empty unless all fit."""
    schedule: Schedule = []
    for some in ways:
        fitting = [[*chain(*map(best_tiling, way))] for way in some if all(map(best_tiling, way))]
        if not fitting:
            return []
        schedule += min(fitting, key=lambda way: sum(score(t.ns, t.instructions) for t in way))
    pools = [tiled for tiled in schedule if not tiled.job.kind.scatters]
    return pools + [tiled for tiled in reversed(schedule) if tiled.job.kind.scatters]
