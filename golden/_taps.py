"""The pixels that a point reads and their weights, for `grid_sample` and deformable attention."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

ONE, HALF = np.float32(1), np.float32(0.5)


class AxisTap(NamedTuple):
    """For each point: a position on one axis, its weight, and d weight / d coordinate."""

    position: np.ndarray
    weight: np.ndarray
    slope: np.ndarray


class Tap(NamedTuple):
    """For each point: a row-major pixel, which counts only where `inside`, and its weight.

    `slopes` is `[points, rank]`, the weight's derivatives in the order of the grid.
    """

    pixel: np.ndarray
    inside: np.ndarray
    weight: np.ndarray
    slopes: np.ndarray


def _folded(
    u: np.ndarray, n: int, padding: str, aligned: bool | None
) -> tuple[np.ndarray, np.ndarray]:
    """Where the padding sends position `u`, and the derivative of that."""
    slope = np.ones_like(u)
    if padding == "zeros":
        return u, slope
    if padding == "reflection":
        low, span = (np.float32(0), n - 1) if aligned else (-HALF, n)
        if span == 0:
            return 0 * slope, 0 * slope
        phase = np.fmod(abs(u - low), np.float32(2 * span))
        slope = np.where((u < low) != (phase > span), -slope, slope)
        u = low + np.minimum(phase, np.float32(2 * span) - phase)
    elif padding != "border":
        raise ValueError(f"padding_mode={padding!r} is unknown.")
    return np.clip(u, 0, n - 1), slope * ((u > 0) & (u < n - 1))


def _cubic(distance: np.ndarray, near: bool) -> tuple[np.ndarray, np.ndarray]:
    """The cubic filter with A = -0.75 at a distance up to 1 (`near`) or 2, and its derivative."""
    x = distance
    if near:
        return 1.25 * x**3 - 2.25 * x**2 + 1, 3.75 * x**2 - 4.5 * x
    return -0.75 * (x - 1) * (x - 2) ** 2, -0.75 * (x - 2) * (3 * x - 4)


def _axis_taps(
    g: np.ndarray, n: int, mode: str, padding: str, aligned: bool | None
) -> list[AxisTap]:
    """Positions are float32 in PyTorch's order of operations, which decides ties."""
    # The bound keeps the position finite, and is far outside any axis.
    u, scale = np.clip(g, -1e30, 1e30), ONE
    if aligned is not None:
        scale = np.float32((n - 1) / 2 if aligned else n / 2)
        u = np.where(np.isinf(g), u, (u + ONE) * scale - (0 if aligned else HALF))
    if mode == "bicubic":
        t = (u - np.floor(u)).astype(np.float64)
        taps = []
        for step in (-1, 0, 1, 2):
            weight, slope = _cubic(abs(t - step), near=step in (0, 1))
            position, _ = _folded(np.floor(u) + np.float32(step), n, padding, aligned)
            taps.append(AxisTap(position, weight, slope * scale * (1 if step <= 0 else -1)))
        return taps
    u, slope = _folded(u, n, padding, aligned)
    if mode == "nearest":
        return [AxisTap(np.rint(u), np.ones(u.shape), np.zeros(u.shape))]
    if mode != "bilinear":
        raise ValueError(f"mode={mode!r} is unknown.")
    t = (u - np.floor(u)).astype(np.float64)
    return [AxisTap(np.floor(u), 1 - t, -slope * scale), AxisTap(np.floor(u) + 1, t, slope * scale)]


def taps(
    points: np.ndarray, sizes: Sequence[int], mode: str, padding: str, aligned: bool | None
) -> Iterator[Tap]:
    """Every tap of float32 `points`, `[points, rank]`, whose x runs along the last of `sizes`.

    If `aligned` is None they are in pixels. A point with a NaN has no tap inside, and NaN for its
    weights. So has an infinite one in a reflection, and wherever PyTorch gives it NaN, but that
    a border leaves it its taps.
    """
    spoils = mode == "bicubic" or padding == "reflection"
    spoils |= (mode, padding, len(sizes)) == ("bilinear", "zeros", 2) and aligned is not None
    usable = np.isfinite(points).all(axis=1) if spoils else ~np.isnan(points).any(axis=1)
    poison = np.where(usable, 0, np.nan)
    if padding == "border":
        usable = ~np.isnan(points).any(axis=1)
    points = np.where(usable[:, None], points, np.float32(0))
    lengths = sizes[::-1]
    axes = [_axis_taps(g, n, mode, padding, aligned) for g, n in zip(points.T, lengths)]
    for corner in itertools.product(*axes):
        inside = usable.copy()
        for tap, n in zip(corner, lengths):
            inside &= (tap.position >= 0) & (tap.position < n)
        positions = [np.where(inside, tap.position, 0).astype(np.int64) for tap in corner]
        slopes = [
            math.prod(tap.slope if tap is varied else tap.weight for tap in corner) + poison
            for varied in corner
        ]
        yield Tap(
            pixel=np.asarray(np.ravel_multi_index(positions[::-1], sizes)),
            inside=inside,
            weight=math.prod(tap.weight for tap in corner) + poison,
            slopes=np.stack(slopes, axis=1),
        )
