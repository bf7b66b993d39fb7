"""Adaptive max-pool's indices: from positions in an expanded image to those that they copy."""

from dataclasses import dataclass

import nki
import nki.language as nl

from nki_vision.kernels.arithmetic import cast, exact_product, exact_sum, filled, pairwise, scalar
from nki_vision.kernels.launch import Launch
from nki_vision.kernels.transfers import load, store


@dataclass(frozen=True)
class ExpandedAxis(nl.NKIObject):
    """An axis whose `windows` hold `whole + rest / windows` inputs each, copied out to `size`.

    `rest` is from 1 to `windows`. With `size` 0 the axis was left as it is. The pitches are its
    strides after and before expansion.
    """

    size: int
    whole: int
    rest: int
    windows: int
    pitch: int
    source_pitch: int


@dataclass(frozen=True)
class Relocation(nl.NKIObject):
    """The axes, outermost first, and for each core a `Transfer` for each of its tiles."""

    axes: tuple
    shares: tuple


@nki.jit
def source_indices(indices_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """Both tensors are flat int32, and the arithmetic is exact."""
    program = launch.program
    sources_hbm = nl.ndarray(indices_hbm.shape, nl.int32, buffer=nl.shared_hbm)
    for transfer in program.shares[nl.program_id(0)]:
        left_sb = nl.ndarray((transfer.partitions, transfer.partition_stride), nl.int32)
        load(left_sb, indices_hbm, 0, (transfer,), True)
        sources_sb = filled(transfer.partitions, transfer.partition_stride, 0, nl.int32)
        for axis in program.axes:
            position_sb, left_sb = _divided(left_sb, axis.pitch)
            if axis.size > 0:
                position_sb = _source(position_sb, axis)
            sources_sb = exact_sum(sources_sb, exact_product(position_sb, axis.source_pitch))
        store(sources_hbm, 0, sources_sb, (transfer,), True)
    return sources_hbm


def _source(position_sb: nl.NkiTensor, axis: ExpandedAxis) -> nl.NkiTensor:
    """The input that a position copies. A short window has its first inputs twice."""
    window_sb, offset_sb = _divided(position_sb, axis.size)
    carry_sb, fraction_sb = _divided(exact_product(window_sb, axis.rest), axis.windows)
    start_sb = exact_sum(exact_product(window_sb, axis.whole), carry_sb)
    # A window reaches one input further if its start and its length have fractions of over 1.
    reach_sb = scalar(fraction_sb, nl.greater, float(axis.windows - axis.rest))
    repeats_sb = scalar(reach_sb, nl.multiply, -1.0, nl.add, float(axis.size - axis.whole - 1))
    # The repeats so far are half the offset, rounded up, until they are all passed.
    half_sb = cast(scalar(cast(offset_sb, nl.float32), nl.multiply, 0.5, nl.add, 0.25), nl.int32)
    passed_sb = pairwise(repeats_sb, nl.minimum, half_sb, nl.int32)
    return exact_sum(start_sb, _minus(offset_sb, passed_sb))


def _divided(tile_sb: nl.NkiTensor, divisor: int) -> tuple:
    """Quotient and remainder. Rounded in float32, a quotient under 2**21 is at most 1 too high."""
    if divisor == 1:
        return tile_sb, exact_product(tile_sb, 0)
    nearest_sb = cast(scalar(cast(tile_sb, nl.float32), nl.multiply, 1.0 / divisor), nl.int32)
    excess_sb = _minus(exact_product(nearest_sb, divisor), tile_sb)
    quotient_sb = _minus(nearest_sb, scalar(excess_sb, nl.greater, 0.0, dtype=nl.int32))
    return quotient_sb, _minus(tile_sb, exact_product(quotient_sb, divisor))


def _minus(left_sb: nl.NkiTensor, right_sb: nl.NkiTensor) -> nl.NkiTensor:
    return pairwise(left_sb, nl.subtract, right_sb, nl.int32)
