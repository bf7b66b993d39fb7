"""Small levels by matmuls: which may take that method, and the room and the work that it needs."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from nki_vision import cost
from nki_vision.families.sample import records
from nki_vision.families.sample.plan.problem import SampleProblem, SampleWork, pixels_of
from nki_vision.families.sample.plan.tilings import transposed_as
from nki_vision.hardware import BFLOAT16, FLOAT32, GATHER_MAX, MATMUL_MOVING_MAX, PARTITIONS, Chip
from nki_vision.planning.estimate import Usage, total
from nki_vision.planning.patterns import ceil_div
from nki_vision.planning.search import ladder

_BUNDLE = MATMUL_MOVING_MAX // PARTITIONS  # the columns whose weights one matmul makes
_PASS = 2 * MATMUL_MOVING_MAX  # the elements that one instruction takes from PSUM
# From trn2, Vector may read PSUM while Scalar does. Forward, it has time for one pass in this many.
_VECTOR_PERIOD = 8
# Finding a tile's taps in one level: the instructions, and Vector's cycles for a column.
_TAP_INSTRUCTIONS, _TAP_CYCLES = 27, 65


class DenseLevels(NamedTuple):
    """The levels of a job that matmuls sample, and those whose gradient they sum."""

    problem: SampleProblem
    work: SampleWork
    chip: Chip
    sampled: tuple[int, ...] = ()
    summed: tuple[int, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.sampled or self.summed)

    def style(self, columns: int) -> records.DenseStyle:
        """For groups of so many columns. The arena has room for two of the largest need."""
        pixels = PARTITIONS * max(map(_chunks, self._levels(self.sampled)), default=0)
        nbytes = pixels * (self.problem.itemsize * _BUNDLE if self.work.is_forward else 4)
        if self.summed:
            nbytes = max(nbytes, self._dtype.itemsize * MATMUL_MOVING_MAX * columns)
        return records.DenseStyle(transposed_as(self.chip), self._vector_period, 2 * nbytes // 4)

    def suits(self, tiling: records.BoxTiling) -> bool:
        """All partitions of a tile meet one image: all its heads forward, and one in backward."""
        size = tiling.box.size
        heads = 1 if tiling.across_heads else size.head
        is_alone = all(stack.images == stack.depth == 1 for stack in tiling.stacks)
        return is_alone and heads == self.heads and tiling.channels == size.channel

    def sbuf_bytes(self, columns: int) -> int:
        """For the levels, their selectors and the arena, and for a group of so many columns."""
        itemsize, nbytes = self.problem.itemsize, 4 * self.style(columns).arena_words
        in_chunk = self.heads * (self._size + self.work.box.size.channel)
        for level in self._levels(self.sampled):
            nbytes += itemsize * _chunks(level) * (PARTITIONS + in_chunk)
        for level in self._levels(self.summed):
            nbytes += _chunks(level) * (itemsize * PARTITIONS + 4 * self._size)
        in_column = 4 * self._size * (1 + len(self._weighed)) + 2 * itemsize * PARTITIONS
        return nbytes + columns * in_column

    def column_bytes(self) -> int:
        """For each column of a tile, and of the next one."""
        return 2 * self.problem.itemsize * sum(map(_features, self._weighed))

    def per_image(self) -> Usage:
        """Loading and preparing the levels, and finishing and storing their gradients."""
        levels = self._levels(self.sampled + self.summed)
        chunks, channels = sum(map(_chunks, levels)), self.heads * self.work.box.size.channel
        runs, run_bytes = chunks * PARTITIONS, channels * self.problem.itemsize
        moving = Usage(cost.dma_engine_ns(self.chip, runs, run_bytes, PARTITIONS), runs=runs)
        usage = moving.plus(
            self._on("vector", 3 * self.heads * self._size * chunks, 8 * len(levels))
        )
        if self.work.is_forward:
            return usage
        return usage.plus(self._turning, sum(map(_chunks, self._levels(self.sampled))))

    def per_tile(self, items: int, groups: int) -> Usage:
        columns, usages = items * self.problem.points, [Usage()]
        for level in self._weighed:
            cycles = columns * (_TAP_CYCLES + _features(level))
            usages.append(self._on("vector", cycles, _TAP_INSTRUCTIONS + 5 * groups))
            usages.append(self._weighing(level).times(columns))
            if self.summed:
                usages.append(self._on("vector", self._size).times(groups * _chunks(level)))
        if self.sampled and not self.work.is_forward:
            usages += [self._dots(level).times(items) for level in self._levels(self.sampled)]
            usages += [self._turning.times(items), self._on("vector", 0, 2 * groups)]
        return total(usages)

    def _weighing(self, level: records.Level) -> Usage:
        """One column's features and weights, and their product with the level or the gradient."""
        chunks, dtype = _chunks(level), self.problem.image.spec.dtype
        usage = self._matmul(dtype, PARTITIONS).plus(self._matmul(self._dtype, self._size), chunks)
        usage = usage.plus(self._on("scalar", MATMUL_MOVING_MAX), 1 / _BUNDLE)
        usage = usage.plus(self._filling(chunks * MATMUL_MOVING_MAX), 1 / _BUNDLE)
        if self.summed:
            return usage.plus(self._on("vector", 2 * self._size, 0))
        rate = cost.two_input_rate(self.chip, False)
        passes = 2 + rate * (3 if self.problem.guarded else 1)
        joining = self._on("vector", passes * self.work.box.size.channel, 0)
        return usage.plus(joining).plus(self._on("scalar", self._size))

    def _dots(self, level: records.Level) -> Usage:
        picking = self._on("gpsimd", cost.gather_cycles(self.problem.points * level.window))
        return picking.plus(self._filling(pixels_of(level)))

    def _filling(self, elements: int) -> Usage:
        """Making so many elements of the arena in PSUM, and taking them from there."""
        banks, passes = ceil_div(elements, MATMUL_MOVING_MAX), ceil_div(elements, _PASS)
        usage = self._matmul(self.problem.image.spec.dtype, elements / banks).times(banks)
        share = 1 / self._vector_period if self._vector_period else 0
        usage = usage.plus(self._on("scalar", elements, passes), 1 - share)
        return usage.plus(self._on("vector", elements, passes), share)

    @property
    def _turning(self) -> Usage:
        """Transposing 128 items of a head. On trn1 each 16 bits go as a float32."""
        if not self.chip.is_trn1:
            return self._matmul(BFLOAT16, PARTITIONS).plus(self._on("scalar", PARTITIONS, 0.25))
        square = self._matmul(FLOAT32, PARTITIONS).plus(self._on("scalar", 2 * PARTITIONS, 0.5))
        return square.times(self.problem.itemsize / 2)

    def _matmul(self, dtype: np.dtype[Any], moving: float) -> Usage:
        ns = cost.matmul_cycles(dtype, PARTITIONS, moving) / self.chip.tensor_ghz
        return Usage(tensor_ns=ns, instructions=1)

    def _on(self, engine: str, cycles: float, instructions: float = 1) -> Usage:
        cycles += instructions * cost.overhead_cycles(self.chip, engine)
        ns = {f"{engine}_ns": cycles / self.chip.clock_ghz(engine)}
        return Usage(instructions=instructions, **ns)

    def _levels(self, numbers: tuple[int, ...]) -> list[records.Level]:
        return [self.problem.levels[at] for at in numbers]

    @property
    def _weighed(self) -> list[records.Level]:
        return self._levels(self.sampled if self.work.is_forward else self.summed)

    @property
    def heads(self) -> int:
        return self.work.box.size.head if self.work.is_forward else 1

    @property
    def _size(self) -> int:
        """A pixel's channels, and their flags."""
        return self.work.box.size.channel * (3 if self.problem.guarded else 1)

    @property
    def _dtype(self) -> np.dtype[Any]:
        """Of what the weights multiply."""
        dtype = self.problem.image.spec.dtype
        return dtype if self.work.is_forward or dtype == BFLOAT16 else FLOAT32

    @property
    def _vector_period(self) -> int:
        return _VECTOR_PERIOD if self.work.is_forward and not self.chip.is_trn1 else 0


def dense_choices(problem: SampleProblem, work: SampleWork, chip: Chip) -> Iterator[DenseLevels]:
    """No level first, and then more and more of the smallest."""
    by_size = sorted(range(len(problem.levels)), key=lambda at: pixels_of(problem.levels[at]))
    if problem.units != "fraction" or work.box.size.channel > PARTITIONS:
        by_size = []
    weighable = [at for at in by_size if _features(problem.levels[at]) <= PARTITIONS]
    sampled = weighable if work.is_forward else []
    if work.of_points and problem.points * problem.window <= GATHER_MAX:
        sampled = by_size
    for levels in product(_prefixes(sampled), _prefixes(weighable if work.of_image else [])):
        yield DenseLevels(problem, work, chip, *levels)


def _prefixes(levels: list[int]) -> list[tuple[int, ...]]:
    return [tuple(levels[:count]) for count in sorted({0, *ladder(len(levels))})]


def _chunks(level: records.Level) -> int:
    return ceil_div(pixels_of(level), PARTITIONS)


def _features(level: records.Level) -> int:
    """Four weights, and the lines along each axis in pairs."""
    return 4 + sum(axis.size + axis.size % 2 for axis in level.axes)
