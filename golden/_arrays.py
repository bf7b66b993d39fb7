"""Axes, per-axis arguments and rounding, as every reference needs them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Ints = int | Sequence[int]


def spatial_axes(ndim: int, rank: int, data_format: str) -> range:
    if data_format not in ("channels_first", "channels_last"):
        raise ValueError(f"data_format={data_format!r} is not channels_first or channels_last.")
    if ndim - rank not in (1, 2):
        raise ValueError(f"{rank} spatial axes need {rank + 1} or {rank + 2} in all, not {ndim}.")
    end = ndim - 1 if data_format == "channels_last" else ndim
    return range(end - rank, end)


def lengths_of(array: np.ndarray, axes: range) -> tuple[int, ...]:
    return array.shape[axes.start : axes.stop]


def channel_axis(data_format: str) -> int:
    """Of a batch."""
    return 1 if spatial_axes(3, 1, data_format).start == 2 else -1


def each_axis(value: Any, rank: int) -> list[Any]:
    """One entry for each axis. A scalar, or a list of one, stands for them all."""
    entries = list(value) if np.iterable(value) else [value]
    if len(entries) not in (1, rank):
        raise ValueError(f"{value!r} needs one entry, or one for each of {rank} axes.")
    scalars = [entry.item() if isinstance(entry, np.generic) else entry for entry in entries]
    return scalars * (rank // len(entries))


def expect_shape(gradient: np.ndarray, shape: Sequence[int]) -> None:
    if gradient.shape != tuple(shape):
        raise ValueError(f"the gradient has shape {gradient.shape}, and must have {tuple(shape)}.")


def rounded(values: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    """A float32 result rounded once to `dtype`. In uint8 a half goes up and overshoot clamps."""
    if dtype == np.uint8:
        values = np.clip(np.floor(values + 0.5), 0, 255)
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(values, dtype)
