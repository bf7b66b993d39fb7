"""Resizing a tile on the Tensor engine. Rows lie on partitions, in slots side by side.

A sum of several matmuls has a PSUM tile to itself: real chips lose terms otherwise.
"""

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.resize.kernels.records import BothSides, ColumnBox, RowBank, Rows, SlotBank
from nki_vision.kernels.tiles import pairs, view


def rows_only(
    y_sb: nl.NkiTensor, x_sb: nl.NkiTensor, taps_sb: nl.NkiTensor, columns: tuple, work: Rows
) -> None:
    """The rows alone, with the taps stationary. No column meets another."""
    credit = 0.0
    for bank in work.banks:
        count = len(bank.slots)
        for start in range(0, work.slot_len, work.chunk):
            width = min(work.chunk, work.slot_len - start)
            sums_psum = nl.ndarray((bank.height, count * width), dtype=nl.float32, buffer=nl.psum)
            for slot in range(count):
                accumulate = False
                for part in bank.slots[slot]:
                    column, first = columns[part.matrix], part.slot * work.slot_len + start
                    nisa.nc_matmul(
                        dst=sums_psum[:, slot * width : (slot + 1) * width],
                        stationary=taps_sb[0 : part.height, column : column + bank.height],
                        moving=x_sb[0 : part.height, first : first + width],
                        accumulate=accumulate,
                    )
                    accumulate = True
            pattern = [(work.slot_len, count), (1, width)]
            dst = view(y_sb, bank.height, bank.first_slot * work.slot_len + start, pattern)
            credit = copy_out(dst, sums_psum, work.vector_share, credit)


def both_sides(
    y_sb: nl.NkiTensor, x_sb: nl.NkiTensor, taps_sb: nl.NkiTensor, columns: tuple, work: BothSides
) -> None:
    """Rows and then columns, a box of columns at a time.

    The image is the stationary operand of both products, so each also transposes it.
    """
    credit = 0.0
    for box in work.boxes:
        box_sb = _box_columns(x_sb, work, box)
        shape = (nl.tile_size.pmax, len(box.parts), work.rows)
        transposed_sb = nl.ndarray(shape, dtype=x_sb.dtype, buffer=nl.sbuf)
        for at in range(len(box.parts)):
            part = box.parts[at]
            part_sb = box_sb[:, :, part.start : part.start + part.length]
            for bank in work.row_banks:
                sums_psum = _resized_rows(part_sb, taps_sb, columns, bank)
                dst = transposed_sb[0 : part.length, at, bank.start : bank.start + bank.length]
                credit = copy_out(dst, sums_psum, work.vector_share, credit)
        for bank in work.slot_banks:
            sums_psum = _resized_columns(transposed_sb, taps_sb, columns, box, bank)
            pattern = pairs([[work.dst_len, len(bank.slots)]], box.dst_pattern)
            dst = view(y_sb, bank.height, bank.first_slot * work.dst_len + box.dst_offset, pattern)
            credit = copy_out(dst, sums_psum, work.vector_share, credit)


def copy_out(
    dst: nl.NkiTensor, sums_psum: nl.NkiTensor, vector_share: float, credit: float
) -> float:
    """Empty a PSUM tile. `credit` is how many elements Vector is behind its share; returns it."""
    length = sums_psum.shape[1]
    credit = credit + vector_share * length
    if 2 * credit > length:
        nisa.tensor_copy(dst=dst, src=sums_psum, engine=nisa.engine.vector)
        return credit - length
    nisa.activation(dst=dst, op=nl.copy, data=sums_psum)
    return credit


def _box_columns(x_sb: nl.NkiTensor, work: BothSides, box: ColumnBox) -> nl.NkiTensor:
    """[rows, slots, the box's inputs]. They are packed first if they are not evenly spaced."""
    pattern = pairs([[work.src_len, work.src_slots]], list(box.src_pattern))
    src = view(x_sb, x_sb.shape[0], box.src_offset, pattern)
    if len(box.src_pattern) == 1:
        return src
    shape = (x_sb.shape[0], work.src_slots, src.size // (x_sb.shape[0] * work.src_slots))
    packed_sb = nl.ndarray(shape, dtype=x_sb.dtype, buffer=nl.sbuf)
    nisa.tensor_copy(dst=packed_sb, src=src, engine=nisa.engine.vector)
    return packed_sb


def _resized_rows(
    x_sb: nl.NkiTensor, taps_sb: nl.NkiTensor, columns: tuple, bank: RowBank
) -> nl.NkiTensor:
    """[input rows, slots, columns] becomes [columns, output rows]."""
    sums_psum = nl.ndarray((x_sb.shape[2], bank.length), dtype=nl.float32, buffer=nl.psum)
    start = 0
    for one_sum in bank.sums:
        accumulate = False
        for part in one_sum.parts:
            column = columns[part.matrix]
            nisa.nc_matmul(
                dst=sums_psum[:, start : start + one_sum.length],
                stationary=x_sb[0 : part.height, part.slot, :],
                moving=taps_sb[0 : part.height, column : column + one_sum.length],
                accumulate=accumulate,
            )
            accumulate = True
        start += one_sum.length
    return sums_psum


def _resized_columns(
    x_sb: nl.NkiTensor, taps_sb: nl.NkiTensor, columns: tuple, box: ColumnBox, bank: SlotBank
) -> nl.NkiTensor:
    """[input columns, parts, rows] becomes [rows, (slots, output columns)]."""
    shape = (bank.height, len(bank.slots) * box.width)
    sums_psum = nl.ndarray(shape, dtype=nl.float32, buffer=nl.psum)
    for slot in range(len(bank.slots)):
        rows = bank.slots[slot]
        end = rows.start + rows.step * (bank.height - 1) + 1
        for at in range(len(box.parts)):
            part = box.parts[at]
            column = columns[part.matrix]
            nisa.nc_matmul(
                dst=sums_psum[:, slot * box.width : (slot + 1) * box.width],
                stationary=x_sb[0 : part.length, at, rows.start : end : rows.step],
                moving=taps_sb[0 : part.length, column : column + box.width],
                accumulate=at > 0,
            )
    return sums_psum
