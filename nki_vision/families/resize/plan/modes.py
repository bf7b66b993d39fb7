"""Each resize and averaging mode, as a rule that builds the taps of one axis.

Steps and coordinates are rounded to float32 where PyTorch rounds them: exact arithmetic would make
nearest pick other pixels.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import numpy as np

from nki_vision.families.resize.plan.taps.table import CHUNK_TAPS, Entries, Taps
from nki_vision.planning.patterns import ceil_div
from nki_vision.planning.window import Window


def _to_float32(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32).astype(np.float64)


def _cubic(z: np.ndarray, a: float) -> np.ndarray:
    z = np.abs(z)
    near = ((a + 2) * z - (a + 3)) * z * z + 1
    far = a * (((z - 5) * z + 8) * z - 4)
    return np.where(z < 1, near, np.where(z < 2, far, 0))


def _lanczos(z: np.ndarray) -> np.ndarray:
    """In floating point the sine of a multiple of π is not quite zero."""
    is_tap = (np.abs(z) < 3) & ((z == 0) | (z % 1 != 0))
    return np.where(is_tap, np.sinc(z) * np.sinc(z / 3), 0)


_FILTERS: dict[str, tuple[int, Callable[[np.ndarray], np.ndarray]]] = {
    "bilinear": (1, lambda z: np.maximum(1 - np.abs(z), 0)),
    "bicubic": (2, lambda z: _cubic(z, -0.5)),
    "lanczos": (3, _lanczos),
}


Weighted = tuple[np.ndarray, np.ndarray]
Bounds = tuple[np.ndarray, np.ndarray, np.ndarray | float]


@dataclass(frozen=True)
class Rule(ABC):
    """How one axis is resized. Rules are hashable, and key the cache of plans."""

    in_len: int
    out_len: int

    @property
    @abstractmethod
    def width(self) -> int:
        """The most taps that an output has, or a little more."""

    @property
    def has_negatives(self) -> bool:
        """Whether a weight may be negative."""
        return False

    @abstractmethod
    def weighted(self, outs: np.ndarray) -> Weighted:
        """The inputs and their weights for a column of outputs. Inputs may lie outside the axis."""

    def taps(self) -> Taps:
        def entries(start: int, end: int) -> Entries:
            outs = np.arange(start, end)[:, None]
            ins, weights = self.weighted(outs)
            # Taps outside the axis pile onto its first or last input.
            return outs, np.clip(ins, 0, self.in_len - 1).astype(np.int64), weights

        return Taps.build(self.in_len, self.out_len, max(CHUNK_TAPS // self.width, 1), entries)


@dataclass(frozen=True)
class Nearest(Rule):
    """A copy of the input under the output's left edge or, if `centred`, under its centre."""

    step: float
    centred: bool
    width = 1

    def weighted(self, outs: np.ndarray) -> Weighted:
        places = outs + 0.5 if self.centred else _to_float32(outs)
        return np.floor(_to_float32(self.step * places)), np.ones(1)


@dataclass(frozen=True)
class _Sampled(Rule):
    step: float
    align_corners: bool

    def coordinates(self, outs: np.ndarray) -> np.ndarray:
        half = 0 if self.align_corners else 0.5
        return _to_float32(self.step * _to_float32(_to_float32(outs) + half) - half)


@dataclass(frozen=True)
class Linear(_Sampled):
    width = 2

    def weighted(self, outs: np.ndarray) -> Weighted:
        at = outs if self.in_len == self.out_len else np.maximum(self.coordinates(outs), 0)
        ins = np.floor(at) + np.arange(2)
        return ins, 1 - np.abs(at - ins)


@dataclass(frozen=True)
class Cubic(_Sampled):
    width = 4
    has_negatives = True

    def weighted(self, outs: np.ndarray) -> Weighted:
        at = self.coordinates(outs)
        ins = np.floor(at) + np.arange(-1, 3)
        return ins, _cubic(at - ins, -0.75)


@dataclass(frozen=True)
class Antialiased(Rule):
    """A filter widened by the step. Taps outside the axis are dropped, and the rest sum to one."""

    step: float
    mode: str

    @property
    def has_negatives(self) -> bool:
        return self.mode != "bilinear"

    @property
    def width(self) -> int:
        return min(ceil(2 * _FILTERS[self.mode][0] * max(self.step, 1)) + 1, self.in_len)

    def weighted(self, outs: np.ndarray) -> Weighted:
        if self.in_len == self.out_len:
            return outs, np.ones(1)
        (radius, shape), stretch = _FILTERS[self.mode], max(self.step, 1)
        centres = _to_float32(self.step * (outs + 0.5))
        starts = np.maximum(np.floor(centres - radius * stretch + 0.5), 0)
        ends = np.minimum(np.floor(centres + radius * stretch + 0.5), self.in_len)
        ins = starts + np.arange(self.width)
        weights = shape((ins + 0.5 - centres) / stretch) * (ins < ends)
        totals = weights.sum(axis=1, keepdims=True)
        return ins, weights / np.where(totals == 0, 1, totals)


@dataclass(frozen=True)
class BoxRule(Rule):
    """A sum of consecutive inputs, divided."""

    @abstractmethod
    def bounds(self, outs: np.ndarray) -> Bounds:
        """Each output's first input, the end of its inputs, and its divisor."""

    def weighted(self, outs: np.ndarray) -> Weighted:
        starts, ends, divisors = self.bounds(outs)
        ins = starts + np.arange((ends - starts).max())
        return ins, (ins < ends) / divisors


@dataclass(frozen=True)
class Area(BoxRule):
    """The mean of the inputs that an output covers: adaptive average pooling."""

    @property
    def width(self) -> int:
        return self.in_len // self.out_len + 2

    def bounds(self, outs: np.ndarray) -> Bounds:
        starts = outs * self.in_len // self.out_len
        ends = ceil_div((outs + 1) * self.in_len, self.out_len)
        return starts, ends, ends - starts


@dataclass(frozen=True)
class Average(BoxRule):
    """Average pooling. Padding counts in the divisor if asked; ceil mode's overhang never does."""

    window: Window
    count_padding: bool
    divisor: float | None

    @property
    def has_negatives(self) -> bool:
        return self.divisor is not None and self.divisor < 0

    @property
    def width(self) -> int:
        return min(self.window.size, self.in_len)

    def bounds(self, outs: np.ndarray) -> Bounds:
        starts = outs * self.window.stride - self.window.low
        ends = np.minimum(starts + self.window.size, self.in_len + self.window.high)
        real_starts, real_ends = np.maximum(starts, 0), np.minimum(ends, self.in_len)
        counted = ends - starts if self.count_padding else real_ends - real_starts
        return real_starts, real_ends, self.divisor or counted
