"""Several axes taken as one side of a matmul: their table is the Kronecker product of theirs."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial, reduce
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from nki_vision.hardware import MATMUL_MOVING_MAX, MIN_CYCLES, PARTITIONS
from nki_vision.plan.common.patterns import balanced, ceil_div, offsets_of
from nki_vision.plan.resize.dims import Dim, box
from nki_vision.plan.resize.jobs import Block
from nki_vision.plan.resize.taps.cuts import Axis, Cut

_THIN_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16, 32)
_INNER_LENGTHS = (1, 2, 4, 8, 16)
_PARTS = (1, 2, 3, 6)
_SPARSE_SHARE = 0.9
# A copy has four free dimensions and an activation three; slots take one of each.
_MOST_IN_DIMS, _MOST_OUT_DIMS = 3, 2


class Part(NamedTuple):
    """At most 128 of a box's inputs, from `start` on, and their taps."""

    start: int
    block: Block


class Boxes:
    """A box of outputs reads a box of `reads` inputs, in `parts` of `height` each.

    A `sparse` box leaves out the inputs that it has no taps for, which only DMA can do.
    """

    def __init__(self, axes: Sequence[Axis], lengths: Sequence[int], sparse: bool = False) -> None:
        self.cuts = [axis.cut(length, even=True) for axis, length in zip(axes, lengths)]
        self.sparse = sparse
        self._reads = [_reads(cut, sparse) for cut in self.cuts]
        self.reads = prod(self._reads)
        self.parts = ceil_div(self.reads, PARTITIONS)
        self.height = ceil_div(self.reads, self.parts)
        self.count = prod(cut.blocks for cut in self.cuts)
        self.longest = prod(cut.longest for cut in self.cuts)
        self.mean = prod(axis.out_len for axis in axes) / self.count
        self._parts: dict[tuple[int, ...], list[Part]] = {}

    @cached_property
    def table_width(self) -> int:
        return self.parts * prod(sum(out for _, out in cut.lengths) for cut in self.cuts)

    @cached_property
    def mean_paid(self) -> float:
        """The mean outputs that a box pays for: a matmul takes as long for fewer than 64."""
        return self._mean(lambda outputs: np.maximum(outputs, min(MIN_CYCLES, self.longest)))

    @cached_property
    def mean_tiles(self) -> float:
        return self._mean(lambda outputs: ceil_div(outputs, PARTITIONS))

    def _mean(self, of_outputs: Callable[[np.ndarray], np.ndarray]) -> float:
        shares, outputs = np.ones(1), np.ones(1, np.int64)
        for cut in self.cuts:
            shares = np.multiply.outer(shares, [1 - 1 / cut.blocks, 1 / cut.blocks])
            outputs = np.multiply.outer(outputs, [cut.longest, cut.last])
        return float((shares * of_outputs(outputs)).sum())

    @cached_property
    def in_box(self) -> list[Dim]:
        return box(self._reads, [cut.axis.src_stride for cut in self.cuts])

    @cached_property
    def out_box(self) -> list[Dim]:
        return box([cut.longest for cut in self.cuts], [cut.axis.dst_stride for cut in self.cuts])

    def src_offsets(self, kinds: Sequence[int]) -> np.ndarray:
        places = (
            self._places(at, kind) * self.cuts[at].axis.src_stride for at, kind in enumerate(kinds)
        )
        return offsets_of(list(places))

    def dst_offsets(self, kinds: Sequence[int]) -> np.ndarray:
        pairs = zip(self.cuts, kinds)
        return offsets_of(
            [np.arange(cut.lengths[kind][1]) * cut.axis.dst_stride for cut, kind in pairs]
        )

    def parts_of(self, kinds: tuple[int, ...]) -> list[Part]:
        """Parts have one height, so the last may overlap the one before, with zero taps there."""
        if kinds not in self._parts:
            tables = [cut.table(kind) for cut, kind in zip(self.cuts, kinds)]
            name = (
                self.sparse,
                *(
                    table.key
                    for table in tables
                    if table.in_len * table.out_len > 1 or not table.is_identity
                ),
            )
            width = prod(table.out_len for table in tables)
            self._parts[kinds] = []
            for fresh in range(0, self.reads, self.height):
                start = min(fresh, self.reads - self.height)
                block = Block((name, fresh), width, partial(self._taps, kinds, start, fresh))
                self._parts[kinds].append(Part(start, block))
        return self._parts[kinds]

    def _places(self, at: int, kind: int) -> np.ndarray:
        """Which inputs of its window a block reads. The last is repeated to make up the number."""
        cut, reads = self.cuts[at], self._reads[at]
        if reads == cut.window:
            return np.arange(reads)
        used = np.unique(cut.table(kind).entries()[1]).tolist() or [0]
        return np.array(used + used[-1:] * (reads - len(used)))

    def _taps(self, kinds: tuple[int, ...], start: int, fresh: int) -> np.ndarray:
        factors = []
        for at, kind in enumerate(kinds):
            places = self._places(at, kind)
            is_new = np.diff(places, prepend=-1) > 0
            factors.append(self.cuts[at].table(kind).dense()[places] * is_new[:, None])
        taps = reduce(np.kron, factors)[start : start + self.height]
        taps[: fresh - start] = 0
        return taps


def _reads(cut: Cut, sparse: bool) -> int:
    taps = cut.axis.taps
    return min(cut.window, cut.longest * taps.width) if sparse and taps else cut.window


def _filling(axis: Axis, reads: int, outputs: int, sparse: bool) -> set[int]:
    """Lengths for one axis that use up what the others leave of a box."""
    most = MATMUL_MOVING_MAX // outputs
    lengths = {ceil_div(axis.out_len, count) for count in (1, 2, 3, 4)}
    for parts in _PARTS:
        window = parts * PARTITIONS // reads
        fitting = window // axis.taps.width if sparse and axis.taps else axis.longest_block(window)
        length = max(min(fitting, most, axis.out_len), 1)
        period = axis.taps.period if axis.taps else 1
        whole_tiles = length * outputs // PARTITIONS * PARTITIONS // outputs
        lengths |= {length, balanced(axis.out_len, length), length - length % period, whole_tiles}
        if length * outputs >= PARTITIONS:
            break
    lengths.add(PARTITIONS // outputs)
    return {length for length in lengths if 1 <= length <= min(most, axis.out_len)}


def shapes(
    axes: Sequence[Axis], filled: int, choices: dict[int, Sequence[int]], sparse: bool
) -> Iterator[list[int]]:
    """Box lengths: every mix of `choices`, with the axis `filled` sized to use up the rest."""
    for picks in product(*choices.values()):
        lengths = [1] * len(axes)
        for at, length in zip(choices, picks):
            lengths[at] = length
        others = [axes[at].cut(lengths[at], even=True) for at in choices]
        reads, outputs = (
            prod(_reads(cut, sparse) for cut in others),
            prod(cut.longest for cut in others),
        )
        for length in (
            sorted(_filling(axes[filled], reads, outputs, sparse))
            if outputs <= MATMUL_MOVING_MAX
            else ()
        ):
            lengths[filled] = length
            yield list(lengths)


def _thin(axis: Axis, lengths: Sequence[int] = _THIN_LENGTHS) -> list[int]:
    return sorted(
        {
            min(length, axis.out_len)
            for length in (*lengths, *[axis.out_len] * (axis.out_len <= PARTITIONS))
        }
    )


def _either_way(
    axes: Sequence[Axis], spatial: Sequence[int], fixed: dict[int, Sequence[int]], sparse: bool
) -> Iterator[list[int]]:
    """Boxes that are long on the last spatial axis, and boxes of whole rows of it."""
    *leading, last = spatial
    lengths = _THIN_LENGTHS if len(leading) < 2 else _THIN_LENGTHS[:4]
    yield from shapes(
        axes, last, {**fixed, **{at: _thin(axes[at], lengths) for at in leading}}, sparse
    )
    if leading:
        rest = {at: _thin(axes[at], _THIN_LENGTHS[:2]) for at in leading[:-1]}
        yield from shapes(axes, leading[-1], {**fixed, **rest, last: [axes[last].out_len]}, sparse)


def row_boxes(axes: Sequence[Axis]) -> list[Boxes]:
    """Options for the rows `[items, planes, *spatial]`. A box never spans two items."""
    spatial = range(2, len(axes))
    tables = [axis.taps for axis in axes if axis.taps]
    skips_inputs = any(taps.count.sum() < _SPARSE_SHARE * taps.in_len for taps in tables)
    found = {}
    for sparse in (False, True)[: 1 + skips_inputs]:
        for lengths in _either_way(axes, spatial, {}, sparse) if spatial else [[1, 1]]:
            single = Boxes(axes, lengths, sparse)
            stack = min(PARTITIONS // single.reads, MATMUL_MOVING_MAX // single.longest)
            for planes in {1, stack, min(stack, PARTITIONS // single.longest)} - {0}:
                key = (1, balanced(axes[1].out_len, planes), *lengths[2:])
                found[key, sparse] = Boxes(axes, key, sparse)
    return list(found.values())


def column_boxes(axes: Sequence[Axis]) -> list[Boxes]:
    """Options for the columns `[planes, *spatial, inner]`. A box spans all of those planes."""
    fixed = {0: [axes[0].out_len], len(axes) - 1: _thin(axes[-1], _INNER_LENGTHS)}
    found = {tuple(each) for each in _either_way(axes, range(1, len(axes) - 1), dict(fixed), False)}
    options = [Boxes(axes, lengths) for lengths in sorted(found)]
    return [
        each
        for each in options
        if len(each.in_box) <= _MOST_IN_DIMS and len(each.out_box) <= _MOST_OUT_DIMS
    ]
