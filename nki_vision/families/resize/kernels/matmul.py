"""Resizing a tile on the Tensor engine, which sums over partitions.

A tile whose data is the stationary operand comes out transposed.
"""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.resize.kernels.planes import (
    factors_by_plane,
    last_factors,
    planes_of,
    scaled,
)
from nki_vision.families.resize.kernels.records import (
    ColumnWindow,
    Products,
    ProductTerm,
    TransposedGroup,
)
from nki_vision.kernels.views import dtype_named, planned_view, size_of

_GUARD_LEAD = 2  # groups that are transposed ahead, or PSUM would stand idle while they are split


@dataclass
class TensorStage(nl.NKIObject):
    """One run of `work`. `credit` is how many elements Vector is behind its share of PSUM."""

    work: Products
    tables: list
    columns: tuple
    taps_move: bool
    credit: float

    def fill(self, dst_sb: nl.NkiTensor, banks: tuple, tiles: list, scale: float) -> None:
        """Each of the `tiles` is a list of the (plane, table) pairs that a term sums over."""
        for bank in banks:
            width, done = size_of(bank.pattern), 0
            sums_psum = nl.ndarray((bank.height, width), dtype=nl.float32, buffer=nl.psum)
            for factor in range(len(tiles[0])):
                for term in bank.terms:
                    data, taps = self.operands(tiles[term.tile][factor], term, bank.height)
                    nisa.nc_matmul(
                        dst=sums_psum[:, done % width : done % width + term.width],
                        stationary=data if self.taps_move else taps,
                        moving=taps if self.taps_move else data,
                        accumulate=done >= width,
                    )
                    done += term.width
            self.copy_out(
                planned_view(dst_sb, bank.height, bank.offset, bank.pattern), sums_psum, scale
            )

    def operands(self, factor: tuple, term: ProductTerm, bank_height: int) -> tuple:
        plane_sb, table_sb = factor
        split, column = self.work.split, self.columns[term.matrix]
        height = plane_sb.shape[0] if split != None and split.flags_at > 0 else term.height
        data_len = bank_height if self.taps_move else term.width
        taps_len = term.width if self.taps_move else bank_height
        data = planned_view(plane_sb, height, term.offset, [(term.step, data_len)])
        return data, table_sb[0:height, column : column + taps_len]

    def copy_out(self, dst: nl.NkiTensor, src_psum: nl.NkiTensor, scale: float) -> None:
        length = src_psum.size // src_psum.shape[0]
        self.credit = self.credit + self.work.vector_share * length
        on_vector = 2 * self.credit > length
        scaled(dst, src_psum, scale, on_vector)
        if on_vector:
            self.credit = self.credit - length


def rows_only(y_sb: nl.NkiTensor, x_sb: nl.NkiTensor, stage: TensorStage) -> None:
    """The rows alone, with the taps stationary. No column meets another."""
    factors = last_factors(planes_of(x_sb, stage.work.split), stage.tables)
    stage.fill(y_sb, stage.work.groups, [factors], stage.work.scale)


def both_sides(y_sb: nl.NkiTensor, x_sb: nl.NkiTensor, stage: TensorStage) -> None:
    """Rows and then columns, a window of columns at a time. The second product transposes back."""
    work, planes = stage.work, None
    for window in work.groups:
        if len(window.packing) > 0:
            planes = planes_of(_packed(x_sb, window), work.split)
        elif planes == None:
            planes = planes_of(x_sb, work.split)
        between: list = []
        for factors in factors_by_plane(planes, stage.tables):
            dtype = nl.bfloat16 if len(between) < len(planes) - 1 else x_sb.dtype
            between.append(nl.ndarray((nl.tile_size.pmax, window.length), dtype, buffer=nl.sbuf))
            stage.fill(between[-1], window.row_banks, [factors], 1.0)
        stage.fill(y_sb, window.banks, [last_factors(between, stage.tables)], work.scale)


def _packed(x_sb: nl.NkiTensor, window: ColumnWindow) -> nl.NkiTensor:
    """A stationary operand must be evenly spaced."""
    partitions, pattern = x_sb.shape[0], list(window.packing)
    packed_sb = nl.ndarray((partitions, size_of(pattern)), dtype=x_sb.dtype, buffer=nl.sbuf)
    src = planned_view(x_sb, partitions, window.offset, pattern)
    nisa.tensor_copy(dst=packed_sb, src=src, engine=nisa.engine.vector)
    return packed_sb


def along_segments(y_sb: nl.NkiTensor, x_sb: nl.NkiTensor, stage: TensorStage) -> None:
    """The free axis alone. Blocks of it are transposed, and their products transpose them back."""
    work, tiles = stage.work, []
    lead = 0 if work.split == None else _GUARD_LEAD
    for at in range(len(work.groups) + lead):
        if at < len(work.groups):
            planes = planes_of(_transposed(x_sb, work.groups[at], stage), work.split)
            tiles.append(last_factors(planes, stage.tables))
        if at >= lead:
            stage.fill(y_sb, work.groups[at - lead].banks, tiles, work.scale)


def _transposed(x_sb: nl.NkiTensor, group: TransposedGroup, stage: TensorStage) -> nl.NkiTensor:
    """[segments, positions] becomes [a block's positions, (blocks, segments)]."""
    partitions, count, words = x_sb.shape[0], len(group.starts), max(group.words, 1)
    blocks_sb = nl.ndarray((group.size, count * partitions), dtype=x_sb.dtype, buffer=nl.sbuf)
    pitch = partitions + partitions % 2  # so that 16-bit results start at a whole word of PSUM
    dtype = dtype_named(group.psum_dtype)
    for word in range(words):
        blocks_psum = nl.ndarray((group.size, count * pitch), dtype=dtype, buffer=nl.psum)
        for at in range(count):
            nisa.nc_transpose(
                dst=blocks_psum[:, at * pitch : at * pitch + partitions],
                data=_block(x_sb, group.starts[at], word, group),
                engine=nisa.engine.tensor,
            )
        dst = blocks_sb
        if group.words > 0:
            dst = blocks_sb.view(nl.uint16)[:, word : count * partitions * words : words]
        stage.copy_out(
            dst, planned_view(blocks_psum, group.size, 0, [(pitch, count), (1, partitions)]), 1.0
        )
    return blocks_sb


def _block(x_sb: nl.NkiTensor, start: int, word: int, group: TransposedGroup) -> nl.NkiTensor:
    """trn1 transposes by a matmul, which spreads NaN. But 16 bits as an integer are finite."""
    partitions, words = x_sb.shape[0], group.words
    if words == 0:
        return planned_view(x_sb, partitions, start, [(group.stride, group.size)])
    pattern = [[x_sb.shape[1] * words, partitions], [group.stride * words, group.size]]
    bits = x_sb.ap(pattern=pattern, offset=start * words + word, dtype=nl.uint16)
    words_sb = nl.ndarray((partitions, group.size), dtype=nl.float32, buffer=nl.sbuf)
    nisa.activation(dst=words_sb, op=nl.copy, data=bits)
    return words_sb
