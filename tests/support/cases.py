"""Calls that pooling and resize implementations commonly get wrong, each named for its trap."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.support import data


class Case(NamedTuple):
    """`shape` is channels-first whatever the `layout`; `fill` names the kind of data."""

    name: str
    op: str
    shape: tuple[int, ...]
    dtype: str
    layout: str
    fill: str
    kwargs: dict
    backward: bool
    raises: bool

    @property
    def rank(self) -> int:
        return len(self.shape) - 2 if self.op == "interpolate" else int(self.op[-2])

    def input(self) -> np.ndarray:
        """The channels-first input."""
        return data.fill(self.fill, self.shape, self.dtype)


CASES = tuple(
    Case(**{**row, "shape": tuple(row["shape"])})
    for row in json.loads(Path(__file__).with_name("traps.json").read_text())
)
