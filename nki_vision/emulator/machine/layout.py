"""Strided patterns, apart from any storage. Loops repeat a few of them, so they are cached."""

from functools import cached_property, lru_cache
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nki_vision.emulator.machine.errors import KernelError
from nki_vision.hardware import MAX_FREE_COUNT, MAX_FREE_STRIDE

MAX_DIMS = 5
Ints = tuple[int, ...]


class Layout:
    """Counts and strides, in elements. "Free" means every dimension but the first."""

    def __init__(self, shape: Ints, strides: Ints) -> None:
        if not 1 <= len(shape) <= MAX_DIMS:
            raise KernelError(f"shape {shape} must have 1 to {MAX_DIMS} dimensions")
        if min(shape) < 1:
            raise KernelError(f"shape {shape} has an empty dimension")
        if min(strides) < 0:
            raise KernelError(f"strides {strides} include a negative one, which is undefined")
        self.shape = shape
        self.strides = strides
        self.size = prod(shape)
        self.free_size = self.size // shape[0]
        self.merged = _merge(shape, strides)
        self.free_merged = _merge(shape[1:], strides[1:])
        self.span = _span(self.merged)
        self.free_span = _span(self.free_merged)
        self.inner_stride = self.free_merged[-1][0]
        self.fits_engines = (
            max(shape[1:], default=0) <= MAX_FREE_COUNT
            and max(strides[1:], default=0) <= MAX_FREE_STRIDE
        )

    @cached_property
    def repeats(self) -> bool:
        """Whether two of the elements are the same place."""
        reach = 1
        for stride, count in sorted(self.merged):
            if stride < reach:
                return np.unique(pattern_values(self.strides, self.shape)).size < self.size
            reach += stride * (count - 1)
        return False


strided = lru_cache(maxsize=4096)(Layout)


@lru_cache(maxsize=1024)
def dense(shape: Ints) -> Layout:
    return strided(shape, tuple(prod(shape[dim + 1 :]) for dim in range(len(shape))))


def pattern_values(steps: Ints, counts: Ints) -> np.ndarray:
    """`sum(step * i)` at each point of a pattern, in row-major order."""
    values = np.zeros(1, np.int64)
    for step, count in zip(steps, counts):
        values = np.add.outer(values, step * np.arange(count)).ravel()
    return values


class Place(NamedTuple):
    """Where a view lies in its storage. `pairs` are merged, and `start` counts bytes."""

    pairs: tuple[tuple[int, int], ...]
    itemsize: int
    start: int


@lru_cache(maxsize=4096)
def collide(first: Place, second: Place) -> bool:
    """Whether two views of one storage share a byte."""
    # shares_memory works on addresses alone, so these views of nothing are never read.
    nowhere = as_strided(np.empty(1, np.uint8), (max(first.start, second.start) + 1,), (1,))

    def phantom(place: Place) -> np.ndarray:
        dims = [(stride * place.itemsize, count) for stride, count in place.pairs]
        strides, counts = zip(*dims, (1, place.itemsize))
        return as_strided(nowhere[place.start :], counts, strides)

    return np.shares_memory(phantom(first), phantom(second))


def _merge(shape: Ints, strides: Ints) -> tuple[tuple[int, int], ...]:
    """The fewest `(stride, count)` pairs that visit the same elements in the same order."""
    pairs: list[tuple[int, int]] = []
    for stride, count in zip(strides, shape):
        if count == 1:
            continue
        if pairs and pairs[-1][0] == stride * count:
            count *= pairs.pop()[1]
        pairs.append((stride, count))
    return tuple(pairs) or ((1, 1),)


def _span(pairs: tuple[tuple[int, int], ...]) -> int:
    return 1 + sum(stride * (count - 1) for stride, count in pairs)
