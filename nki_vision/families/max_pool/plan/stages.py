"""A pooling window along one axis, as a chain of shorter ones.

The maximum of maxima is the maximum, and its first position is the first of the firsts, provided
that the parts come in order and none is empty.
"""

from collections.abc import Iterator
from itertools import groupby, pairwise
from math import gcd
from typing import NamedTuple

from nki_vision.planning.limits import SizeLimitError
from nki_vision.planning.patterns import ceil_div
from nki_vision.planning.window import Window

Range = tuple[int, int]  # the first, and one past the last

# A block holds at least one window, and backward its neighbours too, in at most 32,767 elements.
MAX_SPAN = 8192
# Three positions are the most that one mask code tells apart, and the fewest instructions for each.
_GROUP = 3
# A longer odd window is halved first: sharing pairs gains little more, and its halo stays whole.
_LONGEST_PAIRED = 63
# Where nothing divides a window, this many instructions for each output beat a stage at stride 1.
_MOST_OFFSETS = 256
# `tensor_reduce` costs a window's size, and two stages of three cost as much as one of six.
_LONGEST_SLIDING_REDUCTION = 5
# Any block has room for such a window. Longer ones are reduced in groups, for a sixty-fourth more.
_LONGEST_REDUCTION, _REDUCTION_GROUP = 2048, 64


class MaxStage(NamedTuple):
    """Window `i` holds `i * stride - low + q * dilation` for `q < size`, if in `[0, limit)`.

    In a block of a stage that `is_paired`, `phase` is 1 if an odd number of windows precede it.
    """

    in_len: int
    out_len: int
    size: int
    stride: int
    low: int
    dilation: int
    limit: int
    phase: int = 0

    @classmethod
    def copying(cls, length: int) -> "MaxStage":
        return cls(length, length, 1, 1, 0, 1, length)

    @property
    def is_paired(self) -> bool:
        """Whether each even window shares all positions but one with the next, two at a time."""
        return self.stride == self.dilation == self.size % 2 == 1 and self.size > _GROUP

    @property
    def span(self) -> int:
        return self.dilation * (self.size - 1) + 1

    @property
    def terms(self) -> int:
        """The most windows that hold one position."""
        apart = self.stride // gcd(self.stride, self.dilation)
        return min(self.out_len, ceil_div(self.size, apart))

    @property
    def halo(self) -> tuple[int, int]:
        """How far the windows reach before a whole number of strides, and after it."""
        return self.low, max(0, self.span - self.stride - self.low)

    @property
    def repeats(self) -> bool:
        """Whether the same windows, carried on, would pool a second row that follows this one.

        They must divide the row evenly, and none may be cut short by either end or by `limit`.
        """
        is_whole = self.low == 0 and self.reach(0, self.out_len)[1] <= self.limit
        return is_whole and self.span <= self.stride and self.in_len == self.out_len * self.stride

    def repeated(self, times: int) -> "MaxStage":
        length = times * self.in_len
        return self._replace(in_len=length, out_len=times * self.out_len, limit=length)

    def reach(self, first: int, end: int) -> Range:
        """The positions from the start of window `first` to the end of window `end - 1`."""
        return first * self.stride - self.low, (end - 1) * self.stride - self.low + self.span

    def touching(self, first: int, end: int) -> Range:
        """The windows, existing or not, whose span meets the positions `[first, end)`."""
        before = (first + self.low - self.span) // self.stride
        return before + 1, ceil_div(end + self.low, self.stride)

    def real_offsets(self, window: int) -> Range:
        """The offsets of `window` that are not padding."""
        start = window * self.stride - self.low
        first = max(0, ceil_div(-start, self.dilation))
        return first, min(self.size, ceil_div(self.limit - start, self.dilation))

    def whole_windows(self) -> range:
        """The windows that hold no padding."""
        end = (self.limit + self.low - self.span) // self.stride + 1
        return range(max(0, ceil_div(self.low, self.stride)), min(self.out_len, end))

    def like_windows(self) -> Iterator[Range]:
        """The ranges of windows that have the same real offsets."""
        inside = self.whole_windows()
        after = range(max(inside.stop, inside.start), self.out_len)
        windows = [*range(min(inside.start, self.out_len)), *inside[:1], *after]
        firsts = [next(same) for _, same in groupby(windows, self.real_offsets)]
        return pairwise([*firsts, self.out_len])

    def trimmed(self) -> "MaxStage":
        """The same windows, without the offsets at either end that are padding in all of them."""
        first, end = self.real_offsets(self.out_len - 1)[0], self.real_offsets(0)[1]
        stage = self._replace(size=1)
        if first < end:
            stage = self._replace(size=end - first, low=self.low - first * self.dilation)
        if stage.size == 1:
            stage = stage._replace(dilation=1)
        if stage.out_len == 1:
            stage = stage._replace(stride=stage.span)
        return stage._replace(limit=max(0, min(self.limit, stage.reach(0, stage.out_len)[1])))


class _TwoPools(NamedTuple):
    """Short windows, and then a pool over their maxima."""

    size: int
    stride: int
    outer_size: int
    outer_stride: int
    outer_dilation: int


def stages_for(window: Window, reduces: bool) -> tuple[MaxStage, ...]:
    """The window as stages whose work grows with the logarithm of its size, where it has any.

    There are none if it leaves the axis as it is. Stages that compare, and so choose a winner,
    depend on the window alone, so that layout, dtype and chip never change who wins.
    """
    n, m, size, stride, low, _, dilation = window
    stage = MaxStage(n, m, size, stride, low, dilation, n).trimmed()
    return () if stage == MaxStage.copying(n) else factored(stage, reduces)


def factored(stage: MaxStage, reduces: bool) -> tuple[MaxStage, ...]:
    """The stage as a chain that is quick to compare or, if it `reduces`, to sum or reduce."""
    factors = _to_reduce(stage) if reduces else _to_compare(stage)
    if factors is None:
        return (stage,)
    size, stride, outer_size, outer_stride, outer_dilation = factors
    inner = stage._replace(size=size, stride=stride)
    first, end = inner.touching(0, stage.limit)
    first = max(first, 0)
    end = min(end, (stage.out_len - 1) * outer_stride + (outer_size - 1) * outer_dilation + 1)
    if first >= end:
        return (stage,)
    count = end - first
    inner = inner._replace(out_len=count, low=stage.low - first * stride)
    outer = MaxStage(count, stage.out_len, outer_size, outer_stride, first, outer_dilation, count)
    return factored(inner.trimmed(), reduces) + factored(outer.trimmed(), reduces)


def _sliding_parts(stage: MaxStage, parts: int) -> _TwoPools:
    """Equal parts, which overlap if they do not divide the window."""
    gap = stage.size // parts
    return _TwoPools(stage.size - (parts - 1) * gap, 1, parts, stage.stride, gap * stage.dilation)


def _to_reduce(stage: MaxStage) -> _TwoPools | None:
    size, stride = stage.size, stage.stride
    if size <= _LONGEST_SLIDING_REDUCTION:
        return None
    if stride == 1 and stage.dilation <= stage.limit:
        return _sliding_parts(stage, 3 if size < 13 else 4)  # Two equal stages cost least.
    if size <= _LONGEST_REDUCTION and size < 3 * stride:
        return None
    if stage.out_len == stage.dilation == 1:
        return _TwoPools(_REDUCTION_GROUP, _REDUCTION_GROUP, ceil_div(size, _REDUCTION_GROUP), 1, 1)
    return _to_compare(stage)


def _to_compare(stage: MaxStage) -> _TwoPools | None:
    size, stride = stage.size, stage.stride
    if size <= _GROUP or (stage.is_paired and size <= _LONGEST_PAIRED):
        return None
    # A dilated window is halved at every position, once that costs less than its own offsets.
    is_dense = stride == 1 or (stage.dilation > 1 and size > stride * size.bit_length())
    if is_dense and stage.dilation <= stage.limit:
        return _sliding_parts(stage, 2)
    if stage.dilation > 1:
        return None
    if stage.out_len == 1:
        return _TwoPools(_GROUP, _GROUP, ceil_div(size, _GROUP), 1, 1)
    if size >= 2 * stride:
        return _TwoPools(stride + size % stride, stride, size // stride, 1, 1)
    for group in (_GROUP, 2, *range(5, min(size, _MOST_OFFSETS))):
        if size % group == 0 and stride % group == 0:
            return _TwoPools(group, group, size // group, stride // group, 1)
    if size > 2 * _MOST_OFFSETS:
        # Nothing divides it, so short windows at every position let each offset stand for several.
        gap = ceil_div(size, _MOST_OFFSETS)
        return _TwoPools(gap + size % gap, 1, size // gap, stride, gap)
    return None


def check_spans(window: Window) -> None:
    """Refuse a window with a stage that is too long to hold on chip."""
    for stage in stages_for(window, reduces=False):
        if max(stage.size, min(stage.span, stage.in_len)) > MAX_SPAN:
            raise SizeLimitError(
                f"a window of {window.size:,} with stride {window.stride:,} and dilation "
                f"{window.dilation:,} is too long: unless it is global, or its size and stride "
                f"share small factors, a window may span {MAX_SPAN:,} positions; pool in two steps."
            )
