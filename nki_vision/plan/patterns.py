"""Integer arithmetic that both planners share: strides, and views as `(stride, count)` pairs."""

from collections.abc import Iterable, Sequence
from typing import Any

Pattern = tuple[tuple[int, int], ...]


def ceil_div(a: Any, b: Any) -> Any:
    """For ints or arrays of them."""
    return -(-a // b)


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
