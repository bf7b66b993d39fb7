"""Cutting an axis into blocks of outputs, each with the window of inputs that it reads.

A cut has `blocks` blocks of at most `longest` outputs and `window` inputs. Blocks with equal taps
are of one *kind*, and can share instructions and matrices. For each kind, `counts` has its number
of blocks, `lengths` its inputs and outputs, `table` its taps and `first_of` its first few blocks.
`locate` gives the offsets of some blocks in the input and the output, and their kinds.
"""

from collections.abc import Sequence
from functools import cache, cached_property
from itertools import pairwise
from math import prod

import numpy as np

from nki_vision.families.resize.plan.dims import TileDim, box
from nki_vision.families.resize.plan.taps.table import Taps
from nki_vision.planning.patterns import ceil_div

# Starting a DMA run takes as long as moving 300 to 600 bytes, so a shorter gap is cheaper to load.
_LONGEST_GAP_TO_LOAD = 256

Places = tuple[np.ndarray, np.ndarray, np.ndarray]
Kinds = tuple[int, ...]


class TapAxis:
    """An axis of a tensor. It is given its taps or, if it is left unchanged, its length."""

    def __init__(
        self, source: Taps | int, src_stride: int, dst_stride: int, in_hbm: bool = True
    ) -> None:
        self.taps = source if isinstance(source, Taps) and not source.is_identity else None
        self.in_len = source.in_len if isinstance(source, Taps) else source
        self.out_len = source.out_len if isinstance(source, Taps) else source
        self.src_stride, self.dst_stride, self.in_hbm = src_stride, dst_stride, in_hbm
        self._cut = cache(self._new_cut)

    @classmethod
    def packed(cls, sources: Sequence[Taps | int], in_hbm: bool = True) -> list["TapAxis"]:
        """The axes of a contiguous input and output."""
        axes, src_stride, dst_stride = [], 1, 1
        for source in reversed(sources):
            axes.append(cls(source, src_stride, dst_stride, in_hbm))
            src_stride *= axes[-1].in_len
            dst_stride *= axes[-1].out_len
        return axes[::-1]

    def cut(self, length: int, even: int = 0) -> "Cut":
        """Blocks of `length` outputs. If `even`, all windows are widened to one multiple of it."""
        return self._cut(min(length, self.out_len), even)

    def _new_cut(self, length: int, even: int) -> "Cut":
        if self.taps is None:
            return _PlainCut(self, length, even)
        return TapCut(self, np.arange(0, self.out_len, length), even)

    @cached_property
    def by_source(self) -> "Cut":
        """A block for each input, with the outputs that start at it."""
        assert self.taps is not None
        return TapCut(self, np.flatnonzero(np.diff(self.taps.first, prepend=-1)), 0)

    def longest_block(self, window: int) -> int:
        if self.taps is None:
            return max(min(window, self.out_len), 1)
        return self.taps.longest_block(window)


class _PlainCut:
    """An unchanged axis. It may be a huge batch, so its blocks are not listed."""

    def __init__(self, axis: TapAxis, length: int, even: int) -> None:
        full, rest = divmod(axis.out_len, length)
        self.axis, self.blocks = axis, ceil_div(axis.out_len, length)
        self.longest = self.window = length
        self.counts, self.lengths = [full], [(length, length)]
        if rest:
            self.counts.append(1)
            self.lengths.append((length if even else rest, rest))

    def locate(self, blocks: np.ndarray) -> Places:
        axis, starts = self.axis, blocks * self.longest
        in_starts = np.minimum(starts, axis.in_len - self.lengths[-1][0])
        return in_starts * axis.src_stride, starts * axis.dst_stride, blocks // self.counts[0]

    def first_of(self, kind: int, most: int) -> np.ndarray:
        return np.arange(min(self.counts[kind], most)) + kind * self.counts[0]

    def table(self, kind: int) -> Taps:
        window, outputs = self.lengths[kind]
        return Taps.copying(window, np.arange(window - outputs, window))


class TapCut:
    """A resized axis, with a block from each `out_start` on."""

    def __init__(self, axis: TapAxis, out_start: np.ndarray, even: int) -> None:
        assert axis.taps is not None
        self.axis, self._taps, self.out_start = axis, axis.taps, out_start
        self.out_len = np.diff(out_start, append=axis.out_len)
        starts = np.minimum.reduceat(axis.taps.bounds[0], out_start)
        ends = np.maximum.reduceat(axis.taps.bounds[1], out_start)
        self.in_start = np.where(ends > 0, starts, axis.taps.first[out_start])
        self.in_len = np.maximum(ends - starts, 0)
        self.blocks, self.longest = len(out_start), int(self.out_len.max())
        self.window = max(int(self.in_len.max()), 1)
        gap = (axis.in_len - self.window) * axis.src_stride
        if self.blocks == 1 and gap <= _LONGEST_GAP_TO_LOAD and axis.in_hbm:
            even = axis.in_len
        if even:
            self.window = min(self.window + -self.window % even, axis.in_len)
            self.in_start = np.minimum(self.in_start, axis.in_len - self.window)
            self.in_len = np.full(self.blocks, self.window)
        self.table = cache(self._table)

    @cached_property
    def kinds(self) -> np.ndarray:
        places, terms = self._taps.first - np.repeat(self.in_start, self.out_len), self._taps.terms
        edges = pairwise([*self.out_start.tolist(), self.axis.out_len])
        keys = (places[start:end].tobytes() + terms[start:end].tobytes() for start, end in edges)
        seen: dict[bytes, int] = {}
        return np.array([seen.setdefault(key, len(seen)) for key in keys])

    @cached_property
    def counts(self) -> list[int]:
        return np.bincount(self.kinds).tolist()

    @cached_property
    def lengths(self) -> list[tuple[int, int]]:
        firsts = np.unique(self.kinds, return_index=True)[1]
        return list(zip(self.in_len[firsts].tolist(), self.out_len[firsts].tolist()))

    def locate(self, blocks: np.ndarray) -> Places:
        src = self.in_start[blocks] * self.axis.src_stride
        return src, self.out_start[blocks] * self.axis.dst_stride, self.kinds[blocks]

    def first_of(self, kind: int, most: int) -> np.ndarray:
        return np.flatnonzero(self.kinds == kind)[:most]

    def _table(self, kind: int) -> Taps:
        (block,) = self.first_of(kind, 1)
        outs = slice(self.out_start[block], self.out_start[block] + self.out_len[block])
        return self._taps.part(outs, int(self.in_start[block]), int(self.in_len[block]))


Cut = _PlainCut | TapCut


def locate(cuts: Sequence[Cut], count: int | None = None) -> Places:
    """The first `count` boxes, of a block on each axis, in row-major order: offsets and `Kinds`."""
    blocks = [cut.blocks for cut in cuts]
    numbers = np.unravel_index(np.arange(count or prod(blocks)), blocks)
    src, dst, kinds = zip(*(cut.locate(blocks) for cut, blocks in zip(cuts, numbers)))
    return np.sum(src, axis=0), np.sum(dst, axis=0), np.stack(kinds, axis=1)


def places(cuts: Sequence[Cut]) -> list[tuple[int, int, Kinds]]:
    """`locate`, box by box."""
    src, dst, kinds = locate(cuts)
    return list(zip(src.tolist(), dst.tolist(), map(tuple, kinds.tolist())))


def box_dims(cuts: Sequence[Cut], kinds: Kinds) -> tuple[list[TileDim], list[TileDim]]:
    """A box's inputs and its outputs, in the tensors and packed in a tile."""
    in_lens, out_lens = zip(*(cut.lengths[kind] for cut, kind in zip(cuts, kinds)))
    src = box(in_lens, [cut.axis.src_stride for cut in cuts])
    return src, box(out_lens, [cut.axis.dst_stride for cut in cuts])
