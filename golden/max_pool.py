"""Max-pool and adaptive max-pool, their gradients, and XLA's spelling of the first."""

from typing import Any

import numpy as np

from ._arrays import Ints, lengths_of, spatial_axes
from ._functions import of_rank
from ._windows import adaptive_windows, torch_windows, xla_windows
from ._winners import maxima, scatter


def _max_pool(
    rank: int,
    input: np.ndarray,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    data_format: str = "channels_first",
) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
    """Each window's first maximum in row-major order, or its last NaN. Padding never wins."""
    axes = spatial_axes(input.ndim, rank, data_format)
    options = kernel_size, stride, padding, dilation, ceil_mode
    windows = torch_windows(lengths_of(input, axes), *options)
    values, indices = maxima(input, axes, windows)
    return (values, indices) if return_indices else values


def _max_pool_backward(
    rank: int,
    grad_output: np.ndarray,
    input: np.ndarray,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """Each window's gradient, added at the input that won it."""
    axes = spatial_axes(input.ndim, rank, data_format)
    options = kernel_size, stride, padding, dilation, ceil_mode
    windows = torch_windows(lengths_of(input, axes), *options)
    return scatter(grad_output, input, axes, windows)


def _adaptive(
    rank: int,
    input: np.ndarray,
    output_size: Any,
    return_indices: bool = False,
    *,
    data_format: str = "channels_first",
) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
    """Each window's first maximum in row-major order, or its last NaN."""
    axes = spatial_axes(input.ndim, rank, data_format)
    values, indices = maxima(input, axes, adaptive_windows(lengths_of(input, axes), output_size))
    return (values, indices) if return_indices else values


def _adaptive_backward(
    rank: int,
    grad_output: np.ndarray,
    input: np.ndarray,
    output_size: Any,
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """Each window's gradient, added at the input that won it."""
    axes = spatial_axes(input.ndim, rank, data_format)
    return scatter(grad_output, input, axes, adaptive_windows(lengths_of(input, axes), output_size))


max_pool1d, max_pool1d_backward = of_rank(_max_pool, 1), of_rank(_max_pool_backward, 1)
max_pool2d, max_pool2d_backward = of_rank(_max_pool, 2), of_rank(_max_pool_backward, 2)
max_pool3d, max_pool3d_backward = of_rank(_max_pool, 3), of_rank(_max_pool_backward, 3)
adaptive_max_pool1d = of_rank(_adaptive, 1)
adaptive_max_pool2d = of_rank(_adaptive, 2)
adaptive_max_pool3d = of_rank(_adaptive, 3)
adaptive_max_pool1d_backward = of_rank(_adaptive_backward, 1)
adaptive_max_pool2d_backward = of_rank(_adaptive_backward, 2)
adaptive_max_pool3d_backward = of_rank(_adaptive_backward, 3)


def select_and_scatter(
    operand: np.ndarray,
    source: np.ndarray,
    window_dimensions: Ints = (3, 3),
    window_strides: Ints = (2, 2),
    padding: Any = (1, 1),
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """Each window's `source` value, added at the first maximum of `operand` in that window.

    `padding` is an int, an int or a `(low, high)` pair for each axis, "SAME" or "VALID". The window
    gives the number of spatial axes; with a single int, `operand` is taken to have a batch axis.
    """
    rank = max(np.size(window_dimensions), operand.ndim - 2)
    axes = spatial_axes(operand.ndim, rank, data_format)
    windows = xla_windows(lengths_of(operand, axes), window_dimensions, window_strides, padding)
    return scatter(source, operand, axes, windows)
