"""The banded table that says how one axis is resized."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd

import numpy as np

from nki_vision.families.resize.plan.taps.rounding import on_a_grid
from nki_vision.planning.patterns import ceil_div

_LONGEST_SHORT_PERIOD = 64  # each length is tried; past it, only the one that the sizes give
_SAMPLE = 256  # outputs that stand for an axis, so that a long one costs no more to judge
CHUNK_TAPS = 1 << 15  # taps built at a time, whose temporaries stay in the processor's cache
# A weight that adds nothing to a finite sum, and the opposite infinity to an infinite one.
_TRACE = np.float32(2**-100)

Entries = tuple[np.ndarray, ...]  # outputs, inputs and weights, which broadcast


def _band(in_len: int, start: int, end: int, entries: Entries) -> "Taps":
    """The table of the outputs from `start` to `end`."""
    outs, ins, values = (array.ravel() for array in np.broadcast_arrays(*entries))
    real, length = values != 0, end - start
    outs, ins, values = outs[real] - start, ins[real], values[real]
    first, last = np.full(length, np.iinfo(np.int32).max), np.full(length, -1)
    np.minimum.at(first, outs, ins)
    np.maximum.at(last, outs, ins)
    count = np.maximum(last - first + 1, 0)
    width = max(int(count.max()), 1)
    places, contrary = outs * width + ins - first[outs], None
    weights = np.bincount(places, values, length * width).astype(np.float32).reshape(length, width)
    if values.min(initial=0) < 0 and len(outweighed := places[values * weights.flat[places] < 0]):
        contrary = np.zeros_like(weights)
        contrary.flat[outweighed] = -_TRACE * np.sign(weights.flat[outweighed])
    band = Taps(in_len, first, count, weights, contrary)
    ends = weights[:, 0], weights[np.arange(length), count - 1]
    if any(np.count_nonzero(end) != np.count_nonzero(count) for end in ends):
        return _band(in_len, 0, length, band.entries())  # taps have cancelled
    return band


@dataclass(frozen=True, eq=False)
class Taps:
    """`y[i] = sum(weights[i, t] * x[first[i] + t] for t in range(count[i]))`.

    The first and the last of an output's `count` weights are nonzero, and any after them are zero.
    At an edge, taps of both signs may pile onto one input, and PyTorch makes NaN of an infinity
    there. Such a weight has a trace of the other sign in `contrary`, which counts as one more tap.
    """

    in_len: int
    first: np.ndarray
    count: np.ndarray
    weights: np.ndarray
    contrary: np.ndarray | None = None

    @classmethod
    def build(
        cls, in_len: int, out_len: int, chunk: int, entries: Callable[[int, int], Entries]
    ) -> "Taps":
        """The table with `W[outs, ins] += values`, from the `entries` of each range of outputs.

        Ranges of `chunk` outputs keep the temporaries of a long axis in cache.
        """
        ranges = [(start, min(start + chunk, out_len)) for start in range(0, out_len, chunk)]
        bands = [_band(in_len, start, end, entries(start, end)) for start, end in ranges]
        first = np.concatenate([band.first for band in bands])
        count = np.concatenate([band.count for band in bands])
        shape, contrary = (out_len, max(band.width for band in bands)), None
        weights = np.zeros(shape, np.float32)
        for (start, end), band in zip(ranges, bands):
            weights[start:end, : band.width] = band.weights
            if band.contrary is not None:
                contrary = np.zeros(shape, np.float32) if contrary is None else contrary
                contrary[start:end, : band.width] = band.contrary
        if not count.all():
            # An output with no taps sits where the one before it does, so it widens no window.
            source = np.where(count > 0, np.arange(out_len), np.argmax(count > 0))
            first = np.minimum(first[np.maximum.accumulate(source)], in_len - 1)
        return cls(in_len, first, count, weights, contrary)

    @classmethod
    def from_entries(cls, in_len: int, out_len: int, *entries: np.ndarray) -> "Taps":
        return cls.build(in_len, out_len, out_len, lambda start, end: entries)

    @classmethod
    def copying(cls, in_len: int, sources: np.ndarray) -> "Taps":
        """The table with `y[i] = x[sources[i]]`."""
        ones = np.ones(len(sources), np.int64)
        return cls(in_len, sources, ones, ones.astype(np.float32)[:, None])

    def scaled(self, factor: float) -> "Taps":
        return self if factor == 1 else replace(self, weights=self.weights * np.float32(factor))

    @property
    def out_len(self) -> int:
        return len(self.first)

    @property
    def width(self) -> int:
        return self.weights.shape[1]

    @cached_property
    def terms(self) -> np.ndarray:
        """`weights`, and beside them any `contrary` ones."""
        return self.weights if self.contrary is None else np.hstack([self.weights, self.contrary])

    @cached_property
    def has_negatives(self) -> bool:
        return bool(self.terms.min() < 0)

    @cached_property
    def gain(self) -> float:
        """How many times larger than its inputs an output can be."""
        return float(abs(self.weights).sum(axis=1).max())

    @property
    def amplifies(self) -> bool:
        """By more than the rounding of its weights."""
        return self.gain > 1 + 2**-16

    @cached_property
    def key(self) -> tuple[int, bytes, bytes]:
        """Equal for tables with equal contents."""
        return self.in_len, self.bounds[0].tobytes(), self.terms.tobytes()

    @cached_property
    def is_unweighted(self) -> bool:
        """Whether each output is a plain sum of its inputs."""
        ones = np.count_nonzero(self.weights == 1)
        return self.contrary is None and ones == int(self.count.sum())

    @property
    def is_copy(self) -> bool:
        """Whether each output is one input or zero, so that no arithmetic is needed."""
        return self.width == 1 and self.is_unweighted

    @cached_property
    def is_identity(self) -> bool:
        in_order = self.in_len == self.out_len and (self.first == np.arange(self.in_len)).all()
        return bool(in_order and self.count.all() and self.is_copy)

    def entries(self, start: int = 0, end: int | None = None) -> Entries:
        """The output, input and weight of every nonzero tap of a range of outputs."""
        terms = self.terms[start:end]
        outs, places = np.divmod(np.flatnonzero(terms != 0), terms.shape[1])
        return start + outs, self.first[start + outs] + places % self.width, terms[outs, places]

    def part(self, outs: slice, in_start: int, in_len: int) -> "Taps":
        """The table of some outputs, over a window of the inputs."""
        count = self.count[outs]
        taps, contrary = np.s_[outs, : max(count.max(), 1)], None
        if self.contrary is not None and self.contrary[taps].any():
            contrary = self.contrary[taps]
        first = np.maximum(self.first[outs] - in_start, 0)
        return Taps(in_len, first, count, self.weights[taps], contrary)

    def transposed(self) -> "Taps":
        earliest = np.minimum.accumulate(self.first[::-1])[::-1].copy()

        def entries(start: int, end: int) -> Entries:
            rows = np.searchsorted(self._reach, start, "right"), np.searchsorted(earliest, end)
            outs, ins, values = self.entries(*map(int, rows))
            return ins, outs, np.where((start <= ins) & (ins < end), values, 0)

        chunk = max(CHUNK_TAPS * self.in_len // self.weights.size, 4 * self.width)
        return Taps.build(self.out_len, self.in_len, chunk, entries)

    def factors(self, divides_last: bool) -> tuple["Taps | None", "Taps", "Taps | None"]:
        """An average as a scale for each input, plain sums, and a scale for each output.

        It has one of the two scales: if both would do, the shorter, unless it `divides_last`.
        """
        if self.is_unweighted:
            return None, self, None
        outs, ins, values = self.entries()
        sums = replace(self, weights=(self.weights != 0).astype(np.float32))
        sides = [(self.out_len, outs), (self.in_len, ins)]
        for length, at in sides if divides_last else sorted(sides, key=lambda side: side[0]):
            scales = np.full((length, 1), values[0])
            scales[at, 0] = values
            if (scales[at, 0] == values).all():
                scale = replace(Taps.copying(length, np.arange(length)), weights=scales)
                return (None, sums, scale) if at is outs else (scale, sums, None)
        return None, self, None

    @cached_property
    def distinct_outputs(self) -> int:
        """About how many different sets of weights there are."""
        return len(np.unique(self.weights[:, 0]))

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Each output's first input and the end of its inputs; (`in_len`, 0) if it has none."""
        empty = self.count == 0
        return np.where(empty, self.in_len, self.first), np.where(empty, 0, self.first + self.count)

    def dense(self) -> np.ndarray:
        """`[3, in_len, out_len]`: the weights, where one is positive, and where one is negative."""
        outs, ins, values = self.entries()
        layers = np.zeros((3, self.in_len, self.out_len), np.float32)
        np.add.at(layers[0], (ins, outs), values)
        layers[np.where(values > 0, 1, 2), ins, outs] = 1
        return layers

    def narrowed(self, width: int, means: bool) -> list["Taps"]:
        """Tables of at most `width` taps that, applied in turn, equal this one.

        A long sum becomes partial sums, which can lie on different partitions, and their total.
        The parts of `means` are means too, so that each of the tables takes ones to exactly 1.
        """
        if self.width <= width:
            return [self]
        outs, ins, values = self.entries()
        parts = ceil_div(self.width, width)
        partials = outs * parts + (ins - self.first[outs]) // width
        used, middle = np.unique(partials), self.out_len * parts
        shares = np.bincount(partials, values, middle) if means else np.ones(middle)
        total = Taps.from_entries(middle, self.out_len, used // parts, used, shares[used])
        head = Taps.from_entries(self.in_len, middle, partials, ins, values / shares[partials])
        tables = [head, *total.narrowed(width, means)]
        return [table._adding_exactly() for table in tables] if means else tables

    def _adding_exactly(self) -> "Taps":
        """Equal weights stay equal, so that a method can add first and then divide."""
        if ((self.weights == self.weights[:, :1]) | (self.weights == 0)).all():
            return self
        return replace(self, weights=on_a_grid(self.weights.T, self.weights.dtype).T.copy())

    @cached_property
    def period(self) -> int:
        """After how many outputs the middle of the table repeats; `out_len` if it does not."""
        whole = self.out_len // gcd(self.in_len, self.out_len)
        for period in [*range(1, min(_LONGEST_SHORT_PERIOD, self.out_len // 3) + 1), whole]:
            span = min(self.out_len // 2 + period, _SAMPLE + period)
            if 2 * period > self.out_len:
                break
            start = (self.out_len - span) // 2
            early, late = slice(start, start + span - period), slice(start + period, start + span)
            shift = self.first[late] - self.first[early]
            if (shift == shift[0]).all() and (self.weights[late] == self.weights[early]).all():
                return period
        return self.out_len

    def longest_block(self, window: int) -> int:
        """About how many outputs in a row read at most `window` inputs; at least 1."""
        if window >= self.in_len:
            return self.out_len
        starts = np.arange(0, self.out_len, ceil_div(self.out_len, _SAMPLE))
        ends = np.searchsorted(self._reach, self.first[starts] + window, side="right")
        return max(int((ends - starts)[ends < self.out_len].min(initial=self.out_len)), 1)

    @cached_property
    def _reach(self) -> np.ndarray:
        return np.maximum.accumulate(self.bounds[1])
