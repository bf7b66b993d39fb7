"""Adaptive max-pool's indices: from positions in an expanded image to those that they copy."""

from dataclasses import dataclass

import nki
import nki.isa as nisa
import nki.language as nl

from nki_vision.kernels.launch import Launch
from nki_vision.kernels.tiles import view
from nki_vision.kernels.transfers import load, store


@dataclass(frozen=True)
class ExpandedAxis(nl.NKIObject):
    """An axis whose `windows` hold `whole + rest / windows` inputs each, copied out to `size`.

    With `size` 0 it was left as it is. The pitches are its strides after and before expansion.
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
        shape = (transfer.partitions, transfer.partition_stride)
        left_sb = nl.ndarray(shape, nl.int32)
        load(left_sb, indices_hbm, 0, (transfer,), True)
        sources_sb = nl.ndarray(shape, nl.int32)
        nisa.memset(sources_sb, 0)
        for axis in program.axes:
            position_sb, left_sb = _divided(left_sb, axis.pitch)
            if axis.size > 0:
                position_sb = _source(position_sb, axis)
            offset_sb = _by_number(position_sb, nl.multiply, axis.source_pitch)
            sources_sb = _exact(sources_sb, nl.add, offset_sb)
        store(sources_hbm, 0, sources_sb, (transfer,), True)
    return sources_hbm


def _source(position_sb: nl.NkiTensor, axis: ExpandedAxis) -> nl.NkiTensor:
    """The start of the position's window plus its offset there, but at most the window's last."""
    window_sb, offset_sb = _divided(position_sb, axis.size)
    carry_sb, fraction_sb = _divided(_by_number(window_sb, nl.multiply, axis.rest), axis.windows)
    start_sb = _exact(_by_number(window_sb, nl.multiply, axis.whole), nl.add, carry_sb)
    # A window reaches one input further if its start and its length have fractions of over 1.
    reach_sb = _is_positive(_by_number(fraction_sb, nl.subtract, axis.windows - axis.rest))
    last_sb = _by_number(reach_sb, nl.add, axis.whole)
    repeats_sb = _is_positive(_exact(offset_sb, nl.subtract, last_sb))
    return _exact(start_sb, nl.add, _exact(offset_sb, nl.subtract, repeats_sb))


def _divided(tile_sb: nl.NkiTensor, divisor: int) -> tuple:
    """Quotient and remainder. Rounded in float32, a quotient under 2**21 is at most 1 too high."""
    if divisor == 1:
        return tile_sb, _by_number(tile_sb, nl.multiply, 0)
    real_sb = nl.ndarray(tile_sb.shape, nl.float32)
    nisa.tensor_copy(real_sb, tile_sb)
    nisa.tensor_scalar(real_sb, real_sb, nl.multiply, 1.0 / divisor)
    nearest_sb = nl.ndarray(tile_sb.shape, nl.int32)
    nisa.tensor_copy(nearest_sb, real_sb)
    excess_sb = _exact(_by_number(nearest_sb, nl.multiply, divisor), nl.subtract, tile_sb)
    quotient_sb = _exact(nearest_sb, nl.subtract, _is_positive(excess_sb))
    return quotient_sb, _exact(tile_sb, nl.subtract, _by_number(quotient_sb, nl.multiply, divisor))


def _is_positive(tile_sb: nl.NkiTensor) -> nl.NkiTensor:
    result_sb = nl.ndarray(tile_sb.shape, nl.int32)
    nisa.tensor_scalar(result_sb, tile_sb, nl.greater, 0.0)
    return result_sb


def _by_number(tile_sb: nl.NkiTensor, op: object, number: int) -> nl.NkiTensor:
    partitions, length = tile_sb.shape
    number_sb = nl.ndarray((partitions, 1), nl.int32)
    nisa.memset(number_sb, number)
    return _exact(tile_sb, op, view(number_sb, partitions, 0, [[0, length]]))


def _exact(left_sb: nl.NkiTensor, op: object, right_sb: nl.NkiTensor) -> nl.NkiTensor:
    """Only `tensor_tensor` on three int32 tiles does not pass through float32."""
    result_sb = nl.ndarray(left_sb.shape, nl.int32)
    nisa.tensor_tensor(result_sb, left_sb, right_sb, op)
    return result_sb
