"""A tile of segments of a long axis times a banded matrix, on the Tensor engine.

Blocks of the input are transposed, so that positions lie on partitions. Each is then the stationary
operand of its products, whose results have the segments on partitions again.
"""

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.resize.kernels.planes import last_factors, planes_of, scaled
from nki_vision.families.resize.kernels.records import BlockSum, SegmentProducts, TransposedGroup
from nki_vision.kernels.tiles import view

_GUARD_LEAD = 2  # groups that are transposed ahead, or PSUM would stand idle while they are split


def segment_products(
    y_sb: nl.NkiTensor, x_sb: nl.NkiTensor, tables: list, columns: tuple, work: SegmentProducts
) -> None:
    partitions, blocks, count = x_sb.shape[0], [], len(work.groups)
    lead = 0 if work.split == None else _GUARD_LEAD
    for at in range(count + lead):
        if at < count:
            group = work.groups[at]
            planes = planes_of(_transposed(x_sb, group, work), work.split)
            for start in range(0, len(group.starts) * partitions, partitions):
                block = []
                for plane_sb in planes:
                    block.append(plane_sb[:, start : start + partitions])
                blocks.append(last_factors(block, tables))
        if at >= lead:
            group = work.groups[at - lead]
            for total in group.sums:
                dst = view(y_sb, partitions, total.start, [(work.stride, total.count)])
                scaled(
                    dst, _summed(blocks, columns, total, partitions), work.scale, total.on_vector
                )


def _transposed(x_sb: nl.NkiTensor, group: TransposedGroup, work: SegmentProducts) -> nl.NkiTensor:
    """[segments, positions] becomes [a block's positions, (blocks, segments)]."""
    partitions, count, words = x_sb.shape[0], len(group.starts), max(work.words, 1)
    blocks_sb = nl.ndarray((group.size, count * partitions), dtype=x_sb.dtype, buffer=nl.sbuf)
    pitch = partitions + partitions % 2  # so that 16-bit results start at a whole word of PSUM
    dtype = nl.float32 if work.is_trn1 else x_sb.dtype
    for word in range(words):
        blocks_psum = nl.ndarray((group.size, count * pitch), dtype=dtype, buffer=nl.psum)
        for at in range(count):
            nisa.nc_transpose(
                dst=blocks_psum[:, at * pitch : at * pitch + partitions],
                data=_block(x_sb, group.starts[at], group.size, word, work),
                engine=nisa.engine.tensor,
            )
        dst = blocks_sb
        if work.words > 0:
            dst = blocks_sb.view(nl.uint16)[:, word : count * partitions * words : words]
        src = view(blocks_psum, group.size, 0, [(pitch, count), (1, partitions)])
        scaled(dst, src, 1.0, group.on_vector)
    return blocks_sb


def _block(
    x_sb: nl.NkiTensor, start: int, size: int, word: int, work: SegmentProducts
) -> nl.NkiTensor:
    """trn1 transposes by a matmul, which spreads NaN. But 16 bits as an integer are finite."""
    partitions, words = x_sb.shape[0], work.words
    if words == 0:
        return view(x_sb, partitions, start, [(work.stride, size)])
    pattern = [[x_sb.shape[1] * words, partitions], [work.stride * words, size]]
    bits = x_sb.ap(pattern=pattern, offset=start * words + word, dtype=nl.uint16)
    words_sb = nl.ndarray((partitions, size), dtype=nl.float32, buffer=nl.sbuf)
    nisa.activation(dst=words_sb, op=nl.copy, data=bits)
    return words_sb


def _summed(blocks: list, columns: tuple, total: BlockSum, partitions: int) -> nl.NkiTensor:
    """Each sum has a PSUM tile of its own: sums that share one go wrong on real chips."""
    sum_psum = nl.ndarray((partitions, total.count), dtype=nl.float32, buffer=nl.psum)
    accumulate = False
    for factor in range(len(blocks[0])):
        for term in total.terms:
            block_sb, table_sb = blocks[term.block][factor]
            column = columns[term.matrix]
            moving = table_sb[0 : block_sb.shape[0], column : column + total.count]
            nisa.nc_matmul(dst=sum_psum, stationary=block_sb, moving=moving, accumulate=accumulate)
            accumulate = True
    return sum_psum
