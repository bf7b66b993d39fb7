"""grid_sample, multi-scale deformable attention, deform_sample, and their gradients.

A point with a coordinate that is NaN gives NaN in every channel, gets NaN for its own gradients,
and adds nothing to the image's. A tap whose weight is 0 reads its pixel, but adds nothing to it.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ._arrays import expect_shape, rounded, spatial_axes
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


def _asked_for(mask: Sequence[bool], *gradients: np.ndarray) -> tuple[Any, ...]:
    return tuple(array if wanted else None for array, wanted in zip(gradients, mask, strict=True))


def _channel_axis(input: np.ndarray, grid: np.ndarray, data_format: str) -> int:
    return 1 if spatial_axes(input.ndim, grid.shape[-1], data_format).start == 2 else -1


def _rows(array: np.ndarray) -> np.ndarray:
    """All axes but the last as one."""
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


@np.errstate(invalid="ignore")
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
    channel_axis = _channel_axis(input, grid, data_format)
    images = np.moveaxis(input, channel_axis, -1)
    options = images.shape[1:-1], mode, padding_mode, bool(align_corners)
    result = np.zeros((*grid.shape[:-1], images.shape[-1]))
    for item, (image, points) in enumerate(zip(images, grid.astype(np.float32), strict=True)):
        samples = _sample(_rows(image), taps(_rows(points), *options))
        result[item] = samples.reshape(result.shape[1:])
    return rounded(np.moveaxis(result, -1, channel_axis), input.dtype)


@np.errstate(invalid="ignore")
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
    channel_axis = _channel_axis(input, grid, data_format)
    images = np.moveaxis(input, channel_axis, -1)
    gradients = np.moveaxis(grad_output, channel_axis, -1).astype(np.float64)
    expect_shape(gradients, (*grid.shape[:-1], images.shape[-1]))
    options = images.shape[1:-1], mode, padding_mode, bool(align_corners)
    of_input, of_grid = np.zeros(images.shape), np.zeros(grid.shape)
    for item, (image, points) in enumerate(zip(images, grid.astype(np.float32), strict=True)):
        of_image, of_points = _sample_backward(
            _rows(gradients[item]), _rows(image), taps(_rows(points), *options)
        )
        of_input[item] = of_image.reshape(image.shape)
        if mode != "nearest":
            of_grid[item] = of_points.reshape(points.shape)
    of_input = np.moveaxis(of_input, -1, channel_axis)
    return _asked_for(output_mask, rounded(of_input, input.dtype), rounded(of_grid, grid.dtype))


def _levels(
    value: np.ndarray, spatial_shapes: Sequence[Sequence[int]], locations: np.ndarray
) -> Iterator[tuple[tuple, tuple, list[Tap]]]:
    """For each item, head, level and point: an index into `value`, one into the attention
    weights, and the taps of all the queries."""
    starts = np.cumsum([0, *(height * width for height, width in spatial_shapes)])
    if starts[-1] != value.shape[1]:
        raise ValueError(f"the levels hold {starts[-1]} pixels, and value has {value.shape[1]}.")
    with np.errstate(over="ignore"):
        grid = np.float32(2) * locations.astype(np.float32) - np.float32(1)
    batch, _, heads, levels, points, _ = locations.shape
    for item, head, level, point in np.ndindex(batch, heads, levels, points):
        pixels = item, slice(starts[level], starts[level + 1]), head
        queries = item, slice(None), head, level, point
        sizes = tuple(spatial_shapes[level])
        yield pixels, queries, list(taps(grid[queries], sizes, "bilinear", "zeros", False))


@np.errstate(invalid="ignore")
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
    batch, queries, heads = attention_weights.shape[:3]
    weights = attention_weights.astype(np.float64)
    result = np.zeros((batch, queries, heads, value.shape[-1]))
    for pixels, at, level_taps in _levels(value, spatial_shapes, sampling_locations):
        result[at[:3]] += weights[at][:, None] * _sample(value[pixels], level_taps)
    return rounded(result.reshape(batch, queries, heads * value.shape[-1]), value.dtype)


@np.errstate(invalid="ignore")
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
    batch, queries, heads = attention_weights.shape[:3]
    expect_shape(grad_output, (batch, queries, heads * value.shape[-1]))
    gradients = grad_output.astype(np.float64).reshape(batch, queries, heads, value.shape[-1])
    weights = attention_weights.astype(np.float64)
    of_value = np.zeros(value.shape)
    of_locations, of_weights = np.zeros(sampling_locations.shape), np.zeros(weights.shape)
    for pixels, at, level_taps in _levels(value, spatial_shapes, sampling_locations):
        gradient, image = gradients[at[:3]], value[pixels]
        of_image, of_grid = _sample_backward(weights[at][:, None] * gradient, image, level_taps)
        of_value[pixels] += of_image
        of_locations[at] = 2 * of_grid
        of_weights[at] = (gradient * _sample(image, level_taps)).sum(axis=1)
    return _asked_for(
        output_mask,
        rounded(of_value, value.dtype),
        rounded(of_locations, sampling_locations.dtype),
        rounded(of_weights, attention_weights.dtype),
    )


def _groups(images: np.ndarray, positions: np.ndarray) -> Iterator[tuple[tuple, tuple, list[Tap]]]:
    """For each item and group: an index into `[item, position, channel]`, one into the mask, and
    the taps of all the queries."""
    batch, _, groups, _ = positions.shape
    channels = images.shape[-1] // groups
    for item, group in np.ndindex(batch, groups):
        points = positions[item, :, group, ::-1].astype(np.float32)
        values = item, slice(None), slice(group * channels, (group + 1) * channels)
        group_taps = list(taps(points, images.shape[1:3], "bilinear", "zeros", None))
        yield values, (item, slice(None), group), group_taps


@np.errstate(invalid="ignore")
def deform_sample(
    input: np.ndarray,
    positions: np.ndarray,
    mask: np.ndarray,
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """`[batch, queries, channels]`: bilinear samples at (y, x) in pixels, times the mask."""
    images = np.moveaxis(input, _channel_axis(input, positions, data_format), -1)
    result = np.zeros((*mask.shape[:2], images.shape[-1]))
    for values, at, group_taps in _groups(images, positions):
        samples = _sample(_rows(images[values[0]])[values[1:]], group_taps)
        result[values] = mask[at][:, None].astype(np.float64) * samples
    return rounded(result, input.dtype)


@np.errstate(invalid="ignore")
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
    channel_axis = _channel_axis(input, positions, data_format)
    images = np.moveaxis(input, channel_axis, -1)
    batch, height, width, channels = images.shape
    expect_shape(grad_output, (*mask.shape[:2], channels))
    of_input = np.zeros((batch, height * width, channels))
    of_positions, of_mask = np.zeros(positions.shape), np.zeros(mask.shape)
    for values, at, group_taps in _groups(images, positions):
        gradient, image = (
            grad_output[values].astype(np.float64),
            _rows(images[values[0]])[values[1:]],
        )
        masked = mask[at][:, None].astype(np.float64) * gradient
        of_input[values], of_points = _sample_backward(masked, image, group_taps)
        of_positions[at] = of_points[:, ::-1]
        of_mask[at] = (gradient * _sample(image, group_taps)).sum(axis=1)
    return _asked_for(
        output_mask,
        rounded(np.moveaxis(of_input.reshape(images.shape), -1, channel_axis), input.dtype),
        rounded(of_positions, positions.dtype),
        rounded(of_mask, mask.dtype),
    )
