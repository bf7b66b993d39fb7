"""Facts about one NeuronCore.

Sizes, clocks and bandwidths come from AWS's architecture guides (`nki/guides/architecture` in
aws-neuron/aws-neuron-sdk), but for trn1's Tensor clock, which is fitted to published measurements.
"""

from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

PARTITIONS = 128
PSUM_BANKS = 8
PSUM_BANK_BYTES = 2048
MATMUL_MOVING_MAX = 512
MAX_FREE_COUNT = 65_535
MAX_FREE_STRIDE = 32_767
MAX_IOTA_STEP = 32_767  # the instruction holds its steps in 16 bits
INDIRECT_ROW_DIMS_MAX = 3
MAX_KERNEL_INT = 2**31 - 1
DMA_ENGINES = 16
GATHER_MAX = 512  # results in a partition; on real chips nc_n_gather gets any more wrong
SCATTER_ADD_ROW_BYTES_MIN = 64
STATIC_RUNS_MAX = 1_000_000  # in a launch, under `dge_mode.none`, at 32 bytes of HBM each
FLOOR_OVERHEAD_NS = 14_000  # the launch, one load and one store

FLOAT32 = np.dtype(np.float32)
FLOAT16 = np.dtype(np.float16)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
UINT8 = np.dtype(np.uint8)
INT32 = np.dtype(np.int32)


class TensorSpec(NamedTuple):
    """A tensor without its contents."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True)
class Chip:
    """One physical NeuronCore of a chip. `sbuf_bytes` is the usable room in each partition."""

    name: str
    generation: int
    sbuf_bytes: int
    hbm_bytes: int
    max_cores: int
    tensor_ghz: float
    vector_ghz: float
    scalar_ghz: float
    gpsimd_ghz: float
    dma_engine_bytes_per_ns: int

    @property
    def bytes_per_ns(self) -> int:
        return DMA_ENGINES * self.dma_engine_bytes_per_ns

    @property
    def is_trn1(self) -> bool:
        """Also for inf2, which has the same core."""
        return self.generation == 2

    def clock_ghz(self, engine: str) -> float:
        return getattr(self, f"{engine}_ghz")


TRN1 = Chip("trn1", 2, 180_224, 16 << 30, 1, 2.45, 1.12, 1.4, 1.4, 17)
TRN2 = Chip("trn2", 3, 212_984, 24 << 30, 2, 2.4, 0.96, 1.2, 1.2, 23)
TRN3 = Chip("trn3", 4, 245_752, 36 << 30, 2, 2.4, 1.2, 1.2, 1.2, 33)

CHIPS = {
    **dict.fromkeys(("trn1", "trn1n", "inf2", "gen2"), TRN1),
    **dict.fromkeys(("trn2", "gen3"), TRN2),
    **dict.fromkeys(("trn3", "gen4"), TRN3),
}


@dataclass(frozen=True)
class Target:
    """What a plan is made for: a chip, and how many physical cores share the launch."""

    chip: Chip
    cores: int = 1

    def floor_us(self, nbytes: int) -> float:
        """The yardstick for a call whose arguments and results hold `nbytes` in all."""
        return (FLOOR_OVERHEAD_NS + nbytes / (self.cores * self.chip.bytes_per_ns)) / 1000
