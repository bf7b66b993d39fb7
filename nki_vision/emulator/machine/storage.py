"""One allocation: its bytes, and the record of its use that outlives them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nki_vision.emulator.machine.layout import Layout
from nki_vision.emulator.machine.names import FLOATS, Buffer
from nki_vision.emulator.machine.sums import RunningSums

POISON_BYTE = 0xA5

# Partitions and then bytes, each as first and one past last. HBM is a single partition.
Extent = tuple[int, int, int, int]


@dataclass(eq=False, slots=True)
class Footprint:
    """What the scheduler knows of an allocation. It holds no data, so dead tiles are freed."""

    buffer: Buffer
    shape: tuple[int, ...]
    row_bytes: int
    # (instruction, extent, whether it writes), in program order
    accesses: list[tuple[int, Extent, bool]] = field(default_factory=list)


class Storage:
    """The memory behind a tensor and all its views."""

    def __init__(
        self, layout: Layout, dtype: np.dtype[Any], buffer: Buffer, is_argument: bool = False
    ) -> None:
        self.layout = layout
        self.dtype = dtype
        self.buffer = buffer
        self.is_argument = is_argument
        self.is_read = False  # noted for arguments alone
        self.nbytes = layout.size * dtype.itemsize
        self.row_bytes = self.nbytes // layout.shape[0] if buffer.on_chip else self.nbytes
        self.footprint = self.new_footprint()

    def new_footprint(self) -> Footprint:
        return Footprint(self.buffer, self.layout.shape, self.row_bytes)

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

    @cached_property
    def sums(self) -> RunningSums:
        return RunningSums()
