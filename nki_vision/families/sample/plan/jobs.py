"""One core's pass over a box of queries: the choice of its source, its sums and its tiles."""

from collections.abc import Iterator
from itertools import chain, product

from nki_vision.families.sample import records
from nki_vision.families.sample.plan.accumulators import Accumulators, Scattering
from nki_vision.families.sample.plan.dense import DenseLevels, dense_choices, largest_first
from nki_vision.families.sample.plan.estimate import Estimate
from nki_vision.families.sample.plan.planned import Offer, Planned, best_offer
from nki_vision.families.sample.plan.problem import SampleProblem, SampleWork, is_planar
from nki_vision.families.sample.plan.sizes import BUFFERS, sizes_of
from nki_vision.families.sample.plan.sources import (
    NO_GATHERING,
    Gathering,
    gatherings,
)
from nki_vision.families.sample.plan.tilings import (
    TRANSPOSED_CHANNELS_MIN,
    tilings,
    transposed_as,
)
from nki_vision.hardware import Chip
from nki_vision.planning.limits import SizeLimitError

# One trn1 user reports wrong data from a gather that runs past a row of its base, although AWS's
# own kernels do it. So a table that keeps gathers inside rows is worth this much more time.
_IN_ROWS_PREMIUM = 1.05
# The first tile's preparation and the last one's sums overlap with nothing, so less may be faster.
_TILE_DIVISORS = (1, 3)
# With fewer channels, the gathers take longer than the sums, however those are made.
_BY_PIXEL_CHANNELS_MIN = 48


def plan_job(problem: SampleProblem, work: SampleWork, chip: Chip) -> Planned:
    if sizes_of(DenseLevels(problem, work, chip), NO_GATHERING, False) is None:  # before any table
        raise _too_many_samples(problem, chip)
    gathers = work.is_forward or (work.of_points and problem.taps > 1)
    accumulators = Accumulators(problem, work.box, chip) if work.of_image else None
    sources = list(gatherings(problem, work.box, chip)) if gathers else [NO_GATHERING]
    offers = [
        Offer([planned], 1 if gathering.in_rows else _IN_ROWS_PREMIUM)
        for dense in dense_choices(problem, work, chip)
        for gathering in dict.fromkeys(source.without(dense.sampled) for source in sources)
        for planned in _jobs(dense, gathering, accumulators)
    ]
    if not offers:
        raise _too_many_samples(problem, chip)
    return offers[best_offer(problem, work, offers)].cores[0]


def _too_many_samples(problem: SampleProblem, chip: Chip) -> SizeLimitError:
    return SizeLimitError(
        f"a query has {len(problem.levels) * problem.points:,} samples in each head, which do not "
        f"fit the SBUF of a {chip.name} core; split the levels or the points over several calls, "
        "and add the results."
    )


def _styles(
    problem: SampleProblem, work: SampleWork, gathering: Gathering
) -> Iterator[tuple[bool, bool]]:
    """Whether to transpose the result or its gradient, and whether to sum pixel by pixel."""
    channels = work.box.size.channel
    transposable = is_planar(problem.result.layout) and channels >= TRANSPOSED_CHANNELS_MIN
    sums_windows = work.is_forward or (work.of_points and problem.pixels_first)
    by_pixel = sums_windows and channels >= _BY_PIXEL_CHANNELS_MIN
    by_pixel = by_pixel and any(not is_planar(source.layout) for source in gathering.gathered)
    return product(sorted({False, transposable}), sorted({False, by_pixel}))


def _methods(dense: DenseLevels, gathering: Gathering) -> frozenset[str]:
    methods = {gathering.name} if gathering.gathered else set()
    if dense.work.of_image and len(dense.summed) < len(dense.problem.levels):
        methods.add("scatter")
    if dense:
        methods.add("dense")
    return frozenset(methods or {"zeros"})


def _jobs(
    dense: DenseLevels, gathering: Gathering, accumulators: Accumulators | None
) -> Iterator[Planned]:
    problem, work, chip, methods = dense.problem, dense.work, dense.chip, _methods(dense, gathering)
    for transposes, by_pixel in _styles(problem, work, gathering):
        sizes = sizes_of(dense, gathering, transposes)
        if sizes is None:
            continue
        scattering = Scattering()
        if accumulators is not None:
            scattering = accumulators.best(sizes.channels, gathering, dense.summed)
        estimate = Estimate(problem, work, gathering, scattering, sizes, by_pixel, dense, chip)
        # Several images in a partition move together, so they must fit one part.
        depth = min(gathering.depth, sizes.part // (work.box.size.position * work.box.size.head))
        style = dense.style(sizes.group * problem.points) if dense else None
        carried = transposed_as(chip) if transposes else None
        lengths = (max(1, sizes.tile // divisor) for divisor in _TILE_DIVISORS)
        options = (tilings(work.box, sizes.channels, items, depth, carried) for items in lengths)
        for tiling in dict.fromkeys(chain(*options)):
            if estimate.part(tiling) > 0 and (not dense or dense.suits(tiling)):
                job = records.SampleJob(
                    tiling=tiling,
                    part=estimate.part(tiling),
                    group=sizes.group,
                    buffers=BUFFERS if gathering.gathered else 0,
                    # Indirect DMA must not pause for a tile's rows. On chip, preparing ahead would
                    # only keep Vector from the indices that GpSimd waits for.
                    ahead=0 if gathering.on_chip and not work.of_image else 1,
                    sources=gathering.sources,
                    accumulators=scattering.accumulators,
                    of_points=work.of_points,
                    by_pixel=by_pixel,
                    order=largest_first(problem),
                    dense=style,  # type: ignore[arg-type]
                )
                scratch_bytes = gathering.scratch_bytes + scattering.scratch_bytes
                yield Planned((job,), (), methods, *estimate.cost(tiling), scratch_bytes)
