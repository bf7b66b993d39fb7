"""roi_align as a sampling problem: a box is an item of the batch, and its bins are the queries."""

from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nki_vision.families.sample import records
from nki_vision.families.sample.plan.problem import (
    SampleProblem,
    StoredSpec,
    filter_of,
    level_of,
    stored,
)
from nki_vision.hardware import FLOAT32, TensorSpec
from nki_vision.planning.patterns import ceil_div

# An adaptive bin's samples lie about a pixel apart, so at most this many more than an axis has
# pixels fall near it, however long the bin is.
_SPARE_SAMPLES = 6
# A sweep takes so few of a bin's samples that one gather can still bring all their channels.
_SWEEP_ELEMENTS, _SWEEP_POINTS_MIN, _SWEEP_POINTS_MAX = 1024, 4, 64


class RoiLevel(NamedTuple):
    """A rectangle of the image, and the scale from the boxes' units to its pixels."""

    corner: tuple[int, ...]
    sizes: tuple[int, ...]
    scale: float


@dataclass(frozen=True)
class RoiAlign:
    """A checked call with no empty axis. If `names_levels`, a tensor gives each box's level.

    An adaptive `ratio` is 0, and no box then needs more than `max_ratio`, unless that is None.
    """

    batch: int
    channels: int
    sizes: tuple[int, ...]
    boxes: int
    output_size: tuple[int, ...]
    levels: tuple[RoiLevel, ...]
    names_levels: bool
    ratio: int
    max_ratio: tuple[int, ...] | None
    aligned: bool
    channels_last: bool
    dtype: np.dtype[Any]
    boxes_dtype: np.dtype[Any]
    assume_finite: bool = False


def bins_table(request: RoiAlign) -> np.ndarray:
    """Each bin's row and column."""
    return np.ascontiguousarray(np.indices(request.output_size, FLOAT32).reshape(2, -1).T)


def from_roi_align(request: RoiAlign) -> SampleProblem:
    planar, channels, bins = not request.channels_last, request.channels, prod(request.output_size)
    image = stored(request.batch, prod(request.sizes), 1, channels, request.dtype, planar)
    axes = _axes(request)
    last_item = float(np.nextafter(np.float32(request.batch), 0, dtype=FLOAT32))
    scales = tuple(level.scale for level in request.levels)
    in_every_box = records.IndexLayout(records.Index(0, 2, 2, 1), records.Index(0, 0, 0, 0))
    return SampleProblem(
        size=records.Index(request.boxes, bins, 1, channels),
        levels=(level_of(request.sizes, "bilinear", image.layout),),
        points=prod(axis.points for axis in axes),
        filter=filter_of("bilinear", "zeros"),
        image=image,
        coordinates=StoredSpec(TensorSpec((bins, 2), FLOAT32), in_every_box),
        attention=None,
        result=stored(request.boxes, bins, 1, channels, request.dtype, planar),
        units="pixels",
        guarded=not request.assume_finite,
        rois=records.Rois(axes, request.ratio, request.aligned, last_item, scales),
    )


def _axes(request: RoiAlign) -> tuple[records.RoiAxis, ...]:
    corners = list(zip(*(level.corner for level in request.levels)))
    sizes = list(zip(*(level.sizes for level in request.levels)))
    enough = [request.ratio or max(lengths) + _SPARE_SAMPLES for lengths in sizes]
    ratios = enough
    if not request.ratio and request.max_ratio:
        ratios = list(map(min, request.max_ratio, enough))
    points = _sweep(ratios, request.channels)
    return tuple(
        records.RoiAxis(
            bins=request.output_size[at],
            points=points[at],
            sweeps=ceil_div(ratios[at], points[at]),
            serves_all=ratios[at] == enough[at],
            corners=corners[at],
            sizes=sizes[at],
        )
        for at in range(2)
    )


def _sweep(ratios: list[int], channels: int) -> tuple[int, ...]:
    """Its samples along each axis. Beyond those, a sweep costs about as much as one more."""
    most = min(max(_SWEEP_ELEMENTS // channels, _SWEEP_POINTS_MIN), _SWEEP_POINTS_MAX)
    shapes = product(*(range(1, min(ratio, most) + 1) for ratio in ratios))
    return min(
        (shape for shape in shapes if prod(shape) <= most),
        key=lambda shape: prod(map(ceil_div, ratios, shape)) * (prod(shape) + 1),
    )
