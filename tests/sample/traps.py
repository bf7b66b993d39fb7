"""Calls that implementations of sampling commonly get wrong, each named for its trap."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.support import data
from tests.support.compare import assert_close


class Trap(NamedTuple):
    """`fill`, `points` and `weights` each list values, give their range, or name a kind of data."""

    name: str
    op: str
    shape: list
    dtype: str
    fill: list | str
    points_shape: list
    points_dtype: str
    points: list | dict | str
    kwargs: dict
    raises: bool
    weights: dict | str | None = None

    def __str__(self):
        return self.name

    def arrays(self):
        """The call's arrays, by the names of their parameters."""
        image = _array(self.fill, self.shape, self.dtype, 0)
        points = _array(self.points, self.points_shape, self.points_dtype, 1)
        if self.op == "grid_sample":
            return {"input": image, "grid": points}
        weights = _array(self.weights, self.points_shape[:-1], "float32", 2)
        return {"value": image, "sampling_locations": points, "attention_weights": weights}

    @property
    def is_finite(self):
        """If not, PyTorch disagrees with itself, and its gradient may crash."""
        return np.isfinite([*self.arrays().values()][1].astype(np.float32)).all()


def _array(content, shape, dtype, seed):
    if isinstance(content, list):
        return np.array(content, object).astype(np.float64).astype(dtype).reshape(shape)
    if isinstance(content, dict):
        return np.random.default_rng(seed).uniform(*content["within"], shape).astype(dtype)
    if content == "ones":
        return np.ones(shape, dtype)
    if content == "ramp":  # from 1, so that no pixel looks like padding
        return data.fill(content, shape, dtype) + 1
    return data.fill(content, shape, dtype, seed)


def with_gradients(module, op, arrays, **kwargs):
    """The result of `nki_vision` or its golden, then the gradients for a random upstream one."""
    result = getattr(module, op)(**arrays, **kwargs)
    upstream = data.noise(result.shape, result.dtype, seed=3)
    return result, *getattr(module, f"{op}_backward")(upstream, **arrays, **kwargs)


def assert_matches(got, want, longest_axis=1):
    """A slope's terms cancel where the image is flat, so its scale is taken as at least 1."""
    for one, other in zip(got, want, strict=True):
        assert one.shape == other.shape
        assert_close(*(np.append(x, np.ones(1, x.dtype)) for x in (one, other)), longest_axis)


TRAPS = [Trap(**row) for row in json.loads(Path(__file__).with_suffix(".json").read_text())]
