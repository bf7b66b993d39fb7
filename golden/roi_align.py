"""roi_align, from one level or from several, and its gradient.

A box whose item or level does not exist is NaN, and adds nothing to the gradient. A sample that is
NaN lies outside the image, and an adaptive bin of over 2**23 pixels has no samples.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ._arrays import Ints, each_axis, expect_shape, rounded, spatial_axes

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


def _reads(
    batch: int,
    boxes: np.ndarray,
    levels: np.ndarray,
    output_size: Sequence[int],
    rectangles: tuple[Pairs, Pairs, Sequence[float]],
    ratio: int,
    aligned: bool,
) -> Iterator[tuple[tuple, tuple, np.ndarray]]:
    """For each bin of each valid box: its index, that of its pixels, and their weights."""
    shapes, corners, scales = rectangles
    for box, (row, level) in enumerate(zip(boxes, levels, strict=True)):
        if not (-1 < row[0] < batch and 0 <= level < len(shapes)):
            continue
        with np.errstate(all="ignore"):
            scaled = row[1:] * np.float32(scales[level])
        (height, width), (top, left) = shapes[level], corners[level]
        columns = _bins(scaled[0::2], width, output_size[1], ratio, aligned)
        for y, along_y in enumerate(_bins(scaled[1::2], height, output_size[0], ratio, aligned)):
            for x, along_x in enumerate(columns):
                pixels = int(row[0]), *np.ix_(top + along_y.pixels, left + along_x.pixels)
                yield (box, y, x), pixels, np.outer(along_y.weights, along_x.weights)[..., None]


def _channel_axis(data_format: str) -> int:
    return 1 if spatial_axes(4, 2, data_format).start == 2 else -1


@np.errstate(invalid="ignore")
def multi_scale_roi_align(
    input: np.ndarray,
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
) -> np.ndarray:
    """`roi_align` of each box in the rectangle of `input` that its level names."""
    images = np.moveaxis(input, _channel_axis(data_format), -1).astype(np.float64)
    sizes, rectangles = each_axis(output_size, 2), (spatial_shapes, corners, spatial_scales)
    result = np.full((len(levels), *sizes, images.shape[-1]), np.nan)
    reads = _reads(len(images), _rows(boxes), levels, sizes, rectangles, sampling_ratio, aligned)
    for at, pixels, weights in reads:
        result[at] = (weights * images[pixels]).sum(axis=(0, 1))
    return rounded(np.moveaxis(result, -1, _channel_axis(data_format)), input.dtype)


@np.errstate(invalid="ignore")
def multi_scale_roi_align_backward(
    grad_output: np.ndarray,
    input_shape: Sequence[int],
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
) -> np.ndarray:
    """The gradient of the input. A tap whose weight is 0 gets nothing, not even NaN."""
    result = np.zeros(input_shape)
    images = np.moveaxis(result, _channel_axis(data_format), -1)
    gradients = np.moveaxis(grad_output, _channel_axis(data_format), -1).astype(np.float64)
    sizes, rectangles = each_axis(output_size, 2), (spatial_shapes, corners, spatial_scales)
    expect_shape(gradients, (len(levels), *sizes, images.shape[-1]))
    reads = _reads(len(images), _rows(boxes), levels, sizes, rectangles, sampling_ratio, aligned)
    for at, pixels, weights in reads:
        images[pixels] += np.where(weights > 0, weights * gradients[at], 0)
    return rounded(result, grad_output.dtype)


def _one_level(
    shape: Sequence[int], boxes: Boxes, output_size: Ints, scale: float, data_format: str
) -> tuple:
    sizes = [shape[axis] for axis in spatial_axes(4, 2, data_format)]
    return boxes, np.zeros(len(_rows(boxes)), int), output_size, [sizes], [(0, 0)], [scale]


def roi_align(
    input: np.ndarray,
    boxes: Boxes,
    output_size: Ints,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """torchvision's result on arguments widened to float32, rounded once to the input's dtype."""
    level = _one_level(input.shape, boxes, output_size, spatial_scale, data_format)
    arguments: tuple = *level, sampling_ratio, aligned
    return multi_scale_roi_align(input, *arguments, data_format=data_format)


def roi_align_backward(
    grad_output: np.ndarray,
    input_shape: Sequence[int],
    boxes: Boxes,
    output_size: Ints,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """The gradient of the input."""
    level = _one_level(input_shape, boxes, output_size, spatial_scale, data_format)
    arguments: tuple = *level, sampling_ratio, aligned
    return multi_scale_roi_align_backward(
        grad_output, input_shape, *arguments, data_format=data_format
    )
