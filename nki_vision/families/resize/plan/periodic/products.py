"""Weighted taps as matmuls: transposed blocks of a segment times blocks of a banded matrix.

The matrix is that of a unit of a few periods, which a segment repeats. The `inner` elements of a
position either lie side by side in a block, which makes the matrix that much wider and sparser, or
take turns, with one matrix and a stride.
"""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from itertools import product
from math import ceil
from typing import NamedTuple

import numpy as np

from nki_vision import cost
from nki_vision.families.resize import periodic_records as records
from nki_vision.families.resize.plan.modes import Box
from nki_vision.families.resize.plan.periodic.problem import (
    NS_PER_INSTRUCTION,
    Method,
    Problem,
    Segment,
    Work,
)
from nki_vision.families.resize.plan.periodic.stretches import Matrix, Stretch
from nki_vision.hardware import FLOAT32, MATMUL_MOVING_MAX, PARTITIONS, PSUM_BANK_BYTES, Chip
from nki_vision.planning.patterns import balanced, ceil_div

# A narrower sum reads fewer blocks, but no matmul is quicker than one of 64 columns.
_SUM_WIDTHS = (64, 128, 256, MATMUL_MOVING_MAX)
_UNIT_BLOCKS = (0, 1, 4, 12)  # More periods in a unit fill its blocks better; 0 asks for one.
_LONGEST_UNIT = 1024  # results, unless one period has more: two sums hide their fixed costs
_SPARE_BLOCKS = 16  # in SBUF beyond those of one sum, so that transposes can run ahead


class _Term(NamedTuple):
    block: int
    plane: int
    column: int


class _Sum(NamedTuple):
    start: int
    terms: list[_Term]


class _Groups:
    """A segment's instructions in order. Each block is transposed where it is first read."""

    def __init__(self, chip: Chip, partitions: int, vector_ns: float) -> None:
        self._chip, self._partitions = chip, partitions
        # On trn1 only one engine reads PSUM at a time, and Scalar is the faster.
        self._busy = {"scalar": 0.0, "vector": np.inf if chip.is_trn1 else vector_ns}
        self._numbers: dict[tuple[int, int], int] = {}
        self.found: list[records.Group] = []

    def on_vector(self, elements: int) -> bool:
        """Give a copy out of PSUM to the engine that has had less to do."""
        engine = min(self._busy, key=self._busy.__getitem__)
        self._busy[engine] += cost.compute_ns(self._chip, engine, elements)
        return engine == "vector"

    def block(self, start: int, size: int) -> int:
        found, most = self.found, _group_size(self._partitions)
        if (start, size) not in self._numbers:
            if not found or found[-1].size != size or len(found[-1].starts) == most:
                found.append(records.Group((), size, self.on_vector(most * self._partitions), ()))
            found[-1] = replace(found[-1], starts=(*found[-1].starts, start))
        return self._numbers.setdefault((start, size), len(self._numbers))

    def add(self, total: records.Sum) -> None:
        self.found[-1] = replace(self.found[-1], sums=(*self.found[-1].sums, total))


class Products(Method):
    """A unit of `periods`, with `width` elements of a position side by side, in sums of `count`."""

    def __init__(
        self,
        problem: Problem,
        stretch: Stretch,
        matrix: Matrix,
        periods: int,
        width: int,
        count: int,
    ) -> None:
        super().__init__(problem, stretch, matrix)
        self._matrix, self._periods, self._width, self._count = matrix, periods, width, count
        self.mixes, self._stride = problem.chip.is_trn1, problem.inner // width
        self._planes = len(matrix.weights)
        # A `Blend` applies its shifts to the products going forward, and first going backward.
        self._blends = self._planes > 1 and not problem.backward
        self._weighs = self._planes > 1 and problem.backward
        self._results, self._advance = (periods * each * width for each in stretch.period)
        window = self.window_of(periods) * width
        # Units share blocks, unless one block holds a whole window or their windows do not meet.
        shared = stretch.pattern and window > max(self._advance, PARTITIONS)
        self._span = self._advance if shared else window
        self._blocks = ceil_div(self._span, PARTITIONS)
        self._size = ceil_div(self._span, self._blocks)
        self._starts = np.arange(0, self._results, count)
        last = np.minimum(self._starts + count, self._results) // width - 1
        low = ((matrix.first[self._starts // width] - self.start) * width).clip(0, window - 1)
        high = ((matrix.end[last] - self.start) * width - 1).clip(low, window - 1)
        self._first_block, self._end_block = self._block_of(low), self._block_of(high) + 1
        reads = self._end_block - self._first_block
        self._terms, self._widest = self._planes * int(reads.sum()), int(reads.max())
        # Channels take turns sum by sum or, if their blocks would crowd SBUF, one after another.
        self.streams = self._stride == 1 or self._stride * self._widest <= _SPARE_BLOCKS
        self._halo = max(int(self._end_block[-1]) - self._blocks, 0)

    def _block_of(self, elements: np.ndarray) -> np.ndarray:
        return elements // self._span * self._blocks + elements % self._span // self._size

    def rough_ns(self) -> float:
        """For ranking, before the table is made: the whole stretch in one tile."""
        problem = self.problem
        periods = problem.rows * self.stretch.periods
        partitions = min(periods, PARTITIONS)
        each = ceil_div(periods, PARTITIONS * problem.cores)
        work = self.work(Segment(each, partitions, False))
        moved = each * sum(self.stretch.period) * problem.inner * problem.dtype.itemsize
        moved_ns = cost.dma_engine_ns(problem.chip, partitions, moved, partitions)
        row_bytes = self._terms * self._count * problem.table_dtype.itemsize
        table_ns = cost.dma_engine_ns(problem.chip, self._size, row_bytes, self._size)
        # Work that DMA hides still lengthens the start and the end.
        busy_ns = max(work.ns, moved_ns) + work.ns / 4
        return busy_ns + table_ns + NS_PER_INSTRUCTION * work.instructions

    def work(self, segment: Segment) -> Work:
        problem, chip, stride = self.problem, self.problem.chip, self._stride
        units, partitions = segment.periods / self._periods, segment.partitions
        itemsize, inputs = problem.dtype.itemsize, 3 if self._weighs else 1
        words, dtype = (itemsize // 2, FLOAT32) if segment.apart else (1, problem.dtype)
        blocks = (ceil(units * self._blocks) + self._halo) * inputs * stride
        sums = ceil(units * len(self._starts)) * stride
        terms = sums * self._terms / len(self._starts)
        groups = ceil_div(blocks, _group_size(partitions)) * words
        transpose = cost.transpose_cycles(chip, dtype, partitions, self._size)
        matmul = cost.matmul_cycles(problem.dtype, partitions, self._count)
        tensor = terms * cost.compute_ns(chip, "tensor", matmul)
        stride_bytes = stride * words * dtype.itemsize
        tensor += blocks * words * cost.compute_ns(chip, "tensor", transpose, stride_bytes)
        scalar = groups * cost.compute_ns(chip, "scalar", blocks * words * partitions / groups)
        if not self._blends:
            scalar += sums * cost.compute_ns(chip, "scalar", self._count, stride * itemsize)
        vector = self._vector_ns(segment)
        if chip.is_trn1:  # Only one engine reads PSUM at a time, as 3 of a blend's 5 cycles do.
            others = max(vector, scalar + vector * self._blends * 3 / 5)
        else:
            ratio = chip.scalar_ghz / chip.vector_ghz
            others = max(vector, (vector + scalar * ratio) / (1 + ratio))
        elements = self.window_of(segment.periods) * problem.inner
        live = min(blocks, self._widest * inputs * (stride if self.streams else 1) + _SPARE_BLOCKS)
        nbytes = live * partitions * itemsize + (inputs - 1) * elements * itemsize
        nbytes += (segment.apart * inputs * elements * words + 2 * self._blends * self._count) * 4
        instructions = blocks * words + groups + terms + sums * (4 if self._blends else 1)
        return Work(max(tensor, others), instructions, nbytes)

    def _vector_ns(self, segment: Segment) -> float:
        """What only the Vector engine can do: the shifts, and making words."""
        problem, pair = self.problem, cost.two_input_rate(self.problem.chip, from_psum=False)
        elements = self.window_of(segment.periods) * problem.inner
        words = segment.apart * problem.dtype.itemsize // 2
        ns = elements * (3 * words + 2 * pair if self._weighs else words) / problem.chip.vector_ghz
        if self._blends:  # Three of its four instructions read PSUM.
            sums = segment.periods * self.stretch.period.outputs * problem.inner / self._count
            ns += sums * (3 + pair) * cost.compute_ns(problem.chip, "vector", self._count)
        return ns

    @cached_property
    def _scale(self) -> float:
        """A box's divisor is applied afterwards, in float32, so that its weights are exact."""
        weights, is_box = self._matrix.weights, isinstance(self.problem.rule, Box)
        return float(weights.flat[abs(weights).argmax()]) if is_box else 1.0

    def build(self) -> None:
        """Make the unit's sums, and the table of their matrices with each distinct one once."""
        weights = (self._matrix.weights / self._scale).astype(self.problem.table_dtype)
        columns: dict[Hashable, int] = {}
        parts, used, self._sums = [], 0, []
        for start, first, end in np.c_[self._starts, self._first_block, self._end_block].tolist():
            total, count = _Sum(start, []), min(self._count, self._results - start)
            for block in range(first, end):
                reads, planes = self._block(weights, block, start)
                # A sum that reads nothing still needs a product, to make its zeros.
                if reads or (block == end - 1 and not total.terms):
                    for plane, part in enumerate(planes):
                        column = columns.setdefault((part.shape, count, part.tobytes()), used)
                        total.terms.append(_Term(block, plane, column))
                        if column == used:
                            parts.append(np.broadcast_to(part, (self._size, count)))
                            used += count
            self._sums.append(total)
        self.table = np.concatenate(parts, axis=1)

    def _block(self, weights: np.ndarray, block: int, start: int) -> tuple[bool, np.ndarray]:
        """Whether the sum at `start` reads the block, and their matrix in each plane."""
        unit, within = divmod(block, self._blocks)
        places = (within * self._size + np.arange(self._size))[:, None]
        sources, source_channels = np.divmod(unit * self._span + places, self._width)
        outs = np.arange(start, min(start + self._count, self._results))[None]
        results, result_channels = np.divmod(outs, self._width)
        matrix, sources = self._matrix, self.start + sources
        values = matrix.values(weights, sources, results)
        corners = matrix.reads(sources[[0, -1]], results[:, [0, -1]])
        if self._width == 1 and places[-1, 0] < self._span and corners.all():
            return True, values  # Inside a wide box, which most blocks then are, one row or column.
        reads = matrix.reads(sources, results) & (places < self._span)
        reads &= source_channels == result_channels
        return bool(reads.any()), np.where(reads, values, weights.dtype.type(0))

    def record(self, segment: Segment, table_offset: int) -> records.Products:
        window = self.window_of(segment.periods) * self._width
        length = segment.periods * self.stretch.period.outputs * self._width
        groups = _Groups(self.problem.chip, segment.partitions, self._vector_ns(segment))
        units, stride = range(ceil_div(segment.periods, self._periods)), self._stride
        steps = list(product(units, self._sums, range(stride)))
        for unit, total, channel in steps if self.streams else sorted(steps, key=lambda at: at[2]):
            first = unit * self._results + total.start
            count = min(self._count, self._results - total.start, length - first)
            if count <= 0:
                continue
            planes: list[list[records.Term]] = [[] for _ in range(3 if self._blends else 1)]
            for block, plane, column in total.terms:
                later, within = divmod(block, self._blocks)
                start = (unit + later) * self._advance + within * self._size
                terms = planes[plane if self._blends else 0]
                # Where a segment ends inside a unit, a block past its window meets only zeros.
                if start < window or not terms:
                    start = min(start, window - 1)
                    place = (start + self._weighs * plane * window) * stride + channel
                    number = groups.block(place, min(self._size, window - start))
                    terms.append(records.Term(number, column))
            on_vector = not self._blends and groups.on_vector(count)
            groups.add(records.Sum(first * stride + channel, count, tuple(planes), on_vector))
        return records.Products(
            groups=tuple(groups.found),
            stride=stride,
            scale=self._scale,
            words=segment.apart * self.problem.dtype.itemsize // 2,
            weights_offset=table_offset,
            rows=self.table.shape[0],
            columns=self.table.shape[1],
        )


def _group_size(partitions: int) -> int:
    """How many transposed blocks fill a bank of PSUM."""
    return PSUM_BANK_BYTES // FLOAT32.itemsize // (partitions + partitions % 2)


def candidates(problem: Problem, stretch: Stretch) -> list[Products]:
    """The most promising first. None has been built."""
    outputs, inputs = stretch.period
    most = min(stretch.length // outputs, max(_LONGEST_UNIT // outputs, 1))
    matrix = Matrix(problem.rule, stretch, most * outputs, problem.backward)
    halo = matrix.window(outputs)[1] - inputs
    shapes = set()
    for width in (1, problem.inner):
        # The first span is a block that holds a unit with its halo.
        spans = [PARTITIONS // width - halo] + [n * PARTITIONS // width for n in _UNIT_BLOCKS]
        for span, widest in product(spans, _SUM_WIDTHS):
            periods = max(min(span // max(inputs, 1), most // width), 1)
            if width <= widest:  # Sums of whole positions have equal matrices where taps are equal.
                shapes.add((periods, width, balanced(periods * outputs, widest // width) * width))
    found = [Products(problem, stretch, matrix, *shape) for shape in sorted(shapes)]
    return sorted(found, key=Products.rough_ns)
