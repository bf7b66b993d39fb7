"""The sweeps that find maxima: by a network, with its winners, or alone by `tensor_reduce`.

On trn1, Vector takes two inputs twice as fast if one of them is in PSUM, so the running maximum
lies there. `tensor_reduce` is twice as fast in bfloat16.
"""

from collections.abc import Iterator
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from nki_vision.families.max_pool.plan.comparisons import MaxNode, SharedPair, parts_of
from nki_vision.families.max_pool.plan.nans import flag_on_scalar
from nki_vision.families.max_pool.plan.passes import Kind, MaxMethod
from nki_vision.families.max_pool.plan.stages import MaxStage
from nki_vision.families.max_pool.plan.sweeps import (
    CHUNK,
    UINT16,
    UINT32,
    BoxView,
    DType,
    Frame,
    Sweep,
    SweepOp,
    activation,
    copy,
    in_block,
    slab,
    sweep_of,
    temporary,
)
from nki_vision.hardware import BFLOAT16, FLOAT32, INT32, UINT8
from nki_vision.planning.patterns import packed_strides

# A reduction needs no temporary, so its chunks only have to be short enough to follow a load.
_CHUNK_INPUTS = 4 * CHUNK


class Masks(NamedTuple):
    """A node's winner masks, from `start` in the buffer `name`.

    Each source has a rank, and each but that of rank 0 a mask. The winner is the source of the
    highest rank whose mask is 1. Ranks rise with position, unless the node `is_mirrored`.

    A window's `count` masks lie side by side. Two bytes then read as one uint16, which is how
    Scalar, with its one input, can combine them.
    """

    name: str
    dtype: DType
    start: int
    count: int  # type: ignore[assignment]
    is_mirrored: bool = False

    def rank(self, at: int) -> int:
        return self.count - at if self.is_mirrored else at

    def one(self, frame: Frame, node: MaxNode, rank: int, window: int = 0) -> BoxView:
        strides = [stride * self.count for stride in packed_strides(frame.box(node.length))]
        offset = self.start + frame.first_row * strides[0] + window * strides[1] + rank - 1
        return in_block(self.name, self.dtype, offset, tuple(strides))

    def code(self, frame: Frame, node: MaxNode) -> BoxView:
        """0 where rank 0 won, 1 where rank 1 did, and else 256 or more."""
        both = Masks(self.name, UINT16, self.start // 2, 1)
        return (self if self.count == 1 else both).one(frame, node, 1)


def lowest(dtype: DType) -> float:
    return 0 if dtype == UINT8 else -np.inf  # memset takes an int for an integer tile


def find(
    method: MaxMethod,
    frame: Frame,
    node: MaxNode | SharedPair,
    masks: dict[MaxNode, Masks],
    gap: int,
    keeps_result: bool,
) -> Sweep:
    """With a `gap` between its sources, a node takes `tensor_reduce` for its result.

    Unless it `keeps_result`, a final node only compares.
    """
    comparisons = sum(len(part.sources) - 1 for part in parts_of(node))
    # Each instruction gains a cycle for each element, and Scalar's copy takes most of one.
    gain = comparisons * (1 if method.kind is Kind.VALUES else 2) - 0.8
    in_psum = method.chip.is_trn1 and frame.is_worth_a_copy(node.length, gain)
    writer = _MaximaWriter(method, frame, masks, keeps_result, in_psum)
    if isinstance(node, SharedPair):
        writer.share_pair(node)
    elif len(node.sources) < 2:
        writer.copy_or_fill(node)
    elif method.kind is Kind.INDICES and not method.assume_finite:
        writer.follow_winner(node)
    elif gap:
        writer.reduce(node, gap)
    else:
        writer.compare_in_turn(node)
    return frame.sweep(node.length, writer.ops)


class _MaximaWriter:
    def __init__(
        self,
        method: MaxMethod,
        frame: Frame,
        masks: dict[MaxNode, Masks],
        keeps_result: bool,
        in_psum: bool,
    ) -> None:
        self.method, self.frame, self.masks, self.keeps_result = method, frame, masks, keeps_result
        self.in_psum = in_psum
        self.wins = temporary("wins", UINT32 if in_psum else UINT8, in_psum)
        self.ops: list[SweepOp] = []

    def copy_or_fill(self, node: MaxNode) -> None:
        if node.is_final and not self.keeps_result:
            return
        result, *sources = self._values(node)
        if sources:
            is_on_scalar = self.method.kind.has_masks  # GpSimd then has the gradient's copies.
            self.ops.append(
                activation("copy", result, sources[0])
                if is_on_scalar
                else copy(self.method, result, sources[0])
            )
        else:
            self._vector("fill", result, value=lowest(self.method.dtype))
        if self.method.kind is Kind.INDICES:  # Only Vector copies int32 exactly.
            self._vector("copy" if sources else "fill", *self._indices(node))

    def compare_in_turn(self, node: MaxNode) -> None:
        result, first, *candidates = self._values(node)
        best, running = self._start_at(first, result)
        self._start_index(node)
        for at, candidate in enumerate(candidates, 1):
            self._compare(node, at, candidate, best)
            if at < len(candidates):
                self._vector("maximum", running, candidate, best)
                best = running
        if self.keeps_result or not node.is_final:
            self._vector("maximum", result, candidates[-1], best)

    def reduce(self, node: MaxNode, gap: int) -> None:
        """The winner is then the first source that reaches the result, or else the last."""
        result, *sources = self._values(node)
        self._vector("reduce", result, sources[0], window=((gap * self.frame.inner, len(sources)),))
        if self.method.kind is not Kind.VALUES:
            best, _ = self._start_at(result, result)
            self._start_index(node, -1)
            for at in reversed(range(len(sources) - 1)):
                self._compare(node, at, sources[at], best, "greater_equal")

    def follow_winner(self, node: MaxNode) -> None:
        """Without `maximum`: a later source wins if it is greater or NaN, as in PyTorch."""
        (best, first, *candidates), flags = self._values(node), temporary("flags", BFLOAT16)
        if first != best:
            self.ops.append(activation("copy", best, first))
        self._start_index(node)
        for at, candidate in enumerate(candidates, 1):
            self.ops += flag_on_scalar(flags, candidate)
            self._vector("greater", self.wins, candidate, best)
            self._vector("add", self.wins, self.wins, flags)
            self._vector("copy_where", best, candidate, self.wins)
            self._take_index(node, at)

    def share_pair(self, node: SharedPair) -> None:
        left, x0, _ = self._values(node.left)
        pair, x1, x2 = self._values(node.pair)
        right, _, x3 = self._values(node.right)
        best, running = self._start_at(x1, pair)
        self._compare(node.pair, 1, x2, best)
        self._vector("maximum", running, x2, best)
        self._compare(node.left, 1, running, x0)
        self._compare(node.right, 1, x3, running)
        if self.keeps_result:
            self._vector("maximum", left, running, x0)
            self._vector("maximum", right, x3, running)

    def _start_at(self, first: BoxView, result: BoxView) -> tuple[BoxView, BoxView]:
        """The maximum before any comparison, and where it lies after each."""
        if not self.in_psum:
            return first, result
        best = temporary("best", FLOAT32, in_psum=True)
        self.ops.append(activation("copy", best, first))
        return best, best

    def _compare(
        self, node: MaxNode, at: int, source: BoxView, best: BoxView, test: str = "greater"
    ) -> None:
        if self.method.kind.has_masks:
            masks = self.masks[node]
            self._vector(test, masks.one(self.frame, node, masks.rank(at)), source, best)
        elif self.method.kind is Kind.INDICES:
            self._vector(test, self.wins, source, best)
            self._take_index(node, at)

    def _start_index(self, node: MaxNode, at: int = 0) -> None:
        if self.method.kind is Kind.INDICES and node.sources[at] != node.result:
            winner, *sources = self._indices(node)
            self._vector("copy", winner, sources[at])

    def _take_index(self, node: MaxNode, at: int) -> None:
        winner, *sources = self._indices(node)
        self._vector("copy_where", winner, sources[at], self.wins)

    def _values(self, node: MaxNode) -> list[BoxView]:
        return [self.frame.view(s, self.method.dtype) for s in (node.result, *node.sources)]

    def _indices(self, node: MaxNode) -> list[BoxView]:
        return [self.frame.view(s, INT32, "index_") for s in (node.result, *node.sources)]

    def _vector(self, name: str, *tiles: BoxView, **options: Any) -> None:
        self.ops.append(SweepOp(name, "vector", *tiles, **options))


class ReductionStep(NamedTuple):
    """`[lead, rest, in_len]` to `[lead, rest, out_len]`, or else to `[lead, out_len, rest]`.

    `tensor_reduce` is slow unless the pooled axis lies innermost. So the channels first move to the
    front, and each axis follows them once it is pooled. After the last, the block is back in order.
    """

    source: str
    result: str
    lead: int
    rest: int
    transposes: bool


def transpose(method: MaxMethod, source: str, result: str, box: tuple[int, int, int]) -> Sweep:
    """`[lead, pixels, inner]` to `[lead, inner, pixels]`."""
    (lead, pixels, inner), (leads, some_pixels, channels) = box, slab(box, _CHUNK_INPUTS)
    dst = in_block(result, method.dtype, 0, (pixels * inner, pixels, 1))
    data = in_block(source, method.dtype, 0, (pixels * inner, 1, inner))
    chunk = leads, channels, some_pixels
    return sweep_of((lead, inner, pixels), chunk, [activation("copy", dst, data)])


def reduce_stage(
    method: MaxMethod, stage: MaxStage, step: ReductionStep, follows_load: bool
) -> Iterator[Sweep]:
    """Chunks go in the order of the source if the stage `follows_load`, and else of the result."""
    source, result, lead, rest, transposes = step
    n, m, ordered = (
        stage.in_len,
        stage.out_len,
        itemgetter(0, 2, 1) if transposes else itemgetter(0, 1, 2),
    )
    y_strides = (rest * m, 1, rest) if transposes else (rest * m, m, 1)
    for first, end in sorted(stage.like_windows(), key=lambda r: r[1] - r[0], reverse=follows_load):
        first_offset, end_offset = stage.real_offsets(first)
        y = in_block(result, method.dtype, first * y_strides[-1], ordered(y_strides))
        op = SweepOp("fill", "vector", y, value=lowest(method.dtype))
        if (size := end_offset - first_offset) > 0:
            start = first * stage.stride - stage.low + first_offset * stage.dilation
            x = in_block(source, method.dtype, start, ordered((rest * n, n, stage.stride)))
            window = ((stage.dilation if size > 1 else 1, size),)
            op = SweepOp("reduce", "vector", y, x, window=window)
        box, most = (lead, rest, end - first), _CHUNK_INPUTS // min(stage.size, stage.stride)
        chunk = ordered(slab(box, most)) if follows_load else slab(ordered(box), most)
        yield sweep_of(ordered(box), chunk, [op])
