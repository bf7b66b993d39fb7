"""Resizing one axis on the Tensor engine, where an item has too few rows to fill the partitions."""

import nki.isa as nisa
import nki.language as nl

from nki_vision.kernels.common.tiles import view


def folded(
    x_sb: nl.NkiTensor, taps_sb: nl.NkiTensor, taps_at: tuple, work: tuple, dtype: object
) -> nl.NkiTensor:
    """[(block, plane), (item, input)] becomes [row, (tile, output)]; rows are (item, plane)."""
    window, planes, identity, turns, height, out_len, banks = work
    rows = x_sb.shape[1] // window * planes
    turned_sb = _turned(x_sb, taps_sb, taps_at[identity], window, planes, turns)
    tiles = (rows + height - 1) // height
    y_sb = nl.ndarray((height, tiles * out_len), dtype=dtype, buffer=nl.sbuf)
    for tile in range(tiles):
        row_len = min(height, rows - tile * height)
        for bank in banks:
            start, bank_len, products = bank
            sums_psum = nl.ndarray((row_len, bank_len), dtype=nl.float32, buffer=nl.psum)
            for product in products:
                block, taps, at, width = product
                first = block * rows + tile * height
                nisa.nc_matmul(
                    dst=sums_psum[:, at : at + width],
                    stationary=turned_sb[:, first : first + row_len],
                    moving=taps_sb[0:window, taps_at[taps] : taps_at[taps] + width],
                    accumulate=False,
                )
            out = view(y_sb, row_len, tile * out_len + start, [(1, bank_len)])
            nisa.activation(dst=out, op=nl.copy, data=sums_psum)
    return y_sb


def _turned(
    x_sb: nl.NkiTensor, taps_sb: nl.NkiTensor, column: int, window: int, planes: int, turns: tuple
) -> nl.NkiTensor:
    """The tile as [input, (block, item, plane)]. An item at a time, so that none spoils another."""
    lanes = x_sb.shape[0]
    size = x_sb.shape[1] // window * lanes
    turned_sb = nl.ndarray((window, size), dtype=x_sb.dtype, buffer=nl.sbuf)
    for turn in turns:
        first, count, pattern = turn
        sums_psum = nl.ndarray((window, count * lanes), dtype=nl.float32, buffer=nl.psum)
        for item in range(count):
            nisa.nc_matmul(
                dst=sums_psum[:, item * lanes : (item + 1) * lanes],
                stationary=x_sb[:, (first + item) * window : (first + item + 1) * window],
                moving=taps_sb[0:lanes, column : column + lanes],
                accumulate=False,
            )
        out = view(turned_sb, window, first * planes, pattern)
        nisa.activation(dst=out, op=nl.copy, data=sums_psum)
    return turned_sb
