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
    bits = x_sb.view(nl.uint16)
    if x_sb.dtype == nl.float32:
        bits = bits[:, 1 : bits.shape[1] : 2]
    nisa.scalar_tensor_tensor(
        dst=bits, data=size_sb, op0=nl.less_equal, operand0=LARGEST, op1=nl.multiply, operand1=bits
    )


def magnify(dst: nl.NkiTensor, counts: nl.NkiTensor) -> None:
    """Fit counts of 0, or of 1e-30 and more, for `patch`. `dst` is not float16. On Scalar."""
    nisa.activation(dst=dst, op=nl.copy, data=counts, scale=HUGE)


def patch(dst: nl.NkiTensor, sums: nl.NkiTensor, pos: nl.NkiTensor, neg: nl.NkiTensor) -> None:
    """`dst = sums + inf * (pos > 0) - inf * (neg > 0)`, for counts that are 0 or at least 16.

    A pattern with large weights gives such counts, and `magnify` makes them of any others. `dst` is
    in SBUF and may be `sums`; `sums` and `pos` are not both in PSUM. Two passes on Vector.
    """
    nisa.scalar_tensor_tensor(
        dst=dst, data=pos, op0=nl.multiply, operand0=HUGE, op1=nl.add, operand1=sums
    )
    nisa.scalar_tensor_tensor(
        dst=dst, data=neg, op0=nl.multiply, operand0=-HUGE, op1=nl.add, operand1=dst
    )


def _flag_unless(dst: nl.NkiTensor, x: nl.NkiTensor, holds: object, bound: float) -> None:
    """A comparison with NaN is false, so NaN is beyond every bound."""
    nisa.tensor_scalar(
        dst=dst,
        data=x,
        op0=holds,
        operand0=bound,
        op1=nl.equal,
        operand1=0.0,
        engine=nisa.engine.vector,
    )
