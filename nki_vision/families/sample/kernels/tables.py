"""Copies between an image and a table in scratch, whose rows hold windows or parts of them."""

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.records import Accumulator, SampleProgram, ScratchTable
from nki_vision.families.sample.kernels.tiles import BoxTile, Span, spans, tiles_of
from nki_vision.families.sample.kernels.transfers import Stored
from nki_vision.kernels.arithmetic import filled, like
from nki_vision.kernels.views import view


def build_table(image: Stored, table: ScratchTable) -> nl.NkiTensor:
    """Fill each row at which a window can start."""
    table_hbm = nl.ndarray(table.shape, image.hbm.dtype, buffer=nl.private_hbm)
    rows, copies = Stored(table_hbm, table.layout, image.program), 0
    for tile in tiles_of(table.tiling):
        for block in table.tiling.channel_blocks():
            if table.tiling.transposes:  # A row is then a single pixel.
                rows_sb = image.load_values(tile, block, table_hbm.dtype)
            else:
                rows_sb = _load_rows(tile, image, table, block, copies)
                copies += len(table.lines)
            pairs = table.row_pairs(tile, 0, len(table.lines), block.size)
            rows.move(tile, pairs, table.layout.channel_offset(block.start), rows_sb, False)
    return table_hbm


def _load_rows(
    tile: BoxTile, image: Stored, table: ScratchTable, block: Span, copies: int
) -> nl.NkiTensor:
    """A strided copy runs at half rate, so the Scalar and Vector engines take turns at them."""
    layout, halo, line_size = image.layout, table.width - 1, table.width * block.size
    row_size = len(table.lines) * line_size
    rows_sb = nl.ndarray((tile.partitions, tile.items * row_size), image.hbm.dtype)
    in_line = [[block.size, tile.items], [tile.heads * block.size, table.width], [1, block.size]]
    if layout.is_planar():
        in_line = [[1, tile.run], [1, table.width], [tile.run + halo, block.size]]
    pairs = tile.value_pairs(layout, block.size, halo)
    for line in range(len(table.lines)):
        offset = table.lines[line] * layout.strides.position + layout.channel_offset(block.start)
        src = view(image.load(tile, pairs, offset, rows_sb.dtype), in_line)
        dst = view(rows_sb, [[row_size, tile.items], [1, line_size]], line * line_size)
        if (copies + line) % 2 == 0:
            nisa.activation(dst, nl.copy, src)
        else:
            nisa.tensor_copy(dst, src)
    return rows_sb


def zeroed_tables(accumulator: Accumulator, program: SampleProgram) -> list:
    table, pmax, tables = accumulator.table, nl.tile_size.pmax, []
    zeros_sb = filled(pmax, accumulator.zeros, 0.0, nl.float32)
    length, rest = divmod(table.shape[0] * table.shape[1], pmax)
    for _ in range(accumulator.copies):
        table_hbm = nl.ndarray(table.shape, nl.float32, buffer=nl.private_hbm)
        rows = Stored(table_hbm, table.layout, program)
        for part in spans(0, length, accumulator.zeros):
            pattern = [[part.size, pmax], [1, part.size]]
            rows.copy(pattern, part.start * pmax, zeros_sb[:, 0 : part.size], False)
        if rest > 0:
            rows.copy([[1, rest]], length * pmax, zeros_sb[0:rest, 0:1], False)
        tables.append(rows)
    return tables


def fold_tables(gradient: Stored, tables: list, accumulator: Accumulator) -> None:
    """Give each pixel the sum of its entries, in all the rows and tables that hold one.

    Rows whose windows would leave their image are zero, as is a margin before the first image, so
    the edges need no care.
    """
    table = accumulator.table
    for tile in tiles_of(table.tiling):
        for block in table.tiling.channel_blocks():
            sum_sb, total = nl.ndarray((tile.partitions, tile.items * block.size), nl.float32), None
            for rows in tables:
                for line in range(len(table.lines)):
                    for entries in _load_entries(tile, rows, accumulator, line, block):
                        if total != None:
                            nisa.tensor_tensor(sum_sb, total, entries, nl.add)
                        total = entries if total == None else sum_sb
            result_sb = like(sum_sb, gradient.hbm.dtype)
            pairs = tile.item_pairs(gradient.layout, tile.items, block.size)
            nisa.activation(view(result_sb, pairs), nl.copy, total)
            gradient.store_values(tile, block, result_sb)


def _load_entries(
    tile: BoxTile, rows: Stored, accumulator: Accumulator, line: int, block: Span
) -> list:
    """For each pixel of a row's `line`, an `[item, channel]` view of what it adds to the tile."""
    table, halo, entries = accumulator.table, accumulator.table.width - 1, []
    offset = -(table.lines[line] + halo) * table.layout.strides.position
    in_row = line * table.width * table.channels + table.layout.channel_offset(block.start)
    if accumulator.whole_rows:
        item, pixel, first = table.shape[1], table.channels, in_row
        pairs = tile.value_pairs(table.layout, item, halo)
    else:
        item, pixel, first = table.width * block.size, block.size, 0
        pairs = table.row_pairs(tile, halo, 1, block.size)
    rows_sb = rows.load(tile, pairs, offset + in_row - first, nl.float32)
    for x in range(table.width):
        start = first + (halo - x) * tile.heads * item + x * pixel
        entries.append(view(rows_sb, [[item, tile.items], [1, block.size]], start))
    return entries
