"""One allocation: its bytes, and the record of its use that outlives them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nki_vision.emulator.machine.layout import Place, dense
from nki_vision.emulator.machine.names import FLOATS, Buffer, check_dtype

POISON_BYTE = 0xA5

# Partitions and then bytes, each as first and one past last. HBM is a single partition.
Extent = tuple[int, int, int, int]


def overlap(a: Extent, b: Extent) -> bool:
    return a[2] < b[3] and b[2] < a[3] and a[0] < b[1] and b[0] < a[1]


class History(list[tuple[int, Extent, int]]):
    """Instructions in program order, each with its extent and the end of all bytes so far."""

    settled = 0  # while scheduling, how many of the first are known to have their results

    def add(self, number: int, extent: Extent) -> None:
        self.append((number, extent, max(extent[3], self[-1][2]) if self else extent[3]))


@dataclass(eq=False, slots=True)
class Footprint:
    """What the scheduler knows of an allocation. It holds no data, so dead tiles are freed."""

    buffer: Buffer
    shape: tuple[int, ...]
    row_bytes: int
    accesses: History = field(default_factory=History)
    writes: History = field(default_factory=History)


class Storage:
    """The memory behind a tensor and all its views."""

    # Of a tile in PSUM: where matmuls wrote, whether one accumulated, and where the next one may.
    products: frozenset[Place] = frozenset()
    accumulates = False
    running_sum: Place | None = None

    def __init__(
        self, shape: tuple[int, ...], dtype: Any, buffer: Buffer, is_argument: bool = False
    ) -> None:
        self.layout = dense(shape)
        self.dtype = check_dtype(dtype)
        self.buffer = buffer
        self.is_argument = is_argument
        self.nbytes = self.layout.size * dtype.itemsize
        self.row_bytes = self.nbytes // shape[0] if buffer.on_chip else self.nbytes
        self.footprint = Footprint(buffer, shape, self.row_bytes)

    @cached_property
    def data(self) -> np.ndarray:
        """The bytes, poisoned when first asked for. Pricing never asks."""
        if self.dtype in FLOATS:
            return np.full(self.layout.size, np.nan, self.dtype).view(np.uint8)
        return np.full(self.nbytes, POISON_BYTE, np.uint8)

    @cached_property
    def marks(self) -> np.ndarray:
        """For each byte of shared HBM, which cores read and wrote it."""
        return np.zeros(self.nbytes, np.uint8)
