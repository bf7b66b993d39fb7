"""A pooling window along one axis, as a chain of shorter ones.

The maximum of maxima is the maximum, and its first position is the first of the firsts, provided
that the parts come in order and none is empty.
"""

from typing import NamedTuple

from nki_vision.plan.common.limits import SizeLimitError
from nki_vision.plan.common.patterns import ceil_div
from nki_vision.plan.window import Window

MAX_SPAN = 8192
# Four float32 taps are 16 bytes apart, the longest stride that runs at full speed.
_GROUP = 4
_LONGEST_SLIDING = 3
_MOST_TAPS = 256


class Stage(NamedTuple):
    """Window `i` holds `i * stride - low + q * dilation` for `q < size`, if in `[0, limit)`."""

    in_len: int
    out_len: int
    size: int
    stride: int
    low: int
    dilation: int
    limit: int

    @property
    def span(self) -> int:
        return self.dilation * (self.size - 1) + 1

    @property
    def overlaps(self) -> bool:
        return self.out_len > 1 and self.span > self.stride

    def reach(self, first: int, end: int) -> tuple[int, int]:
        """The positions from the start of window `first` to the end of window `end - 1`."""
        return first * self.stride - self.low, (end - 1) * self.stride - self.low + self.span

    def touching(self, first: int, end: int) -> tuple[int, int]:
        """The windows, existing or not, whose span meets the positions `[first, end)`."""
        return (first + self.low - self.span) // self.stride + 1, ceil_div(
            end + self.low, self.stride
        )

    def real_windows(self, tap: int) -> tuple[int, int]:
        """The windows `[first, end)` in which `tap` is not padding."""
        shift = tap * self.dilation - self.low
        first = max(0, ceil_div(-shift, self.stride))
        return first, min(self.out_len, ceil_div(self.limit - shift, self.stride))

    def real_taps(self, window: int) -> tuple[int, int]:
        """The taps `[first, end)` of `window` that are not padding."""
        start = window * self.stride - self.low
        first = max(0, ceil_div(-start, self.dilation))
        return first, min(self.size, ceil_div(self.limit - start, self.dilation))

    def trimmed(self) -> "Stage":
        """The same windows, without the taps at either end that are padding in all of them."""
        first, end = self.real_taps(self.out_len - 1)[0], self.real_taps(0)[1]
        stage = self._replace(size=1)
        if first < end:
            stage = self._replace(size=end - first, low=self.low - first * self.dilation)
        if stage.size == 1:
            stage = stage._replace(dilation=1)
        if stage.out_len == 1:
            stage = stage._replace(stride=stage.span)
        return stage._replace(limit=max(0, min(self.limit, stage.reach(0, stage.out_len)[1])))


def whole(window: Window) -> tuple[Stage, ...]:
    """The window as one stage, or as none if it leaves the axis as it is."""
    n, m, size, stride, low, _, dilation = window
    stage = Stage(n, m, size, stride, low, dilation, n).trimmed()
    return () if stage == Stage(n, n, 1, 1, 0, 1, n) else (stage,)


def factored(window: Window) -> tuple[Stage, ...]:
    """The window as stages whose work grows with the logarithm of its size, where it has any.

    This depends on the window alone, so that layout, dtype and chip never change who wins.
    """
    return tuple(part for stage in whole(window) for part in _factor(stage))


def _factor(stage: Stage) -> list[Stage]:
    parts = _parts(stage)
    if parts is None:
        return [stage]
    size, stride, outer_size, outer_stride, outer_dilation = parts
    inner = stage._replace(size=size, stride=stride)
    first, end = inner.touching(0, stage.limit)
    first = max(first, 0)
    end = min(end, (stage.out_len - 1) * outer_stride + (outer_size - 1) * outer_dilation + 1)
    if first >= end:
        return [stage]
    count = end - first
    inner = inner._replace(out_len=count, low=stage.low - first * stride)
    outer = Stage(count, stage.out_len, outer_size, outer_stride, first, outer_dilation, count)
    return [*_factor(inner.trimmed()), *_factor(outer.trimmed())]


def _parts(stage: Stage) -> tuple[int, int, int, int, int] | None:
    """Size and stride of short windows; then size, stride and dilation of the pool over them."""
    _, out_len, size, stride, _, dilation, limit = stage
    if stride == 1 and size > _LONGEST_SLIDING and dilation <= limit:
        # Two halves, which share a tap if the size is odd.
        half = ceil_div(size, 2)
        return half, 1, 2, 1, (size - half) * dilation
    if dilation > 1:
        return None
    if out_len == 1:
        return (_GROUP, _GROUP, ceil_div(size, _GROUP), 1, 1) if size > _GROUP else None
    if stride > 1 and size >= 2 * stride:
        return stride + size % stride, stride, size // stride, 1, 1
    if size > _GROUP:
        for group in (_GROUP, 3, 2, *range(5, min(size, _MOST_TAPS))):
            if size % group == 0 and stride % group == 0:
                return group, group, size // group, stride // group, 1
    if size > 2 * _MOST_TAPS:
        # Nothing divides it, so short windows at every position let each tap stand for several.
        gap = ceil_div(size, _MOST_TAPS)
        return gap + size % gap, 1, size // gap, stride, gap
    return None


def check_spans(window: Window) -> None:
    """Refuse a window with a stage that is too long to hold on chip."""
    for stage in factored(window):
        if max(stage.size, min(stage.span, stage.in_len)) > MAX_SPAN:
            raise SizeLimitError(
                f"a window of {window.size:,} with stride {window.stride:,} and dilation "
                f"{window.dilation:,} is too long: unless it is global, or its size and stride "
                f"share small factors, a window may span {MAX_SPAN:,} positions; pool in two steps."
            )
