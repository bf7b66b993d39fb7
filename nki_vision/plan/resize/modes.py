"""Each resize and averaging mode, as a rule that builds the taps of one axis.

Steps and coordinates are rounded to float32 where PyTorch rounds them: exact arithmetic would make
nearest pick other pixels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import Protocol

import numpy as np

from nki_vision.plan.resize.taps import Taps
from nki_vision.plan.window import Window


class Rule(Protocol):
    """How one axis is resized. Rules are hashable, and key the cache of plans."""

    @property
    def in_len(self) -> int: ...

    @property
    def out_len(self) -> int: ...

    @property
    def width(self) -> int:
        """About how many taps an output has, known without building them."""

    def taps(self) -> Taps: ...


def _to_float32(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32).astype(np.float64)


def _cubic(z: np.ndarray, a: float) -> np.ndarray:
    z = np.abs(z)
    near = ((a + 2) * z - (a + 3)) * z * z + 1
    far = a * (((z - 5) * z + 8) * z - 4)
    return np.where(z < 1, near, np.where(z < 2, far, 0))


_FILTERS: dict[str, tuple[int, Callable[[np.ndarray], np.ndarray]]] = {
    "bilinear": (1, lambda z: np.maximum(1 - np.abs(z), 0)),
    "bicubic": (2, lambda z: _cubic(z, -0.5)),
    "lanczos": (3, lambda z: np.where(np.abs(z) < 3, np.sinc(z) * np.sinc(z / 3), 0)),
}


@dataclass(frozen=True)
class _Axis:
    in_len: int
    out_len: int

    def _outputs(self) -> np.ndarray:
        return np.arange(self.out_len)[:, None]

    def _table(self, ins: np.ndarray, weights: np.ndarray) -> Taps:
        """Taps outside the axis pile onto its first or last input."""
        ins = np.clip(ins, 0, self.in_len - 1).astype(np.int64)
        return Taps.from_entries(self.in_len, self.out_len, self._outputs(), ins, weights)

    def _box(self, starts: np.ndarray, ends: np.ndarray, divisors: np.ndarray | int) -> Taps:
        ins = starts + np.arange((ends - starts).max())
        return self._table(ins, (ins < ends) / divisors)


@dataclass(frozen=True)
class Nearest(_Axis):
    """A copy of the input under the output's left edge or, if `centred`, under its centre."""

    step: float
    centred: bool
    width = 1

    def taps(self) -> Taps:
        at = _to_float32(self.step * (np.arange(self.out_len) + 0.5 * self.centred))
        return Taps.copying(self.in_len, np.minimum(at.astype(np.int64), self.in_len - 1))


@dataclass(frozen=True)
class _Sampled(_Axis):
    step: float
    align_corners: bool

    def _coordinates(self) -> np.ndarray:
        half = 0 if self.align_corners else 0.5
        return _to_float32(self.step * (self._outputs() + half) - half)


@dataclass(frozen=True)
class Linear(_Sampled):
    width = 2

    def taps(self) -> Taps:
        if self.in_len == self.out_len:
            return Taps.copying(self.in_len, np.arange(self.in_len))
        at = np.maximum(self._coordinates(), 0)
        ins = np.floor(at) + np.arange(2)
        return self._table(ins, 1 - np.abs(at - ins))


@dataclass(frozen=True)
class Cubic(_Sampled):
    width = 4

    def taps(self) -> Taps:
        at = self._coordinates()
        ins = np.floor(at) + np.arange(-1, 3)
        return self._table(ins, _cubic(at - ins, -0.75))


@dataclass(frozen=True)
class Antialiased(_Axis):
    """A filter widened by the step. Taps outside the axis are dropped, and the rest sum to one."""

    step: float
    mode: str

    @property
    def width(self) -> int:
        return min(ceil(2 * _FILTERS[self.mode][0] * max(self.step, 1)) + 1, self.in_len)

    def taps(self) -> Taps:
        if self.in_len == self.out_len:
            return Taps.copying(self.in_len, np.arange(self.in_len))
        (radius, shape), stretch = _FILTERS[self.mode], max(self.step, 1)
        centres = _to_float32(self.step * (self._outputs() + 0.5))
        starts = np.maximum(np.floor(centres - radius * stretch + 0.5), 0)
        ends = np.minimum(np.floor(centres + radius * stretch + 0.5), self.in_len)
        ins = starts + np.arange(self.width)
        weights = shape((ins + 0.5 - centres) / stretch) * (ins < ends)
        totals = weights.sum(axis=1, keepdims=True)
        return self._table(ins, weights / np.where(totals == 0, 1, totals))


@dataclass(frozen=True)
class Area(_Axis):
    """The mean of the inputs that an output covers: adaptive average pooling."""

    @property
    def width(self) -> int:
        return self.in_len // self.out_len + 2

    def taps(self) -> Taps:
        starts = self._outputs() * self.in_len // self.out_len
        ends = -(-(self._outputs() + 1) * self.in_len // self.out_len)
        return self._box(starts, ends, ends - starts)


@dataclass(frozen=True)
class Average(_Axis):
    """Average pooling. Padding counts in the divisor if asked; ceil mode's overhang never does."""

    window: Window
    count_padding: bool
    divisor: int | None

    @property
    def width(self) -> int:
        return min(self.window.size, self.in_len)

    def taps(self) -> Taps:
        starts = self._outputs() * self.window.stride - self.window.low
        ends = np.minimum(starts + self.window.size, self.in_len + self.window.high)
        real_starts, real_ends = np.maximum(starts, 0), np.minimum(ends, self.in_len)
        counted = ends - starts if self.count_padding else real_ends - real_starts
        return self._box(real_starts, real_ends, self.divisor or counted)
