"""Which input wins each window, and the gradient that it collects."""

import math
from collections.abc import Sequence

import numpy as np

from ._arrays import expect_shape, lengths_of, rounded

NO_WINNER = -1
# Candidates held at once, which bounds the memory that overlapping windows take.
CHUNK = 1 << 21


def _as_planes(array: np.ndarray, axes: range) -> np.ndarray:
    """`[plane, flat position]`."""
    spatial_last = np.moveaxis(array, axes, range(-len(axes), 0))
    return spatial_last.reshape(-1, math.prod(lengths_of(array, axes)))


def _from_planes(planes: np.ndarray, shape: Sequence[int], axes: range) -> np.ndarray:
    others = [length for axis, length in enumerate(shape) if axis not in axes]
    array = planes.reshape(*others, *(shape[axis] for axis in axes))
    return np.ascontiguousarray(np.moveaxis(array, range(-len(axes), 0), axes))


def _pooled_shape(x: np.ndarray, axes: range, windows: Sequence[np.ndarray]) -> tuple[int, ...]:
    return (*x.shape[: axes.start], *map(len, windows), *x.shape[axes.stop :])


def _candidates(
    lengths: Sequence[int], windows: Sequence[np.ndarray], which: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`[window, offset]` in row-major order: the flat position, and whether it is a real one."""
    flat, real = np.zeros((len(which), 1), int), np.ones((len(which), 1), bool)
    for n, table, i in zip(lengths, windows, np.unravel_index(which, [len(w) for w in windows])):
        position = table[i][:, None, :]
        flat = (flat[:, :, None] * n + position).reshape(len(which), -1)
        real = (real[:, :, None] & (position >= 0) & (position < n)).reshape(len(which), -1)
    return flat, real


def _select(planes: np.ndarray, flat: np.ndarray, real: np.ndarray) -> np.ndarray:
    """`[plane, window]`: the position of the last NaN, or else of the first maximum."""
    window = np.arange(len(flat))
    values = planes.take(np.where(real, flat, 0), axis=1)
    values[:, ~real] = -np.inf
    offset = values.argmax(axis=-1)
    # Padding only comes first when all is -inf, and the first real position wins that tie.
    offset = np.where(real[window, offset], offset, real.argmax(axis=-1))
    nan = np.isnan(values)
    if nan.any():
        last_nan = flat.shape[1] - 1 - nan[..., ::-1].argmax(axis=-1)
        offset = np.where(nan.any(axis=-1), last_nan, offset)
    return np.where(real.any(axis=-1), flat[window, offset], NO_WINNER)


def _winners(x: np.ndarray, axes: range, windows: Sequence[np.ndarray]) -> np.ndarray:
    planes = _as_planes(x, axes).astype(np.promote_types(x.dtype, np.float32), order="C")
    lengths = lengths_of(x, axes)
    count, size = (math.prod(table.shape[axis] for table in windows) for axis in (0, 1))
    if count == 0:
        return np.zeros((len(planes), 0), int)
    step = CHUNK // (size * max(len(planes), 1)) + 1
    parts = np.split(np.arange(count), range(step, count, step))
    return np.hstack([_select(planes, *_candidates(lengths, windows, part)) for part in parts])


def maxima(
    x: np.ndarray, axes: range, windows: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Each window's winner and its flat position. A window of padding alone gives -inf and -1."""
    winners = _winners(x, axes, windows)
    values = np.take_along_axis(_as_planes(x, axes), winners, axis=1)
    values[winners == NO_WINNER] = 0 if x.dtype == np.uint8 else -np.inf
    shape = _pooled_shape(x, axes, windows)
    return _from_planes(values, shape, axes), _from_planes(winners.astype(np.int64), shape, axes)


def scatter(
    dy: np.ndarray, x: np.ndarray, axes: range, windows: Sequence[np.ndarray]
) -> np.ndarray:
    """Each window's `dy` added at its winner.

    A winner's windows are summed one axis at a time, first axis first, and rounded to float32 after
    each. Where terms cancel, another grouping would differ by more than `np.allclose` allows.
    """
    expect_shape(dy, _pooled_shape(x, axes, windows))
    if dy.size == 0:
        return np.zeros(x.shape, x.dtype)
    winners = _winners(x, axes, windows)
    plane, window = np.nonzero(winners != NO_WINNER)
    sums = _as_planes(dy, axes)[plane, window].astype(np.float32)
    target = plane * math.prod(lengths_of(x, axes)) + winners[plane, window]
    for axis in range(len(axes)):
        later = math.prod(len(table) for table in windows[axis + 1 :])
        groups, group = np.unique(target * later + window % later, return_inverse=True)
        sums = rounded(np.bincount(group, weights=sums), sums.dtype)
        target, window = np.divmod(groups, later)
    dx = np.zeros(x.size, np.float32)
    dx[target] = sums
    return _from_planes(rounded(dx, x.dtype), x.shape, axes)
