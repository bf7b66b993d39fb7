"""Integer arithmetic that the planners share: strides, and views as `(stride, count)` pairs."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

Pattern = tuple[tuple[int, int], ...]


def ceil_div(a: Any, b: Any) -> Any:
    """For ints or arrays of them."""
    return -(-a // b)


def balanced(length: int, most: int) -> int:
    """The shortest part that cuts `length` into no more parts than `most` does."""
    return ceil_div(length, ceil_div(length, most))


def packed_strides(lengths: Sequence[int]) -> list[int]:
    """The strides of a contiguous box."""
    strides = [1] * len(lengths)
    for axis in range(len(lengths) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * lengths[axis]
    return strides


def merged_pairs(pairs: Iterable[tuple[int, int]]) -> Pattern:
    """The same elements in the same order, in the fewest pairs."""
    result: list[tuple[int, int]] = []
    for stride, count in pairs:
        if count > 1 and result and result[-1][0] == stride * count:
            result[-1] = (stride, result[-1][1] * count)
        elif count > 1:
            result.append((stride, count))
    return tuple(result)


def offsets_of(starts: list[np.ndarray]) -> np.ndarray:
    """Every sum of one offset from each axis, in row-major order."""
    total = np.zeros(1, np.int64)
    for offsets in starts:
        total = (total[:, None] + offsets).ravel()
    return total
