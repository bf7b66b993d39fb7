"""Small levels by matmuls: which may take that method, and the room and the work that it needs."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from nki_vision import cost
from nki_vision.families.sample import tiles
from nki_vision.families.sample.plan.problem import SampleWork
from nki_vision.hardware import (
    BFLOAT16,
    FLOAT32,
    GATHER_MAX,
    MATMUL_MOVING_MAX,
    MAX_FREE_COUNT,
    PARTITIONS,
)
from nki_vision.planning.estimate import Usage, total
from nki_vision.planning.patterns import ceil_div
from nki_vision.planning.search import ladder

_PLANES = 3  # a value's finite part, and its two flags
_BUNDLE = MATMUL_MOVING_MAX // PARTITIONS  # the columns whose weights one matmul makes
# Finding a tile's taps in one level: the instructions, and Vector's cycles for a column.
_TAP_INSTRUCTIONS, _TAP_CYCLES = 27, 65


class _Bands(NamedTuple):
    """A level as one or two bands, each of `chunks` of 128 pixels, whose weights are the same."""

    number: int
    chunks: int
    features: int


class DenseLevels(NamedTuple):
    """How many of a job's smallest levels matmuls sample, and of how many they sum the gradient.

    Forward, the `halved` largest of the former go in two halves.
    """

    work: SampleWork
    sampled: int = 0
    summed: int = 0
    halved: int = 0

    def __bool__(self) -> bool:
        return bool(self.sampled or self.summed)

    @property
    def heads(self) -> int:
        """Those of a tile, whose partitions all meet one image."""
        return self.work.size.head if self.work.is_forward else 1

    def suits(self, tiling: tiles.BoxTiling) -> bool:
        size = tiling.size
        heads = 1 if tiling.across_heads else size.head
        is_alone = all(stack.images == stack.depth == 1 for stack in tiling.stacks)
        return is_alone and heads == self.heads and tiling.channels == size.channel

    def fits_the_engines(self) -> bool:
        return all(
            level.features <= PARTITIONS
            and level.number * self._size <= MATMUL_MOVING_MAX
            and level.number * level.chunks * self.heads * self._size <= MAX_FREE_COUNT
            for level in self._weighed
        )

    def arena_words(self, columns: int) -> int:
        """For groups of so many columns. The arena has room for its largest need twice over."""
        chunks = max((level.chunks for level in self._bands(self.sampled)), default=0)
        pixel_bytes = self.work.problem.itemsize * _BUNDLE if self.work.is_forward else 4
        block_bytes = self._itemsize * MATMUL_MOVING_MAX * columns if self.summed else 0
        return 2 * max(chunks * PARTITIONS * pixel_bytes, block_bytes) // 4

    def sbuf_bytes(self, columns: int) -> int:
        """For the arena, the levels with their selectors, and a group of so many columns."""
        itemsize, nbytes = self.work.problem.itemsize, 4 * self.arena_words(columns)
        in_chunk = self.heads * (self._size + self.work.size.channel)
        for level in self._bands(self.sampled):
            nbytes += itemsize * level.chunks * (PARTITIONS + level.number * in_chunk)
        for level in self._bands(self.summed):
            nbytes += level.chunks * (itemsize * PARTITIONS + 4 * self._size)
        sums = 1 + sum(level.number for level in self._weighed)
        return nbytes + columns * (4 * self._size * sums + 2 * itemsize * PARTITIONS)

    def column_bytes(self) -> int:
        """For each column of a tile, and of the next one."""
        return 2 * self.work.problem.itemsize * sum(level.features for level in self._weighed)

    def per_image(self) -> Usage:
        """Loading and preparing the levels, and finishing and storing their gradients."""
        levels = self._bands(self.sampled) + self._bands(self.summed)
        chunks = sum(level.number * level.chunks for level in levels)
        run_bytes = self.heads * self.work.size.channel * self.work.problem.itemsize
        dma_ns = cost.dma_engine_ns(self.work.chip, chunks * PARTITIONS, run_bytes, PARTITIONS)
        usage = self._on("vector", 4 * self.heads * self._size * chunks, 8 * len(levels) + chunks)
        return usage.plus(Usage(dma_ns, runs=chunks * PARTITIONS))

    def per_tile(self, items: int, groups: int) -> Usage:
        columns, usages = items * self.work.problem.points, [Usage()]
        for level in self._weighed:
            additions = groups * level.chunks if self.summed else 0
            cycles = columns * (_TAP_CYCLES + level.features) + additions * self._size
            usages.append(self._on("vector", cycles, _TAP_INSTRUCTIONS + 5 * groups + additions))
            usages.append(self._weighing(level).times(columns))
        if self.sampled and not self.work.is_forward:
            taps = self.work.problem.points * self.work.problem.window
            item = self._on("gpsimd", cost.gather_cycles(taps), 1).times(self.sampled)
            item = item.plus(self._passing(2 * PARTITIONS))  # to transpose the result's gradient
            for level in self._bands(self.sampled):
                item = item.plus(self._passing(level.chunks * PARTITIONS))
            usages.append(item.times(items))
        return total(usages)

    def _weighing(self, level: _Bands) -> Usage:
        """One column's features and weights, and their product with the level or the gradient."""
        size, dtype = level.number * self._size, FLOAT32 if self._itemsize == 4 else BFLOAT16
        products = self._on("tensor", cost.matmul_cycles(dtype, PARTITIONS, size), 1)
        usage = self._passing((1 + level.chunks) * MATMUL_MOVING_MAX).times(1 / _BUNDLE)
        usage = usage.plus(products, level.chunks).plus(Usage(instructions=1))
        if self.summed:
            return usage.plus(self._on("vector", 2 * size, 0))
        cycles = size * cost.two_input_rate(self.work.chip, False) + 2 * self.work.size.channel
        return usage.plus(self._on("vector", cycles, 0)).plus(self._on("scalar", size, 1))

    def _passing(self, elements: int) -> Usage:
        """Making so many elements in PSUM, a bank at a time, and taking them out two at a time."""
        banks = ceil_div(elements, MATMUL_MOVING_MAX)
        cycles = cost.matmul_cycles(self.work.problem.dtypes[0], PARTITIONS, elements)
        usage = self._on("tensor", cycles, banks)
        return usage.plus(self._on("scalar", elements, ceil_div(banks, 2)))

    def _on(self, engine: str, cycles: float, instructions: int) -> Usage:
        cycles += instructions * cost.overhead_cycles(self.work.chip, engine)
        ns = {f"{engine}_ns": cycles / self.work.chip.clock_ghz(engine)}
        return Usage(instructions=instructions, **ns)

    def _bands(self, count: int) -> list[_Bands]:
        """The features are four weights, and the lines along each axis in pairs."""
        bands, levels = [], self.work.problem.levels
        for at, level in enumerate(levels[len(levels) - count :]):
            height, width = (axis.size for axis in level.axes)
            number, height = (2, height // 2 + 1) if at < self.halved else (1, height)
            features = 4 + height + height % 2 + width + width % 2
            bands.append(_Bands(number, ceil_div(height * width, PARTITIONS), features))
        return bands

    @property
    def _weighed(self) -> list[_Bands]:
        return self._bands(self.sampled if self.work.is_forward else self.summed)

    @property
    def _size(self) -> int:
        return _PLANES * self.work.size.channel

    @property
    def _itemsize(self) -> int:
        """Of the weights, and of what they multiply."""
        is_narrow = self.work.is_forward or self.work.problem.dtypes[0] == BFLOAT16
        return self.work.problem.itemsize if is_narrow else 4


def dense_choices(work: SampleWork) -> Iterator[DenseLevels]:
    """No level first, and then more and more of the smallest."""
    problem = work.problem
    applies = problem.units == "fraction" and work.size.channel <= PARTITIONS
    levels = len(problem.levels) if applies else 0
    has_dots = work.of_points and problem.points * problem.window <= GATHER_MAX
    for sampled in _counts(levels if work.is_forward or has_dots else 0):
        halves = _counts(sampled if work.is_forward else 0)
        for summed, halved in product(_counts(levels if work.of_image else 0), halves):
            if (dense := DenseLevels(work, sampled, summed, halved)).fits_the_engines():
                yield dense


def _counts(most: int) -> list[int]:
    return sorted({0, *ladder(most)})
