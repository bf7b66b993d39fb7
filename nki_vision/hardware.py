"""Facts about one NeuronCore, and the rates of the cost model.

Sizes, clocks and bandwidths come from AWS's architecture guides (`nki/guides/architecture` in
aws-neuron/aws-neuron-sdk). Rates marked "estimate" are ours; docs/performance.md calibrates them.
"""

from dataclasses import dataclass
from math import ceil, prod
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

PARTITIONS = 128
PSUM_BANKS = 8
PSUM_BANK_BYTES = 2048
MATMUL_STATIONARY_MAX = 128
MATMUL_MOVING_MAX = 512
MAX_FREE_COUNT = 65_535
MAX_FREE_STRIDE = 32_767
MAX_KERNEL_INT = 2**31 - 1

LAUNCH_NS = 10_000  # estimate
FLOOR_OVERHEAD_NS = 14_000  # the launch, one load and one store
DMA_ENGINES = 16
DMA_MIN_NS = 750  # estimate
DMA_RUN_MIN_NS = 11  # estimate
DMA_LATENCY_NS = 1300  # estimate
MIN_CYCLES = 64
RESULT_CYCLES = 100
FAST_STRIDE_BYTES = 16  # a wider innermost stride doubles an instruction's cycles
GPSIMD_START_CYCLES = 150
GATHER_CYCLES = 8  # for each element; estimate
GATHER_GROUP = 512  # elements that share one start
STATIONARY_LOAD_CYCLES_MAX = 64
FLOAT32_PASSES = 4

FLOAT32 = np.dtype(np.float32)
FLOAT16 = np.dtype(np.float16)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
UINT8 = np.dtype(np.uint8)
INT32 = np.dtype(np.int32)


def gather_cycles(elements: int) -> int:
    return GPSIMD_START_CYCLES * ceil(elements / GATHER_GROUP) + GATHER_CYCLES * elements


def matmul_cycles(dtype: np.dtype[Any], stationary: float, moving: float) -> float:
    """For operands of these free sizes. Loading one overlaps with streaming the other."""
    passes = FLOAT32_PASSES if dtype == FLOAT32 else 1
    return passes * max(min(STATIONARY_LOAD_CYCLES_MAX, stationary), moving)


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

    def dma_ns(self, runs: int, run_bytes: int, partitions: int) -> float:
        """How long a transfer holds DMA. HBM to HBM spreads like all 128 partitions."""
        share = min(PARTITIONS // DMA_ENGINES, partitions) / partitions
        run_ns = max(DMA_RUN_MIN_NS, run_bytes / self.dma_engine_bytes_per_ns)
        return max(DMA_MIN_NS, runs * share * run_ns)


TRN1 = Chip("trn1", 2, 180_224, 16 << 30, 1, 2.8, 1.12, 1.4, 1.4, 17)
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
