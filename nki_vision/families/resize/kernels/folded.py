"""Resizing one axis on the Tensor engine, where an item has too few rows to fill the partitions."""

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.resize.kernels.matmul import copy_out
from nki_vision.families.resize.kernels.records import Folded
from nki_vision.kernels.tiles import view


def folded(
    y_sb: nl.NkiTensor, x_sb: nl.NkiTensor, taps_sb: nl.NkiTensor, columns: tuple, work: Folded
) -> None:
    """[(block, plane), (item, input)] becomes [row, (slot, output)]; rows are (item, plane)."""
    rows = x_sb.shape[1] // work.window * work.planes
    transposed_sb = _transposed(x_sb, taps_sb, columns[work.identity], work)
    credit = 0.0
    for row in range(0, rows, nl.tile_size.pmax):
        height = min(nl.tile_size.pmax, rows - row)
        for bank in work.banks:
            sums_psum = nl.ndarray((height, bank.length), dtype=nl.float32, buffer=nl.psum)
            start = 0
            for at in range(len(bank.matrices)):
                first = (bank.first_block + at) * rows + row
                column, width = columns[bank.matrices[at]], bank.widths[at]
                nisa.nc_matmul(
                    dst=sums_psum[:, start : start + width],
                    stationary=transposed_sb[:, first : first + height],
                    moving=taps_sb[0 : work.window, column : column + width],
                    accumulate=False,
                )
                start += width
            offset = row // nl.tile_size.pmax * work.out_len + bank.start
            dst = view(y_sb, height, offset, [(1, bank.length)])
            credit = copy_out(dst, sums_psum, work.vector_share, credit)


def _transposed(
    x_sb: nl.NkiTensor, taps_sb: nl.NkiTensor, column: int, work: Folded
) -> nl.NkiTensor:
    """The tile as [input, (block, item, plane)]. An item at a time, so that none spoils another."""
    height, window, planes = x_sb.shape[0], work.window, work.planes
    items, in_a_bank = x_sb.shape[1] // window, nl.tile_size.psum_bank_fmax // height
    transposed_sb = nl.ndarray((window, items * height), dtype=x_sb.dtype, buffer=nl.sbuf)
    for first in range(0, items, in_a_bank):
        count = min(in_a_bank, items - first)
        sums_psum = nl.ndarray((window, count * height), dtype=nl.float32, buffer=nl.psum)
        for item in range(count):
            nisa.nc_matmul(
                dst=sums_psum[:, item * height : (item + 1) * height],
                stationary=x_sb[:, (first + item) * window : (first + item + 1) * window],
                moving=taps_sb[0:height, column : column + height],
                accumulate=False,
            )
        pattern = [(planes, count), (items * planes, height // planes), (1, planes)]
        dst = view(transposed_sb, window, first * planes, pattern)
        nisa.activation(dst=dst, op=nl.copy, data=sums_psum)
    return transposed_sb
