"""The sweeps that scatter a gradient back through a network, last node first.

Each source gets its share: the result's gradient where it won, and else 0. A product of floats
would turn an infinity into NaN at the losers, so shares are selected as bits. Scalar, which has
time to spare, makes the masks for that from the results of the comparisons.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nki_vision.families.max_pool.plan import ops
from nki_vision.families.max_pool.plan.comparisons import AxisStrip, MaxNode, ranges_of
from nki_vision.families.max_pool.plan.frames import Frame
from nki_vision.families.max_pool.plan.ops import BoxView, Sweep, SweepOp, as_bits, temporary
from nki_vision.families.max_pool.plan.passes import Kind
from nki_vision.hardware import FLOAT32

# Each gap takes an instruction. More than these are a stride's leftovers, and are zeroed together.
_MOST_GAPS = 4
_ALL_ONES = 0xFFFF


def scatter_gradient(frame: Frame) -> list[Sweep]:
    """From the gradient of the network's result to that of its source.

    Nothing is zeroed that the first share to reach it can overwrite.
    """
    network, sweeps = frame.network, []
    is_overwritten = {name: np.zeros_like(real) for name, real in network.is_real.items()}
    is_reached = {name: np.zeros_like(real) for name, real in network.is_real.items()}
    for node in network.backward():
        # Sources go last to first, so a chunk only adds to what it or an earlier one wrote.
        adds = [False] * len(node.sources)
        for at, source in reversed(list(enumerate(node.sources))):
            if source != node.result:
                positions = source.positions(node.length)
                adds[at] = bool(is_reached[source.name][positions].any())
                is_reached[source.name][positions] = True
                is_overwritten[source.name][positions] |= not adds[at]
        sweeps.append(frame.sweep(node.length, _Shares(frame, node, adds).steps()))
    return [*_zero_gaps(frame, is_overwritten), *sweeps]


def _zero_gaps(frame: Frame, is_overwritten: dict[str, np.ndarray]) -> Iterator[Sweep]:
    """On trn1 a predicated copy of float32 writes only the winners, so all else is a gap."""
    job, network, *_ = frame
    is_sparse = job.chip.is_trn1 and job.sum_dtype == FLOAT32 and not job.assume_finite
    engine = "vector" if job.chip.is_trn1 else "gpsimd"  # trn1 runs one or the other.
    for name in (name for name in network.is_real if name != network.result):
        is_real = network.is_real[name]
        if is_sparse:
            yield frame.sweep(len(is_real), [ops.fill(frame.view(AxisStrip(name), "d"), 0)])
            continue
        gaps = list(ranges_of(~is_overwritten[name] & (is_real | (name == network.source))))
        for first, end in gaps if len(gaps) <= _MOST_GAPS else [(gaps[0][0], gaps[-1][1])]:
            gap = frame.view(AxisStrip(name, first), "d")
            yield frame.sweep(end - first, [SweepOp("fill", engine, gap, value=0.0)])


class _Shares:
    """The instructions that share `dy` among a node's sources, and write or add it to `dxs`."""

    def __init__(self, frame: Frame, node: MaxNode, adds: list[bool]) -> None:
        self.frame, self.job, self.node, self.adds = frame, frame.job, node, adds
        self.dy, *self.dxs = frame.views(node, "d")
        self.wide_dy = self.dy
        self.in_psum = frame.job.chip.is_trn1 and frame.is_large(node)
        self.chunk = ops.slab(frame.box(node.length), frame.chunk_size)

    def steps(self) -> Iterator[SweepOp]:
        dy, dxs, adds = self.dy, self.dxs, self.adds
        is_narrow, sources = self.job.sum_dtype != FLOAT32, list(range(len(dxs)))
        # A share that is added to contiguous elements needs no alignment there.
        stored = [dx for at, dx in enumerate(dxs) if not (adds[at] and self._is_packed(dx))]
        if len(dxs) == 1:
            yield from self._add(0, dy) if adds[0] else [ops.copy(self.job.chip, dxs[0], dy)]
        elif is_narrow and self.job.has_wide_masks and self.frame.is_large(self.node):
            yield from self._two_by_words()
        elif is_narrow and self.in_psum and all(map(self._fills_words, [dy, *stored])):
            yield from self._by_words()
        else:
            if is_narrow and self._last_two_share_a_word():
                yield from self._into_one_word()
                sources = sources[:-2]
            for at in reversed(sources):
                is_fast = self._is_packed(dxs[at]) or not (adds[at] and self.in_psum)
                is_fast &= dxs[at].dtype != "float32"
                yield from self._narrow(at) if is_fast else self._wide(at)

    def _won(self, at: int, mask: BoxView, true: int = 1) -> Iterator[SweepOp]:
        """Write `true` where the source won, and else 0."""
        rank, code = self.node.rank(at), self.frame.code(self.node)
        if rank == self.node.masks:
            yield ops.scalar("copy", mask, self.frame.mask(self.node, rank), true)
        elif rank == 1:
            yield ops.scalar("abs", mask, code, -1, 1)
            yield ops.scalar("relu", mask, mask, -true, true)
        else:
            yield ops.scalar("relu", mask, code, -true, true)

    def _add(self, at: int, share: BoxView) -> list[SweepOp]:
        return [ops.vector("add", self.dxs[at], self.dxs[at], share)] if self.adds[at] else []

    def _multiply(self, at: int, product: BoxView, dy: BoxView) -> Iterator[SweepOp]:
        won = factor = temporary(f"won{at}", "bfloat16")
        yield from self._won(at, won)
        if self.in_psum:  # Scalar would stop Vector while it wrote there, and Tensor does not.
            factor = temporary(f"share{at}", "float32", in_psum=True)
            yield SweepOp("copy", "tensor", factor, won)
        yield ops.vector("multiply", product, dy, factor)

    def _narrow(self, at: int) -> Iterator[SweepOp]:
        """The bits of a 16-bit float, read as a number, pass through float32 unchanged."""
        share = temporary(f"share{at}", self.dy.dtype) if self.adds[at] else self.dxs[at]
        yield from self._multiply(at, as_bits(share), as_bits(self.dy))
        yield from self._add(at, share)

    def _wide(self, at: int) -> Iterator[SweepOp]:
        """A share in float32. From trn2 GpSimd runs beside Vector, and multiplies bits exactly.

        It takes all the shares while Vector has winners to find, and else about half.
        """
        job, dx, dy = self.job, self.dxs[at], self.wide_dy
        share = temporary(f"share{at}", "float32", self.in_psum)
        product = share if self.adds[at] else dx
        on_gpsimd = job.kind is Kind.GRADIENT or at < len(self.dxs) - 1
        if on_gpsimd and not job.chip.is_trn1 and job.dtype == FLOAT32:
            won = temporary(f"won{at}", "uint32")
            yield from self._won(at, won)
            yield SweepOp("multiply", "gpsimd", as_bits(product), as_bits(dy), won)
        elif job.assume_finite:
            yield from self._multiply(at, product, dy)
        else:
            if dy.dtype != "float32" or dy == dx:
                self.wide_dy = temporary("gradient", "float32")
                yield ops.scalar("copy", self.wide_dy, dy)
            # The product starts as the mask, whose ones are then replaced.
            won = temporary(f"won{at}", "bfloat16") if self.in_psum else product
            yield from self._won(at, won)
            if self.in_psum:
                yield SweepOp("copy", "tensor", share, won)
            if self.in_psum and dx == self.dy:
                yield ops.scalar("copy", dx, won)
            predicate = as_bits(share if self.in_psum else product)
            yield ops.vector("copy_where", product, self.wide_dy, predicate)
        yield from self._add(at, share)

    def _by_words(self) -> Iterator[SweepOp]:
        """On trn1: two 16-bit shares at a time, by AND with the gradient's words."""
        dy = _words(self.dy)
        if len(self.dxs) > 2:  # Two shares would gain less than Scalar's copies to PSUM then wait.
            dy = _words(temporary("gradient", "uint16", in_psum=True))
            yield ops.vector("copy", dy, _words(self.dy))
        for at, dx in reversed(list(enumerate(self.dxs))):
            won, share = temporary(f"won{at}", "uint16"), temporary(f"share{at}", dx.dtype)
            yield from self._won(at, won, _ALL_ONES)
            yield ops.vector("and", _words(share if self.adds[at] else dx), dy, _words(won))
            yield from self._add(at, share)

    def _two_by_words(self) -> Iterator[SweepOp]:
        """From trn2: the later source's share by AND, and the earlier one's as what is left.

        What does not lie in whole words is copied, at a quarter of a cycle for each element.
        """
        dtype, won = self.dy.dtype, temporary("won1", "uint16")
        dy = self.dy if self._fills_words(self.dy) else temporary("gradient", dtype)
        if dy != self.dy:
            yield ops.vector("copy", dy, self.dy)
        shares = [
            dx if self._fills_words(dx) and not adds else temporary(f"share{at}", dtype)
            for at, (dx, adds) in enumerate(zip(self.dxs, self.adds))
        ]
        yield from self._won(1, won, _ALL_ONES)
        rest, later, whole = map(_words, (*shares, dy))
        yield ops.vector("and", later, whole, _words(won))
        yield SweepOp("subtract", "gpsimd", rest, whole, later)
        for at, dx in reversed(list(enumerate(self.dxs))):
            yield from self._add(at, shares[at])
            if shares[at] != dx and not self.adds[at]:
                yield ops.vector("copy", dx, shares[at])

    def _last_two_share_a_word(self) -> bool:
        low, high = self.dxs[-2:]
        is_even = all(number % 2 == 0 for number in (low.offset, *low.strides[:2]))
        is_pair = self.frame.inner == 1 and high == replace(low, offset=low.offset + 1)
        is_written = not any(self.adds[-2:])
        return self.in_psum and self.node.reduces and is_even and is_pair and is_written

    def _into_one_word(self) -> Iterator[SweepOp]:
        """The gradient's bits times 1 are the word's low half, and times 65,536 its high half."""
        low = self.dxs[-2]
        strides = low.strides[0] // 2, low.strides[1] // 2, 1
        word = replace(low, dtype="uint32", offset=low.offset // 2, strides=strides)
        won, factors = temporary("won1", "bfloat16"), temporary("share1", "float32", in_psum=True)
        yield ops.scalar("relu", won, self.frame.code(self.node), -_ALL_ONES, _ALL_ONES + 1)
        yield SweepOp("copy", "tensor", factors, won)
        yield ops.vector("multiply", word, as_bits(self.dy), factors)

    def _is_packed(self, tile: BoxView) -> bool:
        return tile.strides[ops.innermost(self.chunk)] == 1

    def _fills_words(self, tile: BoxView) -> bool:
        """Whether each chunk of a 16-bit view is made of whole, aligned pairs."""
        box, last = self.frame.box(self.node.length), ops.innermost(self.chunk)
        outer = [stride for stride, length in zip(tile.strides[:last], box) if length > 1]
        numbers = tile.offset, box[last], self.chunk[last], *outer
        return self._is_packed(tile) and all(number % 2 == 0 for number in numbers)


def _words(tile: BoxView) -> BoxView:
    return replace(tile, dtype="uint32", in_element=2)
