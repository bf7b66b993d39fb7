"""Weighted taps as matmuls: transposed blocks of a segment times blocks of a banded matrix.

The matrix is that of a unit of a few periods, which a segment repeats. The `inner` elements of a
position either lie side by side in a block, which makes the matrix that much wider and sparser, or
take turns, with one matrix and a stride.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from math import ceil
from typing import Any

import numpy as np

from nki_vision import cost
from nki_vision.families.resize import records
from nki_vision.families.resize.plan.guard import GuardedProduct
from nki_vision.families.resize.plan.jobs import PlannedStage, StageWork, total
from nki_vision.families.resize.plan.periodic.problem import LongAxis
from nki_vision.families.resize.plan.periodic.stretches import Stretch, StretchWeights
from nki_vision.families.resize.plan.periodic.tiles import StretchMethod
from nki_vision.families.resize.plan.tables import Numbering, TableFormat, TapMatrix
from nki_vision.families.resize.plan.taps.rounding import equal_weight
from nki_vision.hardware import FLOAT16, FLOAT32, MATMUL_MOVING_MAX, PARTITIONS
from nki_vision.planning.estimate import score
from nki_vision.planning.patterns import balanced, ceil_div

# A narrower sum reads fewer blocks, but no matmul is quicker than one of 64 columns.
_SUM_WIDTHS = (64, 128, 256, MATMUL_MOVING_MAX)
_UNIT_BLOCKS = (0, 1, 4, 12)  # More periods in a unit fill its blocks better; 0 asks for one.
_LONGEST_UNIT = 1024  # results, unless one period has more: two sums hide their fixed costs
_SPARE_GROUPS = 4  # in SBUF beyond a sum's blocks: two that it ends in, and two transposed ahead
_MOST_SHARED_BLOCKS = 16  # of all channels, for one sum each
_CHAIN_NS = 900  # from a block's arrival, through its transpose and product, to its result


class UnitProducts(StretchMethod):
    """A unit of `periods`, with `width` elements of a position side by side, in sums of `count`."""

    def __init__(self, weights: StretchWeights, periods: int, width: int, count: int) -> None:
        super().__init__(weights)
        problem, stretch = self.problem, self.stretch
        self._periods, self._width, self._count = periods, width, count
        self._stride = problem.inner // width
        self._results, self._advance = (periods * length * width for length in stretch.period)
        window = self.weights.window(periods) * width
        # Units share blocks, unless one block holds a whole window or their windows do not meet.
        shared = stretch.pattern and window > max(self._advance, PARTITIONS)
        self._span = self._advance if shared else window
        self._blocks = ceil_div(self._span, PARTITIONS)
        self._size = ceil_div(self._span, self._blocks)
        self._starts = np.arange(0, self._results, count)
        last = np.minimum(self._starts + count, self._results) // width - 1
        low = ((weights.first[self._starts // width] - weights.start) * width).clip(0, window - 1)
        high = ((weights.end[last] - weights.start) * width - 1).clip(low, window - 1)
        self._first_block, self._end_block = self._block_of(low), self._block_of(high) + 1
        reads = self._end_block - self._first_block
        self._terms, self._widest = int(reads.sum()), int(reads.max())
        # Channels take turns sum by sum or, if their blocks would crowd SBUF, one after another.
        self.streams = self._stride == 1 or self._stride * self._widest <= _MOST_SHARED_BLOCKS
        self._halo = max(int(self._end_block[-1]) - self._blocks, 0)
        signs = (2 if problem.rule.has_negatives else 1) if problem.guarded else 0
        side = GuardedProduct(problem, TableFormat(problem.src_dtype, signs))
        growth = problem.results / problem.sources
        if problem.src_dtype != FLOAT32 and not side.stacking(1, growth).stacked:
            side = side._replace(format=TableFormat(FLOAT16, signs))  # It has three more bits.
        self._side = side.stacking(self._size, growth)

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
        table_ns = self._side.format.load_ns(problem.chip, self._terms * self._count)
        # Work that DMA hides still lengthens the start and the end.
        busy_ns = max(work.busiest_ns, moved_ns) + work.busiest_ns / 4
        return score(busy_ns + table_ns, work.instructions)

    def stage(self, periods: int, partitions: int) -> PlannedStage:
        problem, chip, stride, side = self.problem, self.problem.chip, self._stride, self._side
        units, itemsize = periods / self._periods, problem.src_dtype.itemsize
        blocks = (ceil(units * self._blocks) + self._halo) * stride
        sums = ceil(units * len(self._starts)) * stride
        terms = sums * self._terms / len(self._starts)
        groups, words = ceil_div(blocks, _group_size(partitions)), max(self._words(partitions), 1)
        dtype, step_bytes, as_words = problem.src_dtype, stride * itemsize, StageWork()
        if self._words(partitions):
            word_ns = cost.compute_ns(chip, "scalar", self._size, step_bytes)
            as_words = StageWork(scalar_ns=word_ns, instructions=1).times(blocks * words)
            dtype, step_bytes = FLOAT32, 0
        transpose = cost.transpose_cycles(chip, dtype, partitions, self._size)
        tensor_ns = blocks * words * cost.compute_ns(chip, "tensor", transpose, step_bytes)
        tensor_ns += terms * side.ns(partitions, self._count)
        matmuls = StageWork(tensor_ns, instructions=blocks * words + terms * side.matmuls)
        length = periods * self.stretch.period.outputs * problem.inner
        slowdown = cost.stride_factor(stride * itemsize)
        copied = words * blocks * partitions + sums * self._count * slowdown
        tiles = groups, ceil_div(blocks * partitions, groups)
        work, record = side.shared_out(matmuls, groups * words + sums, copied, tiles, as_words)
        work = total([work, as_words])
        spare = _SPARE_GROUPS * _group_size(partitions)
        live = min(blocks, self._widest * (stride if self.streams else 1) + spare)
        nbytes = live * partitions * side.element_bytes + (length + tiles[1]) * itemsize
        work = work._replace(serial_ns=work.busiest_ns + _CHAIN_NS, nbytes=nbytes)
        write = partial(self._record, record, periods, partitions)
        return PlannedStage("periodic", length, problem.dst_dtype, work, write)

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
            layers[0] = self._side.rounded(layers[0].T).T
        return layers[: 3 if problem.guarded else 1].astype(FLOAT32), scale

    def build(self) -> None:
        """For the sum at each start: the blocks that it reads, and their matrices, held once."""
        layers, self._scale = self._scaled_layers()
        matrices: dict[TapMatrix, TapMatrix] = {}
        self._sums: dict[int, list[tuple[int, TapMatrix]]] = {}
        form = self._side.format
        for start, first, end in np.c_[self._starts, self._first_block, self._end_block].tolist():
            terms = self._sums[start] = []
            count = min(self._count, self._results - start)
            for block in range(first, end):
                reads, values = self._block(layers, block, start)
                # A sum that reads nothing still needs a product, to make its zeros.
                if reads or (block == end - 1 and not terms):
                    key = values.tobytes(), values.shape, self._size
                    held = np.frombuffer(key[0], FLOAT32).reshape(values.shape)  # no second copy
                    whole = np.broadcast_to(held, (len(held), self._size, count))
                    matrix = TapMatrix(key, count, form, partial(self._side.tables, whole))
                    terms.append((block, matrices.setdefault(matrix, matrix)))
        columns = sum(matrix.width for matrix in matrices)
        self.table_bytes = columns * form.column_bytes
        self.table_ns = form.load_ns(self.problem.chip, columns)

    def _block(self, layers: np.ndarray, block: int, start: int) -> tuple[bool, np.ndarray]:
        """Whether the sum at `start` reads the block, and their matrix in each layer."""
        unit, within = divmod(block, self._blocks)
        places = (within * self._size + np.arange(self._size))[:, None]
        sources, source_channels = np.divmod(unit * self._span + places, self._width)
        outs = np.arange(start, min(start + self._count, self._results))[None]
        results, result_channels = np.divmod(outs, self._width)
        weights, sources = self.weights, self.weights.start + sources
        values = weights.values(layers, sources, results)
        corners = weights.reads(sources[[0, -1]], results[:, [0, -1]])
        if self._width == 1 and places[-1, 0] < self._span and corners.all():
            return True, values  # Inside a wide box, which most blocks then are, one row or column.
        reads = weights.reads(sources, results) & (places < self._span)
        reads &= source_channels == result_channels
        return bool(reads.any()), np.where(reads, values, layers.dtype.type(0))

    def _record(
        self, products: Callable[..., Any], periods: int, partitions: int, number: Numbering
    ) -> Any:
        """Each block is transposed where it is first read, in a group that fills a bank."""
        stride, window = self._stride, self.weights.window(periods) * self._width
        length = periods * self.stretch.period.outputs * self._width
        psum_dtype = FLOAT32 if self.problem.chip.is_trn1 else self.problem.src_dtype
        how = stride, self._words(partitions), psum_dtype.name
        groups: list[Any] = []  # Their lists become tuples in the plan.
        places: dict[int, tuple[int, int]] = {}  # of each block: its group, and its offset there

        def term(start: int, channel: int, matrix: TapMatrix, count: int) -> Any:
            size, element = min(self._size, window - start), start * stride + channel
            if element not in places:
                has_room = groups and len(groups[-1].starts) < _group_size(partitions)
                if not has_room or groups[-1].size != size:
                    groups.append(records.TransposedGroup([], size, *how, []))
                places[element] = len(groups) - 1, len(groups[-1].starts) * partitions
                groups[-1].starts.append(element)
            group, offset = places[element]
            return records.ProductTerm(number(matrix), size, offset, 1, count, group)

        steps = list(product(range(ceil_div(periods, self._periods)), self._sums, range(stride)))
        if not self.streams:
            steps.sort(key=lambda step: step[2])
        for unit, sum_start, channel in steps:
            first = unit * self._results + sum_start
            count = min(self._count, self._results - sum_start, length - first)
            if count <= 0:
                continue
            terms: list[Any] = []
            for block, matrix in self._sums[sum_start]:
                later, within = divmod(block, self._blocks)
                start = (unit + later) * self._advance + within * self._size
                # Where a segment ends inside a unit, a block past its window meets only zeros.
                if start < window or not terms:
                    terms.append(term(min(start, window - 1), channel, matrix, count))
            dst = first * stride + channel, ((stride, count),)
            groups[-1].banks.append(records.SumBank(partitions, tuple(terms), *dst))
        return products(tuple(groups), self._scale)


def _group_size(partitions: int) -> int:
    """How many transposed blocks fill a bank of PSUM."""
    return MATMUL_MOVING_MAX // (partitions + partitions % 2)


def candidates(problem: LongAxis, stretch: Stretch) -> list[UnitProducts]:
    """The most promising first. None has been built."""
    outputs, inputs = stretch.period
    most = min(stretch.length // outputs, max(_LONGEST_UNIT // outputs, 1))
    weights = StretchWeights(problem, stretch, most)
    halo = weights.window(0)
    shapes = set()
    for width in (1, problem.inner):
        # The first span is a block that holds a unit with its halo.
        spans = [PARTITIONS // width - halo] + [n * PARTITIONS // width for n in _UNIT_BLOCKS]
        for span, widest in product(spans, _SUM_WIDTHS):
            periods = max(min(span // max(inputs, 1), most // width), 1)
            if width <= widest:  # Sums of whole positions have equal matrices where taps are equal.
                shapes.add((periods, width, balanced(periods * outputs, widest // width) * width))
    found = [UnitProducts(weights, *shape) for shape in sorted(shapes)]
    return sorted(found, key=UnitProducts.rough_score)
