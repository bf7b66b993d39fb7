"""A tile of segments times a banded matrix, on the Tensor engine.

Blocks of the input are transposed, so that positions lie on partitions. Each is then the stationary
operand of its products, whose results have the segments on partitions again.
"""

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.resize.kernels.periodic.records import Group, Products, Program, Sum
from nki_vision.kernels.tiles import view


def multiply(
    y_sb: nl.NkiTensor,
    x_sb: nl.NkiTensor,
    weights_sb: nl.NkiTensor,
    shifts_sb: nl.NkiTensor,
    products: Products,
    program: Program,
) -> None:
    partitions, dtype = x_sb.shape[0], x_sb.dtype
    if products.words > 0:
        x_sb = _as_words(x_sb, products.words)
    blocks = []
    for group in products.groups:
        blocks_sb = nl.ndarray((group.size, len(group.starts) * partitions), dtype, buffer=nl.sbuf)
        _transpose(blocks_sb, x_sb, group, products, program.is_trn1)
        for at in range(len(group.starts)):
            blocks.append(blocks_sb[:, at * partitions : (at + 1) * partitions])
        for total in group.sums:
            dst = view(y_sb, partitions, total.start, [(products.stride, total.count)])
            if len(total.planes) == 1:
                sum_psum = _summed(blocks, weights_sb, total.planes[0], total.count)
                _evict(dst, sum_psum, products.scale, total.on_vector)
            else:
                _blend(dst, blocks, weights_sb, shifts_sb, total, products.stride, program.inner)


def weigh_by_shifts(planes_sb: nl.NkiTensor, shifts_sb: nl.NkiTensor, inner: int) -> None:
    """After `dy`, write `max(shift, 0) * dy` and `min(shift, 0) * dy`: the adjoint of `_blend`."""
    length = shifts_sb.shape[1] * inner
    shifts, dy_sb = _repeated(shifts_sb, 0, shifts_sb.shape[1], inner), planes_sb[:, 0:length]
    _clipped_product(planes_sb[:, length : 2 * length], shifts, nl.maximum, dy_sb)
    _clipped_product(planes_sb[:, 2 * length : 3 * length], shifts, nl.minimum, dy_sb)


def _as_words(x_sb: nl.NkiTensor, words: int) -> nl.NkiTensor:
    """Each 16 bits as a float32 integer, which is finite.

    trn1 transposes by a matmul, which would carry a NaN from one batch item's partition to all.
    """
    words_sb = nl.ndarray((x_sb.shape[0], x_sb.shape[1] * words), dtype=nl.float32, buffer=nl.sbuf)
    nisa.tensor_copy(dst=words_sb, src=x_sb.view(nl.uint16), engine=nisa.engine.vector)
    return words_sb


def _transpose(
    blocks_sb: nl.NkiTensor, x_sb: nl.NkiTensor, group: Group, products: Products, is_trn1: bool
) -> None:
    partitions, count, words = x_sb.shape[0], len(group.starts), max(products.words, 1)
    pitch = partitions + partitions % 2  # so that 16-bit results start at a whole word of PSUM
    dtype = nl.float32 if is_trn1 else x_sb.dtype
    for word in range(words):
        blocks_psum = nl.ndarray((group.size, count * pitch), dtype=dtype, buffer=nl.psum)
        for at in range(count):
            pattern = [(products.stride * words, group.size)]
            nisa.nc_transpose(
                dst=blocks_psum[:, at * pitch : at * pitch + partitions],
                data=view(x_sb, partitions, group.starts[at] * words + word, pattern),
                engine=nisa.engine.tensor,
            )
        dst = blocks_sb
        if products.words > 0:
            dst = blocks_sb.view(nl.uint16)[:, word : count * partitions * words : words]
        src = view(blocks_psum, group.size, 0, [(pitch, count), (1, partitions)])
        _evict(dst, src, 1.0, group.on_vector)


def _summed(blocks: list, weights_sb: nl.NkiTensor, terms: tuple, count: int) -> nl.NkiTensor:
    """Each sum has a PSUM tile of its own: sums that share one go wrong on real chips."""
    sum_psum = nl.ndarray((blocks[0].shape[1], count), dtype=nl.float32, buffer=nl.psum)
    for at in range(len(terms)):
        block, column = blocks[terms[at].block], terms[at].column
        moving = weights_sb[0 : block.shape[0], column : column + count]
        nisa.nc_matmul(dst=sum_psum, stationary=block, moving=moving, accumulate=at > 0)
    return sum_psum


def _evict(dst: nl.NkiTensor, src_psum: nl.NkiTensor, scale: float, on_vector: bool) -> None:
    if on_vector:
        nisa.tensor_scalar(
            dst=dst, data=src_psum, op0=nl.multiply, operand0=scale, engine=nisa.engine.vector
        )
    else:
        nisa.activation(dst=dst, op=nl.copy, data=src_psum, scale=scale)


def _blend(
    dst: nl.NkiTensor,
    blocks: list,
    weights_sb: nl.NkiTensor,
    shifts_sb: nl.NkiTensor,
    total: Sum,
    stride: int,
    inner: int,
) -> None:
    """Linear interpolation at `shift` from input j, where the planes give x[j] and its two slopes:

    x[j] + max(shift, 0) * (x[j + 1] - x[j]) + min(shift, 0) * (x[j] - x[j - 1])
    """
    count, repeats = total.count, inner // stride
    shifts = _repeated(shifts_sb, total.start // inner, count // repeats, repeats)
    after_sb = nl.ndarray((dst.shape[0], count), dtype=nl.float32, buffer=nl.sbuf)
    before_sb = nl.ndarray((dst.shape[0], count), dtype=nl.float32, buffer=nl.sbuf)
    after_psum = _summed(blocks, weights_sb, total.planes[1], count)
    _clipped_product(after_sb, shifts, nl.maximum, after_psum)
    before_psum = _summed(blocks, weights_sb, total.planes[2], count)
    _clipped_product(before_sb, shifts, nl.minimum, before_psum)
    nisa.tensor_tensor(dst=after_sb, data1=after_sb, data2=before_sb, op=nl.add)
    nearest_psum = _summed(blocks, weights_sb, total.planes[0], count)
    nisa.tensor_tensor(dst=dst, data1=after_sb, data2=nearest_psum, op=nl.add)


def _repeated(shifts_sb: nl.NkiTensor, start: int, count: int, repeats: int) -> nl.NkiTensor:
    pattern = [(1, count), (0, repeats)] if repeats > 1 else [(1, count)]
    return view(shifts_sb, shifts_sb.shape[0], start, pattern)


def _clipped_product(
    dst: nl.NkiTensor, shifts: nl.NkiTensor, clip: object, values: nl.NkiTensor
) -> None:
    nisa.scalar_tensor_tensor(
        dst=dst, data=shifts, op0=clip, operand0=0.0, op1=nl.multiply, operand1=values
    )
