"""Copies between an image and a table in scratch, whose rows hold windows or parts of them."""

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.records import Accumulator, ScratchTable
from nki_vision.families.sample.kernels.tiles import (
    BoxTile,
    Span,
    channel_blocks,
    channel_offset,
    is_planar,
    item_pairs,
    spans,
    tiles_of,
    value_pairs,
)
from nki_vision.families.sample.kernels.transfers import (
    Stored,
    load,
    load_values,
    store,
    store_values,
)
from nki_vision.kernels.arithmetic import filled
from nki_vision.kernels.transfers import descriptors
from nki_vision.kernels.views import view


def build_table(image: Stored, table: ScratchTable, static: bool) -> nl.NkiTensor:
    """Fill each row at which a window can start."""
    rows = Stored(nl.ndarray(table.shape, image.hbm.dtype, buffer=nl.private_hbm), table.layout)
    pixels, copies = len(table.lines) * table.width, 0
    for tile in tiles_of(table.tiling, static):
        for block in channel_blocks(table.tiling):
            if tile.transposes != None:  # A row is then a single pixel.
                rows_sb = load_values(tile, image, block, image.hbm.dtype)
            else:
                rows_sb = _load_rows(tile, image, table, block, copies)
                copies += len(table.lines)
            pairs = _row_pairs(tile, table, tile.run, pixels, block.size)
            store(tile, rows, pairs, channel_offset(table.layout, block.start), rows_sb)
    return rows.hbm


def _load_rows(
    tile: BoxTile, image: Stored, table: ScratchTable, block: Span, copies: int
) -> nl.NkiTensor:
    """A strided copy runs at half rate, so the Scalar and Vector engines take turns at them."""
    run, line_size = tile.run + table.width - 1, table.width * block.size
    row_size = len(table.lines) * line_size
    rows_sb = nl.ndarray((tile.partitions, tile.items * row_size), image.hbm.dtype)
    in_line = [[block.size, tile.items], [tile.heads * block.size, table.width], [1, block.size]]
    if is_planar(image.layout):
        in_line = [[1, tile.run], [1, table.width], [run, block.size]]
    pairs = value_pairs(tile, image.layout, run, block.size)
    for line in range(len(table.lines)):
        offset = table.lines[line] * image.layout.strides.position
        offset += channel_offset(image.layout, block.start)
        src = view(load(tile, image, pairs, offset, image.hbm.dtype), in_line)
        dst = view(rows_sb, [[row_size, tile.items], [1, line_size]], line * line_size)
        if (copies + line) % 2 == 0:
            nisa.activation(dst, nl.copy, src)
        else:
            nisa.tensor_copy(dst, src)
    return rows_sb


def zeroed_tables(accumulator: Accumulator, static: bool) -> list:
    shape, partitions, zeros_size = accumulator.table.shape, nl.tile_size.pmax, accumulator.zeros
    zeros_sb = filled(partitions, zeros_size, 0.0, nl.float32)
    length, rest = divmod(shape[0] * shape[1], partitions)
    tables = []
    for _ in range(accumulator.copies):
        table_hbm = nl.ndarray(shape, nl.float32, buffer=nl.private_hbm)
        for part in spans(0, length, zeros_size):
            pattern = [[part.size, partitions], [1, part.size]]
            dst = table_hbm.ap(pattern, offset=part.start * partitions)
            nisa.dma_copy(dst, zeros_sb[:, 0 : part.size], dge_mode=descriptors(static))
        if rest > 0:
            dst = table_hbm.ap([[1, rest], [1, 1]], offset=length * partitions)
            nisa.dma_copy(dst, zeros_sb[0:rest, 0:1], dge_mode=descriptors(static))
        tables.append(table_hbm)
    return tables


def fold_tables(gradient: Stored, tables: list, accumulator: Accumulator, static: bool) -> None:
    """Give each pixel the sum of its entries, in all the rows and tables that hold one.

    Rows whose windows would leave their image are zero, as is a margin before the first image, so
    the edges need no care.
    """
    table = accumulator.table
    for tile in tiles_of(table.tiling, static):
        for block in channel_blocks(table.tiling):
            shape = (tile.partitions, tile.items * block.size)
            sum_sb = nl.ndarray(shape, nl.float32)
            total = None
            for table_hbm in tables:
                rows = Stored(table_hbm, table.layout)
                for line in range(len(table.lines)):
                    for entries in _load_entries(tile, rows, accumulator, line, block):
                        if total != None:
                            nisa.tensor_tensor(sum_sb, total, entries, nl.add)
                        total = entries if total == None else sum_sb
            result_sb = nl.ndarray(shape, gradient.hbm.dtype)
            pairs = item_pairs(tile, gradient.layout, tile.items, block.size)
            nisa.activation(view(result_sb, pairs), nl.copy, total)
            store_values(tile, gradient, block, result_sb)


def _load_entries(
    tile: BoxTile, rows: Stored, accumulator: Accumulator, line: int, block: Span
) -> list:
    """For each pixel of a row's `line`, an `[item, channel]` view of what it adds to the tile."""
    table = accumulator.table
    channels, halo = table.tiling.box.size.channel, table.width - 1
    offset = -(table.lines[line] + halo) * table.layout.strides.position
    in_row = line * table.width * channels + channel_offset(table.layout, block.start)
    if accumulator.whole_rows:
        item, pixel, first = table.shape[1], channels, in_row
        pairs = value_pairs(tile, table.layout, tile.run + halo, item)
    else:
        item, pixel, first = table.width * block.size, block.size, 0
        pairs = _row_pairs(tile, table, tile.run + halo, table.width, block.size)
    rows_sb = load(tile, rows, pairs, offset + in_row - first, nl.float32)
    entries = []
    for x in range(table.width):
        start = first + (halo - x) * tile.heads * item + x * pixel
        entries.append(view(rows_sb, [[item, tile.items], [1, block.size]], start))
    return entries


def _row_pairs(tile: BoxTile, table: ScratchTable, run: int, pixels: int, channels: int) -> list:
    strides = table.layout.strides
    in_row = [[table.tiling.box.size.channel, pixels], [1, channels]]
    return [[strides.position, run], [strides.head, tile.heads]] + in_row
