"""Where the pooling windows lie along one axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._arrays import Ints, each_axis


def _slide(count: int, size: int, stride: int, low: int, dilation: int = 1) -> np.ndarray:
    """`[window, offset]`: the position read. Those outside the input are padding."""
    if count < 1:
        raise ValueError(f"a window of {size} does not fit the padded input; use a smaller one.")
    return np.arange(count)[:, None] * stride - low + np.arange(size) * dilation


def torch_windows(
    lengths: Sequence[int],
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
) -> list[np.ndarray]:
    if stride is None or np.size(stride) == 0:
        stride = kernel_size
    settings = [each_axis(arg, len(lengths)) for arg in (kernel_size, stride, padding, dilation)]
    windows = []
    for n, k, s, p, d in zip(lengths, *settings):
        slack = n + 2 * p - d * (k - 1) - 1
        count = slack // s + 1
        # Ceil mode adds the window that overhangs the end, unless it starts past the input.
        if ceil_mode and slack % s and count * s - p < n:
            count += 1
        windows.append(_slide(count, k, s, p, d))
    return windows


def adaptive_windows(lengths: Sequence[int], output_size: Any) -> list[np.ndarray]:
    """Window `o` of `m` has each input that overlaps `[o, o + 1) * n / m`, and then padding."""
    windows = []
    for n, size in zip(lengths, each_axis(output_size, len(lengths))):
        m = n if size is None else size
        o = np.arange(m)[:, None]
        positions = o * n // max(m, 1) + np.arange(n // max(m, 1) + 2)
        windows.append(np.where(positions * m < (o + 1) * n, positions, -1))
    return windows


def _xla_padding(padding: Any, n: int, k: int, s: int) -> tuple[int, int]:
    if isinstance(padding, str):
        last_start = (n - 1) // s * s
        total = {"VALID": 0, "SAME": max(last_start + k - n, 0)}[padding.upper()]
        return total // 2, total - total // 2
    low, high = each_axis(padding, 2)
    return low, high


def xla_windows(
    lengths: Sequence[int], dimensions: Ints, strides: Ints, padding: Any
) -> list[np.ndarray]:
    rank = len(lengths)
    if isinstance(padding, str) or (rank == 1 and np.shape(padding) == (2,)):
        padding = [padding]
    settings = [each_axis(arg, rank) for arg in (dimensions, strides, padding)]
    windows = []
    for n, k, s, pad in zip(lengths, *settings):
        low, high = _xla_padding(pad, n, k, s)
        windows.append(_slide((low + n + high - k) // s + 1, k, s, low))
    return windows
