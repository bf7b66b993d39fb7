"""The banded table that says how one axis is resized."""

from dataclasses import dataclass
from functools import cached_property
from math import gcd

import numpy as np

_LONGEST_SHORT_PERIOD = 64
_SAMPLE = 256


@dataclass(frozen=True, eq=False)
class Taps:
    """`y[i] = sum(weights[i, t] * x[first[i] + t] for t in range(count[i]))`.

    The first and the last of an output's `count` weights are nonzero, and any after them are zero.
    """

    in_len: int
    first: np.ndarray
    count: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_entries(
        cls, in_len: int, out_len: int, outs: np.ndarray, ins: np.ndarray, values: np.ndarray
    ) -> "Taps":
        """The table with `W[outs, ins] += values`; the three arrays broadcast."""
        outs, ins, values = np.broadcast_arrays(outs, ins, values)
        real = values != 0
        outs, ins, values = outs[real], ins[real], values[real]
        first, last = np.full(out_len, in_len), np.full(out_len, -1)
        np.minimum.at(first, outs, ins)
        np.maximum.at(last, outs, ins)
        count = np.maximum(last - first + 1, 0)
        # An output with no taps sits where the one before it does, so it widens no window.
        source = np.where(count > 0, np.arange(out_len), np.argmax(count > 0))
        first = np.minimum(first[np.maximum.accumulate(source)], in_len - 1)
        width = max(int(count.max()), 1)
        weights = np.bincount(outs * width + ins - first[outs], values, out_len * width)
        table = cls(in_len, first, count, weights.astype(np.float32).reshape(out_len, width))
        ends = table.weights[:, 0], table.weights[np.arange(out_len), count - 1]
        if any(np.count_nonzero(end) != np.count_nonzero(count) for end in ends):
            return cls.from_entries(in_len, out_len, *table.entries())  # taps that met cancelled
        return table

    @classmethod
    def copying(cls, in_len: int, sources: np.ndarray) -> "Taps":
        """The table with `y[i] = x[sources[i]]`."""
        ones = np.ones(len(sources), np.int64)
        return cls(in_len, sources, ones, ones.astype(np.float32)[:, None])

    @property
    def out_len(self) -> int:
        return len(self.first)

    @property
    def width(self) -> int:
        return self.weights.shape[1]

    @cached_property
    def key(self) -> tuple[int, bytes, bytes]:
        """Equal for tables with equal contents."""
        return self.in_len, (self.first * (self.count > 0)).tobytes(), self.weights.tobytes()

    @cached_property
    def is_unweighted(self) -> bool:
        """Whether each output is a plain sum of its inputs."""
        return bool(np.count_nonzero(self.weights == 1) == self.count.sum())

    @property
    def is_copy(self) -> bool:
        """Whether each output is one input or zero, so that no arithmetic is needed."""
        return self.width == 1 and self.is_unweighted

    @cached_property
    def is_identity(self) -> bool:
        in_order = self.in_len == self.out_len and (self.first == np.arange(self.in_len)).all()
        return bool(in_order and self.count.all() and self.is_copy)

    def entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The output, input and weight of every nonzero tap."""
        outs, places = np.nonzero(self.weights)
        return outs, self.first[outs] + places, self.weights[outs, places]

    def transposed(self) -> "Taps":
        outs, ins, values = self.entries()
        return Taps.from_entries(self.out_len, self.in_len, ins, outs, values)

    def dense(self) -> np.ndarray:
        """The table as an `[in_len, out_len]` matrix. Only for blocks of a table."""
        outs, ins, values = self.entries()
        matrix = np.zeros((self.in_len, self.out_len), np.float32)
        matrix[ins, outs] = values
        return matrix

    def narrowed(self, width: int) -> list["Taps"]:
        """Tables of at most `width` taps that, applied in turn, equal this one.

        A long sum becomes partial sums, which can lie on different partitions, and their total.
        """
        if self.width <= width:
            return [self]
        outs, ins, values = self.entries()
        parts = -(-self.width // width)
        partials = outs * parts + (ins - self.first[outs]) // width
        used = np.unique(partials)
        middle = self.out_len * parts
        total = Taps.from_entries(middle, self.out_len, used // parts, used, np.ones(1))
        head = Taps.from_entries(self.in_len, middle, partials, ins, values)
        return [head, *total.narrowed(width)]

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
        starts = np.arange(0, self.out_len, -(-self.out_len // _SAMPLE))
        ends = np.searchsorted(self._reach, self.first[starts] + window, side="right")
        return max(int((ends - starts)[ends < self.out_len].min(initial=self.out_len)), 1)

    @cached_property
    def _reach(self) -> np.ndarray:
        return np.maximum.accumulate(self.first + self.count)
