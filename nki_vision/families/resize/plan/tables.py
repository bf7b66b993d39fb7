"""The tables that a launch carries: small matrices, packed side by side in 128 partitions."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from nki_vision.families.resize.plan.problem import Dtype
from nki_vision.hardware import BFLOAT16

MOST_TABLE_BYTES = 64 << 20  # a quarter of the cache of plans


class TapMatrix(NamedTuple):
    """`width` columns of a table, made only once a tiling is chosen. Equal keys mean equal ones.

    `make` gives its values, and then the same columns of any tables of signs.
    """

    key: Hashable
    width: int
    make: Callable[[], Sequence[np.ndarray]]


class TapsFormat(NamedTuple):
    """The dtype of a method's weights, and how many tables of signs go with them."""

    dtype: Dtype
    signs: int = 0

    @property
    def column_bytes(self) -> int:
        return self.dtype.itemsize + self.signs * BFLOAT16.itemsize


class Numbering:
    """Numbers the distinct matrices that a program reads."""

    def __init__(self) -> None:
        self.matrices: list[TapMatrix] = []
        self._numbers: dict[Hashable, int] = {}

    def __call__(self, matrix: TapMatrix) -> int:
        if matrix.key not in self._numbers:
            self._numbers[matrix.key] = len(self.matrices)
            self.matrices.append(matrix)
        return self._numbers[matrix.key]


class PackedTable:
    """Distinct matrices side by side, in the order of their first use."""

    def __init__(self) -> None:
        self.width = 0
        self.placed: dict[Hashable, tuple[int, TapMatrix]] = {}

    def width_with(self, matrices: Sequence[TapMatrix]) -> int:
        return self.width + sum(new.width for new in matrices if new.key not in self.placed)

    def column_of(self, matrix: TapMatrix) -> int:
        """Where it starts, after adding it if it is new."""
        if matrix.key not in self.placed:
            self.placed[matrix.key] = self.width, matrix
            self.width += matrix.width
        return self.placed[matrix.key][0]
