"""Several axes taken as one side of a matmul: their table is the Kronecker product of theirs."""

from collections.abc import Sequence
from functools import cached_property, partial, reduce
from math import prod

import numpy as np

from nki_vision.families.resize.plan.guard import GuardedProduct
from nki_vision.families.resize.plan.tables import TapMatrix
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
        self._layers: dict[tuple[Kinds, GuardedProduct], list[np.ndarray]] = {}

    @property
    def sharing(self) -> int:
        """How many boxes of columns in a row read the same inputs."""
        *_, last, inner = self.cuts
        return last.blocks if last.window == last.axis.in_len and inner.blocks == 1 else 1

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
        name = (
            product[1:],
            *(taps.key for taps in tables if taps.in_len > 1 or not taps.is_identity),
        )
        return [
            TapMatrix((name, ins, outs), len(outs), partial(self._taps, kinds, product, ins, outs))
            for ins in parts
        ]

    def _taps(self, kinds: Kinds, product: GuardedProduct, *ranges: range) -> list[np.ndarray]:
        if (kinds, product) not in self._layers:  # A box's matrices are made one after another.
            tables = [cut.table(kind) for cut, kind in zip(self.cuts, kinds)]
            weights = product.rounded(reduce(np.kron, [taps.dense() for taps in tables]))
            signs = reduce(_kron_of_signs, [taps.dense_signs() for taps in tables])
            self._layers = {(kinds, product): product.layers(weights, signs)}
        part = tuple(slice(span.start, span.stop, span.step) for span in ranges)
        return [layer[part] for layer in self._layers[kinds, product]]


def _kron_of_signs(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A product is positive where its factors' signs agree."""
    return np.kron(left[:1], right) | np.kron(left[1:], right[::-1])
