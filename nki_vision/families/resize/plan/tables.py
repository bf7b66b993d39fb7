"""The tables that a launch carries: small matrices, packed side by side in 128 partitions."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nki_vision.families.resize.plan.problem import Dtype
from nki_vision.hardware import BFLOAT16, INT32, PARTITIONS, Chip
from nki_vision.planning.pipeline import TableTime
from nki_vision.planning.transfers import price_ranges

MOST_TABLE_BYTES = 64 << 20  # a quarter of the cache of plans


class TableFormat(NamedTuple):
    """The dtype of some matrices, and how many tables of signs go with them."""

    dtype: Dtype
    signs: int = 0

    @property
    def column_bytes(self) -> int:
        return self.dtype.itemsize + self.signs * BFLOAT16.itemsize

    def load_ns(self, chip: Chip, columns: float) -> float:
        dtypes = [self.dtype, *[BFLOAT16] * self.signs] if columns else []
        widths = (int(columns * dtype.itemsize) for dtype in dtypes)
        return sum(price_ranges(chip, (PARTITIONS,), 1, width).dma_ns for width in widths)

    def time(self, chip: Chip, first_columns: float, columns: float) -> TableTime:
        """For a core that loads `columns` in all, of which its first job needs some."""
        first_ns = self.load_ns(chip, first_columns)
        return TableTime(first_ns, max(self.load_ns(chip, columns) - first_ns, 0))


INDICES = TableFormat(INT32)


@dataclass(frozen=True)
class TapMatrix:
    """`width` columns of a table, made only once a tiling is chosen. Equal keys mean equal ones.

    `make` gives its values, and then the same columns of any tables of signs.
    """

    key: Hashable
    width: int
    format: TableFormat
    make: Callable[[], Sequence[np.ndarray]] = field(compare=False)


class Numbering(dict[TapMatrix, int]):
    """Numbers the distinct matrices that a program reads."""

    def __call__(self, matrix: TapMatrix) -> int:
        return self.setdefault(matrix, len(self))
