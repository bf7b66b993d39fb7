"""The sweeps that scatter a gradient back through a network, last node first.

Each source gets the product of the result's gradient and a mask of where it won. Scalar, which has
time to spare, makes those masks from the results of the comparisons.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nki_vision.families.max_pool.plan.comparisons import (
    AxisStrip,
    MaxNode,
    Network,
    parts_of,
    ranges_of,
)
from nki_vision.families.max_pool.plan.maxima import Masks
from nki_vision.families.max_pool.plan.passes import Kind, MaxMethod
from nki_vision.families.max_pool.plan.sweeps import (
    BoxView,
    DType,
    Frame,
    Sweep,
    SweepOp,
    temporary,
)
from nki_vision.hardware import BFLOAT16, FLOAT32, INT32

# Each gap takes an instruction. More than these are a stride's leftovers, and are zeroed together.
_MOST_GAPS = 4


def scatter_gradient(
    method: MaxMethod, frame: Frame, network: Network, masks: dict[MaxNode, Masks], dy_dtype: DType
) -> list[Sweep]:
    """From the gradient of the network's result, in `dy_dtype`, to that of its source."""
    writer = _GradientWriter(method, frame, network, dy_dtype)
    sweeps = [
        writer.scatter(part, masks.get(part))
        for layer in reversed(network.layers)
        for node in layer
        for part in parts_of(node)
        if part.sources
    ]
    return [*writer.zero_gaps(), *sweeps]


class _GradientWriter:
    """Nothing is zeroed that the first product to reach it can overwrite."""

    def __init__(self, method: MaxMethod, frame: Frame, network: Network, dy_dtype: DType) -> None:
        self.method, self.frame, self.network, self.dy_dtype = method, frame, network, dy_dtype
        self.is_overwritten = {name: np.zeros_like(real) for name, real in network.is_real.items()}
        self.is_reached = {name: np.zeros_like(real) for name, real in network.is_real.items()}

    def scatter(self, node: MaxNode, masks: Masks | None) -> Sweep:
        """Sources go last to first, so a chunk only adds to what it or an earlier one wrote."""
        dy = self._gradient(node.result)
        instructions: list[SweepOp] = []
        for at, source in reversed(list(enumerate(node.sources))):
            dx, adds = self._gradient(source), source != node.result and self._reach(source, node)
            if masks:
                instructions += self._add_gradient(node, masks, at, dx, adds)
            elif adds:
                instructions.append(SweepOp("add", "vector", dx, dx, dy))
            else:
                instructions.append(SweepOp("copy", "scalar", dx, dy))
        return self.frame.sweep(node.length, instructions)

    def zero_gaps(self) -> Iterator[Sweep]:
        engine = "vector" if self.method.chip.is_trn1 else "gpsimd"  # trn1 runs one or the other.
        for name, is_real in self.network.is_real.items():
            is_gap = ~self.is_overwritten[name] & (is_real | (name == self.network.source))
            if name == self.network.result:
                continue
            gaps = list(ranges_of(is_gap))
            for first, end in gaps if len(gaps) <= _MOST_GAPS else [(gaps[0][0], gaps[-1][1])]:
                gap = self._gradient(AxisStrip(name, first))
                yield self.frame.sweep(end - first, [SweepOp("fill", engine, gap, value=0.0)])

    def _reach(self, source: AxisStrip, node: MaxNode) -> bool:
        """Note a product for `source`, and return whether it must be added."""
        positions = source.positions(node.length)
        adds = bool(self.is_reached[source.name][positions].any())
        self.is_reached[source.name][positions] = True
        self.is_overwritten[source.name][positions] |= not adds
        return adds

    def _add_gradient(
        self, node: MaxNode, masks: Masks, at: int, dx: BoxView, adds: bool
    ) -> Iterator[SweepOp]:
        method, dy, in_psum = self.method, self._gradient(node.result), self._needs_psum(node)
        on_gpsimd = self._multiplies_on_gpsimd(node, at)
        won = temporary(f"won{at}", INT32 if on_gpsimd else BFLOAT16)
        if at == 0:
            # Where nothing overlaps, Scalar is the busier with packing, and Vector fast at this.
            engine = "vector" if method.has_wide_masks and not self.network.overlaps else "scalar"
            yield SweepOp("is_zero", engine, won, masks.code(self.frame, node))
        elif method.has_wide_masks:
            won = masks.one(self.frame, node, 0)
        elif at == 2:
            yield SweepOp("copy", "scalar", won, masks.one(self.frame, node, 1))
        else:
            test = "is_one" if len(node.sources) == 3 else "is_positive"
            yield SweepOp(test, "scalar", won, masks.code(self.frame, node))
        share = temporary(f"share{at}", FLOAT32 if in_psum else method.sum_dtype, in_psum)
        if in_psum:  # Scalar would stop Vector while it wrote there, and Tensor does not.
            yield SweepOp("copy", "tensor", share, won)
            won = share
        product = share if adds else dx
        if on_gpsimd:
            as_words = [replace(each, dtype=INT32.name) for each in (product, dy)]
            yield SweepOp("multiply", "gpsimd", *as_words, won)
        else:
            yield SweepOp("multiply", "vector", product, dy, won)
        if adds:
            yield SweepOp("add", "vector", dx, dx, share)

    def _needs_psum(self, node: MaxNode) -> bool:
        """On trn1, all but contiguous bfloat16 is twice as fast with one input there."""
        is_packed = self.frame.inner > 1 or all(s.step == 1 for s in (node.result, *node.sources))
        is_fast = is_packed and self.method.sum_dtype == BFLOAT16
        is_large = self.frame.is_worth_psum(node.length, 1)
        return self.method.chip.is_trn1 and is_large and not is_fast

    def _multiplies_on_gpsimd(self, node: MaxNode, at: int) -> bool:
        """From trn2 GpSimd runs beside Vector, and a float32's bits times 0 or 1 select exactly.

        It takes all the products while Vector has winners to find, and else about half.
        """
        if self.method.chip.is_trn1 or self.method.dtype != FLOAT32:
            return False
        return self.method.kind is Kind.GRADIENT or at < len(node.sources) - 1

    def _gradient(self, strip: AxisStrip) -> BoxView:
        dtype = self.dy_dtype if strip.name == self.network.result else self.method.sum_dtype
        return self.frame.operand(strip, dtype, "d")
