"""Instructions that allocate their result, a whole 2-D tile, so that formulas read as formulas."""

import nki.isa as nisa
import nki.language as nl

from nki_vision.kernels.views import reduce_last, size_of, view

_QUIET_NAN_BITS = 0x7FC00000
# A float's bits, taken from these, are those of its reciprocal to within an eighth.
_RECIPROCAL_BITS = 0x7EF311C7
_IOTA_STEP_MAX = 32767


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
    """Not for NaN, which a chip may keep or drop."""
    return scalar(data, nl.maximum, float(low), nl.minimum, float(high), data.dtype)


def within(data: nl.NkiTensor, low: float, high: float) -> nl.NkiTensor:
    """1 from `low` to `high`, and 0 elsewhere and for NaN."""
    result = scalar(data, nl.less_equal, high)
    nisa.scalar_tensor_tensor(result, data, nl.greater_equal, low, nl.multiply, result)
    return result


def where(mask: nl.NkiTensor, data: nl.NkiTensor) -> nl.NkiTensor:
    """`data`, with 0 where the mask is 0. A product would keep NaN."""
    result = filled(data.shape[0], data.size // data.shape[0], 0.0, data.dtype)
    nisa.tensor_copy_predicated(result, data, cast(mask, nl.uint8))
    return result


def floor(data: nl.NkiTensor) -> nl.NkiTensor:
    """In float32, of values that int32 holds."""
    nearest_sb = cast(data, nl.int32)
    return pairwise(nearest_sb, nl.subtract, pairwise(nearest_sb, nl.greater, data))


def reciprocal(tile_sb: nl.NkiTensor) -> nl.NkiTensor:
    """Of positive values, by Newton's method, as no instruction divides."""
    bits_sb = cast(tile_sb.view(nl.int32), nl.float32)
    result = scalar(bits_sb, nl.multiply, -1.0, nl.add, float(_RECIPROCAL_BITS), nl.int32)
    result = result.view(nl.float32)
    for _ in range(3):
        factor_sb = scalar(pairwise(tile_sb, nl.multiply, result), nl.multiply, -1.0, nl.add, 2.0)
        result = pairwise(result, nl.multiply, factor_sb)
    return result


def quotient(data: nl.NkiTensor, divisor: nl.NkiTensor, inverse: nl.NkiTensor) -> nl.NkiTensor:
    """By whole numbers, rounded as a division is: a guess of 8 bits leaves an exact remainder."""
    guess_sb = pairwise(data, nl.multiply, inverse, nl.bfloat16)
    remainder_sb = pairwise(data, nl.subtract, pairwise(guess_sb, nl.multiply, divisor))
    return pairwise(guess_sb, nl.add, pairwise(remainder_sb, nl.multiply, inverse))


def reduced(op: object, tile_sb: nl.NkiTensor, length: int, dtype: object) -> nl.NkiTensor:
    """One result for every `length` neighbours."""
    count = tile_sb.shape[1] // length
    result = nl.ndarray((tile_sb.shape[0], count), dtype)
    reduce_last(result, op, tile_sb, [[length, count], [1, length]])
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


def fill_where(dst: nl.NkiTensor, value: float, predicate: nl.NkiTensor) -> None:
    values = constant(dst.shape[0], dst.size // dst.shape[0], value, dst.dtype)
    nisa.tensor_copy_predicated(dst, values, predicate)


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


def exact_counting(partitions: int, pairs: list, offset: int) -> nl.NkiTensor:
    """`counting` in int32, with steps that may be more than the 16 bits of an `iota` hold."""
    small = []
    for pair in pairs:
        small.append([0 if pair[0] > _IOTA_STEP_MAX else pair[0], pair[1]])
    result = counting(partitions, small, offset, nl.int32)
    for at in range(len(pairs)):
        step, count = pairs[at]
        if step > _IOTA_STEP_MAX:
            alone = [[0, size_of(pairs[:at])], [1, count], [0, size_of(pairs[at + 1 :])]]
            result = exact_sum(
                result, exact_product(counting(partitions, alone, 0, nl.int32), step)
            )
    return result
