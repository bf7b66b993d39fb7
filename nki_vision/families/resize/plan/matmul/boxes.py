"""Several axes taken as one side of a matmul: their table is the Kronecker product of theirs."""

from collections.abc import Sequence
from functools import cached_property, lru_cache, partial
from math import prod

import numpy as np

from nki_vision.families.resize.plan.guard import GuardedProduct
from nki_vision.families.resize.plan.tables import TapMatrix
from nki_vision.families.resize.plan.taps.cuts import Cut, Kinds
from nki_vision.hardware import PARTITIONS
from nki_vision.planning.patterns import ceil_div


class BoxGrid:
    """`count` boxes of at most `longest` outputs. Each reads `reads` inputs, in `parts` of 128."""

    def __init__(self, cuts: Sequence[Cut]) -> None:
        self.cuts, self.reads = cuts, prod(cut.window for cut in cuts)
        self.parts = ceil_div(self.reads, PARTITIONS)
        self.count = prod(cut.blocks for cut in cuts)
        self.longest = prod(cut.longest for cut in cuts)
        self.outputs = prod(cut.axis.out_len for cut in cuts)
        self._layers = lru_cache(1)(self._layers_of)  # A box's matrices are made one after another.

    @property
    def input_parts(self) -> list[range]:
        step = ceil_div(self.reads, self.parts)
        return [range(self.reads)[at : at + step] for at in range(0, self.reads, step)]

    @cached_property
    def table_width(self) -> int:
        """The columns of all distinct matrices."""
        return self.parts * prod(sum(out for _, out in cut.lengths) for cut in self.cuts)

    @cached_property
    def has_zeros(self) -> bool:
        """Without any, a matmul is exact as it is."""
        return any(
            cut.window > 1
            if cut.axis.taps is None
            else cut.axis.taps.terms.shape[1] != cut.window or not cut.axis.taps.terms.all()
            for cut in self.cuts
        )

    def matrices(
        self, kinds: Kinds, parts: Sequence[range], outs: range, product: GuardedProduct
    ) -> list[TapMatrix]:
        """The taps of each part of a box's inputs, for some of its outputs."""
        tables = [cut.table(kind) for cut, kind in zip(self.cuts, kinds)]
        keys = (taps.key for taps in tables if taps.in_len > 1 or not taps.is_identity)
        name, make = (product[1:], *keys), partial(self._taps, kinds, product, outs)
        return [
            TapMatrix((name, ins, outs), len(outs), product.format, partial(make, ins))
            for ins in parts
        ]

    def _taps(
        self, kinds: Kinds, product: GuardedProduct, outs: range, ins: range
    ) -> list[np.ndarray]:
        rows, columns = (slice(span.start, span.stop, span.step) for span in (ins, outs))
        return product.tables(self._layers(kinds, product)[:, rows, columns])

    def _layers_of(self, kinds: Kinds, product: GuardedProduct) -> np.ndarray:
        first, *others = (cut.table(kind).dense() for cut, kind in zip(self.cuts, kinds))
        weights, signs = first[0], first[1:] > 0
        for other in others:  # A product is positive where its factors' signs agree.
            weights = np.kron(weights, other[0])
            signs = np.kron(signs[:1], other[1:] > 0) | np.kron(signs[1:], other[:0:-1] > 0)
        return np.stack([product.rounded(weights), *signs], dtype=np.float32)
