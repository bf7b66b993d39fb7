"""Rounding weights so that a constant stays that constant. People compare pooled masks with 1.

A matrix is `[inputs, outputs]`.
"""

from typing import Any

import ml_dtypes
import numpy as np

from nki_vision.hardware import FLOAT32

_FLOAT32_BITS = 24
_NEAR = 1e-5  # how far from a whole number the rounding of float32 weights may take their total
_NUDGE = 1 + 2**-23


def rounded(matrix: np.ndarray, dtype: np.dtype[Any], means: bool) -> np.ndarray:
    """The weights of a forward call. In 16 bits, an output's largest makes up for the others."""
    if means:
        return on_a_grid(matrix, dtype)
    if dtype == FLOAT32:
        return matrix
    near = matrix.astype(dtype).astype(FLOAT32)
    near[matrix.argmax(axis=0), np.arange(matrix.shape[1])] += (matrix - near).sum(axis=0)
    return near.astype(dtype)


def on_a_grid(matrix: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    """The weights of means, each moved by under a step, so that any order adds them exactly."""
    running = matrix.cumsum(axis=0, dtype=np.float64)
    totals = running[-1].copy()
    running /= np.where(abs(totals - 1) < _NEAR, totals, 1)
    largest, total = np.frexp(abs(matrix).max(axis=0))[1], np.frexp(totals * (1 - _NEAR))[1]
    step = 2.0 ** np.maximum(largest - ml_dtypes.finfo(dtype).nmant - 1, total - _FLOAT32_BITS)
    return (np.diff(np.rint(running / step), axis=0, prepend=0) * step).astype(dtype)


def equal_weight(weight: float, result: np.dtype[Any]) -> tuple[float, float]:
    """`weight` as one that a matmul adds exactly, and one scale that then takes ones to 1."""
    odd = next(
        (n for n in range(1, 64, 2) if len(reciprocals(weight / n, FLOAT32, result)) == 1), 1
    )
    return odd / 64, 64 * reciprocals(weight / odd, FLOAT32, result)[0]


def reciprocals(weight: float, sums: np.dtype[Any], result: np.dtype[Any]) -> tuple[float, ...]:
    """What to multiply by, in turn, for a `weight` of 1 / n, so that n ones give exactly 1.

    There is no divide, and in float32 41 times its reciprocal is one step short.
    """
    count = round(1 / weight)
    if abs(count * weight - 1) > _NEAR:
        return (weight,)
    total = np.float32(sums.type(count))
    scale = 1 / total
    return (float(scale),) if result.type(total * scale) == 1 else (float(scale), _NUDGE)
