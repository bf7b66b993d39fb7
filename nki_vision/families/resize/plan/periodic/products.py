"""Weighted taps as matmuls: transposed blocks of a segment times blocks of a banded matrix.

The matrix is that of a unit of a few periods, which a segment repeats. The `inner` elements of a
position either lie side by side in a block, which makes the matrix that much wider and sparser, or
take turns, with one matrix and a stride.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from nki_vision import cost
from nki_vision.families.resize import records
from nki_vision.families.resize.plan.guard import PlannedSplit, planned_split
from nki_vision.families.resize.plan.jobs import PlannedStage
from nki_vision.families.resize.plan.periodic.problem import LongAxis, SegmentMethod
from nki_vision.families.resize.plan.periodic.stretches import Stretch, StretchWeights
from nki_vision.families.resize.plan.search import TapsLoad
from nki_vision.families.resize.plan.tables import Numbering, TapMatrix
from nki_vision.families.resize.plan.taps.rounding import equal_weight
from nki_vision.families.resize.plan.work import StageWork
from nki_vision.hardware import FLOAT32, MATMUL_MOVING_MAX, PARTITIONS, Chip
from nki_vision.planning.estimate import score
from nki_vision.planning.patterns import balanced, ceil_div

# A narrower sum reads fewer blocks, but no matmul is quicker than one of 64 columns.
_SUM_WIDTHS = (64, 128, 256, MATMUL_MOVING_MAX)
_UNIT_BLOCKS = (0, 1, 4, 12)  # More periods in a unit fill its blocks better; 0 asks for one.
_LONGEST_UNIT = 1024  # results, unless one period has more: two sums hide their fixed costs
_SPARE_BLOCKS = 16  # in SBUF beyond those of one sum, so that transposes can run ahead


class _UnitSum(NamedTuple):
    """The results from `start` on: each block of the unit that they read, and its matrix."""

    start: int
    terms: list[tuple[int, TapMatrix]]


@dataclass
class _SegmentStage:
    length: int
    work: StageWork
    write: Callable[[Numbering], Any]

    def record(self, number: Numbering) -> Any:
        return self.write(number)


class _TransposeOrder:
    """A segment's instructions in order. Each block is transposed where it is first read."""

    def __init__(self, chip: Chip, partitions: int, vector_lead_ns: float) -> None:
        self._chip, self._partitions = chip, partitions
        # On trn1 only one engine reads PSUM at a time, and Scalar is the faster.
        self._busy = {"scalar": vector_lead_ns, "vector": np.inf if chip.is_trn1 else 0.0}
        self._numbers: dict[tuple[int, int], int] = {}
        self.found: list[records.TransposedGroup] = []

    def on_vector(self, elements: int) -> bool:
        """Give a copy out of PSUM to the engine that has had less to do."""
        engine = min(self._busy, key=self._busy.__getitem__)
        self._busy[engine] += cost.compute_ns(self._chip, engine, elements)
        return engine == "vector"

    def block(self, start: int, size: int) -> int:
        found, most = self.found, _group_size(self._partitions)
        if (start, size) not in self._numbers:
            if not found or found[-1].size != size or len(found[-1].starts) == most:
                on_vector = self.on_vector(most * self._partitions)
                found.append(records.TransposedGroup((), size, on_vector, ()))
            found[-1] = replace(found[-1], starts=(*found[-1].starts, start))
        return self._numbers.setdefault((start, size), len(self._numbers))

    def add(self, total: records.BlockSum) -> None:
        self.found[-1] = replace(self.found[-1], sums=(*self.found[-1].sums, total))


class UnitProducts(SegmentMethod):
    """A unit of `periods`, with `width` elements of a position side by side, in sums of `count`."""

    def __init__(
        self,
        problem: LongAxis,
        stretch: Stretch,
        weights: StretchWeights,
        periods: int,
        width: int,
        count: int,
    ) -> None:
        super().__init__(problem, stretch, weights)
        self._periods, self._width, self._count = periods, width, count
        self._stride = problem.inner // width
        self._results, self._advance = (periods * length * width for length in stretch.period)
        window = self.window_of(periods) * width
        # Units share blocks, unless one block holds a whole window or their windows do not meet.
        shared = stretch.pattern and window > max(self._advance, PARTITIONS)
        self._span = self._advance if shared else window
        self._blocks = ceil_div(self._span, PARTITIONS)
        self._size = ceil_div(self._span, self._blocks)
        self._starts = np.arange(0, self._results, count)
        last = np.minimum(self._starts + count, self._results) // width - 1
        low = ((weights.first[self._starts // width] - self.start) * width).clip(0, window - 1)
        high = ((weights.end[last] - self.start) * width - 1).clip(low, window - 1)
        self._first_block, self._end_block = self._block_of(low), self._block_of(high) + 1
        reads = self._end_block - self._first_block
        self._terms, self._widest = int(reads.sum()), int(reads.max())
        # Channels take turns sum by sum or, if their blocks would crowd SBUF, one after another.
        self.streams = self._stride == 1 or self._stride * self._widest <= _SPARE_BLOCKS
        self._halo = max(int(self._end_block[-1]) - self._blocks, 0)

    def _block_of(self, elements: np.ndarray) -> np.ndarray:
        return elements // self._span * self._blocks + elements % self._span // self._size

    def _words(self, partitions: int) -> int:
        """trn1's transpose would carry a NaN from one partition to the others."""
        problem = self.problem
        spreads = problem.guarded and problem.chip.is_trn1 and partitions > 1
        return problem.src_dtype.itemsize // 2 if spreads else 0

    def rough_score(self) -> float:
        """For ranking, before the table is made: the whole stretch in one tile."""
        problem = self.problem
        periods = problem.outer * self.stretch.periods
        partitions, own = min(periods, PARTITIONS), ceil_div(periods, PARTITIONS * problem.cores)
        work = self.stage(own, partitions).work
        moved = own * sum(self.stretch.period) * problem.inner * problem.src_dtype.itemsize
        moved_ns = cost.dma_engine_ns(problem.chip, partitions, moved, partitions)
        table_ns = (
            TapsLoad(problem.product.format, self._terms * self._count).time(problem).first_ns
        )
        # Work that DMA hides still lengthens the start and the end.
        busy_ns = max(work.busiest_ns, moved_ns) + work.busiest_ns / 4
        return score(busy_ns + table_ns, work.instructions)

    def stage(self, periods: int, partitions: int) -> PlannedStage:
        problem, chip, stride = self.problem, self.problem.chip, self._stride
        units, itemsize = periods / self._periods, problem.src_dtype.itemsize
        blocks = (ceil(units * self._blocks) + self._halo) * stride
        sums = ceil(units * len(self._starts)) * stride
        terms = sums * self._terms / len(self._starts)
        groups, words = ceil_div(blocks, _group_size(partitions)), max(self._words(partitions), 1)
        dtype, step_bytes, copies_ns = problem.src_dtype, stride * itemsize, 0.0
        if self._words(partitions):
            copies_ns = blocks * words * cost.compute_ns(chip, "scalar", self._size, step_bytes)
            dtype, step_bytes = FLOAT32, 0
        transpose = cost.transpose_cycles(chip, dtype, partitions, self._size)
        tensor_ns = blocks * words * cost.compute_ns(chip, "tensor", transpose, step_bytes)
        tensor_ns += terms * self.problem.product.ns(partitions, self._count)
        group_len = ceil_div(blocks * partitions, groups)
        copies_ns += groups * words * cost.compute_ns(chip, "scalar", group_len)
        copies_ns += sums * cost.compute_ns(chip, "scalar", self._count, stride * itemsize)
        split = planned_split(problem.product, groups, group_len, copies_ns)
        vector_ns, scalar_ns = split.work.vector_ns, copies_ns + split.work.scalar_ns
        if not chip.is_trn1 and scalar_ns > vector_ns:  # Vector takes some of the copies.
            ratio = chip.scalar_ghz / chip.vector_ghz
            vector_ns = scalar_ns = (vector_ns + scalar_ns * ratio) / (1 + ratio)
        length = periods * self.stretch.period.outputs * problem.inner
        live = min(blocks, self._widest * (stride if self.streams else 1) + _SPARE_BLOCKS)
        nbytes = live * partitions * self.problem.product.element_bytes + length * itemsize
        instructions = blocks * (words + self._words(partitions)) + groups * words + sums
        instructions += terms * self.problem.product.matmuls + split.work.instructions
        times = tensor_ns, vector_ns, scalar_ns
        work = StageWork(*times, max(times), instructions, nbytes + split.spare_bytes)
        return _SegmentStage(length, work, partial(self._record, periods, partitions, split))

    def _scaled_layers(self) -> tuple[np.ndarray, float]:
        """The layers as the table holds them, and what the results are then multiplied by."""
        problem, layers, scale = self.problem, self.weights.layers.copy(), 1.0
        if problem.averages and (problem.backward or np.ptp(layers[0]) == 0):
            # The divisor is applied afterwards, so that the weights are exact.
            largest = float(layers[0].flat[abs(layers[0]).argmax()])
            unit, scale = equal_weight(largest, problem.dst_dtype)
            layers[0] *= unit / largest
        else:
            if problem.averages:
                taps = self.weights.end - self.weights.first
                layers = layers.astype(FLOAT32) * (np.arange(taps.max()) < taps[:, None])
            layers[0] = self.problem.product.rounded(layers[0].T).T
        return layers[: 3 if problem.guarded else 1].astype(FLOAT32), scale

    def build(self) -> None:
        """Make the unit's sums, with each distinct matrix once."""
        layers, self._scale = self._scaled_layers()
        matrices: dict[Hashable, TapMatrix] = {}
        self._sums = []
        for start, first, end in np.c_[self._starts, self._first_block, self._end_block].tolist():
            total, count = _UnitSum(start, []), min(self._count, self._results - start)
            for block in range(first, end):
                reads, values = self._block(layers, block, start)
                # A sum that reads nothing still needs a product, to make its zeros.
                if reads or (block == end - 1 and not total.terms):
                    key = values.tobytes(), values.shape, (self._size, count)
                    matrix = TapMatrix(key, count, partial(self._matrix, *key))
                    total.terms.append((block, matrices.setdefault(key, matrix)))
            self._sums.append(total)
        self.columns = sum(matrix.width for matrix in matrices.values())

    def _matrix(
        self, values: bytes, held: tuple[int, ...], shape: tuple[int, int]
    ) -> list[np.ndarray]:
        layers = np.broadcast_to(np.frombuffer(values, FLOAT32).reshape(held), (held[0], *shape))
        return self.problem.product.layers(layers[0], layers[1:] > 0)

    def _block(self, layers: np.ndarray, block: int, start: int) -> tuple[bool, np.ndarray]:
        """Whether the sum at `start` reads the block, and their matrix in each layer."""
        unit, within = divmod(block, self._blocks)
        places = (within * self._size + np.arange(self._size))[:, None]
        sources, source_channels = np.divmod(unit * self._span + places, self._width)
        outs = np.arange(start, min(start + self._count, self._results))[None]
        results, result_channels = np.divmod(outs, self._width)
        weights, sources = self.weights, self.start + sources
        values = weights.values(layers, sources, results)
        corners = weights.reads(sources[[0, -1]], results[:, [0, -1]])
        if self._width == 1 and places[-1, 0] < self._span and corners.all():
            return True, values  # Inside a wide box, which most blocks then are, one row or column.
        reads = weights.reads(sources, results) & (places < self._span)
        reads &= source_channels == result_channels
        return bool(reads.any()), np.where(reads, values, layers.dtype.type(0))

    def _record(self, periods: int, partitions: int, split: PlannedSplit, number: Numbering) -> Any:
        problem, stride, window = self.problem, self._stride, self.window_of(periods) * self._width
        length = periods * self.stretch.period.outputs * self._width
        groups = _TransposeOrder(
            problem.chip, partitions, split.work.scalar_ns - split.work.vector_ns
        )
        steps = list(product(range(ceil_div(periods, self._periods)), self._sums, range(stride)))
        for unit, total, channel in steps if self.streams else sorted(steps, key=lambda at: at[2]):
            first = unit * self._results + total.start
            count = min(self._count, self._results - total.start, length - first)
            if count <= 0:
                continue
            terms: list[records.BlockTerm] = []
            for block, matrix in total.terms:
                later, within = divmod(block, self._blocks)
                start = (unit + later) * self._advance + within * self._size
                # Where a segment ends inside a unit, a block past its window meets only zeros.
                if start < window or not terms:
                    start = min(start, window - 1)
                    made = groups.block(start * stride + channel, min(self._size, window - start))
                    terms.append(records.BlockTerm(made, number(matrix)))
            on_vector = groups.on_vector(count)
            groups.add(records.BlockSum(first * stride + channel, count, tuple(terms), on_vector))
        work = records.SegmentProducts(
            tuple(groups.found),
            stride,
            self._scale,
            self._words(partitions),
            problem.chip.is_trn1,
            split.record,
        )
        return records.ResizeStage("periodic", length * stride, problem.dst_dtype.name, work)


def _group_size(partitions: int) -> int:
    """How many transposed blocks fill a bank of PSUM."""
    return MATMUL_MOVING_MAX // (partitions + partitions % 2)


def candidates(problem: LongAxis, stretch: Stretch) -> list[UnitProducts]:
    """The most promising first. None has been built."""
    outputs, inputs = stretch.period
    most = min(stretch.length // outputs, max(_LONGEST_UNIT // outputs, 1))
    weights = StretchWeights(problem.rule, stretch, most * outputs, problem.backward)
    halo = weights.window(outputs)[1] - inputs
    shapes = set()
    for width in (1, problem.inner):
        # The first span is a block that holds a unit with its halo.
        spans = [PARTITIONS // width - halo] + [n * PARTITIONS // width for n in _UNIT_BLOCKS]
        for span, widest in product(spans, _SUM_WIDTHS):
            periods = max(min(span // max(inputs, 1), most // width), 1)
            if width <= widest:  # Sums of whole positions have equal matrices where taps are equal.
                shapes.add((periods, width, balanced(periods * outputs, widest // width) * width))
    found = [UnitProducts(problem, stretch, weights, *shape) for shape in sorted(shapes)]
    return sorted(found, key=UnitProducts.rough_score)
