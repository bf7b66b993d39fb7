"""Several axes taken as one side of a matmul: their table is the Kronecker product of theirs."""

from collections.abc import Sequence
from functools import cached_property, partial, reduce
from math import prod

import numpy as np

from nki_vision.hardware import PARTITIONS
from nki_vision.plan.common.patterns import ceil_div, offsets_of
from nki_vision.plan.resize.tables import Matrix
from nki_vision.plan.resize.taps.cuts import Cut, Kinds


class Boxes:
    """`count` boxes of at most `longest` outputs. Each reads `reads` inputs, in `parts` of 128.

    A `sparse` box leaves out the inputs that it has no taps for, which only DMA can do.
    """

    def __init__(self, cuts: Sequence[Cut], sparse: bool = False) -> None:
        self.cuts, self.sparse = cuts, sparse
        self._reads = [reads_of(cut, sparse) for cut in self.cuts]
        self.reads = prod(self._reads)
        self.parts = ceil_div(self.reads, PARTITIONS)
        self.count = prod(cut.blocks for cut in self.cuts)
        self.longest = prod(cut.longest for cut in self.cuts)
        self.outputs = prod(cut.axis.out_len for cut in cuts)
        self._dense: dict[Kinds, np.ndarray] = {}

    @cached_property
    def table_width(self) -> int:
        """The columns of all distinct matrices."""
        return self.parts * prod(sum(out for _, out in cut.lengths) for cut in self.cuts)

    def src_offsets(self, kinds: Kinds) -> np.ndarray:
        strides = (cut.axis.src_stride for cut in self.cuts)
        return offsets_of([each * stride for each, stride in zip(self._inputs(kinds), strides)])

    def dst_offsets(self, kinds: Kinds) -> np.ndarray:
        pairs = zip(self.cuts, kinds)
        return offsets_of([np.arange(cut.lengths[k][1]) * cut.axis.dst_stride for cut, k in pairs])

    def matrices(self, kinds: Kinds, pieces: Sequence[tuple[range, range]]) -> list[Matrix]:
        """For each piece, the taps of some of a box's inputs for some of its outputs."""
        tables = [(cut.table(kind), n) for cut, kind, n in zip(self.cuts, kinds, self._reads)]
        name = tuple((t.key, n) for t, n in tables if t.in_len > 1 or not t.is_identity)
        return [
            Matrix((name, ins, outs), len(outs), partial(self._taps, kinds, ins, outs))
            for ins, outs in pieces
        ]

    def _inputs(self, kinds: Kinds) -> list[np.ndarray]:
        """Which inputs of its window each block reads. The last repeats to make up the number."""
        inputs = []
        for cut, kind, reads in zip(self.cuts, kinds, self._reads):
            used = np.arange(reads)
            if reads < cut.window:
                found = np.unique(cut.table(kind).entries()[1]).tolist() or [0]
                used = np.array(found + found[-1:] * (reads - len(found)))
            inputs.append(used)
        return inputs

    def _taps(self, kinds: Kinds, ins: range, outs: range) -> np.ndarray:
        if kinds not in self._dense:
            factors = [
                cut.table(kind).dense()[used] * (np.diff(used, prepend=-1) > 0)[:, None]
                for cut, kind, used in zip(self.cuts, kinds, self._inputs(kinds))
            ]
            self._dense = {kinds: reduce(np.kron, factors)}  # a box's matrices are made in a row
        return self._dense[kinds][
            ins.start : ins.stop : ins.step, outs.start : outs.stop : outs.step
        ]


def reads_of(cut: Cut, sparse: bool) -> int:
    taps = cut.axis.taps
    return min(cut.window, cut.longest * taps.width) if sparse and taps else cut.window
