"""Seeded test data, in kinds that each expose a different mistake."""

import math

import numpy as np
from ml_dtypes import bfloat16, finfo

FLOATS = (np.dtype(np.float32), np.dtype(bfloat16), np.dtype(np.float16))


def _tiny_gaps(rng, size, dtype):
    """Neighbouring values of the dtype, which any loss of precision merges."""
    return 1 + rng.permutation(size) * float(finfo(dtype).eps)


def _huge(rng, size, dtype):
    """Near either end of the range, mostly the low one, where a stand-in for -inf would win."""
    signs = rng.choice([-1, -1, -1, 1], size)
    return signs * rng.uniform(0.85, 0.99, size) * float(finfo(dtype).max)


KINDS = {
    "normal": lambda rng, size, dtype: rng.standard_normal(size, np.float32),
    "negative": lambda rng, size, dtype: -1 - abs(rng.standard_normal(size, np.float32)),
    "ramp": lambda rng, size, dtype: np.arange(size),
    "constant": lambda rng, size, dtype: np.full(size, 1.5),
    "ties": lambda rng, size, dtype: rng.integers(0, 3, size),
    "bytes": lambda rng, size, dtype: rng.integers(0, 256, size, np.uint8),
    "neg_inf": lambda rng, size, dtype: np.full(size, -np.inf),
    "tiny_gaps": _tiny_gaps,
    "huge": _huge,
}


def fill(kind, shape, dtype, seed=0):
    """A contiguous array of one of the `KINDS`. `dtype` may be a name, "bfloat16" included."""
    dtype = np.dtype(dtype)
    values = KINDS[kind](np.random.default_rng(seed), math.prod(shape), dtype)
    return values.astype(dtype).reshape(shape)


def noise(shape, dtype, seed=0):
    """Ordinary random data for any dtype."""
    return fill("bytes" if np.dtype(dtype) == np.uint8 else "normal", shape, dtype, seed)


def with_holes(shape, dtype, share=0.002, seed=0):
    """Noise with +inf, -inf and NaN of either sign: at both ends, side by side, and scattered."""
    array, rng = noise(shape, dtype, seed), np.random.default_rng(seed)
    scattered = rng.integers(array.size, size=1 + int(share * array.size))
    places = np.r_[0, -1, scattered, scattered[::2] - 1]
    array.flat[places] = rng.choice(
        [np.inf, -np.inf, np.inf, -np.inf, np.nan, -np.nan], len(places)
    )
    return array


def zeros(shape, dtype=np.float32):
    """An array of any size that takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)
