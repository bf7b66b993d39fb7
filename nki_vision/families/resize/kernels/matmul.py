"""Resizing a tile on the Tensor engine. Rows lie on partitions, in slots side by side.

A sum of several matmuls has a PSUM tile to itself: real chips lose terms otherwise.
"""

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.resize.kernels.planes import (
    factors_by_plane,
    last_factors,
    planes_of,
    scaled,
)
from nki_vision.families.resize.kernels.records import (
    ColumnBox,
    RowBank,
    RowProducts,
    SlotBank,
    TwoProducts,
)
from nki_vision.kernels.tiles import pairs, view


def rows_only(
    y_sb: nl.NkiTensor, x_sb: nl.NkiTensor, tables: list, columns: tuple, work: RowProducts
) -> None:
    """The rows alone, with the taps stationary. No column meets another."""
    credit, factors = 0.0, last_factors(planes_of(x_sb, work.split), tables)
    for bank in work.banks:
        for start in range(0, work.slot_len, work.chunk):
            width = min(work.chunk, work.slot_len - start)
            shape = (bank.height, len(bank.slots), width)
            sums_psum = nl.ndarray(shape, dtype=nl.float32, buffer=nl.psum)
            for slot in range(len(bank.slots)):
                accumulate = False
                for factor in factors:
                    plane_sb, table_sb = factor
                    for part in bank.slots[slot]:
                        column, first = columns[part.matrix], part.slot * work.slot_len + start
                        nisa.nc_matmul(
                            dst=sums_psum[:, slot, :],
                            stationary=table_sb[0 : part.height, column : column + bank.height],
                            moving=plane_sb[0 : part.height, first : first + width],
                            accumulate=accumulate,
                        )
                        accumulate = True
            pattern = [(work.slot_len, len(bank.slots)), (1, width)]
            dst = view(y_sb, bank.height, bank.first_slot * work.slot_len + start, pattern)
            credit = _copy_out(dst, sums_psum, 1.0, work.vector_share, credit)


def both_sides(
    y_sb: nl.NkiTensor, x_sb: nl.NkiTensor, tables: list, columns: tuple, work: TwoProducts
) -> None:
    """Rows and then columns, a box of columns at a time.

    The image is the stationary operand of both products, so each also transposes it. Boxes that
    read the same inputs share the first.
    """
    credit, planes, made = 0.0, None, None
    for box in work.boxes:
        if box.src_offset != made:
            slots, offset = [(work.src_len, work.src_slots), box.src_pattern[0]], box.src_offset
            if len(box.src_pattern) > 1:
                packed_sb = _packed(x_sb, work, box)
                planes, reads = (
                    planes_of(packed_sb, work.split),
                    packed_sb.shape[1] // work.src_slots,
                )
                slots, offset = [(reads, work.src_slots), (1, reads)], 0
            elif planes == None:
                planes = planes_of(x_sb, work.split)
            inputs = []
            for plane_sb in planes:
                inputs.append(view(plane_sb, x_sb.shape[0], offset, slots))
            made = box.src_offset
            transposed, credit = _first_product(inputs, tables, columns, work, box, credit)
        factors = last_factors(transposed, tables)
        for bank in work.slot_banks:
            sums_psum = _resized_columns(factors, columns, box, bank)
            pattern = pairs([[work.dst_len, len(bank.slots)]], box.dst_pattern)
            dst = view(y_sb, bank.height, bank.first_slot * work.dst_len + box.dst_offset, pattern)
            credit = _copy_out(dst, sums_psum, work.scale, work.vector_share, credit)


def _first_product(
    inputs: list, tables: list, columns: tuple, work: TwoProducts, box: ColumnBox, credit: float
) -> tuple:
    """A tile of [a box's inputs, parts, output rows] for each plane, and the new `credit`."""
    transposed, by_plane = [], factors_by_plane(inputs, tables)
    for plane in range(len(by_plane)):
        factors = by_plane[plane]
        dtype = nl.bfloat16 if plane < len(by_plane) - 1 else tables[0].dtype
        plane_sb = nl.ndarray((nl.tile_size.pmax, len(box.parts), work.rows), dtype, buffer=nl.sbuf)
        for at in range(len(box.parts)):
            part = box.parts[at]
            for bank in work.row_banks:
                sums_psum = _resized_rows(factors, columns, part.start, part.length, bank)
                dst = plane_sb[0 : part.length, at, bank.start : bank.start + bank.length]
                credit = _copy_out(dst, sums_psum, 1.0, work.vector_share, credit)
        transposed.append(plane_sb)
    return transposed, credit


def _copy_out(
    dst: nl.NkiTensor, sums_psum: nl.NkiTensor, scale: float, vector_share: float, credit: float
) -> float:
    """Empty a PSUM tile. `credit` is how many elements Vector is behind its share; returns it."""
    length = sums_psum.size // sums_psum.shape[0]
    credit = credit + vector_share * length
    on_vector = 2 * credit > length
    scaled(dst, sums_psum, scale, on_vector)
    return credit - length if on_vector else credit


def _packed(x_sb: nl.NkiTensor, work: TwoProducts, box: ColumnBox) -> nl.NkiTensor:
    """A box's inputs in each slot, side by side, as a stationary operand must be evenly spaced."""
    pattern = pairs([[work.src_len, work.src_slots]], list(box.src_pattern))
    src = view(x_sb, x_sb.shape[0], box.src_offset, pattern)
    shape = (x_sb.shape[0], src.size // x_sb.shape[0])
    packed_sb = nl.ndarray(shape, dtype=x_sb.dtype, buffer=nl.sbuf)
    nisa.tensor_copy(dst=packed_sb, src=src, engine=nisa.engine.vector)
    return packed_sb


def _resized_rows(
    factors: list, columns: tuple, first: int, count: int, bank: RowBank
) -> nl.NkiTensor:
    """`count` columns of [input rows, slots, columns] become [columns, output rows]."""
    sums_psum = nl.ndarray((count, bank.length), dtype=nl.float32, buffer=nl.psum)
    start = 0
    for one_sum in bank.sums:
        accumulate = False
        for factor in factors:
            plane_sb, table_sb = factor
            for part in one_sum.parts:
                column = columns[part.matrix]
                nisa.nc_matmul(
                    dst=sums_psum[:, start : start + one_sum.length],
                    stationary=plane_sb[0 : part.height, part.slot, first : first + count],
                    moving=table_sb[0 : part.height, column : column + one_sum.length],
                    accumulate=accumulate,
                )
                accumulate = True
        start += one_sum.length
    return sums_psum


def _resized_columns(factors: list, columns: tuple, box: ColumnBox, bank: SlotBank) -> nl.NkiTensor:
    """[input columns, parts, rows] becomes [rows, (slots, output columns)]."""
    shape = (bank.height, len(bank.slots) * box.width)
    sums_psum = nl.ndarray(shape, dtype=nl.float32, buffer=nl.psum)
    for slot in range(len(bank.slots)):
        rows, accumulate = bank.slots[slot], False
        end = rows.start + rows.step * (bank.height - 1) + 1
        for factor in factors:
            plane_sb, table_sb = factor
            for at in range(len(box.parts)):
                part = box.parts[at]
                column = columns[part.matrix]
                nisa.nc_matmul(
                    dst=sums_psum[:, slot * box.width : (slot + 1) * box.width],
                    stationary=plane_sb[0 : part.length, at, rows.start : end : rows.step],
                    moving=table_sb[0 : part.length, column : column + box.width],
                    accumulate=accumulate,
                )
                accumulate = True
    return sums_psum
