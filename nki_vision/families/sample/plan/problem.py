"""The one problem that all four operators come down to: queries with weighted points."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from nki_vision.families.sample import records, tiles
from nki_vision.hardware import FLOAT32, PARTITIONS, Chip, TensorSpec
from nki_vision.planning.patterns import packed_strides

ORIGIN = tiles.Index(0, 0, 0, 0)
# A reflection takes whole periods from a position, which float32 does exactly up to this many
# pixels. Whatever the axis, a grid may reach one period beyond it.
_REFLECTED_PIXELS, _REFLECTED_REACH_MIN = 2**22, 5.0

# Each tap's weight as a polynomial in u - floor(u), highest power first. Bicubic has A = -0.75.
_WEIGHTS = {
    "nearest": ((1.0,),),
    "bilinear": ((-1.0, 1.0), (1.0, 0.0)),
    "bicubic": (
        (-0.75, 1.5, -0.75, 0.0),
        (1.25, -2.25, 0.0, 1.0),
        (-1.25, 1.5, 0.75, 0.0),
        (0.75, -0.75, 0.0, 0.0),
    ),
}


class StoredSpec(NamedTuple):
    spec: TensorSpec
    layout: tiles.IndexLayout


@dataclass(frozen=True)
class SampleProblem:
    """`size` counts the batch, queries, heads and channels, and a query has `points` in each level.

    `shapes` are the levels' ([D,] H, W), and `dtypes` those of the operator's inputs. In the
    `units` of a grid an image spans -1 to 1, in those of a "fraction" 0 to 1. With `rois`, the
    batch is of boxes, which name their images. If `planar`, images are stored channels-first.
    """

    size: tiles.Index
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[np.dtype[Any], ...]
    units: Literal["grid", "fraction", "pixels"]
    guarded: bool
    points: int = 1
    mode: str = "bilinear"
    padding: str = "zeros"
    aligned: bool = False
    rois: records.Rois | None = None
    planar: bool = False

    @cached_property
    def image(self) -> StoredSpec:
        size, batch = self.size, self.rois.batch if self.rois else self.size.batch
        pixels = tiles.Index(batch, sum(map(prod, self.shapes)), size.head, size.channel)
        return _stored(pixels, self.dtypes[0], self.planar)

    @cached_property
    def result(self) -> StoredSpec:
        return _stored(self.size, self.dtypes[0], self.planar and self.attention is None)

    @cached_property
    def coordinates(self) -> StoredSpec:
        """Those of boxes are each bin's row and column, which are the same in every box."""
        if self.rois is None:
            return self._by_sample(self.rank, self.dtypes[1])
        in_every_box = tiles.IndexLayout(tiles.Index(0, 2, 2, 1), ORIGIN)
        return StoredSpec(TensorSpec((self.size.position, 2), FLOAT32), in_every_box)

    @cached_property
    def attention(self) -> StoredSpec | None:
        return None if self.units == "grid" or self.rois else self._by_sample(1, self.dtypes[2])

    def _by_sample(self, numbers: int, dtype: np.dtype[Any]) -> StoredSpec:
        size, per_item = self.size, len(self.shapes) * self.points * numbers
        return _stored(tiles.Index(size.batch, size.position, size.head, per_item), dtype, False)

    @cached_property
    def levels(self) -> tuple[records.Level, ...]:
        """The largest first."""
        levels, pixels = [], list(map(prod, self.shapes))
        for number, at in enumerate(sorted(range(len(pixels)), key=lambda at: -pixels[at])):
            axes = tuple(self._axis(self.shapes[at], axis) for axis in range(self.rank))
            origin = tiles.Index(0, -sum(pixels[:at]), 0, 0)
            level = records.Level(
                number=number,
                axes=axes,
                pixels=pixels[at],
                window=prod(axis.window for axis in axes),
                layout=tiles.IndexLayout(self.image.layout.strides, origin),
                item_samples=len(pixels) * self.points,
                first_sample=at * self.points,
                points=self.points,
            )
            levels.append(level)
        return tuple(levels)

    def _axis(self, shape: tuple[int, ...], at: int) -> records.LevelAxis:
        size, stride = shape[at], packed_strides(shape)[at]
        window, span = min(size, self.taps), size - 1 if self.aligned else size
        if self.units == "pixels":
            return records.LevelAxis(size, stride, window, at, 0.0, 1.0, 0.0, 2 * span)
        x_first, shift = self.rank - 1 - at, 0.0 if self.aligned else -0.5
        return records.LevelAxis(size, stride, window, x_first, 1.0, span / 2, shift, 2 * span)

    @cached_property
    def filter(self) -> records.Filter:
        weights = _WEIGHTS[self.mode]
        pads_taps = self.mode == "bicubic" and self.padding != "zeros"
        slopes = tuple(tuple(np.polyder(weight).tolist()) for weight in weights)
        return records.Filter(self.taps, weights, slopes, self.padding, pads_taps)

    @property
    def rank(self) -> int:
        return len(self.shapes[0])

    @property
    def taps(self) -> int:
        """Along one axis."""
        return len(_WEIGHTS[self.mode])

    @cached_property
    def window(self) -> int:
        return max(level.window for level in self.levels)

    @property
    def itemsize(self) -> int:
        return self.dtypes[0].itemsize

    @property
    def sweeps(self) -> int:
        """How many times a query takes `points` samples."""
        return prod(axis.sweeps for axis in self.rois.axes) if self.rois else 1

    @property
    def attends_apart(self) -> bool:
        return self.guarded and self.attention is not None

    @property
    def pixels_first(self) -> bool:
        """PyTorch's order for bilinear images, which decides between an infinity and NaN."""
        return self.guarded and (self.mode, self.rank, self.units) == ("bilinear", 2, "grid")

    @property
    def spoils_taps(self) -> bool:
        """PyTorch gives an infinite coordinate NaN for its weights, and taps on the border."""
        return self.guarded and (self.mode, self.padding) == ("bicubic", "border")

    @property
    def reach(self) -> float | None:
        """None where PyTorch gives an infinite coordinate the taps that its padding implies."""
        if self.padding == "reflection":
            return max(_REFLECTED_REACH_MIN, 2 * _REFLECTED_PIXELS / max(self.shapes[0]))
        has_zeros = (self.mode, self.rank, self.padding) == ("bilinear", 2, "zeros")
        is_nan = self.mode == "bicubic" or (has_zeros and self.units != "pixels")
        return float(np.finfo(FLOAT32).max) if is_nan and not self.spoils_taps else None


class SampleWork(NamedTuple):
    """For the queries in the box of `size` at `start`: the result, or some of the gradients."""

    problem: SampleProblem
    chip: Chip
    start: tiles.Index
    size: tiles.Index
    of_image: bool
    of_points: bool

    @property
    def is_forward(self) -> bool:
        return not (self.of_image or self.of_points)

    @property
    def reads_image(self) -> bool:
        return self.is_forward or (self.of_points and self.problem.taps > 1)

    @property
    def sums_windows(self) -> bool:
        return self.is_forward or (self.of_points and self.problem.pixels_first)

    @property
    def columns(self) -> float:
        """In one level and one sweep."""
        size = self.size
        return size.batch * size.position * size.head * self.problem.points / PARTITIONS


def _stored(size: tiles.Index, dtype: np.dtype[Any], planar: bool) -> StoredSpec:
    positions, channels = size.position, size.channel
    item = positions * size.head * channels
    strides = tiles.Index(item, size.head * channels, channels, 1)
    if planar and positions > 1:
        strides = tiles.Index(item, 1, channels * positions, positions if channels > 1 else 1)
    layout = tiles.IndexLayout(strides, ORIGIN)
    return StoredSpec(TensorSpec((size.batch * item // layout.row(), layout.row()), dtype), layout)
