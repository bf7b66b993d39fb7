"""roi_align, from one level or from several, and its gradient.

A box whose item or level does not exist is NaN, and adds nothing to the gradient. A sample that is
NaN lies outside the image, and an adaptive bin of over 2**23 pixels has no samples.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ._arrays import Ints, channel_axis, each_axis, expect_shape, rounded, spatial_axes
from ._functions import linear

Boxes = np.ndarray | Sequence[np.ndarray]
Pairs = Sequence[Sequence[int]]


class BinWeights(NamedTuple):
    """The pixels that one bin reads along an axis, and their weights."""

    pixels: np.ndarray
    weights: np.ndarray


@np.errstate(all="ignore")
def _bins(ends: np.ndarray, n: int, bins: int, ratio: int, aligned: bool) -> list[BinWeights]:
    """Positions are float32 in torchvision's order of operations, which decides what is inside."""
    low, high = ends - np.float32(0.5 if aligned else 0)
    step = (high - low if aligned else np.maximum(high - low, np.float32(1))) / np.float32(bins)
    if ratio <= 0:
        ratio = int(np.ceil(step)) if 0 < step <= 2**23 else 0
    in_bin = (np.arange(ratio, dtype=np.float32) + np.float32(0.5)) * step / np.float32(ratio)
    found = []
    for at in range(bins):
        u = low + np.float32(at) * step + in_bin
        u = np.clip(u[(u >= -1) & (u <= n)], 0, n - 1).astype(np.float64)
        first = np.floor(u).astype(np.int64)
        pixels = np.concatenate([first, np.minimum(first + 1, n - 1)])
        weights = np.bincount(pixels, np.concatenate([1 - (u - first), u - first]), n)
        found.append(BinWeights(np.unique(pixels), weights[np.unique(pixels)] / max(ratio, 1)))
    return found


def _rows(boxes: Boxes) -> np.ndarray:
    if isinstance(boxes, np.ndarray):
        return boxes.astype(np.float32)
    rows = [(item, *box) for item, own in enumerate(boxes) for box in own.astype(np.float32)]
    return np.array(rows, np.float32).reshape(-1, 5)


class BinReads(NamedTuple):
    """For each bin of each valid box: its index, that of its pixels, and their weights.

    `bins` is the shape of the result, without channels.
    """

    input_shape: Sequence[int]
    channel_axis: int
    bins: tuple[int, ...]
    reads: list[tuple[tuple, tuple, np.ndarray]]

    @np.errstate(invalid="ignore")
    def forward(self, x: np.ndarray) -> np.ndarray:
        images = np.moveaxis(x, self.channel_axis, -1).astype(np.float64)
        result = np.full((*self.bins, images.shape[-1]), np.nan)
        for at, pixels, weights in self.reads:
            result[at] = (weights * images[pixels]).sum(axis=(0, 1))
        return rounded(np.moveaxis(result, -1, self.channel_axis), x.dtype)

    @np.errstate(invalid="ignore")
    def backward(self, dy: np.ndarray) -> np.ndarray:
        """A tap whose weight is 0 gets nothing, not even NaN."""
        result = np.zeros(self.input_shape)
        images = np.moveaxis(result, self.channel_axis, -1)
        gradients = np.moveaxis(dy, self.channel_axis, -1).astype(np.float64)
        expect_shape(gradients, (*self.bins, images.shape[-1]))
        for at, pixels, weights in self.reads:
            images[pixels] += np.where(weights > 0, weights * gradients[at], 0)
        return rounded(result, dy.dtype)


def _several_levels(
    shape: Sequence[int],
    boxes: Boxes,
    levels: np.ndarray,
    output_size: Ints,
    spatial_shapes: Pairs,
    corners: Pairs,
    spatial_scales: Sequence[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    data_format: str = "channels_first",
) -> BinReads:
    """`roi_align` of each box in the rectangle of `input` that its level names."""
    (down, across), reads = each_axis(output_size, 2), []
    for box, (row, level) in enumerate(zip(_rows(boxes), levels, strict=True)):
        if not (-1 < row[0] < shape[0] and 0 <= level < len(spatial_shapes)):
            continue
        with np.errstate(all="ignore"):
            scaled = row[1:] * np.float32(spatial_scales[level])
        (height, width), (top, left) = spatial_shapes[level], corners[level]
        columns = _bins(scaled[0::2], width, across, sampling_ratio, aligned)
        for y, along_y in enumerate(_bins(scaled[1::2], height, down, sampling_ratio, aligned)):
            for x, along_x in enumerate(columns):
                pixels = int(row[0]), *np.ix_(top + along_y.pixels, left + along_x.pixels)
                weights = np.outer(along_y.weights, along_x.weights)[..., None]
                reads.append(((box, y, x), pixels, weights))
    return BinReads(shape, channel_axis(data_format), (len(levels), down, across), reads)


def _one_level(
    shape: Sequence[int],
    boxes: Boxes,
    output_size: Ints,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    data_format: str = "channels_first",
) -> BinReads:
    """torchvision's result on arguments widened to float32, rounded once to the input's dtype."""
    levels = np.zeros(len(_rows(boxes)), int)
    whole = [[shape[axis] for axis in spatial_axes(4, 2, data_format)]], [(0, 0)], [spatial_scale]
    return _several_levels(
        shape, boxes, levels, output_size, *whole, sampling_ratio, aligned, data_format=data_format
    )


roi_align, roi_align_backward = linear(_one_level)
multi_scale_roi_align, multi_scale_roi_align_backward = linear(_several_levels)
