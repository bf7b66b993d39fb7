"""grid_sample, multi-scale deformable attention, deform_sample, and their gradients.

A point with a coordinate that is NaN gives NaN in every channel, gets NaN for its own gradients,
and adds nothing to the image's. A tap whose weight is 0 reads its pixel, but adds nothing to it.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ._arrays import channel_axis, expect_shape, rounded
from ._taps import Tap, taps


def _read(image: np.ndarray, tap: Tap) -> np.ndarray:
    """`[points, channels]` from a `[pixels, channels]` image. Outside, a tap reads zeros."""
    return np.where(tap.inside[:, None], image[tap.pixel].astype(np.float64), 0)


def _sample(image: np.ndarray, all_taps: Iterable[Tap]) -> np.ndarray:
    return np.sum([tap.weight[:, None] * _read(image, tap) for tap in all_taps], axis=0)


def _sample_backward(
    gradient: np.ndarray, image: np.ndarray, all_taps: Iterable[Tap]
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of the image and of the points.

    The order of the sums is PyTorch's, which decides where an infinity becomes NaN.
    """
    of_image, slopes = np.zeros(image.shape), []
    for tap in all_taps:
        adds = tap.inside & (tap.weight != 0)
        np.add.at(of_image, tap.pixel[adds], (tap.weight[:, None] * gradient)[adds])
        slopes.append((tap.inside[:, None], tap.slopes[:, None] * _read(image, tap)[..., None]))
    if len(slopes) == 4:  # a bilinear image
        return of_image, (sum(slope for _, slope in slopes) * gradient[..., None]).sum(axis=1)
    of_points = []
    for inside, slope in slopes:
        meets = inside | (slope.shape[-1] == 2)  # A volume skips the taps outside it.
        of_points.append((slope * np.where(meets, gradient, 0)[..., None]).sum(axis=1))
    return of_image, np.sum(of_points, axis=0)


class Points(NamedTuple):
    """A point of every query, which all read one image: its indices, and the points' taps."""

    in_values: tuple
    in_weights: tuple
    in_result: tuple
    taps: list[Tap]


@np.errstate(invalid="ignore")
def _weighted_sums(
    shape: Sequence[int], values: np.ndarray, weights: np.ndarray, all_points: Iterable[Points]
) -> np.ndarray:
    result = np.zeros(shape)
    for points in all_points:
        samples = _sample(values[points.in_values], points.taps)
        result[points.in_result] += weights[points.in_weights][:, None].astype(float) * samples
    return result


@np.errstate(invalid="ignore")
def _weighted_sums_backward(
    dy: np.ndarray, values: np.ndarray, weights: np.ndarray, all_points: Iterable[Points], rank: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradients of the values, the points and the weights."""
    of_values, of_weights = np.zeros(values.shape), np.zeros(weights.shape)
    of_points = np.zeros((*weights.shape, rank))
    for points in all_points:
        at, image = points.in_weights, values[points.in_values]
        gradient = dy[points.in_result].astype(float)
        weighted = weights[at][:, None].astype(float) * gradient
        of_image, of_points[at] = _sample_backward(weighted, image, points.taps)
        of_values[points.in_values] += of_image
        of_weights[at] = (gradient * _sample(image, points.taps)).sum(axis=1)
    return of_values, of_points, of_weights


def _asked_for(mask: Sequence[bool], gradients: Sequence, inputs: Sequence) -> tuple[Any, ...]:
    return tuple(
        rounded(gradient.reshape(array.shape), array.dtype) if wanted else None
        for gradient, array, wanted in zip(gradients, inputs, mask, strict=True)
    )


def _listed(array: np.ndarray) -> np.ndarray:
    """All axes between the first and the last as one."""
    return array.reshape(len(array), math.prod(array.shape[1:-1]), array.shape[-1])


def _grid_points(images: np.ndarray, grid: np.ndarray, *options: Any) -> Iterator[Points]:
    for item, points in enumerate(_listed(grid).astype(np.float32)):
        yield Points((item,), (item,), (item,), list(taps(points, images.shape[1:-1], *options)))


def grid_sample(
    input: np.ndarray,
    grid: np.ndarray,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """PyTorch's result on arguments widened to float32, rounded once to the input's dtype.

    `data_format` is that of the input and the result. The grid's last axis is always x, y, z.
    """
    axis, ones = channel_axis(data_format), np.ones(_listed(grid).shape[:2])
    images = np.moveaxis(input, axis, -1)
    points = _grid_points(images, grid, mode, padding_mode, bool(align_corners))
    samples = _weighted_sums((*ones.shape, images.shape[-1]), _listed(images), ones, points)
    result = samples.reshape(*grid.shape[:-1], images.shape[-1])
    return rounded(np.moveaxis(result, -1, axis), input.dtype)


def grid_sample_backward(
    grad_output: np.ndarray,
    input: np.ndarray,
    grid: np.ndarray,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    output_mask: Sequence[bool] = (True, True),
    data_format: str = "channels_first",
) -> tuple[Any, ...]:
    """The gradients of the input and of the grid, which is all zeros for nearest."""
    axis, ones = channel_axis(data_format), np.ones(_listed(grid).shape[:2])
    images, dy = np.moveaxis(input, axis, -1), np.moveaxis(grad_output, axis, -1)
    expect_shape(dy, (*grid.shape[:-1], images.shape[-1]))
    points = _grid_points(images, grid, mode, padding_mode, bool(align_corners))
    of_images, of_grid, _ = _weighted_sums_backward(
        _listed(dy), _listed(images), ones, points, grid.shape[-1]
    )
    if mode == "nearest":
        of_grid[:] = 0
    of_input = np.moveaxis(of_images.reshape(images.shape), -1, axis)
    return _asked_for(output_mask, (of_input, of_grid), (input, grid))


def _level_points(
    value: np.ndarray, spatial_shapes: Sequence[Sequence[int]], locations: np.ndarray
) -> Iterator[Points]:
    starts = np.cumsum([0, *(height * width for height, width in spatial_shapes)])
    if starts[-1] != value.shape[1]:
        raise ValueError(f"the levels hold {starts[-1]} pixels, and value has {value.shape[1]}.")
    with np.errstate(over="ignore"):
        grid = np.float32(2) * locations.astype(np.float32) - np.float32(1)
    batch, _, heads, levels, points, _ = locations.shape
    for item, head, level, point in np.ndindex(batch, heads, levels, points):
        pixels = item, slice(starts[level], starts[level + 1]), head
        queries = item, slice(None), head, level, point
        found = taps(grid[queries], tuple(spatial_shapes[level]), "bilinear", "zeros", False)
        yield Points(pixels, queries, queries[:3], list(found))


def ms_deform_attn(
    value: np.ndarray,
    spatial_shapes: Sequence[Sequence[int]],
    sampling_locations: np.ndarray,
    attention_weights: np.ndarray,
) -> np.ndarray:
    """`[batch, queries, heads * channels]`: the weighted sum of each query's bilinear samples.

    `value` is `[batch, pixels, heads, channels]`, with the levels of `spatial_shapes`, each
    (H, W), one after another. `sampling_locations` is `[batch, queries, heads, levels, points, 2]`
    and holds (x, y), where 0 and 1 are a level's outer edges. `attention_weights` has the same
    shape without the last axis.
    """
    (batch, queries, heads), channels = attention_weights.shape[:3], value.shape[-1]
    points = _level_points(value, spatial_shapes, sampling_locations)
    result = _weighted_sums((batch, queries, heads, channels), value, attention_weights, points)
    return rounded(result.reshape(batch, queries, heads * channels), value.dtype)


def ms_deform_attn_backward(
    grad_output: np.ndarray,
    value: np.ndarray,
    spatial_shapes: Sequence[Sequence[int]],
    sampling_locations: np.ndarray,
    attention_weights: np.ndarray,
    *,
    output_mask: Sequence[bool] = (True, True, True),
) -> tuple[Any, ...]:
    """The gradients of the value, the locations and the weights."""
    (batch, queries, heads), channels = attention_weights.shape[:3], value.shape[-1]
    expect_shape(grad_output, (batch, queries, heads * channels))
    dy = grad_output.reshape(batch, queries, heads, channels)
    points = _level_points(value, spatial_shapes, sampling_locations)
    of_value, of_grid, of_weights = _weighted_sums_backward(dy, value, attention_weights, points, 2)
    inputs = value, sampling_locations, attention_weights
    return _asked_for(output_mask, (of_value, 2 * of_grid, of_weights), inputs)


def _group_points(images: np.ndarray, positions: np.ndarray) -> Iterator[Points]:
    batch, _, groups, _ = positions.shape
    size = images.shape[-1] // groups
    for item, group in np.ndindex(batch, groups):
        queries = item, slice(None), group
        channels = item, slice(None), slice(group * size, (group + 1) * size)
        points = positions[queries][:, ::-1].astype(np.float32)
        found = taps(points, images.shape[1:3], "bilinear", "zeros", None)
        yield Points(channels, queries, channels, list(found))


def deform_sample(
    input: np.ndarray,
    positions: np.ndarray,
    mask: np.ndarray,
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """`[batch, queries, channels]`: bilinear samples at (y, x) in pixels, times the mask."""
    images = np.moveaxis(input, channel_axis(data_format), -1)
    shape, points = (*mask.shape[:2], images.shape[-1]), _group_points(images, positions)
    return rounded(_weighted_sums(shape, _listed(images), mask, points), input.dtype)


def deform_sample_backward(
    grad_output: np.ndarray,
    input: np.ndarray,
    positions: np.ndarray,
    mask: np.ndarray,
    *,
    output_mask: Sequence[bool] = (True, True, True),
    data_format: str = "channels_first",
) -> tuple[Any, ...]:
    """The gradients of the input, the positions and the mask."""
    images = np.moveaxis(input, channel_axis(data_format), -1)
    expect_shape(grad_output, (*mask.shape[:2], images.shape[-1]))
    of_images, of_points, of_mask = _weighted_sums_backward(
        grad_output, _listed(images), mask, _group_points(images, positions), 2
    )
    of_input = np.moveaxis(of_images.reshape(images.shape), -1, channel_axis(data_format))
    gradients = of_input, of_points[..., ::-1], of_mask
    return _asked_for(output_mask, gradients, (input, positions, mask))
