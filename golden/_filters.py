"""The matrix of each resize mode, for one axis of length n resized to m with a float32 step.

Coordinates are rounded to float32 where PyTorch rounds them: exact ones would pick other pixels.
"""

from collections.abc import Callable

import numpy as np

from ._matrix import Matrix
from ._windows import adaptive_windows


def _fl(values: np.ndarray) -> np.ndarray:
    """Rounded to float32 but held in double, so that what follows adds no rounding of its own."""
    return values.astype(np.float32).astype(np.float64)


def _outputs(m: int) -> np.ndarray:
    return np.arange(m)[:, None]


def _coordinates(m: int, step: float, align_corners: bool) -> np.ndarray:
    i = _fl(_outputs(m))
    return _fl(step * i if align_corners else step * _fl(i + 0.5) - 0.5)


def _triangle(z: np.ndarray) -> np.ndarray:
    return np.maximum(1 - abs(z), 0)


def _cubic(z: np.ndarray, constant: float) -> np.ndarray:
    a = abs(z)
    near = (constant + 2) * a**3 - (constant + 3) * a**2 + 1
    far = constant * (a**3 - 5 * a**2 + 8 * a - 4)
    return np.select([a < 1, a < 2], [near, far])


def _lanczos(z: np.ndarray) -> np.ndarray:
    # In floating point the sine of a multiple of π is not quite zero.
    return np.where((abs(z) >= 3) | np.isin(abs(z), (1, 2)), 0, np.sinc(z) * np.sinc(z / 3))


ANTIALIAS_FILTERS: dict[str, tuple[int, Callable[[np.ndarray], np.ndarray]]] = {
    "bilinear": (1, _triangle),
    "bicubic": (2, lambda z: _cubic(z, -0.5)),
    "lanczos": (3, _lanczos),
}


def copy(n: int) -> Matrix:
    return Matrix.of_taps(n, _outputs(n), 1)


def nearest(n: int, m: int, step: float, exact: bool) -> Matrix:
    position = _fl(step * (_outputs(m) + 0.5 if exact else _fl(_outputs(m))))
    return Matrix.of_taps(n, np.minimum(position.astype(int), n - 1), 1)


def linear(n: int, m: int, step: float, align_corners: bool) -> Matrix:
    u = np.maximum(_coordinates(m, step, align_corners), 0)
    j = np.minimum(u.astype(int), n - 1)
    t = u - j
    return Matrix.of_taps(n, np.hstack([j, np.minimum(j + 1, n - 1)]), np.hstack([1 - t, t]))


def bicubic(n: int, m: int, step: float, align_corners: bool) -> Matrix:
    u = _coordinates(m, step, align_corners)
    taps = np.floor(u).astype(int) + np.arange(-1, 3)
    return Matrix.of_taps(n, np.clip(taps, 0, n - 1), _cubic(u - taps, -0.75))


def antialiased(n: int, m: int, step: float, mode: str) -> Matrix:
    radius, shape = ANTIALIAS_FILTERS[mode]
    stretch = max(step, 1)
    centre = _fl(step * (_outputs(m) + 0.5))
    reach = int(radius * stretch) + 1
    taps = centre.astype(int) + np.arange(-reach, reach + 1)
    weights = shape((taps + 0.5 - centre) / stretch) * ((taps >= 0) & (taps < n))
    return Matrix.of_taps(n, taps, weights / weights.sum(axis=1, keepdims=True))


def area(n: int, m: int) -> Matrix:
    (taps,) = adaptive_windows([n], m)
    return Matrix.of_taps(n, taps, (taps >= 0) / (taps >= 0).sum(axis=1, keepdims=True))
