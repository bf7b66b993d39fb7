"""What a job will cost, by formulas. The counts of instructions and cycles follow the kernel's."""

from typing import NamedTuple

from nki_vision import cost
from nki_vision.families.sample import records
from nki_vision.families.sample.plan.accumulators import Scattering
from nki_vision.families.sample.plan.dense import DenseLevels
from nki_vision.families.sample.plan.problem import SampleProblem, SampleWork, is_planar, pixels_of
from nki_vision.families.sample.plan.sizes import Sizes
from nki_vision.families.sample.plan.sources import Gathering, gather_ns
from nki_vision.families.sample.plan.tilings import (
    Tiles,
    moving,
    moving_values,
    tiles_of,
)
from nki_vision.hardware import GATHER_MAX, MATMUL_MOVING_MAX, PARTITIONS, Chip
from nki_vision.planning.estimate import Usage, overlapped_ns, total
from nki_vision.planning.patterns import balanced, ceil_div

# The shares of a tile's preparation that come before its first gather, and after its last.
_FINDING_ROWS, _SUMMING_SLOPES = 0.5, 0.4
# The share of Vector's work during which timelines show the passes of dense levels to wait.
_DENSE_WAITS = 1 / 3


class Estimate(NamedTuple):
    """A job in which all but the tiling is settled."""

    problem: SampleProblem
    work: SampleWork
    gathering: Gathering
    scattering: Scattering
    sizes: Sizes
    by_pixel: bool
    dense: DenseLevels
    chip: Chip

    def part(self, tiling: records.BoxTiling) -> int:
        """In queries."""
        return self.sizes.part // (1 if tiling.across_heads else tiling.box.size.head)

    def cost(self, tiling: records.BoxTiling) -> tuple[float, Usage]:
        """The time, and the work. Nothing overlaps the tables, or the first and last arithmetic."""
        usage, part = Usage(), self.part(tiling)
        sources, channels = self.gathering.gathered, self.sizes.channels
        gathers_ns = sum(gather_ns(self.problem, source, channels, self.chip) for source in sources)
        shapes = list(tiles_of(tiling))
        for tiles in shapes:
            visits = tiles.number * self.problem.sweeps
            usage = usage.plus(self._transfers(tiles, part, gathers_ns), visits)
            usage = usage.plus(self._arithmetic(tiles, part, gathers_ns), visits)
        size = tiling.box.size
        if self.dense:
            usage = usage.plus(self.dense.per_image(), size.batch * size.head // self.dense.heads)
        tables = total([*self.gathering.tables, self.scattering.tables])
        finding_ns = _FINDING_ROWS * self._preparation(shapes[0]).vector_ns
        ramp_ns = tables.dma_ns + finding_ns / len(self.problem.levels)
        if self.work.of_points:
            ramp_ns += _SUMMING_SLOPES * self._preparation(shapes[-1]).vector_ns
        waits_ns = self._values(shapes[-1], part).dma_ns
        if self.gathering.on_chip:
            loads = self._image_loads(tiling)
            usage = usage.plus(loads)
            # The next images load while these are used only if there is room for both.
            overlap = 2 * self.gathering.sbuf_bytes < self.chip.sbuf_bytes / 2
            stacks = sum(stack.repeats for stack in tiling.stacks)
            waits_ns += loads.dma_ns / (stacks if overlap else 1)
        compute_ns = usage.compute_ns(self.chip) + waits_ns
        if self.dense:
            passes_ns = max(usage.tensor_ns, usage.scalar_ns) + _DENSE_WAITS * usage.vector_ns
            compute_ns = max(compute_ns, passes_ns)
        return overlapped_ns(usage.dma_ns, compute_ns, ramp_ns, exposed=0), usage.plus(tables)

    @property
    def _blocks(self) -> int:
        return ceil_div(self.work.box.size.channel, self.sizes.channels)

    def _values(self, tiles: Tiles, part: int) -> Usage:
        """Moving one part of the result, or of its gradient."""
        problem, one_part = self.problem, tiles._replace(run=balanced(tiles.run, part))
        layout, channels = problem.result.layout, self.sizes.channels
        return moving_values(self.chip, one_part, layout, channels, problem.itemsize)

    def _transfers(self, tiles: Tiles, part: int, gathers_ns: float) -> Usage:
        problem = self.problem
        usage = self._values(tiles, part).times(self._blocks * ceil_div(tiles.run, part))
        if self.work.is_forward:  # Only the last sweep stores.
            usage = usage.times(1 / problem.sweeps)
        for spec, layout in filter(None, (problem.coordinates, problem.attention)):
            points = moving_values(self.chip, tiles, layout, spec.shape[1], 4)
            usage = usage.plus(points, 2 if self.work.of_points else 1)
        column = self.scattering.column
        if not self.gathering.on_chip:
            column = column.plus(Usage(gathers_ns, instructions=len(self.gathering.gathered)))
        return usage.plus(column, tiles.items * problem.points * self._blocks)

    def _image_loads(self, tiling: records.BoxTiling) -> Usage:
        """A tile loads its images unless the one before had them in the same partitions."""
        problem, usage = self.problem, Usage()
        layout, strides = problem.image.layout, problem.image.layout.strides
        pixels = strides.position, pixels_of(problem.levels[0])
        channels = strides.channel, tiling.box.size.channel
        image = (channels, pixels) if is_planar(layout) else (pixels, channels)
        for stack in tiling.stacks:
            pattern = (strides.batch, stack.depth), *image
            for chunks in {cut.chunks for cut in stack.cuts}:
                tiles = Tiles(1, stack.images, chunks, stack.depth, 0, 0, 1, False, None)
                load = moving(self.chip, tiles, layout, pattern, problem.itemsize)
                usage = usage.plus(load, stack.repeats)
        return usage

    def _preparation(self, tiles: Tiles) -> Usage:
        """Finding a tile's windows, and its points' gradients."""
        problem, taps = self.problem, self.problem.taps
        instructions, cycles = 18 + taps * taps, 20 + 8 * taps * taps
        if problem.filter.padding == "reflection":
            instructions += 11
            cycles += 16 * (taps if problem.filter.pads_taps else 1)
        if problem.rois:
            instructions += 50 + 4 * len(problem.rois.scales)
            cycles += 40
        if self.work.of_points:
            instructions += 10 + taps * taps
            cycles += 4 * taps * taps + 6 * problem.window
        levels = len(problem.levels)
        if not self.work.of_points:
            levels -= len(self.dense.sampled + self.dense.summed)
        instructions = 16 + levels * (10 + problem.rank * instructions)
        cycles *= levels * problem.rank * tiles.items * problem.points
        return self._on_vector(cycles, instructions)

    def _arithmetic(self, tiles: Tiles, part: int, gathers_ns: float) -> Usage:
        problem, sizes = self.problem, self.sizes
        columns = tiles.items * problem.points * self._blocks
        whole, rest = divmod(tiles.run, part)
        items = tiles.depth * tiles.heads
        groups = whole * ceil_div(part * items, sizes.group) + ceil_div(rest * items, sizes.group)
        groups *= self._blocks
        per_part = len(problem.levels) + 1
        if self.work.of_points and problem.attends_apart:  # A lone infinity is set aside.
            per_part += 9
        per_part *= self._blocks * ceil_div(tiles.run, part)
        scattered = len(list(filter(None, self.scattering.accumulators)))
        usage = self._on_vector(0, per_part).plus(self._preparation(tiles))
        usage = usage.plus(self._summing(columns, groups), len(self.gathering.gathered))
        usage = usage.plus(self._scattering(columns, groups), scattered)
        if self.dense:
            return usage.plus(self.dense.per_tile(tiles.items, groups))
        if not self.gathering.on_chip:
            return usage
        instructions = 3 * groups + columns * problem.window * sizes.channels / GATHER_MAX
        return usage.plus(Usage(gpsimd_ns=columns * gathers_ns, instructions=instructions))

    def _summing(self, columns: int, groups: int) -> Usage:
        """The sums over one level's gathered windows."""
        problem, channels = self.problem, self.sizes.channels
        size = problem.window * channels
        if not self.work.is_forward and not problem.pixels_first:
            return self._on_vector(columns * (2 * size + 3 * channels / problem.points), 3 * groups)
        cycles = size * (1 if self.by_pixel else 2) + 2 * problem.window
        per_group = problem.rank + (-1 if self.by_pixel else 2)
        per_column, cleared = problem.window if self.by_pixel else 0, 0.0
        if not self.work.is_forward:  # Each axis has a sum, which then meets the gradient.
            cycles, per_group, per_column = (
                2 * cycles + 5 * channels,
                2 * per_group + 6,
                2 * per_column,
            )
        if problem.guarded:  # Misses are cleared a word at a time.
            cleared = size * problem.itemsize / 4 + 2 * problem.window
            per_group += problem.rank
        if problem.attends_apart and self.by_pixel:
            per_column += 1
        elif problem.attends_apart:
            cycles, per_group = cycles + 3 * channels, per_group + 2
        if problem.guarded and problem.filter.pads_taps:
            cycles += 2 * size * cost.two_input_rate(self.chip, False)
            per_group += 4
        instructions = groups * per_group + columns * per_column
        usage = self._on_vector(columns * (cycles + cleared), instructions)
        return usage

    def _scattering(self, columns: int, groups: int) -> Usage:
        """One level's terms. Rows are compared, multiplied by the earlier ones, and reduced."""
        problem, channels = self.problem, self.sizes.channels
        size, per_group = problem.window * channels, 10 + problem.rank
        banks, cycles = ceil_div(size, MATMUL_MOVING_MAX), size + 3.0 * PARTITIONS
        others = 1.25 + 2 * banks
        if problem.guarded:  # Flags are made, and given to the taps of each sign.
            signs = 2 if problem.taps > 2 else 1
            cycles += signs * size + 5 * channels / (1 if problem.attention else problem.points)
            per_group += 7 + 2 * signs
            others += 2 * signs * banks
        usage = self._on_vector(columns * cycles, groups * per_group)
        return usage.plus(Usage(instructions=columns * others))

    def _on_vector(self, cycles: float, instructions: float) -> Usage:
        ns = (cycles + instructions * cost.MIN_CYCLES) / self.chip.vector_ghz
        return Usage(vector_ns=ns, instructions=instructions)
