"""One core's pass over a box of queries: its source, its tiles, and what it will cost."""

from typing import NamedTuple

from nki_vision import cost
from nki_vision.hardware import (
    GATHER_MAX,
    MATMUL_MOVING_MAX,
    MAX_FREE_STRIDE,
    PSUM_BANK_BYTES,
    Chip,
)
from nki_vision.plan.common.limits import SizeLimitError
from nki_vision.plan.common.patterns import balanced, ceil_div
from nki_vision.plan.common.records import sample as records
from nki_vision.plan.sample.problem import Problem, pixels_of
from nki_vision.plan.sample.sources import (
    MAX_SCRATCH_BYTES,
    NO_GATHERING,
    Accumulators,
    Gathering,
    Scattering,
    gather_ns,
    gatherings,
)
from nki_vision.plan.sample.tilings import Cost, Tiles, moving, tiles_of, tilings, value_pattern

# One trn1 user reports wrong data from a gather that runs past a row of its base, although AWS's
# own kernels do it. So a table that keeps gathers inside rows is worth this much more time.
_IN_ROWS_PREMIUM = 1.05
# While one group is summed, a second is gathered and a third covers the next tile's preparation.
_BUFFERS = 3
# Shares of the SBUF that an image on chip leaves: for a group's windows in float32, for a part of
# the result, and for all that is live. The rest lets the next tiles start early.
_GROUP_SHARE, _PART_SHARE, _LIVE_SHARE = 1 / 9, 1 / 5, 0.9
# The first two shrink until there is room for the samples of one query.
_SHARE_SCALES = (1, 1 / 2, 1 / 8)
# Larger groups save few instructions, and the last group of a job overlaps with nothing.
_GROUP_COLUMNS, _ON_CHIP_GROUP_COLUMNS = 24, 128
# Preparing a tile takes about 70 instructions a level, which this many columns make negligible.
_TILE_COLUMNS = 256
# A group's weights, misses and gradients each take at most two banks of PSUM.
_PSUM_ELEMENTS = 2 * PSUM_BANK_BYTES // 4
# For each column of a scatter-add: which of its rows are the same, and which of those are earlier.
_COMPARISON_BYTES = 128 * (4 + 2)


class Work(NamedTuple):
    """For the queries of `box`: the result, or some of the gradients."""

    box: records.Box
    of_image: bool = False
    of_points: bool = False

    @property
    def is_forward(self) -> bool:
        return not (self.of_image or self.of_points)


class Planned(NamedTuple):
    """What one core does, the names of its methods, and its cost."""

    jobs: tuple[records.Job, ...] = ()
    splats: tuple[records.Splat, ...] = ()
    methods: frozenset[str] = frozenset()
    cost: Cost = Cost()

    def then(self, other: "Planned") -> "Planned":
        jobs, splats = self.jobs + other.jobs, self.splats + other.splats
        return Planned(jobs, splats, self.methods | other.methods, self.cost.plus(other.cost))


class _Sizes(NamedTuple):
    """How many channels go at a time, and how many items make a group, a part and a tile."""

    channels: int
    group: int
    part: int
    tile: int


def plan_job(problem: Problem, work: Work, chip: Chip) -> Planned:
    """The fastest job whose tables fit the scratch, or else the one that needs the least."""
    gathers = work.is_forward or (work.of_points and problem.taps > 1)
    accumulators = Accumulators(problem, work.box, chip) if work.of_image else None
    ranked = []
    for gathering in gatherings(problem, work.box, chip) if gathers else (NO_GATHERING,):
        attempts = (_sizes(problem, work, gathering, chip, scale) for scale in _SHARE_SCALES)
        sizes = next(filter(None, attempts), None)
        if sizes is None:
            continue
        scattering = Scattering()
        if accumulators is not None:
            between_ns = cost.DMA_INDIRECT_ISSUE_NS if gathers and not gathering.on_chip else 0
            scratch = MAX_SCRATCH_BYTES - gathering.tables.scratch
            scattering = accumulators.best(sizes.channels, between_ns, scratch)
        planned = _Job(problem, work, gathering, scattering, sizes, chip).best()
        ns = planned.cost.ns * (1 if gathering.in_rows else _IN_ROWS_PREMIUM)
        ranked.append(((max(planned.cost.scratch, MAX_SCRATCH_BYTES), ns), planned))
    if not ranked:
        raise SizeLimitError(
            f"a query has {len(problem.levels) * problem.points:,} samples in each head, which do "
            f"not fit the SBUF of a {chip.name} core; split the levels or the points over several "
            "calls, and add the results."
        )
    return min(ranked, key=lambda each: each[0])[1]


def _sizes(
    problem: Problem, work: Work, gathering: Gathering, chip: Chip, scale: float
) -> _Sizes | None:
    points, window, levels = problem.points, problem.window, len(problem.levels)
    room, channels = chip.sbuf_bytes, work.box.size.channel
    if gathering.on_chip:
        room -= pixels_of(problem.levels[0]) * channels * problem.itemsize
    elements = int(scale * _GROUP_SHARE * room) // 4
    channels = balanced(channels, max(1, min(elements // (points * window), _PSUM_ELEMENTS)))
    columns = _ON_CHIP_GROUP_COLUMNS if gathering.on_chip else _GROUP_COLUMNS
    columns = min(columns, elements // (window * channels), _PSUM_ELEMENTS // window)
    if work.of_image:
        columns = min(columns, 4 * elements // _COMPARISON_BYTES)
    group = max(1, min(columns // points, _PSUM_ELEMENTS // channels))

    buffers = _BUFFERS * problem.itemsize if gathering.sources else 0
    live = group * points * window * (channels * (buffers + 4) + 3 * 4)
    if work.of_image:
        live += (group * points + 1) * _COMPARISON_BYTES + 4 * window * channels
    tile = max(1, _TILE_COLUMNS // points)
    # The sums of several levels are float32, and there are two of them beside their total.
    item_bytes = channels * (3 * 4 if work.is_forward and levels > 1 else problem.itemsize)
    part = max(
        1, min(tile, int(scale * _PART_SHARE * room) // item_bytes, MAX_FREE_STRIDE // channels)
    )
    left = int(_LIVE_SHARE * room) - live - part * item_bytes
    tile = min(tile, left // (points * _column_bytes(problem, work)))
    if tile < 1 or points * window > _PSUM_ELEMENTS:
        return None
    return _Sizes(channels, group, part, tile)


def _column_bytes(problem: Problem, work: Work) -> int:
    """The SBUF that a column of every level takes in two tiles, as one is prepared and one used."""
    rank, taps = problem.rank, problem.taps
    kept = 4 + (3 if work.of_points else 2) * rank * taps
    in_use = 1 + taps + (2 * problem.window + 2 * rank if work.of_points else 0)
    loaded = 3 * rank
    passing = max(2 * taps * taps + 8 * taps + 8, 3 * problem.window)
    return 4 * (len(problem.levels) * (2 * kept + max(in_use, loaded)) + passing)


class _Job:
    """The tilings of a job whose source, accumulators and sizes are settled."""

    def __init__(
        self,
        problem: Problem,
        work: Work,
        gathering: Gathering,
        scattering: Scattering,
        sizes: _Sizes,
        chip: Chip,
    ) -> None:
        self.problem, self.work, self.chip, self.sizes = problem, work, chip, sizes
        self.gathering, self.scattering = gathering, scattering
        self.blocks = ceil_div(work.box.size.channel, sizes.channels)
        self.gather_ns = sum(
            gather_ns(problem, each, sizes.channels, chip) for each in gathering.sources
        )

    def best(self) -> Planned:
        sizes, gathering, accumulators = self.sizes, self.gathering, self.scattering.accumulators
        options = tilings(self.work.box, sizes.channels, sizes.tile)
        priced = ((each, self._cost(each)) for each in options if self._part(each) > 0)
        tiling, total = min(priced, key=lambda option: option[1].ns)
        job = records.Job(
            tiling=tiling,
            part=self._part(tiling),
            group=sizes.group,
            buffers=_BUFFERS if gathering.sources else 0,
            sources=gathering.sources,
            accumulators=accumulators,
            of_points=self.work.of_points,
        )
        methods = {gathering.name, "scatter" if accumulators else ""} - {""} or {"zeros"}
        return Planned((job,), (), frozenset(methods), total)

    def _part(self, tiling: records.Tiling) -> int:
        return self.sizes.part // (1 if tiling.across_heads else tiling.box.size.head)

    def _cost(self, tiling: records.Tiling) -> Cost:
        """DMA and the engines overlap, but for the first tile's preparation."""
        dma, engines, part = Cost(), Cost(), self._part(tiling)
        for tiles in tiles_of(tiling):
            dma = dma.plus(self._transfers(tiles, part), tiles.number)
            engines = engines.plus(self._arithmetic(tiles, part), tiles.number)
        if self.gathering.on_chip:
            dma = dma.plus(self._image_loads(tiling))
        start_ns = self._preparation(next(tiles_of(tiling))).ns / len(self.problem.levels)
        total = dma.plus(engines)._replace(ns=max(dma.ns, engines.ns) + start_ns)
        return total.plus(self.gathering.tables).plus(self.scattering.tables)

    def _transfers(self, tiles: Tiles, part: int) -> Cost:
        problem, chip, total = self.problem, self.chip, Cost()
        for operand in filter(None, (problem.coordinates, problem.attention)):
            pattern = value_pattern(tiles, operand.layout, tiles.run, operand.spec.shape[1])
            total = total.plus(
                moving(chip, tiles, operand.layout, pattern, 4), 1 + self.work.of_points
            )
        run, layout = balanced(tiles.run, part), problem.result.layout
        values = moving(
            chip,
            tiles,
            layout,
            value_pattern(tiles, layout, run, self.sizes.channels),
            problem.itemsize,
        )
        total = total.plus(values, self.blocks * ceil_div(tiles.run, part))
        column = self.scattering.column
        if not self.gathering.on_chip:
            column = column.plus(Cost(self.gather_ns, len(self.gathering.sources)))
        return total.plus(column, tiles.items * problem.points * self.blocks)

    def _image_loads(self, tiling: records.Tiling) -> Cost:
        """A tile loads its images unless the one before had them in the same partitions."""
        layout, total = self.problem.image.layout, Cost()
        pixels = pixels_of(self.problem.levels[0])
        for stack in tiling.stacks:
            for chunks in {cut.chunks for cut in stack.cuts}:
                tiles = Tiles(stack.repeats, stack.images, chunks, 0, 1, False)
                pattern = value_pattern(tiles, layout, pixels, tiling.box.size.channel)
                total = total.plus(
                    moving(self.chip, tiles, layout, pattern, self.problem.itemsize), stack.repeats
                )
        return total

    def _preparation(self, tiles: Tiles) -> Cost:
        """Finding a tile's windows, and its points' gradients. The counts are the kernel's."""
        problem, taps = self.problem, self.problem.taps
        instructions = 18 + taps * taps + (14 if problem.filter.padding == "reflection" else 0)
        cycles = 20 + 8 * taps * taps
        if self.work.of_points:
            instructions += 10 + taps * taps
            cycles += 4 * taps * taps + 6 * problem.window
        instructions = 12 + len(problem.levels) * (10 + problem.rank * instructions)
        cycles *= len(problem.levels) * problem.rank * tiles.items * problem.points
        return self._on_vector(cycles, instructions)

    def _arithmetic(self, tiles: Tiles, part: int) -> Cost:
        problem, sizes, work, chip = self.problem, self.sizes, self.work, self.chip
        levels, size = len(problem.levels), problem.window * sizes.channels
        columns = tiles.items * problem.points * self.blocks
        parts = self.blocks * ceil_div(tiles.run, part)
        groups = levels * parts * ceil_div(min(part, tiles.run) * tiles.heads, sizes.group)
        # Forward clears, multiplies and makes a strided sum. Backward multiplies and sums.
        cycles, per_group, others = 0.0, 0, Cost()
        if work.is_forward:
            cycles, per_group = 4 * size + 4 * problem.window, 1 + 2 * problem.rank
        elif self.gathering.sources:
            cycles, per_group = 2 * size + 3 * sizes.channels / problem.points, 3
        if work.of_image:
            cycles += size + 4 * 128
            per_group += 10 + problem.rank
            others = Cost(0, levels * columns * (1.25 + 2 * ceil_div(size, MATMUL_MOVING_MAX)))
        total = self._on_vector(
            levels * columns * cycles, groups * per_group + (levels + 1) * parts
        )
        total = total.plus(others).plus(self._preparation(tiles))
        if self.gathering.on_chip:
            gathers = Cost(columns * self.gather_ns, 3 * groups + columns * size / GATHER_MAX)
            # On trn1, GpSimd and Vector never run together.
            ns = total.ns + gathers.ns if chip.is_trn1 else max(total.ns, gathers.ns)
            total = total.plus(gathers)._replace(ns=ns)
        return total

    def _on_vector(self, cycles: float, instructions: float) -> Cost:
        return Cost((cycles + instructions * cost.MIN_CYCLES) / self.chip.vector_ghz, instructions)
