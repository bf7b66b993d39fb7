"""Keeping infinities and NaN out of matmuls, where 0 x inf would spread them to every result.

A tile is split into its finite part and two planes of flags: `pos` for +inf or NaN, and `neg` for
-inf or NaN. The weights meet the finite part, their pattern meets the flags (a negative weight
swaps the two), and the counts of flags put back +inf, -inf, or NaN where there are both.

Nothing here gives NaN to `maximum`, `minimum` or `relu`, or casts it to an integer.
"""

import nki.isa as nisa
import nki.language as nl

LARGEST = 3.4028234663852886e38  # of float32, to which an instruction widens its input
HUGE = 1.7014118346046923e38  # 2 ** 127


def flag(pos: nl.NkiTensor, neg: nl.NkiTensor, x: nl.NkiTensor) -> None:
    """Write 1 or 0 for each element of any view, in SBUF or PSUM. Two passes on Vector."""
    _flag_unless(pos, x, nl.less_equal, LARGEST)
    _flag_unless(neg, x, nl.greater_equal, -LARGEST)


def clear(x_sb: nl.NkiTensor) -> None:
    """Leave the finite part of a 2-D tile, or of a slice of one, in place. `flag` it first.

    The upper 16 bits of each element are multiplied, as an integer, by 1 or 0. What stays of a
    float32 NaN is below 1e-40. One pass on Scalar, and one with two inputs on Vector.
    """
    size_sb = nl.ndarray(x_sb.shape, dtype=x_sb.dtype, buffer=nl.sbuf)
    nisa.activation(dst=size_sb, op=nl.abs, data=x_sb)
    bits = _upper_bits(x_sb, nl.uint16)
    nisa.scalar_tensor_tensor(
        dst=bits, data=size_sb, op0=nl.less_equal, operand0=LARGEST, op1=nl.multiply, operand1=bits
    )


def patch(dst: nl.NkiTensor, sums: nl.NkiTensor, pos: nl.NkiTensor, neg: nl.NkiTensor) -> None:
    """`dst = sums + inf * (pos > 0) - inf * (neg > 0)`, for counts that are 0 or at least 16.

    A pattern with large weights gives such counts. `dst` is in SBUF and may be `sums`; `sums` and
    `pos` are not both in PSUM. Two passes on Vector.
    """
    nisa.scalar_tensor_tensor(
        dst=dst, data=pos, op0=nl.multiply, operand0=HUGE, op1=nl.add, operand1=sums
    )
    nisa.scalar_tensor_tensor(
        dst=dst, data=neg, op0=nl.multiply, operand0=-HUGE, op1=nl.add, operand1=dst
    )


def flag_with_signs(pos: nl.NkiTensor, neg: nl.NkiTensor, x: nl.NkiTensor) -> None:
    """As `flag`, into float16, with 1.875 in `pos` and -1.875 in `neg`.

    Those are the bits of 1 and -1 in bfloat16. Times the largest weight, 1 would not overflow.
    """
    _flag_unless(pos.view(nl.bfloat16), x, nl.less_equal, LARGEST)
    _compare(neg.view(nl.bfloat16), x, nl.greater_equal, -LARGEST, nl.subtract, 1.0)


def largest_bits(x_sb: nl.NkiTensor) -> nl.NkiTensor:
    """For each partition, the upper 16 bits of the largest number of the tile's dtype."""
    largest_sb = nl.ndarray((x_sb.shape[0], 1), dtype=nl.float32, buffer=nl.sbuf)
    bits = 0x7BFF if x_sb.dtype == nl.float16 else 0x7F7F
    nisa.memset(dst=largest_sb, value=float(bits), engine=nisa.engine.gpsimd)
    return largest_sb


def tame_on_scalar(x_sb: nl.NkiTensor, largest_sb: nl.NkiTensor) -> None:
    """As `clear`, on Scalar, but what has no minus sign becomes the largest number.

    Taking the upper bits from `largest_bits` twice restores them. As int16, infinities and NaN of
    one sign go below 0 the first time, and those of the other sign the second.
    """
    signed, unsigned = _upper_bits(x_sb, nl.int16), _upper_bits(x_sb, nl.uint16)
    for _ in range(2):
        nisa.activation(dst=unsigned, op=nl.relu, data=signed, bias=largest_sb, scale=-1.0)


def tame_on_vector(x_sb: nl.NkiTensor, word: object) -> None:
    """As `clear`, on Vector, but what was not finite becomes a number from -4 to 4.

    Its exponent is flipped by the bits of 1, a `word` at a time: uint32 if the slice is whole ones.
    """
    dtype = nl.float32 if x_sb.dtype == nl.float32 else nl.bfloat16
    ones_sb = nl.ndarray(x_sb.shape, dtype=dtype, buffer=nl.sbuf)
    _compare(ones_sb, x_sb, nl.multiply, 0.0, nl.not_equal, 0.0)
    bits = x_sb.view(word)
    nisa.tensor_tensor(
        dst=bits, data1=bits, data2=ones_sb.view(word), op=nl.bitwise_xor, engine=nisa.engine.vector
    )


def _upper_bits(x_sb: nl.NkiTensor, dtype: object) -> nl.NkiTensor:
    bits = x_sb.view(dtype)
    return bits[:, 1 : bits.shape[1] : 2] if x_sb.dtype == nl.float32 else bits


def _flag_unless(dst: nl.NkiTensor, x: nl.NkiTensor, holds: object, bound: float) -> None:
    """A comparison with NaN is false, so NaN is beyond every bound."""
    _compare(dst, x, holds, bound, nl.equal, 0.0)


def _compare(
    dst: nl.NkiTensor, x: nl.NkiTensor, op0: object, first: float, op1: object, second: float
) -> None:
    nisa.tensor_scalar(
        dst=dst,
        data=x,
        op0=op0,
        operand0=first,
        op1=op1,
        operand1=second,
        engine=nisa.engine.vector,
    )
