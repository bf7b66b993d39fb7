"""The requests, and the one problem that all come down to."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from nki_vision.families.sample import records
from nki_vision.hardware import FLOAT32, TensorSpec
from nki_vision.planning.limits import SizeLimitError
from nki_vision.planning.patterns import packed_strides

MAX_AXIS = 2**24  # Positions are float32, which holds every integer up to here.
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
    layout: records.IndexLayout


class SampleProblem(NamedTuple):
    """`size` counts the batch, queries, heads and channels. grid_sample has no `attention`.

    In the `units` of a grid an image spans -1 to 1, in those of a "fraction" 0 to 1. With `rois`,
    the batch is of boxes, which name their images, and the `coordinates` are those of the bins.
    """

    size: records.Index
    levels: tuple[records.Level, ...]
    points: int
    filter: records.Filter
    image: StoredSpec
    coordinates: StoredSpec
    attention: StoredSpec | None
    result: StoredSpec
    units: Literal["grid", "fraction", "pixels"]
    guarded: bool
    rois: records.Rois | None = None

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
        return self.guarded and (self.taps, self.rank) == (2, 2) and self.units == "grid"

    def images_of(self, box: records.IndexBox) -> records.IndexBox:
        """`box`, with the items of the batch that its queries can read."""
        if self.rois is None:
            return box
        batch = self.image.spec.size // self.image.layout.strides.batch
        return records.IndexBox(replace(box.start, batch=0), replace(box.size, batch=batch))

    @property
    def rank(self) -> int:
        return len(self.levels[0].axes)

    @property
    def taps(self) -> int:
        """Along one axis."""
        return len(self.filter.weights)

    @property
    def window(self) -> int:
        return max(level.window for level in self.levels)

    @property
    def itemsize(self) -> int:
        return self.image.spec.dtype.itemsize

    @property
    def reach(self) -> float | None:
        """None where PyTorch gives an infinite coordinate what its padding implies."""
        padding = self.filter.padding
        if padding == "reflection":
            longest = max(axis.size for axis in self.levels[0].axes)
            return max(_REFLECTED_REACH_MIN, 2 * _REFLECTED_PIXELS / longest)
        bilinear_with_zeros = (self.taps, self.rank, padding) == (2, 2, "zeros")
        if self.taps > 2 or (bilinear_with_zeros and self.units != "pixels"):
            return float(np.finfo(FLOAT32).max)
        return None


class SampleWork(NamedTuple):
    """For the queries of `box`: the result, or some of the gradients."""

    box: records.IndexBox
    of_image: bool = False
    of_points: bool = False

    @property
    def is_forward(self) -> bool:
        return not (self.of_image or self.of_points)


def pixels_of(level: records.Level) -> int:
    return level.axes[0].size * level.axes[0].stride


def is_planar(layout: records.IndexLayout) -> bool:
    return layout.strides.channel > 1


@dataclass(frozen=True)
class GridSample:
    """A checked call with no empty axis. `sizes` is ([D,] H, W), and an item has `points` samples.

    `channels_last` is how the input, the result and their gradients are stored.
    """

    batch: int
    channels: int
    sizes: tuple[int, ...]
    points: int
    mode: str
    padding_mode: str
    align_corners: bool
    channels_last: bool
    dtype: np.dtype[Any]
    grid_dtype: np.dtype[Any]
    assume_finite: bool = False

    def problem(self) -> SampleProblem:
        batch, channels, planar = self.batch, self.channels, not self.channels_last
        image = stored(batch, prod(self.sizes), 1, channels, self.dtype, planar)
        return SampleProblem(
            size=records.Index(batch, self.points, 1, channels),
            levels=(level_of(self.sizes, self.mode, image.layout, self.align_corners),),
            points=1,
            filter=filter_of(self.mode, self.padding_mode),
            image=image,
            coordinates=stored(batch, self.points, 1, len(self.sizes), self.grid_dtype),
            attention=None,
            result=stored(batch, self.points, 1, channels, self.dtype, planar),
            units="grid",
            guarded=not self.assume_finite,
        )


@dataclass(frozen=True)
class DeformableAttention:
    """A checked call with no empty axis. A head has `channels`, and `points` in each level."""

    batch: int
    queries: int
    heads: int
    channels: int
    spatial_shapes: tuple[tuple[int, int], ...]
    points: int
    dtype: np.dtype[Any]
    locations_dtype: np.dtype[Any]
    weights_dtype: np.dtype[Any]
    assume_finite: bool = False

    def problem(self) -> SampleProblem:
        batch, queries, heads = self.batch, self.queries, self.heads
        starts = np.cumsum([0, *map(prod, self.spatial_shapes)]).tolist()
        image = stored(batch, starts[-1], heads, self.channels, self.dtype)
        samples = len(self.spatial_shapes) * self.points
        return SampleProblem(
            size=records.Index(batch, queries, heads, self.channels),
            levels=tuple(
                level_of(sizes, "bilinear", image.layout, False, start)
                for sizes, start in zip(self.spatial_shapes, starts)
            ),
            points=self.points,
            filter=filter_of("bilinear", "zeros"),
            image=image,
            coordinates=stored(batch, queries, heads, 2 * samples, self.locations_dtype),
            attention=stored(batch, queries, heads, samples, self.weights_dtype),
            result=stored(batch, queries, heads, self.channels, self.dtype),
            units="fraction",
            guarded=not self.assume_finite,
        )


@dataclass(frozen=True)
class DeformSample:
    """A checked call with no empty axis. Each of `groups` has `channels`."""

    batch: int
    queries: int
    groups: int
    channels: int
    sizes: tuple[int, ...]
    channels_last: bool
    dtype: np.dtype[Any]
    positions_dtype: np.dtype[Any]
    mask_dtype: np.dtype[Any]
    assume_finite: bool = False

    def problem(self) -> SampleProblem:
        queries, channels = (self.batch, self.queries, self.groups), self.channels
        pixels, planar = prod(self.sizes), not self.channels_last
        image = stored(self.batch, pixels, self.groups, channels, self.dtype, planar)
        return SampleProblem(
            size=records.Index(*queries, channels),
            levels=(level_of(self.sizes, "bilinear", image.layout),),
            points=1,
            filter=filter_of("bilinear", "zeros"),
            image=image,
            coordinates=stored(*queries, 2, self.positions_dtype),
            attention=stored(*queries, 1, self.mask_dtype),
            result=stored(*queries, channels, self.dtype),
            units="pixels",
            guarded=not self.assume_finite,
        )


def stored(
    batch: int, positions: int, heads: int, channels: int, dtype: Any, planar: bool = False
) -> StoredSpec:
    """An index in a gather counts rows, so a row is as much as lies together at one pixel."""
    size = positions * heads * channels
    strides, row = records.Index(size, heads * channels, channels, 1), channels
    if planar and positions > 1:
        plane = positions if channels > 1 else 1
        strides, row = records.Index(size, 1, channels * positions, plane), 1
    spec = TensorSpec((batch * size // row, row), np.dtype(dtype))
    return StoredSpec(spec, records.IndexLayout(strides, records.Index(0, 0, 0, 0)))


def level_of(
    sizes: tuple[int, ...],
    mode: str,
    layout: records.IndexLayout,
    aligned: bool | None = None,
    first_pixel: int = 0,
) -> records.Level:
    """For a grid whose corners are `aligned` or not, or with None for coordinates in pixels."""
    if max(sizes) > MAX_AXIS:
        raise SizeLimitError(
            f"an axis of the image has {max(sizes):,} pixels, and float32 coordinates tell at most "
            f"{MAX_AXIS:,} apart; sample a crop of it."
        )
    axes = []
    for size, stride in zip(sizes, packed_strides(sizes)):
        span = size - 1 if aligned else size
        window = min(size, len(_WEIGHTS[mode]))
        lift, scale, shift = 1.0, span / 2, 0.0 if aligned else -0.5
        if aligned is None:
            lift, scale, shift = 0.0, 1.0, 0.0
        axes.append(records.LevelAxis(size, stride, window, lift, scale, shift, 2 * span))
    layout = records.IndexLayout(layout.strides, records.Index(0, -first_pixel, 0, 0))
    return records.Level(tuple(axes), prod(axis.window for axis in axes), layout)


def filter_of(mode: str, padding: str) -> records.Filter:
    weights, cubic = _WEIGHTS[mode], mode == "bicubic"
    slopes = tuple(tuple(np.polyder(weight).tolist()) for weight in weights)
    return records.Filter(
        -1 if cubic else 0, weights, slopes, padding, cubic and padding != "zeros"
    )
