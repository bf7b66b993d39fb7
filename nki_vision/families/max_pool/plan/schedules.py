"""Choosing the passes: one for all stages, or several through scratch if halos cost more."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise, product, repeat
from typing import NamedTuple

from nki_vision.families.max_pool.plan.bands import can_band
from nki_vision.families.max_pool.plan.cuts import PassDim, held, reached
from nki_vision.families.max_pool.plan.estimate import least_ns
from nki_vision.families.max_pool.plan.passes import Kind, MaxMethod, MaxPass, joined
from nki_vision.families.max_pool.plan.search import PassTiling, best_tiling
from nki_vision.families.max_pool.plan.stages import MaxStage, stages_for
from nki_vision.hardware import MAX_KERNEL_INT
from nki_vision.planning.cores import spans
from nki_vision.planning.patterns import packed_strides
from nki_vision.planning.plan import View
from nki_vision.planning.search import Search
from nki_vision.planning.window import Window

# An axis's stages are split over passes wherever their joint span would pass one of these: never,
# at a large block, a small one, a halo worth paying for, and always.
_SPANS = (MAX_KERNEL_INT, 4096, 256, 16, 0)

# The stages of each dimension of the view, and those of one pass with their dimensions.
Chains = tuple[tuple[MaxStage, ...], ...]
Segment = tuple[tuple[int, MaxStage], ...]
# The passes that together deal with one segment, and for each segment the ways to run it.
Way = tuple[MaxPass, ...]
Ways = list[list[Way]]
# Tilings by depth. Those that pool run in this order, and those that scatter in reverse.
Schedule = list[PassTiling]


class MaxPoolProblem(NamedTuple):
    """`cores` share its tiles, or else one core has a `part` along an axis of the view."""

    method: MaxMethod
    view: View
    windows: tuple[Window, ...]
    cores: int
    part: tuple[int, range] | None = None


def schedules_for(problem: MaxPoolProblem) -> list[Schedule]:
    """One schedule whose tiles the cores share, or one for each core's part. Empty if none fits.

    Cores cannot wait for each other, so those that share a problem's tiles have only one pass.
    """
    options = [
        option
        for parts in _divisions(problem)
        for option in zip(*map(_options, parts))
        if all(map(all, option))
    ]
    search, priced = Search[list[Schedule]](), 0
    for option in sorted(options, key=_least_ns):
        if search.guess(_least_ns(option), priced) is not None:
            break
        schedules, priced = list(map(_schedule, option)), priced + 1
        if all(schedules) and all(map(_scratch_fits, option)):
            timings = [
                [timing for tiling in some for timing in tiling.timings] for some in schedules
            ]
            ns = max(sum(timing.ns for timing in some) for some in timings)
            count = sum(timing.instructions for some in timings for timing in some)
            search.offer(ns, count, partial(list, schedules))
    best = search.best()
    return best.build() if best else []


def _divisions(problem: MaxPoolProblem) -> Iterator[list[MaxPoolProblem]]:
    """The problem whole, and in parts: of the images or, if they are odd, the channels or rows."""
    yield [problem]
    if problem.cores == 1:
        return
    method, (outer, spatial, inner), windows, cores, _ = problem
    rows = spatial[0] if method.kind.has_masks else windows[0].out_len
    for axis, length in [(0, outer), (-1, inner), (1, rows)] if outer % 2 else [(0, outer)]:
        if axis == 0 or length > 1:  # One long window, say, has one part, and leaves a core idle.
            alone = problem._replace(method=method._replace(cores_overlap=axis == 1), cores=1)
            yield [alone._replace(part=(axis, part)) for part in spans(length, cores)]


def _options(problem: MaxPoolProblem) -> Iterator[Ways]:
    for reduces in (False, True) if problem.method.kind is Kind.VALUES else (False,):
        variant = problem._replace(method=problem.method._replace(reduces=reduces))
        *chains, last = (stages_for(window, reduces) for window in problem.windows)
        if not last and not any(chains):
            last = (MaxStage.copying(problem.view.spatial[-1]),)
        for segments in dict.fromkeys(_segmentations(((), *chains, last, ()))):
            if len(segments) == 1 or problem.cores == 1:
                yield _ways(variant, segments)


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


def _ways(problem: MaxPoolProblem, segments: Sequence[Segment]) -> Ways:
    method, (outer, spatial, inner), _, cores, part = problem
    lengths, ways = [outer, *spatial, inner], []
    split, owned = part or (0, range(outer))
    chain = tuple(stage for segment in segments for axis, stage in segment if axis == split)
    whole, backward = PassDim(lengths[split], chain), method.kind.has_masks
    # Before the chain's first stage and after each: what this core pools, and what it scatters to.
    pooled, level = held(whole, (owned.start, owned.stop), backward), 0
    scattered = reached(whole, (owned.start, owned.stop)) if backward else pooled
    if not pooled:
        return [[]]
    for depth, segment in enumerate(segments):
        numbers = method.kind is Kind.INDICES and depth == 0
        strides = (0, *packed_strides(spatial), 0) if numbers else repeat(0)
        dims = [
            PassDim(length, tuple(stage for where, stage in segment if where == axis), stride)
            for axis, (length, stride) in enumerate(zip(lengths, strides))
        ]
        lengths = [dim.out_len for dim in dims]
        pools, scatters = list(dims), list(dims)
        if len(owned) < whole.whole(backward):
            scatters[split] = dims[split]._replace(part=scattered[level])
            level += len(dims[split].stages)
            pools[split] = dims[split]._replace(part=pooled[level])
        pool = MaxPass(method, joined(pools), depth, depth == len(segments) - 1, cores)
        ways.append(list(_alternatives(pool, pool._replace(dims=joined(scatters)))))
    return ways


def _alternatives(pool: MaxPass, scatter: MaxPass) -> Iterator[Way]:
    """Backward, a pass that is not the last runs twice: it compares again, or saves its masks."""
    kind, pooled = pool.method.kind, [axis for axis, dim in enumerate(pool.dims) if dim.stages]
    if kind is Kind.GRADIENT and pool.is_last:
        yield (scatter,)
        if pool.depth == 0 and can_band(scatter):
            yield (scatter.using(is_banded=True),)
    elif kind.has_masks:
        values = pool.using(kind=Kind.VALUES)
        if kind is Kind.GRADIENT:
            yield values, scatter
        if _can_record(scatter):
            yield *_halos(values, scatter), scatter.using(kind=Kind.RECORD)
    elif not pool.method.reduces or all(b == a + 1 for a, b in pairwise(pooled)):
        yield (pool,)


def _can_record(job: MaxPass) -> bool:
    """Blocks cut by their inputs must hold every window, and an int must reach their masks."""
    stages = [stage for dim in job.dims for stage in dim.stages]
    return (
        all(stage.touching(0, stage.limit)[0] <= 0 < stage.limit for stage in stages)
        and all(stage.touching(0, stage.limit)[1] >= stage.out_len for stage in stages)
        and not any(dim.stages and dim.part for dim in job.dims)
        and job.in_size * sum(min(stage.size, 6) for stage in stages) < MAX_KERNEL_INT
    )


def _halos(pool: MaxPass, scatter: MaxPass) -> Iterator[MaxPass]:
    """A core pools more rows than it scatters to, for the sake of a later pass's halo."""
    for axis, (more, less) in enumerate(zip(pool.dims, scatter.dims)):
        if more.part and less.part:
            for part in ((more.part[0], less.part[0]), (less.part[1], more.part[1])):
                if part[0] < part[1]:
                    dims = *pool.dims[:axis], more._replace(part=part), *pool.dims[axis + 1 :]
                    yield pool._replace(dims=dims)


def _scratch_fits(ways: Ways) -> bool:
    """Whether HBM holds each core's scratch, and each tensor of it is under 4 GiB."""
    first, *later = (some[0][0] for some in ways)
    sizes, method = [job.in_size for job in later], ways[-1][0][-1].method
    # Between two passes lie values, and with them indices or gradients and masks.
    per_element = method.dtype.itemsize + (0 if method.kind is Kind.VALUES else 8)
    cores = 2 if any(dim.part for dim in first.dims) else 1
    needed = sum(sizes) * per_element * cores + first.in_size * method.dtype.itemsize * 2
    return not sizes or (4 * max(sizes) < 2**32 and needed <= method.chip.hbm_bytes)


def _least_ns(parts: Sequence[Ways]) -> float:
    return sum(min(sum(map(least_ns, way)) for way in some) for some in parts[0])


def _schedule(ways: Ways) -> Schedule:
    """The best way for each segment. Empty unless all fit."""
    schedule: Schedule = []
    for some in ways:
        tiled = [list(filter(None, map(best_tiling, way))) for way in some]
        fitting = [tilings for tilings, way in zip(tiled, some) if len(tilings) == len(way)]
        if not fitting:
            return []
        schedule += min(fitting, key=lambda tilings: sum(tiling.score for tiling in tilings))
    return schedule
