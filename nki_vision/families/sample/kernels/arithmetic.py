"""Instructions that allocate their result, a whole 2-D tile, so that formulas read as formulas."""

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.tiles import reduce_last, size_of, view

_QUIET_NAN_BITS = 0x7FC00000


def like(data: nl.NkiTensor, dtype: object) -> nl.NkiTensor:
    return nl.ndarray((data.shape[0], data.size // data.shape[0]), dtype)


def scalar(
    data: nl.NkiTensor,
    op0: object,
    operand0: float,
    op1: object = None,
    operand1: float = 0.0,
    dtype: object = nl.float32,
) -> nl.NkiTensor:
    result = like(data, dtype)
    if op1 == None:
        nisa.tensor_scalar(result, data, op0, operand0)
    else:
        nisa.tensor_scalar(result, data, op0, operand0, op1=op1, operand1=operand1)
    return result


def pairwise(
    left: nl.NkiTensor, op: object, right: nl.NkiTensor, dtype: object = nl.float32
) -> nl.NkiTensor:
    result = like(left, dtype)
    nisa.tensor_tensor(result, left, right, op)
    return result


def cast(data: nl.NkiTensor, dtype: object) -> nl.NkiTensor:
    """A cast to an integer rounds to the nearest, and ties to even."""
    result = like(data, dtype)
    nisa.tensor_copy(result, data)
    return result


def clamped(data: nl.NkiTensor, low: float, high: float) -> nl.NkiTensor:
    return scalar(data, nl.maximum, float(low), nl.minimum, float(high), data.dtype)


def reduced(op: object, tile_sb: nl.NkiTensor, each: int, dtype: object) -> nl.NkiTensor:
    """One result for every `each` neighbours."""
    count = tile_sb.shape[1] // each
    result = nl.ndarray((tile_sb.shape[0], count), dtype)
    reduce_last(result, op, tile_sb, [[each, count], [1, each]])
    return result


def repeated(tile_sb: nl.NkiTensor, times: int) -> nl.NkiTensor:
    """A view in which each element comes `times` times in a row."""
    return view(tile_sb, [[1, tile_sb.shape[1]], [0, times]])


def counting(partitions: int, pairs: list, offset: int, dtype: object) -> nl.NkiTensor:
    """The offsets of a pattern, the same in each partition."""
    result = nl.ndarray((partitions, size_of(pairs)), dtype)
    nisa.iota(result, pairs, offset=offset)
    return result


def filled(partitions: int, size: int, value: float, dtype: object) -> nl.NkiTensor:
    result = nl.ndarray((partitions, size), dtype)
    nisa.memset(result, value)
    return result


def constant(partitions: int, size: int, value: float, dtype: object) -> nl.NkiTensor:
    """A view that holds `value` `size` times."""
    return repeated(filled(partitions, 1, value, dtype), size)


def nans(partitions: int, size: int) -> nl.NkiTensor:
    bits_sb = filled(partitions, 1, _QUIET_NAN_BITS, nl.int32)
    return bits_sb.ap([[1, partitions], [0, size]], offset=0, dtype=nl.float32)


def exact_product(tile_sb: nl.NkiTensor, factor: int) -> nl.NkiTensor:
    """An int32 tile times a number. Only `tensor_tensor` on three int32 is exact past 2**24."""
    if factor == 1:
        return tile_sb
    factors = constant(tile_sb.shape[0], tile_sb.shape[1], factor, nl.int32)
    return pairwise(tile_sb, nl.multiply, factors, nl.int32)


def exact_sum(left: nl.NkiTensor, right: nl.NkiTensor) -> nl.NkiTensor:
    return pairwise(left, nl.add, right, nl.int32)
