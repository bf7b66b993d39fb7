"""The sweeps that scatter a gradient back through a network, last node first.

Each source gets its share: the result's gradient where it won, and else 0. A product of floats
would turn an infinity into NaN at the losers, so shares are selected as bits. Scalar, which has
time to spare, makes the masks for that from the results of the comparisons.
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
    UINT16,
    UINT32,
    BoxView,
    DType,
    Frame,
    Sweep,
    SweepOp,
    activation,
    as_bits,
    copy,
    fill,
    in_block,
    innermost,
    slab,
    temporary,
)
from nki_vision.hardware import BFLOAT16, FLOAT32

# Each gap takes an instruction. More than these are a stride's leftovers, and are zeroed together.
_MOST_GAPS = 4
_ALL_ONES = 0xFFFF


def scatter_gradient(
    method: MaxMethod, frame: Frame, network: Network, masks: dict[MaxNode, Masks], dy_dtype: DType
) -> list[Sweep]:
    """From the gradient of the network's result, in `dy_dtype`, to that of its source.

    Nothing is zeroed that the first share to reach it can overwrite.
    """
    is_overwritten = {name: np.zeros_like(real) for name, real in network.is_real.items()}
    is_reached = {name: np.zeros_like(real) for name, real in network.is_real.items()}
    nodes = [part for layer in network.layers[::-1] for node in layer for part in parts_of(node)]
    sweeps = []
    for node in (node for node in nodes if node.sources):
        dy, *dxs = (
            frame.view(strip, dy_dtype if strip.name == network.result else method.sum_dtype, "d")
            for strip in (node.result, *node.sources)
        )
        # Sources go last to first, so a chunk only adds to what it or an earlier one wrote.
        adds = [False] * len(dxs)
        for at, source in reversed(list(enumerate(node.sources))):
            if source != node.result:
                positions = source.positions(node.length)
                adds[at] = bool(is_reached[source.name][positions].any())
                is_reached[source.name][positions] = True
                is_overwritten[source.name][positions] |= not adds[at]
        if node in masks:
            ops = list(_Shares(method, frame, node, masks[node], dy, dxs, adds).ops())
        elif adds[0]:
            ops = [SweepOp("add", "vector", dxs[0], dxs[0], dy)]
        else:
            ops = [copy(method, dxs[0], dy)]
        sweeps.append(frame.sweep(node.length, ops))
    return [*_zero_gaps(method, frame, network, is_overwritten), *sweeps]


def _zero_gaps(
    method: MaxMethod, frame: Frame, network: Network, is_overwritten: dict[str, np.ndarray]
) -> Iterator[Sweep]:
    """On trn1 a predicated copy of float32 writes only the winners, so all else is a gap."""
    engine = "vector" if method.chip.is_trn1 else "gpsimd"  # trn1 runs one or the other.
    is_sparse = method.chip.is_trn1 and method.sum_dtype == FLOAT32 and not method.assume_finite
    for name in (name for name in network.is_real if name != network.result):
        is_real, start = network.is_real[name], frame.view(AxisStrip(name), method.sum_dtype, "d")
        if is_sparse:
            yield frame.sweep(len(is_real), [fill(method, start, 0)])
            continue
        gaps = list(ranges_of(~is_overwritten[name] & (is_real | (name == network.source))))
        for first, end in gaps if len(gaps) <= _MOST_GAPS else [(gaps[0][0], gaps[-1][1])]:
            gap = frame.view(AxisStrip(name, first), method.sum_dtype, "d")
            yield frame.sweep(end - first, [SweepOp("fill", engine, gap, value=0.0)])


class _Shares:
    """The instructions that share `dy` among a node's sources, and write or add it to `dxs`."""

    def __init__(
        self,
        method: MaxMethod,
        frame: Frame,
        node: MaxNode,
        masks: Masks,
        dy: BoxView,
        dxs: list[BoxView],
        adds: list[bool],
    ) -> None:
        self.method, self.frame, self.node, self.masks = method, frame, node, masks
        self.dy, self.wide_dy, self.dxs, self.adds = dy, dy, dxs, adds
        self.is_large = frame.is_worth_a_copy(node.length, 1)
        self.in_psum = method.chip.is_trn1 and self.is_large
        self.chunk = slab(frame.box(node.length), frame.chunk)

    def ops(self) -> Iterator[SweepOp]:
        is_narrow, sources = self.method.sum_dtype != FLOAT32, list(range(len(self.dxs)))
        if is_narrow and self.is_large and self.method.has_wide_masks:
            yield from self._two_by_words()
            return
        # A share that is added to contiguous elements needs no alignment there.
        stored = [
            dx for at, dx in enumerate(self.dxs) if not (self.adds[at] and self._is_packed(dx))
        ]
        if is_narrow and self.in_psum and all(map(self._fills_words, [self.dy, *stored])):
            yield from self._by_words()
            return
        if is_narrow and self._last_two_share_a_word():
            yield from self._into_one_word()
            sources = sources[:-2]
        for at in reversed(sources):
            is_fast = self._is_packed(self.dxs[at]) or not (self.adds[at] and self.in_psum)
            is_fast &= self.dxs[at].dtype != FLOAT32.name
            yield from self._narrow(at) if is_fast else self._wide(at)

    def _won(self, at: int, mask: BoxView, true: int = 1) -> Iterator[SweepOp]:
        """Write `true` where the source won, and else 0."""
        rank, code = self.masks.rank(at), self.masks.code(self.frame, self.node)
        if rank == self.masks.count:
            yield activation("copy", mask, self.masks.one(self.frame, self.node, rank), true)
            return
        if rank == 1:
            yield activation("abs", mask, code, -1, 1)
        yield activation("relu", mask, mask if rank == 1 else code, -true, true)

    def _multiply(self, at: int, product: BoxView, dy: BoxView) -> Iterator[SweepOp]:
        won = temporary(f"won{at}", BFLOAT16)
        if self.method.has_wide_masks and at == 1:
            won = self.masks.one(self.frame, self.node, 1)
        else:
            yield from self._won(at, won)
        if self.in_psum:  # Scalar would stop Vector while it wrote there, and Tensor does not.
            yield SweepOp("copy", "tensor", temporary(f"share{at}", FLOAT32, in_psum=True), won)
            won = temporary(f"share{at}", FLOAT32, in_psum=True)
        yield SweepOp("multiply", "vector", product, dy, won)

    def _narrow(self, at: int) -> Iterator[SweepOp]:
        """The bits of a 16-bit float, read as a number, pass through float32 unchanged."""
        dx, share = self.dxs[at], temporary(f"share{at}", self.method.sum_dtype)
        yield from self._multiply(at, as_bits(share if self.adds[at] else dx), as_bits(self.dy))
        if self.adds[at]:
            yield SweepOp("add", "vector", dx, dx, share)

    def _wide(self, at: int) -> Iterator[SweepOp]:
        """A share in float32. From trn2 GpSimd runs beside Vector, and multiplies bits exactly.

        It takes all the shares while Vector has winners to find, and else about half.
        """
        method, dx, dy = self.method, self.dxs[at], self.wide_dy
        share = temporary(f"share{at}", FLOAT32, self.in_psum)
        product = share if self.adds[at] else dx
        on_gpsimd = method.kind is Kind.GRADIENT or at < len(self.dxs) - 1
        on_gpsimd &= not method.chip.is_trn1 and method.dtype == FLOAT32
        if method.assume_finite and not on_gpsimd:
            yield from self._multiply(at, product, dy)
        elif on_gpsimd:
            won = temporary(f"won{at}", UINT32)
            yield from self._won(at, won)
            yield SweepOp("multiply", "gpsimd", as_bits(product), as_bits(dy), won)
        else:
            if dy.dtype != FLOAT32.name or dy == dx:
                self.wide_dy = temporary("gradient", FLOAT32)
                yield activation("copy", self.wide_dy, dy)
            # The product starts as the mask, whose ones are then replaced.
            won = temporary(f"won{at}", BFLOAT16) if self.in_psum else product
            yield from self._won(at, won)
            if self.in_psum:
                yield SweepOp("copy", "tensor", share, won)
            if self.in_psum and dx == self.dy:
                yield activation("copy", dx, won)
            predicate = as_bits(share if self.in_psum else product)
            yield SweepOp("copy_where", "vector", product, self.wide_dy, predicate)
        if self.adds[at]:
            yield SweepOp("add", "vector", dx, dx, share)

    def _by_words(self) -> Iterator[SweepOp]:
        """On trn1: two 16-bit shares at a time, by AND with the gradient's words."""
        dy = _words(self.dy)
        if len(self.dxs) > 2:  # Two shares would gain less than Scalar's copies to PSUM then wait.
            dy = _words(temporary("gradient", UINT16, in_psum=True))
            yield SweepOp("copy", "vector", dy, _words(self.dy))
        for at, dx in reversed(list(enumerate(self.dxs))):
            won, share = temporary(f"won{at}", UINT16), temporary(f"share{at}", np.dtype(dx.dtype))
            yield from self._won(at, won, _ALL_ONES)
            yield SweepOp("and", "vector", _words(share if self.adds[at] else dx), dy, _words(won))
            if self.adds[at]:
                yield SweepOp("add", "vector", dx, dx, share)

    def _two_by_words(self) -> Iterator[SweepOp]:
        """From trn2: the later source's share by AND, and the earlier one's as what is left.

        What does not lie in whole words is copied, at a quarter of a cycle for each element.
        """
        dtype, won = self.method.sum_dtype, temporary("won1", UINT16)
        dy = self.dy if self._fills_words(self.dy) else temporary("gradient", dtype)
        if dy != self.dy:
            yield SweepOp("copy", "vector", dy, self.dy)
        shares = [
            dx if self._fills_words(dx) and not adds else temporary(f"share{at}", dtype)
            for at, (dx, adds) in enumerate(zip(self.dxs, self.adds))
        ]
        yield from self._won(1, won, _ALL_ONES)
        rest, later, whole = map(_words, (*shares, dy))
        yield SweepOp("and", "vector", later, whole, _words(won))
        yield SweepOp("subtract", "gpsimd", rest, whole, later)
        for at, dx in reversed(list(enumerate(self.dxs))):
            if self.adds[at]:
                yield SweepOp("add", "vector", dx, dx, shares[at])
            elif shares[at] != dx:
                yield SweepOp("copy", "vector", dx, shares[at])

    def _last_two_share_a_word(self) -> bool:
        low, high = self.dxs[-2:]
        is_even = all(number % 2 == 0 for number in (low.offset, *low.strides[:2]))
        is_pair = self.frame.inner == 1 and high == replace(low, offset=low.offset + 1)
        return (
            self.in_psum
            and self.masks.is_mirrored
            and is_even
            and is_pair
            and not any(self.adds[-2:])
        )

    def _into_one_word(self) -> Iterator[SweepOp]:
        """The gradient's bits times 1 are the word's low half, and times 65,536 its high half."""
        dx, code = self.dxs[-2], self.masks.code(self.frame, self.node)
        word = in_block(
            dx.name, UINT32, dx.offset // 2, (dx.strides[0] // 2, dx.strides[1] // 2, 1)
        )
        won, factors = temporary("won1", BFLOAT16), temporary("share1", FLOAT32, in_psum=True)
        yield activation("relu", won, code, -_ALL_ONES, _ALL_ONES + 1)
        yield SweepOp("copy", "tensor", factors, won)
        yield SweepOp("multiply", "vector", word, as_bits(self.dy), factors)

    def _is_packed(self, view: BoxView) -> bool:
        return view.strides[innermost(self.chunk)] == 1

    def _fills_words(self, view: BoxView) -> bool:
        """Whether each chunk of a 16-bit view is made of whole, aligned pairs."""
        box, last = self.frame.box(self.node.length), innermost(self.chunk)
        outer = [stride for stride, length in zip(view.strides[:last], box) if length > 1]
        numbers = view.offset, box[last], self.chunk[last], *outer
        return self._is_packed(view) and all(number % 2 == 0 for number in numbers)


def _words(view: BoxView) -> BoxView:
    return replace(view, dtype=UINT32.name, in_element=2)
