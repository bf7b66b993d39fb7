"""Seeded calls of the sampling operators, as Hypothesis strategies. Arrays are channels-first."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from tests.support.data import FLOATS, noise

MODES = ("bilinear", "nearest", "bicubic")
PADDINGS = ("zeros", "border", "reflection")


def _brief(call):
    parts = (f"{x.dtype}{list(x.shape)}" if isinstance(x, np.ndarray) else str(x) for x in call)
    return f"{type(call).__name__}({', '.join(parts)})"


class GridCall(NamedTuple):
    input: np.ndarray
    grid: np.ndarray
    grad_output: np.ndarray
    options: dict

    __repr__ = _brief


class AttentionCall(NamedTuple):
    value: np.ndarray
    spatial_shapes: tuple
    sampling_locations: np.ndarray
    attention_weights: np.ndarray
    grad_output: np.ndarray

    __repr__ = _brief


def coordinates(shape, dtype, reach=1.3, seed=0):
    """Points within ±`reach`. A third are multiples of 1/8, which hit centres, edges and ties."""
    rng = np.random.default_rng(seed)
    values = rng.uniform(-reach, reach, shape)
    return np.where(rng.random(shape) < 1 / 3, np.round(values * 8) / 8, values).astype(dtype)


def grid_call(shape, points, dtype="float32", grid_dtype="float32", reach=1.3, seed=0, **options):
    return GridCall(
        noise(shape, dtype, seed),
        coordinates((shape[0], *points, len(points)), grid_dtype, reach, seed),
        noise((*shape[:2], *points), dtype, seed + 1),
        {"mode": "bilinear", "padding_mode": "zeros", "align_corners": False, **options},
    )


def attention_call(batch, queries, heads, channels, levels, points, dtypes=FLOATS[:1] * 3, seed=0):
    pixels = sum(height * width for height, width in levels)
    samples = (batch, queries, heads, len(levels), points)
    return AttentionCall(
        noise((batch, pixels, heads, channels), dtypes[0], seed),
        tuple(levels),
        (coordinates((*samples, 2), np.float32, seed=seed) / 2 + 0.5).astype(dtypes[1]),
        noise(samples, dtypes[2], seed + 1),
        noise((batch, queries, heads * channels), dtypes[0], seed + 2),
    )


def _beside(dtype):
    return st.sampled_from([dtype, np.dtype(np.float32)])


@st.composite
def grid_calls(draw):
    mode = draw(st.sampled_from(MODES))
    rank = 2 if mode == "bicubic" else draw(st.sampled_from([2, 3]))
    lengths = st.tuples(*[st.integers(1, 14 if rank == 2 else 6)] * rank)
    dtype = draw(st.sampled_from(FLOATS))
    return grid_call(
        (draw(st.integers(1, 5)), draw(st.sampled_from([1, 2, 3, 5, 18, 67])), *draw(lengths)),
        draw(lengths),
        dtype,
        draw(_beside(dtype)),
        reach=draw(st.sampled_from([1.0, 1.3, 6.0])),
        seed=draw(st.integers(0, 99)),
        mode=mode,
        padding_mode=draw(st.sampled_from(PADDINGS)),
        align_corners=draw(st.booleans()),
    )


@st.composite
def attention_calls(draw):
    dtype = draw(st.sampled_from(FLOATS))
    level = st.tuples(st.integers(1, 9), st.integers(1, 9))
    return attention_call(
        batch=draw(st.integers(1, 3)),
        queries=draw(st.sampled_from([1, 5, 37, 150])),
        heads=draw(st.integers(1, 4)),
        channels=draw(st.sampled_from([1, 3, 8, 33])),
        levels=draw(st.lists(level, min_size=1, max_size=3)),
        points=draw(st.integers(1, 3)),
        dtypes=(dtype, draw(_beside(dtype)), draw(_beside(dtype))),
        seed=draw(st.integers(0, 99)),
    )
