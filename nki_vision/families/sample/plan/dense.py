"""Small levels by matmuls: which may take that method, and the room and the work that it needs."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from nki_vision import cost
from nki_vision.families.sample import records
from nki_vision.families.sample.plan.problem import SampleProblem, SampleWork, pixels_of
from nki_vision.families.sample.plan.tilings import Tiles, transposed_as
from nki_vision.hardware import (
    BFLOAT16,
    FLOAT32,
    GATHER_MAX,
    MATMUL_MOVING_MAX,
    PARTITIONS,
    Chip,
)
from nki_vision.planning.estimate import Usage, total
from nki_vision.planning.patterns import ceil_div
from nki_vision.planning.search import ladder

_BUNDLE = MATMUL_MOVING_MAX // PARTITIONS  # columns whose weights one matmul makes
# From trn2, Vector may read PSUM while Scalar does, and takes one in this many of its passes.
_VECTOR_PERIOD = 4
# Finding a tile's taps in one level: its instructions, and Vector's cycles for a column.
_TAP_INSTRUCTIONS, _TAP_CYCLES = 30, 60


class DenseLevels(NamedTuple):
    """The levels of a job that matmuls sample, and those whose gradient they sum."""

    problem: SampleProblem
    work: SampleWork
    chip: Chip
    sampled: tuple[int, ...] = ()
    summed: tuple[int, ...] = ()

    @property
    def style(self) -> records.DenseStyle | None:
        if not self.sampled + self.summed:
            return None
        period = 0 if self.chip.is_trn1 else _VECTOR_PERIOD
        return records.DenseStyle(transposed_as(self.chip), period)

    def suits(self, tiling: records.BoxTiling) -> bool:
        """All partitions of a tile meet one image: all its heads forward, and one in backward."""
        size = tiling.box.size
        alone = all(stack.images == stack.depth == 1 for stack in tiling.stacks)
        heads = 1 if tiling.across_heads else size.head
        return not self.style or (
            alone and heads == self._heads and tiling.channels == size.channel
        )

    def sbuf_bytes(self, columns: int) -> int:
        """With groups of this many columns. Of what passes, two levels' worth is counted."""
        itemsize, channels, size = self.problem.itemsize, self.work.box.size.channel, self._size
        kept, passing = 0, [0]
        for level in self._levels(self.sampled):
            pixels = _chunks(level) * PARTITIONS
            if self.work.is_forward:
                kept += itemsize * (pixels + _chunks(level) * self._heads * (size + channels))
                in_column = 4 * (size + channels) + itemsize * _features(level)
                passing.append(itemsize * _BUNDLE * pixels + columns * in_column)
            else:
                kept += itemsize * (pixels + _chunks(level) * channels)
                passing.append(4 * pixels + itemsize * columns * PARTITIONS)
        for level in self._levels(self.summed):
            kept += _chunks(level) * (itemsize * PARTITIONS + 4 * size)
            pixels = min(MATMUL_MOVING_MAX, _chunks(level) * PARTITIONS)
            in_column = self._summed_dtype.itemsize * (pixels + size) + 2 * itemsize * PARTITIONS
            passing.append(columns * in_column // 2)
        return kept + 2 * max(passing)

    def per_image(self) -> Usage:
        """Loading the levels and preparing them, or finishing their gradients and storing those."""
        channels = self._heads * self.work.box.size.channel
        chunks = sum(map(_chunks, self._levels(self.sampled + self.summed)))
        run_bytes, runs = channels * self.problem.itemsize, chunks * PARTITIONS
        dma_ns = cost.dma_engine_ns(self.chip, runs, run_bytes, PARTITIONS)
        instructions = 8 * len(self.sampled + self.summed)
        if not self.work.is_forward:
            instructions += 1.5 * sum(map(_chunks, self._levels(self.sampled)))
        on_vector = self._on("vector", 2 * chunks * self._heads * self._size)
        return on_vector.plus(Usage(dma_ns, instructions=instructions, runs=runs))

    def per_tile(self, tiles: Tiles, groups: int) -> Usage:
        columns = tiles.items * self.problem.points
        bundles = groups * ceil_div(ceil_div(columns, groups), _BUNDLE)
        usages = [Usage()]
        for level in self._levels(self.sampled if self.work.is_forward else self.summed):
            usages.append(self._on("vector", columns * (_TAP_CYCLES + _features(level))))
            usages.append(Usage(instructions=_TAP_INSTRUCTIONS + 8 * groups))
            usages.append(self._matmul(self.problem.image.spec.dtype, tiles.chunks).times(columns))
            usages.append(self._on("scalar", tiles.chunks * columns / bundles).times(bundles))
            if self.work.is_forward:
                usages.append(self._samples(level, tiles.chunks, columns, bundles))
            else:
                usages.append(self._gradient(level, columns, groups))
        if not self.work.is_forward:
            usages += [self._dots(level, tiles, groups) for level in self._levels(self.sampled)]
        return total(usages)

    def _samples(self, level: records.Level, partitions: int, columns: int, bundles: int) -> Usage:
        dtype, chunks = self.problem.image.spec.dtype, _chunks(level)
        samples, pairs = partitions * columns / bundles, ceil_div(chunks, 2)
        bundle = self._matmul(dtype, samples).times(chunks)
        bundle = bundle.plus(self._from_psum(samples * chunks / pairs), pairs)
        column = self._on("scalar", self._size).plus(self._matmul(dtype, self._size), chunks)
        rate = cost.two_input_rate(self.chip, False)
        passes = 2 + rate + (2 + 2 * rate if self.problem.guarded else 0)
        joining = self._on("vector", columns * passes * self.work.box.size.channel)
        return joining.plus(bundle, bundles).plus(column, columns)

    def _gradient(self, level: records.Level, columns: int, groups: int) -> Usage:
        chunks, blocks = _chunks(level), ceil_div(_chunks(level), _BUNDLE)
        pixels = chunks * PARTITIONS / blocks
        column = self._matmul(self.problem.image.spec.dtype, pixels).times(blocks)
        column = column.plus(self._from_psum(2 * pixels), blocks / 2)
        column = column.plus(self._matmul(self._summed_dtype, self._size), chunks)
        terms = self._on("vector", 2 * columns * self._size)
        return terms.plus(column, columns).plus(self._vector_on_psum(self._size), groups * chunks)

    def _dots(self, level: records.Level, tiles: Tiles, groups: int) -> Usage:
        pixels, dtype = pixels_of(level), self.problem.image.spec.dtype
        blocks = ceil_div(pixels, MATMUL_MOVING_MAX)
        pairs, taps = ceil_div(blocks, 2), self.problem.points * level.window
        item = self._on("gpsimd", cost.gather_cycles(taps))
        item = item.plus(self._matmul(dtype, pixels / blocks), blocks)
        item = item.plus(self._from_psum(pixels / pairs), pairs)
        item = item.plus(self._vector_on_psum(PARTITIONS), 1.5 / len(self.sampled))  # to turn dy
        return item.times(tiles.items).plus(self._on("vector", 3 * PARTITIONS), groups)

    def _levels(self, numbers: tuple[int, ...]) -> list[records.Level]:
        return [self.problem.levels[at] for at in numbers]

    @property
    def _heads(self) -> int:
        return self.work.box.size.head if self.work.is_forward else 1

    @property
    def _size(self) -> int:
        """A pixel's channels and their flags."""
        return self.work.box.size.channel * (3 if self.problem.guarded else 1)

    @property
    def _summed_dtype(self) -> np.dtype[Any]:
        return BFLOAT16 if self.problem.image.spec.dtype == BFLOAT16 else FLOAT32

    def _matmul(self, dtype: np.dtype[Any], moving: float) -> Usage:
        ns = cost.matmul_cycles(dtype, PARTITIONS, moving) / self.chip.tensor_ghz
        return Usage(tensor_ns=ns, instructions=1)

    def _on(self, engine: str, cycles: float) -> Usage:
        return Usage(instructions=1, **{f"{engine}_ns": cost.compute_ns(self.chip, engine, cycles)})

    def _from_psum(self, cycles: float) -> Usage:
        share = 0 if self.chip.is_trn1 else 1 / _VECTOR_PERIOD
        return self._on("scalar", cycles).times(1 - share).plus(self._on("vector", cycles), share)

    def _vector_on_psum(self, cycles: float) -> Usage:
        """On trn1 it keeps Scalar from PSUM."""
        usage = self._on("vector", cycles)
        return usage._replace(scalar_ns=usage.vector_ns) if self.chip.is_trn1 else usage


def dense_choices(problem: SampleProblem, work: SampleWork, chip: Chip) -> Iterator[DenseLevels]:
    """No level first, and then more and more of the smallest."""
    channels = work.box.size.channel
    if problem.units != "fraction" or problem.rois or channels > PARTITIONS:
        yield DenseLevels(problem, work, chip)
        return
    by_size = sorted(range(len(problem.levels)), key=lambda at: pixels_of(problem.levels[at]))
    weighed = [at for at in by_size if _features(problem.levels[at]) <= PARTITIONS]
    sampled = weighed if work.is_forward else by_size
    if not work.is_forward and (not work.of_points or problem.points * problem.window > GATHER_MAX):
        sampled = []
    for levels in product(_prefixes(sampled), _prefixes(weighed if work.of_image else [])):
        yield DenseLevels(problem, work, chip, *levels)


def _prefixes(levels: list[int]) -> list[tuple[int, ...]]:
    return [tuple(levels[:count]) for count in sorted({0, *ladder(len(levels))})]


def _chunks(level: records.Level) -> int:
    return ceil_div(pixels_of(level), PARTITIONS)


def _features(level: records.Level) -> int:
    """Four weights, and the lines along each axis in pairs."""
    return 4 + sum(axis.size + axis.size % 2 for axis in level.axes)
