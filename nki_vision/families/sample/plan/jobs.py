"""One core's pass over a box of queries: the choice of its source, its sums and its tiles."""

from collections.abc import Iterator
from itertools import chain, product

from nki_vision.families.sample import records
from nki_vision.families.sample.plan.accumulators import Scattering, accumulators, best_scatterings
from nki_vision.families.sample.plan.dense import DenseLevels, dense_choices
from nki_vision.families.sample.plan.estimate import JobEstimate
from nki_vision.families.sample.plan.planned import Planned, score_of
from nki_vision.families.sample.plan.problem import SampleWork
from nki_vision.families.sample.plan.sizes import BUFFERS, sizes_of
from nki_vision.families.sample.plan.sources import NO_GATHERING, Gathering, gatherings
from nki_vision.families.sample.plan.tilings import TRANSPOSED_CHANNELS_MIN, tilings
from nki_vision.planning.limits import SizeLimitError

# One trn1 user reports wrong data from a gather that runs past a row of its base, although AWS's
# own kernels do it. So a table that keeps gathers inside rows is worth this much more time.
_IN_ROWS_PREMIUM = 1.05
# The first tile's preparation and the last one's sums overlap with nothing, so less may be faster.
_TILE_DIVISORS = (1, 3)
# With fewer channels, the gathers take longer than the sums, however those are made.
_BY_PIXEL_CHANNELS_MIN = 48


def plan_job(work: SampleWork) -> Planned:
    levels, offers = work.problem.levels, []
    if sizes_of(DenseLevels(work), NO_GATHERING, False):  # before any table is planned
        options = [list(accumulators(work, level)) for level in levels] if work.of_image else []
        sources = list(gatherings(work)) if work.reads_image else [NO_GATHERING]
        offers = [
            (score_of(work, [planned], 1 if gathering.in_rows else _IN_ROWS_PREMIUM), planned)
            for dense in dense_choices(work)
            for gathering in dict.fromkeys(source.without_last(dense.sampled) for source in sources)
            for planned in _jobs(dense, gathering, options[: len(levels) - dense.summed])
        ]
    if not offers:
        raise SizeLimitError(
            f"a query has {levels[0].item_samples:,} samples in each head, which do not fit the "
            f"SBUF of a {work.chip.name} core; split the levels or the points over several calls, "
            "and add the results."
        )
    return min(offers, key=lambda offer: offer[0])[1]


def _jobs(
    dense: DenseLevels, gathering: Gathering, options: list[list[Scattering]]
) -> Iterator[Planned]:
    """`options` has the accumulators that each scattered level could have."""
    work, problem, size = dense.work, dense.work.problem, dense.work.size
    in_use = {gathering.name: gathering.sources, "scatter": options, "dense": dense}
    methods = tuple(name for name in in_use if in_use[name]) or ("zeros",)
    may_transpose = problem.result.layout.is_planar() and size.channel >= TRANSPOSED_CHANNELS_MIN
    has_rows = any(not source.layout.is_planar() for source in gathering.sources)
    may_go_by_pixel = work.sums_windows and has_rows and size.channel >= _BY_PIXEL_CHANNELS_MIN
    styles = product(sorted({False, may_transpose}), sorted({False, may_go_by_pixel}))
    for transposes, by_pixel in styles:
        sizes = sizes_of(dense, gathering, transposes)
        if sizes is None:
            continue
        channels = sizes.channels
        scatterings = best_scatterings(work, options, channels, gathering)
        scratch_bytes = gathering.scratch_bytes + sum(level.scratch_bytes for level in scatterings)
        # Several images in a partition move together, so they must fit one part.
        depth = min(gathering.depth, sizes.part // (size.position * size.head))
        lengths = (max(1, sizes.tile // divisor) for divisor in _TILE_DIVISORS)
        ways = (tilings(work.start, size, channels, items, depth, transposes) for items in lengths)
        for tiling in dict.fromkeys(chain(*ways)):
            job = records.SampleJob(
                tiling=tiling,
                part=sizes.part // (1 if tiling.across_heads else size.head),
                group=sizes.group,
                buffers=BUFFERS if gathering.sources else 0,
                on_chip=gathering.on_chip,
                reads_image=work.reads_image,
                of_image=work.of_image,
                of_points=work.of_points,
                sources=gathering.sources,
                accumulators=tuple(scattering.accumulator for scattering in scatterings),
                by_pixel=by_pixel,
                arena_words=dense.arena_words(sizes.group * problem.points),
                halved=dense.halved,
            )
            if job.part > 0 and (not dense or dense.suits(tiling)):
                ns, usage = JobEstimate(work, job, gathering, scatterings, dense).cost()
                yield Planned((job,), (), methods, ns, usage, scratch_bytes)
