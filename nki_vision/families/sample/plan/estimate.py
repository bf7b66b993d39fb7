"""What a job will cost, by formulas. The counts of instructions and cycles follow the kernel's."""

from typing import NamedTuple

from nki_vision import cost
from nki_vision.families.sample import records, tiles
from nki_vision.families.sample.plan.accumulators import Scattering
from nki_vision.families.sample.plan.dense import DenseLevels
from nki_vision.families.sample.plan.problem import ORIGIN, SampleWork
from nki_vision.families.sample.plan.sources import Gathering, gather_ns
from nki_vision.families.sample.plan.tilings import counted_tiles, moving, moving_values
from nki_vision.hardware import GATHER_MAX, MATMUL_MOVING_MAX, PARTITIONS
from nki_vision.planning.estimate import Usage, overlapped_ns, total
from nki_vision.planning.patterns import balanced, ceil_div

# The shares of a tile's preparation that come before its first gather, and after its last.
_FINDING_ROWS, _SUMMING_SLOPES = 0.5, 0.4
# The share of Vector's work during which timelines show the passes of dense levels to wait.
_DENSE_WAITS = 1 / 3


class JobEstimate(NamedTuple):
    work: SampleWork
    job: records.SampleJob
    gathering: Gathering
    scatterings: list[Scattering]
    dense: DenseLevels

    def cost(self) -> tuple[float, Usage]:
        """The time, and the work. Nothing overlaps the tables, or the first and last arithmetic."""
        work, tiling, chip = self.work, self.job.tiling, self.work.chip
        gathers_ns = sum(gather_ns(work, source, self.job) for source in self.job.sources)
        numbers, shapes = zip(*counted_tiles(tiling))
        usage = Usage()
        for number, tile in zip(numbers, shapes):
            usage = usage.plus(self._tile(tile, gathers_ns), number * work.problem.sweeps)
        tables = total([*self.gathering.tables, *(level.tables for level in self.scatterings)])
        finding_ns = _FINDING_ROWS * self._preparation(shapes[0]).vector_ns
        ramp_ns = tables.dma_ns + finding_ns / len(work.problem.levels)
        if work.of_points:
            ramp_ns += _SUMMING_SLOPES * self._preparation(shapes[-1]).vector_ns
        waits_ns, passes_ns = self._values(shapes[-1]).dma_ns, 0
        if self.gathering.on_chip:
            loads = self._image_loads()
            usage = usage.plus(loads)
            # The next images load while these are used only if there is room for both.
            overlap = 2 * self.gathering.sbuf_bytes < chip.sbuf_bytes / 2
            stacks = sum(stack.repeats for stack in tiling.stacks)
            waits_ns += loads.dma_ns / (stacks if overlap else 1)
        if self.dense:
            images = work.size.batch * work.size.head // self.dense.heads
            usage = usage.plus(self.dense.per_image(), images)
            passes_ns = max(usage.tensor_ns, usage.scalar_ns) + _DENSE_WAITS * usage.vector_ns
        compute_ns = max(usage.compute_ns(chip) + waits_ns, passes_ns)
        return overlapped_ns(usage.dma_ns, compute_ns, ramp_ns, exposed=0), usage.plus(tables)

    def _tile(self, tile: tiles.BoxTile, gathers_ns: float) -> Usage:
        work, job, problem, channels = self.work, self.job, self.work.problem, tile.tiling.channels
        blocks, per_query = ceil_div(work.size.channel, channels), tile.items // tile.run
        columns, parts = blocks * tile.items * problem.points, blocks * ceil_div(tile.run, job.part)
        whole, rest = divmod(tile.run, job.part)
        in_whole, in_rest = (ceil_div(run * per_query, job.group) for run in (job.part, rest))
        groups = blocks * (whole * in_whole + in_rest)
        # Only the last sweep of forward stores.
        usage = self._values(tile).times(parts / problem.sweeps if work.is_forward else parts)
        for spec, layout in filter(None, (problem.coordinates, problem.attention)):
            points = moving_values(work.chip, tile, layout, spec.shape[1], 4)
            usage = usage.plus(points, 2 if work.of_points else 1)
        per_part = len(problem.levels) + 1
        if work.of_points and problem.attends_apart:  # A lone infinity is set aside.
            per_part += 9
        usage = usage.plus(self._on_vector(0, parts * per_part)).plus(self._preparation(tile))
        usage = usage.plus(self._summing(columns, groups), len(job.sources))
        usage = usage.plus(self._scattering(columns, groups), len(job.accumulators))
        usage = usage.plus(total(level.column for level in self.scatterings), columns)
        if self.dense:
            usage = usage.plus(self.dense.per_tile(tile.items, groups))
        if self.gathering.on_chip:
            instructions = 3 * groups + columns * problem.window * channels / GATHER_MAX
            return usage.plus(Usage(gpsimd_ns=columns * gathers_ns, instructions=instructions))
        return usage.plus(Usage(gathers_ns, instructions=len(job.sources)), columns)

    def _values(self, tile: tiles.BoxTile) -> Usage:
        """Moving one part of the result, or of its gradient."""
        problem, part = self.work.problem, tiles.Span(0, balanced(tile.run, self.job.part))
        tile, layout = tiles.part_of(tile, part), problem.result.layout
        return moving_values(self.work.chip, tile, layout, tile.tiling.channels, problem.itemsize)

    def _image_loads(self) -> Usage:
        """A tile loads its images unless the one before had them in the same partitions."""
        work, level, loads = self.work, self.work.problem.levels[0], {}
        in_every_chunk = tiles.IndexLayout(tiles.Index(level.layout.strides.batch, 0, 0, 0), ORIGIN)
        for _, tile in counted_tiles(self.job.tiling):
            partitions = tile.partition_pairs(in_every_chunk)
            pairs = level.image_pairs(tile.stack.depth, work.size.channel)
            load = moving(work.chip, partitions, pairs, work.problem.itemsize)
            loads[tile.stack, tile.cut.chunks] = load.times(tile.stack.repeats)
        return total(loads.values())

    def _preparation(self, tile: tiles.BoxTile) -> Usage:
        """Finding a tile's windows, and its points' gradients."""
        problem, taps = self.work.problem, self.work.problem.taps
        instructions, cycles = 18 + taps * taps, 20 + 8 * taps * taps
        levels = max(len(self.job.sources), len(self.job.accumulators))
        if problem.padding == "reflection":
            instructions += 11
            cycles += 16 * (taps if problem.filter.pads_taps else 1)
        if problem.rois:
            instructions += 50 + 4 * len(problem.rois.scales)
            cycles += 40
        if self.work.of_points:
            instructions += 10 + taps * taps
            cycles += 4 * taps * taps + 6 * problem.window
            levels = len(problem.levels)
        instructions = 16 + levels * (10 + problem.rank * instructions)
        cycles *= levels * problem.rank * tile.items * problem.points
        return self._on_vector(cycles, instructions)

    def _summing(self, columns: int, groups: int) -> Usage:
        """The sums over one level's gathered windows."""
        problem, channels, by_pixel = self.work.problem, self.job.tiling.channels, self.job.by_pixel
        size = problem.window * channels
        if not self.work.sums_windows:
            return self._on_vector(columns * (2 * size + 3 * channels / problem.points), 3 * groups)
        cycles, per_group, per_column = 2.0 * size + 2 * problem.window, problem.rank + 2, 0
        if by_pixel:
            cycles, per_group, per_column = cycles - size, problem.rank - 1, problem.window
        if self.work.of_points:  # Each axis has a sum, which then meets the gradient.
            cycles = 2 * cycles + 5 * channels
            per_group, per_column = 2 * per_group + 6, 2 * per_column
        if problem.guarded:  # Misses are cleared a word at a time.
            cycles += size * problem.itemsize / 4 + 2 * problem.window
            per_group += problem.rank
        if problem.attends_apart and by_pixel:
            per_column += 1
        elif problem.attends_apart:
            cycles, per_group = cycles + 3 * channels, per_group + 2
        if problem.guarded and problem.filter.pads_taps:
            cycles += 2 * size * cost.two_input_rate(self.work.chip, False)
            per_group += 4
        return self._on_vector(columns * cycles, groups * per_group + columns * per_column)

    def _scattering(self, columns: int, groups: int) -> Usage:
        """One level's terms. Rows are compared, multiplied by the earlier ones, and reduced."""
        problem, channels = self.work.problem, self.job.tiling.channels
        size, per_group = problem.window * channels, 10 + problem.rank
        banks, cycles = ceil_div(size, MATMUL_MOVING_MAX), size + 3.0 * PARTITIONS
        others = 1.25 + 2 * banks
        if problem.guarded:  # Flags are made, and given to the taps of each sign.
            signs = 2 if problem.taps > 2 else 1
            cycles += signs * size + 5 * channels / (problem.points if problem.rois else 1)
            per_group += 7 + 2 * signs
            others += 2 * signs * banks
        usage = self._on_vector(columns * cycles, groups * per_group)
        return usage.plus(Usage(instructions=columns * others))

    def _on_vector(self, cycles: float, instructions: float) -> Usage:
        ns = (cycles + instructions * cost.MIN_CYCLES) / self.work.chip.vector_ghz
        return Usage(vector_ns=ns, instructions=instructions)
