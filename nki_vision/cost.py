"""The prices of the cost model, which the emulator charges and the planners foresee.

They are a fixed yardstick: docs/cost-model.md gives their sources and calibration. A price that
takes `Amount`s also takes NumPy arrays, so that a planner can rank many tilings at once.
"""

from typing import Any

import numpy as np

from nki_vision.hardware import BFLOAT16, DMA_ENGINES, FLOAT16, FLOAT32, PARTITIONS, Chip

Amount = Any  # a number, or an array of them

LAUNCH_NS = 10_000

# How long a transfer holds the port that issues it.
DMA_ISSUE_NS = 750
DMA_STATIC_ISSUE_NS = 320  # with `dge_mode.none`
DMA_INDIRECT_ISSUE_NS = 1450
DMA_COMPUTE_ISSUE_NS = 2150
DMA_RUN_NS = 18  # for each contiguous run, besides its bytes
DMA_LATENCY_NS = 1300
DMA_ENGINE_PARTITIONS = PARTITIONS // DMA_ENGINES

MIN_CYCLES = 64
RESULT_CYCLES = 100
GPSIMD_START_CYCLES = 150
GPSIMD_PAIR_CYCLES = 2  # for each element of `tensor_tensor`
GATHER_CYCLES = 55  # for each element
STATIONARY_LOAD_CYCLES_MAX = 64
FLOAT32_PASSES = 4

_HALF_FLOATS = (FLOAT16, BFLOAT16)


def dma_engine_ns(chip: Chip, runs: Amount, run_bytes: Amount, partitions: Amount) -> Amount:
    """How long `runs` in all hold the engines of `partitions`. HBM to HBM spreads like all 128."""
    share = np.minimum(DMA_ENGINE_PARTITIONS, partitions) / partitions
    return runs * share * (DMA_RUN_NS + run_bytes / chip.dma_engine_bytes_per_ns)


def stride_factor(stride_bytes: Amount) -> Amount:
    """What the widest innermost stride of an instruction's tiles multiplies its cycles by."""
    return 1 + 0.5 * (stride_bytes > 8) + 0.5 * (stride_bytes >= 16)


def overhead_cycles(chip: Chip, engine: str) -> int:
    """What each instruction adds to its cycles."""
    if engine not in ("vector", "scalar"):
        return 0
    return 32 if chip.is_trn1 else 64


def compute_ns(chip: Chip, engine: str, cycles: Amount, stride_bytes: Amount = 0) -> Amount:
    """How long an instruction holds `engine`."""
    held = cycles * stride_factor(stride_bytes) + overhead_cycles(chip, engine)
    return (held + (MIN_CYCLES - held) * (held < MIN_CYCLES)) / chip.clock_ghz(engine)


def result_ns(chip: Chip, engine: str) -> float:
    """From when an instruction frees its engine until its result is ready."""
    return DMA_LATENCY_NS if engine == "dma" else RESULT_CYCLES / chip.clock_ghz(engine)


def copy_rate(chip: Chip, *dtypes: np.dtype[Any], in_sbuf: bool, packed: bool) -> float:
    """Vector's cycles an element for `tensor_copy` and `tensor_scalar`.

    `in_sbuf` and `packed`, an innermost stride of 1, speak of both the input and the result.
    """
    if chip.is_trn1 or not all(dtype in _HALF_FLOATS for dtype in dtypes):
        return 1
    return 0.5 ** (in_sbuf + packed)


def two_input_rate(chip: Chip, from_psum: bool) -> int:
    """Vector's cycles an element for an instruction that reads two tiles."""
    return 2 if chip.is_trn1 and not from_psum else 1


def tensor_tensor_rate(
    chip: Chip, op: str, *dtypes: np.dtype[Any], from_psum: bool = False, packed: bool = False
) -> float:
    """Vector's cycles an element. `packed` says that all three tiles are in SBUF at stride 1."""
    if chip.is_trn1:
        doubles = op in ("add", "subtract", "multiply") and all(each == BFLOAT16 for each in dtypes)
    else:
        doubles = all(each in _HALF_FLOATS for each in dtypes)
    return two_input_rate(chip, from_psum) / (2 if packed and doubles else 1)


def reduce_rate(op: str, *dtypes: np.dtype[Any]) -> float:
    """Vector's cycles for each element of the input of `tensor_reduce`."""
    return 0.5 if op in ("add", "maximum") and all(each == BFLOAT16 for each in dtypes) else 1


def gather_cycles(elements: int) -> int:
    return GPSIMD_START_CYCLES + GATHER_CYCLES * elements


def matmul_cycles(dtype: np.dtype[Any], stationary: float, moving: float) -> float:
    """For operands of these free sizes. Loading one overlaps with streaming the other."""
    passes = FLOAT32_PASSES if dtype == FLOAT32 else 1
    return passes * max(min(STATIONARY_LOAD_CYCLES_MAX, stationary), moving)


def transpose_cycles(chip: Chip, dtype: np.dtype[Any], partitions: int, free: int) -> int:
    """On the Tensor engine, for an input of `partitions` × `free`."""
    passes = 1 if dtype.itemsize < 4 else FLOAT32_PASSES if chip.is_trn1 else 2
    return passes * max(partitions, min(STATIONARY_LOAD_CYCLES_MAX, free))
