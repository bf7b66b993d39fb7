"""The sweeps that find a network's maxima, and with them its winners as masks or as indices.

On trn1, Vector takes two inputs twice as fast if one of them is in PSUM, so the running maximum
lies there.
"""

from typing import Any, NamedTuple

import numpy as np

from nki_vision import cost
from nki_vision.families.max_pool.plan.comparisons import MaxNode, SharedPair, parts_of
from nki_vision.families.max_pool.plan.passes import Kind, MaxMethod
from nki_vision.families.max_pool.plan.sweeps import (
    BoxView,
    DType,
    Frame,
    Sweep,
    SweepOp,
    in_block,
    temporary,
)
from nki_vision.hardware import BFLOAT16, FLOAT32, INT32, UINT8
from nki_vision.planning.patterns import packed_strides

UINT16, UINT32 = np.dtype(np.uint16), np.dtype(np.uint32)


class Masks(NamedTuple):
    """A node's winner masks, from `start` in the buffer `name`: 1 where the later source won.

    A window's `count` masks lie side by side. Two bytes then read as one uint16, which is how
    Scalar, with its one input, can combine them.
    """

    name: str
    dtype: DType
    start: int
    count: int  # type: ignore[assignment]

    def one(self, frame: Frame, node: MaxNode, comparison: int) -> BoxView:
        strides = [stride * self.count for stride in packed_strides(frame.box(node.length))]
        offset = self.start + frame.first_row * strides[0] + comparison
        return in_block(self.name, self.dtype, offset, tuple(strides))

    def code(self, frame: Frame, node: MaxNode) -> BoxView:
        """0 where the first source won, 1 where the second did, and else 256 or more."""
        both = Masks(self.name, UINT16, self.start // 2, 1)
        return (self if self.count == 1 else both).one(frame, node, 0)


def lowest(dtype: DType) -> float:
    return 0 if dtype == UINT8 else -np.inf  # memset takes an int for an integer tile


def find(
    method: MaxMethod,
    frame: Frame,
    node: MaxNode | SharedPair,
    masks: dict[MaxNode, Masks],
    keeps_result: bool,
) -> Sweep:
    """Unless it `keeps_result`, a final node only compares."""
    comparisons = sum(len(part.sources) - 1 for part in parts_of(node))
    # Each instruction gains a cycle for each element, and Scalar's copy takes most of one.
    gain = comparisons * (1 + (method.kind is not Kind.VALUES)) - 0.8
    writer = _MaximaWriter(
        method, frame, masks, keeps_result, frame.is_worth_psum(node.length, gain)
    )
    if isinstance(node, SharedPair):
        writer.share_pair(node)
    elif len(node.sources) > 1:
        writer.window_max(node)
    else:
        writer.copy_or_fill(node)
    return frame.sweep(node.length, writer.instructions)


class _MaximaWriter:
    def __init__(
        self,
        method: MaxMethod,
        frame: Frame,
        masks: dict[MaxNode, Masks],
        keeps_result: bool,
        is_large: bool,
    ) -> None:
        self.method, self.frame, self.masks, self.keeps_result = method, frame, masks, keeps_result
        self.in_psum = method.chip.is_trn1 and is_large
        self.instructions: list[SweepOp] = []

    def copy_or_fill(self, node: MaxNode) -> None:
        if node.is_final and not self.keeps_result:
            return
        result, *sources = self._values(node)
        if sources:
            self.instructions.append(SweepOp("copy", "scalar", result, *sources))
        else:
            self._vector("fill", result, value=lowest(self.method.dtype))
        if self.method.kind is Kind.INDICES:  # Only Vector copies int32 exactly.
            self._vector("copy" if sources else "fill", *self._indices(node))

    def window_max(self, node: MaxNode) -> None:
        result, first, *candidates = self._values(node)
        spacing = self._reduction_spacing(node)
        if self.method.kind is not Kind.VALUES or not spacing:
            best, running = self._init_max(first, result)
            if self.method.kind is Kind.INDICES and node.sources[0] != node.result:
                self._vector("copy", *self._indices(node)[:2])
            for at, candidate in enumerate(candidates):
                self._compare(node, at, candidate, best)
                if at + 1 < len(candidates):
                    self._vector("maximum", running, candidate, best)
                    best = running
        if node.is_final and not self.keeps_result:
            return
        if spacing:
            self._vector("reduce", result, first, pattern=((spacing, len(node.sources)),))
        else:
            self._vector("maximum", result, candidates[-1], best)

    def share_pair(self, node: SharedPair) -> None:
        """The left window's first position is compared with the second as well as with the pair,
        so that a NaN in the third leaves the same winner as in any other window."""
        left, x0, _ = self._values(node.left)
        pair, x1, x2 = self._values(node.pair)
        right, _, x3 = self._values(node.right)
        best, running = self._init_max(x1, pair)
        self._compare(node.left, 0, best, x0)
        self._compare(node.pair, 0, x2, best)
        self._vector("maximum", running, x2, best)
        self._compare(node.left, 1, running, x0)
        self._compare(node.right, 0, x3, running)
        if self.keeps_result:
            self._vector("maximum", left, x0, running)
            self._vector("maximum", right, x3, running)

    def _init_max(self, first: BoxView, result: BoxView) -> tuple[BoxView, BoxView]:
        """The maximum before any comparison, and where it lies after each."""
        if not self.in_psum:
            return first, result
        best = temporary("best", FLOAT32, in_psum=True)
        self.instructions.append(SweepOp("copy", "scalar", best, first))
        return best, best

    def _compare(self, node: MaxNode, at: int, candidate: BoxView, best: BoxView) -> None:
        if self.method.kind.has_masks:
            self._vector("greater", self.masks[node].one(self.frame, node, at), candidate, best)
        elif self.method.kind is Kind.INDICES:
            wins = temporary("wins", UINT32 if self.in_psum else UINT8, self.in_psum)
            winner, _, *candidates = self._indices(node)
            self._vector("greater", wins, candidate, best)
            self._vector("copy_where", winner, candidates[at], wins)

    def _reduction_spacing(self, node: MaxNode) -> int:
        """How far apart the sources lie, if `tensor_reduce` should give the result, or else 0.

        In bfloat16 it beats strided operands, and on trn1 leaves PSUM free for Scalar's copies.
        """
        is_strided = self.method.kind is Kind.VALUES and node.sources[0].step > 1
        if self.method.dtype != BFLOAT16 or not (self.method.chip.is_trn1 or is_strided):
            return 0
        first, second = node.sources[:2]
        gap = second.start - first.start
        evenly = [first._replace(start=first.start + at * gap) for at in range(len(node.sources))]
        spacing = gap * self.frame.inner
        is_fast = cost.stride_factor(spacing * BFLOAT16.itemsize) == 1
        return spacing if list(node.sources) == evenly and is_fast else 0

    def _values(self, node: MaxNode) -> list[BoxView]:
        return [self.frame.operand(s, self.method.dtype) for s in (node.result, *node.sources)]

    def _indices(self, node: MaxNode) -> list[BoxView]:
        return [self.frame.operand(s, INT32, "index_") for s in (node.result, *node.sources)]

    def _vector(self, op: str, *tiles: BoxView, **options: Any) -> None:
        self.instructions.append(SweepOp(op, "vector", *tiles, **options))
