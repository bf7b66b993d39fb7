"""The tables that a launch carries: small matrices, packed side by side in 128 partitions."""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

import numpy as np

from nki_vision.families.resize.plan.problem import Dtype
from nki_vision.hardware import PARTITIONS


class Matrix(NamedTuple):
    """`width` columns of a table, made only once a tiling is chosen. Equal keys mean equal ones."""

    key: Hashable
    width: int
    make: Callable[[], np.ndarray]


class Numbering:
    """Numbers the distinct matrices that a program reads."""

    def __init__(self) -> None:
        self.matrices: list[Matrix] = []
        self._numbers: dict[Hashable, int] = {}

    def __call__(self, matrix: Matrix) -> int:
        if matrix.key not in self._numbers:
            self._numbers[matrix.key] = len(self.matrices)
            self.matrices.append(matrix)
        return self._numbers[matrix.key]


class PackedTable:
    """Distinct matrices side by side, in the order of their first use."""

    def __init__(self, dtype: Dtype) -> None:
        self.dtype, self.width = dtype, 0
        self._placed: dict[Hashable, tuple[int, Matrix]] = {}

    def nbytes_with(self, matrices: Iterable[Matrix]) -> int:
        extra = sum(each.width for each in matrices if each.key not in self._placed)
        return (self.width + extra) * self.dtype.itemsize

    def column_of(self, matrix: Matrix) -> int:
        """Where it starts, after adding it if it is new."""
        if matrix.key not in self._placed:
            self._placed[matrix.key] = self.width, matrix
            self.width += matrix.width
        return self._placed[matrix.key][0]

    def contents(self) -> np.ndarray:
        table = np.zeros((PARTITIONS, self.width), self.dtype)
        for start, matrix in self._placed.values():
            values = matrix.make()
            table[: len(values), start : start + matrix.width] = values
        return table
