"""The guard around this family's matmuls: a tile's planes, and the tables that they meet.

Flags are +1.875 for +inf or NaN, and -1.875 for -inf or NaN. The last product's signs are the
largest bfloat16, so a flag overflows the sum in PSUM to the infinity that it stands for, and both
make NaN. A matmul overflows one way only, as a fused multiply-add would hide the NaN.
"""

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.resize.kernels.records import GuardSplit
from nki_vision.kernels.guard import flag_with_signs, largest_bits, tame_on_scalar, tame_on_vector


def planes_of(x_sb: nl.NkiTensor, split: GuardSplit) -> list:
    """A whole 2-D tile as its two planes of flags and, in its place, its finite part.

    With no `split`, the tile is its only plane.
    """
    if split == None:
        return [x_sb]
    length = x_sb.shape[1]
    pos_sb = nl.ndarray(x_sb.shape, dtype=nl.float16, buffer=nl.sbuf)
    neg_sb = nl.ndarray(x_sb.shape, dtype=nl.float16, buffer=nl.sbuf)
    largest_sb = largest_bits(x_sb) if split.vector_share < 1 else None
    # Scalar has the tile's start, so that it need not wait for Vector's own part.
    on_scalar = length - int(split.vector_share * length)
    for start in range(0, length, split.chunk):
        end = min(start + split.chunk, length)
        middle = min(max(on_scalar - on_scalar % 2, start), end) if split.vector_share > 0 else end
        flag_with_signs(pos_sb[:, start:end], neg_sb[:, start:end], x_sb[:, start:end])
        if start < middle:
            tame_on_scalar(x_sb[:, start:middle], largest_sb)
        if middle < end:
            tame_on_vector(x_sb[:, middle:end], nl.uint16 if length % 2 else nl.uint32)
    if split.flags_at > 0:
        return [neg_sb, _stacked(x_sb, pos_sb, split.flags_at)]
    return [pos_sb, neg_sb, x_sb]


def _stacked(x_sb: nl.NkiTensor, pos_sb: nl.NkiTensor, flags_at: int) -> nl.NkiTensor:
    """Both planes in one tile, for one matmul. Vector can write to other partitions."""
    height, length = x_sb.shape
    both_sb = nl.ndarray((flags_at + height, length), dtype=x_sb.dtype, buffer=nl.sbuf)
    if height < flags_at:
        nisa.memset(dst=both_sb, value=0, engine=nisa.engine.gpsimd)
    scaled(both_sb[0:height, :], x_sb, 1.0, on_vector=True)
    scaled(both_sb[flags_at : flags_at + height, :], pos_sb, 1.0, on_vector=True)
    return both_sb


def factors_by_plane(planes: list, tables: list) -> list:
    """For each plane of a product, the (plane, table) pairs that it sums.

    `tables` holds the weights, then where they are positive, then where they are negative.
    """
    flags, by_plane = len(planes) - 1, []
    for at in range(flags):
        by_plane.append([(planes[at], tables[1])])
        if len(tables) == 3:
            by_plane[at].append((planes[1 - at], tables[2]))
    by_plane.append([(planes[flags], tables[0])])
    return by_plane


def last_factors(planes: list, tables: list) -> list:
    """Those of all planes, for one sum. Flags go first, so that no finite term offsets them."""
    factors = []
    for of_plane in factors_by_plane(planes, tables):
        factors.extend(of_plane)
    return factors


def scaled(dst: nl.NkiTensor, src: nl.NkiTensor, scale: float, on_vector: bool) -> None:
    if on_vector:
        nisa.tensor_scalar(
            dst=dst, data=src, op0=nl.multiply, operand0=scale, engine=nisa.engine.vector
        )
    else:
        nisa.activation(dst=dst, op=nl.copy, data=src, scale=scale)
