"""Resizing a tile on the Tensor engine. Rows lie on partitions, in slots side by side.

Sums that share a PSUM bank are finished one after another, so a bank has one running sum.
"""

import nki.isa as nisa
import nki.language as nl

from nki_vision.kernels.common.tiles import pairs, view


def both_sides(
    x_sb: nl.NkiTensor, taps_sb: nl.NkiTensor, taps_at: tuple, work: tuple, dtype: object
) -> nl.NkiTensor:
    """Rows and then columns, a box of columns at a time.

    The image is the stationary operand of both products, so each also transposes it.
    """
    slots, src_len, dst_len, part_len, rows, row_banks, boxes, tile_banks, share_psum = work
    x_sb = _widened(x_sb, taps_sb.dtype)
    y_sb = _result(tile_banks, dst_len, dtype)
    for box in boxes:
        src_offset, src_pattern, parts, width, dst_offset, dst_pattern = box
        columns_sb, slot_len, stride = x_sb, src_len, src_pattern[0][0]
        if len(src_pattern) > 1:
            # A stationary operand has one free dimension.
            columns_sb = _packed(x_sb, src_offset, pairs([[src_len, slots]], src_pattern))
            slot_len, src_offset, stride = columns_sb.shape[1] // slots, 0, 1
        turned_sb = nl.ndarray((part_len, len(parts) * rows), dtype=x_sb.dtype, buffer=nl.sbuf)
        for part in range(len(parts)):
            part_view = (src_offset + parts[part][0] * stride, slot_len, stride, part_len)
            for bank in row_banks:
                start, bank_len, products = bank
                sums_psum = _resize_rows(
                    columns_sb, part_view, taps_sb, taps_at, bank_len, products
                )
                turned = turned_sb[:, part * rows + start : part * rows + start + bank_len]
                if share_psum:
                    nisa.tensor_copy(dst=turned, src=sums_psum, engine=nisa.engine.vector)
                else:
                    nisa.activation(dst=turned, op=nl.copy, data=sums_psum)
        for bank in tile_banks:
            slot, height, starts = bank
            sums_psum = _resize_columns(turned_sb, taps_sb, taps_at, parts, width, height, starts)
            pattern = pairs([[dst_len, len(starts)]], dst_pattern)
            out = view(y_sb, height, slot * dst_len + dst_offset, pattern)
            nisa.activation(dst=out, op=nl.copy, data=sums_psum)
    return y_sb


def rows_only(
    x_sb: nl.NkiTensor, taps_sb: nl.NkiTensor, taps_at: tuple, work: tuple, dtype: object
) -> nl.NkiTensor:
    """The rows alone, with the taps stationary. No column meets another."""
    length, chunk, tile_banks = work
    x_sb = _widened(x_sb, taps_sb.dtype)
    y_sb = _result(tile_banks, length, dtype)
    for bank in tile_banks:
        slot, height, tiles = bank
        for start in range(0, length, chunk):
            width = min(chunk, length - start)
            sums_psum = nl.ndarray((height, len(tiles) * width), dtype=nl.float32, buffer=nl.psum)
            for tile in range(len(tiles)):
                for part in range(len(tiles[tile])):
                    source, taps, skip = tiles[tile][part]
                    column, first = taps_at[taps] + skip, source * length + start
                    nisa.nc_matmul(
                        dst=sums_psum[:, tile * width : (tile + 1) * width],
                        stationary=taps_sb[0 : x_sb.shape[0], column : column + height],
                        moving=x_sb[:, first : first + width],
                        accumulate=part > 0,
                    )
            out = view(y_sb, height, slot * length + start, [(length, len(tiles)), (1, width)])
            nisa.activation(dst=out, op=nl.copy, data=sums_psum)
    return y_sb


def _widened(x_sb: nl.NkiTensor, dtype: object) -> nl.NkiTensor:
    """A tile that was loaded as bytes, to spare DMA, in the taps' dtype."""
    if x_sb.dtype == dtype:
        return x_sb
    wide_sb = nl.ndarray(x_sb.shape, dtype=dtype, buffer=nl.sbuf)
    size = x_sb.shape[1]
    half = size // 2
    if half > 0:
        nisa.activation(dst=wide_sb[:, 0:half], op=nl.copy, data=x_sb[:, 0:half])
    nisa.tensor_copy(dst=wide_sb[:, half:size], src=x_sb[:, half:size], engine=nisa.engine.vector)
    return wide_sb


def _result(tile_banks: tuple, slot_len: int, dtype: object) -> nl.NkiTensor:
    slots = tile_banks[-1][0] + len(tile_banks[-1][2])
    return nl.ndarray((nl.tile_size.pmax, slots * slot_len), dtype=dtype, buffer=nl.sbuf)


def _packed(x_sb: nl.NkiTensor, offset: int, pattern: list) -> nl.NkiTensor:
    length = 1
    for pair in pattern:
        length = length * pair[1]
    packed_sb = nl.ndarray((x_sb.shape[0], length), dtype=x_sb.dtype, buffer=nl.sbuf)
    src = view(x_sb, x_sb.shape[0], offset, pattern)
    nisa.tensor_copy(dst=packed_sb, src=src, engine=nisa.engine.vector)
    return packed_sb


def _resize_rows(
    x_sb: nl.NkiTensor,
    part_view: tuple,
    taps_sb: nl.NkiTensor,
    taps_at: tuple,
    bank_len: int,
    products: tuple,
) -> nl.NkiTensor:
    """[input rows, columns] becomes [columns, output rows]."""
    offset, slot_len, stride, part_len = part_view
    height = x_sb.shape[0]
    sums_psum = nl.ndarray((part_len, bank_len), dtype=nl.float32, buffer=nl.psum)
    for product in products:
        slot, taps, at, width, accumulate = product
        nisa.nc_matmul(
            dst=sums_psum[:, at : at + width],
            stationary=view(x_sb, height, slot * slot_len + offset, [(stride, part_len)]),
            moving=taps_sb[0:height, taps_at[taps] : taps_at[taps] + width],
            accumulate=accumulate,
        )
    return sums_psum


def _resize_columns(
    turned_sb: nl.NkiTensor,
    taps_sb: nl.NkiTensor,
    taps_at: tuple,
    parts: tuple,
    width: int,
    height: int,
    starts: tuple,
) -> nl.NkiTensor:
    """[input columns, rows] becomes [rows, output columns], for `height` rows from each start."""
    part_len, rows = turned_sb.shape[0], turned_sb.shape[1] // len(parts)
    sums_psum = nl.ndarray((height, len(starts) * width), dtype=nl.float32, buffer=nl.psum)
    for tile in range(len(starts)):
        for part in range(len(parts)):
            first, column = part * rows + starts[tile], taps_at[parts[part][1]]
            nisa.nc_matmul(
                dst=sums_psum[:, tile * width : (tile + 1) * width],
                stationary=turned_sb[:, first : first + height],
                moving=taps_sb[0:part_len, column : column + width],
                accumulate=part > 0,
            )
    return sums_psum
