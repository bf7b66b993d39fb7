"""Several axes taken as one side of a matmul: their table is the Kronecker product of theirs."""

from collections.abc import Sequence
from functools import cached_property, partial, reduce
from math import prod

import numpy as np

from nki_vision.families.resize.plan.tables import Matrix
from nki_vision.families.resize.plan.taps.cuts import Cut, Kinds
from nki_vision.hardware import PARTITIONS
from nki_vision.planning.patterns import ceil_div


class Boxes:
    """`count` boxes of at most `longest` outputs. Each reads `reads` inputs, in `parts` of 128."""

    def __init__(self, cuts: Sequence[Cut]) -> None:
        self.cuts, self.reads = cuts, prod(cut.window for cut in cuts)
        self.parts = ceil_div(self.reads, PARTITIONS)
        self.count = prod(cut.blocks for cut in cuts)
        self.longest = prod(cut.longest for cut in cuts)
        self.outputs = prod(cut.axis.out_len for cut in cuts)
        self._dense: dict[Kinds, np.ndarray] = {}

    @cached_property
    def table_width(self) -> int:
        """The columns of all distinct matrices."""
        return self.parts * prod(sum(out for _, out in cut.lengths) for cut in self.cuts)

    def matrices(self, kinds: Kinds, parts: Sequence[range], outs: range) -> list[Matrix]:
        """The taps of each part of a box's inputs, for some of its outputs."""
        tables = [cut.table(kind) for cut, kind in zip(self.cuts, kinds)]
        name = tuple(each.key for each in tables if each.in_len > 1 or not each.is_identity)
        return [
            Matrix((name, ins, outs), len(outs), partial(self._taps, kinds, ins, outs))
            for ins in parts
        ]

    def _taps(self, kinds: Kinds, *ranges: range) -> np.ndarray:
        if kinds not in self._dense:  # A box's matrices are made one after another.
            factors = (cut.table(kind).dense() for cut, kind in zip(self.cuts, kinds))
            self._dense = {kinds: reduce(np.kron, factors)}
        return self._dense[kinds][tuple(slice(each.start, each.stop, each.step) for each in ranges)]
