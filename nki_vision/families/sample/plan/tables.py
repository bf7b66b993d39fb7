"""Tables in scratch: those that windows are gathered from, or that gradients are added to."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from math import inf

from nki_vision.families.sample import records, tiles
from nki_vision.families.sample.plan.problem import SampleWork
from nki_vision.families.sample.plan.tilings import TRANSPOSED_CHANNELS_MIN, counted_tiles, tilings
from nki_vision.hardware import MAX_FREE_STRIDE, PARTITIONS, SCATTER_ADD_ROW_BYTES_MIN
from nki_vision.planning.estimate import Usage, total
from nki_vision.planning.patterns import balanced, ceil_div

# A copy's largest tile takes this share of SBUF. Two are live at once, and the next two load.
_TILE_SHARE = 1 / 5
# Fewer channels at a time make longer runs in their planes, and shorter ones in the table.
_CHANNEL_BLOCKS = (256, 128, 64, 32)
# A transposing copy has long runs in any case, and short tiles overlap its three stages.
_TRANSPOSED_RUN = 24
# It takes 1.5 instructions for 32 KiB, so it is for small images, whose planes make short runs,
# and for roi_align, whose time the copy would otherwise double.
_TRANSPOSES_MAX = 1200

TileCost = Callable[[tiles.BoxTile], Usage]


def table_of(
    work: SampleWork, level: records.Level, held: int, is_summed: bool
) -> records.ScratchTable:
    """A pixel's row holds the window that starts there, along the last `held` axes.

    The tiling has only its box yet: the pixels whose sums are folded, or at which windows start.
    """
    axes, start, size = level.axes[len(level.axes) - held :], work.start, work.size
    if rois := work.problem.rois:  # A box may lie in any image.
        start, size = replace(start, batch=0), replace(size, batch=rois.batch)
    steps = (range(0, axis.window * axis.stride, axis.stride) for axis in axes[:-1])
    lines, width = tuple(map(sum, product(*steps))), axes[-1].window if held else 1
    row, span = len(lines) * width * size.channel, lines[-1] + width - 1
    margin, copied = 0, level.pixels - span
    if is_summed:
        row, margin, copied = max(row, SCATTER_ADD_ROW_BYTES_MIN // 4), span, level.pixels
    strides = tiles.Index(level.pixels * size.head * row, size.head * row, row, 1)
    layout = tiles.IndexLayout(strides, replace(start, position=-margin))
    shape = (margin + size.batch * level.pixels) * size.head, row
    box = replace(start, position=0), replace(size, position=copied)
    tiling = tiles.BoxTiling(*box, (), size.channel, False, False)
    return records.ScratchTable(shape, layout, lines, width, size.channel, tiling)


def tiled(
    work: SampleWork,
    table: records.ScratchTable,
    item_bytes: Callable[[int], int],
    tile_cost: TileCost,
    may_transpose: bool,
) -> tuple[records.ScratchTable, Usage]:
    """With the best tiling of its copy, and the cost. DMA bounds that, as the engines keep up.

    `item_bytes` is what an item of so many channels takes in SBUF.
    """
    room, most = int(_TILE_SHARE * work.chip.sbuf_bytes), table.channels
    box, planar = (table.tiling.start, table.tiling.size), work.problem.image.layout.is_planar()
    while most > 1 and table.width * item_bytes(most) > room:
        most = ceil_div(most, 2)
    blocks = {most, *(min(most, block) for block in _CHANNEL_BLOCKS if planar)}
    ways: list[tiles.BoxTiling] = []
    for block in sorted({balanced(table.channels, block) for block in blocks}, reverse=True):
        items = min(room // item_bytes(block), MAX_FREE_STRIDE // block)
        items = max(1, items - (table.width - 1))  # the halo
        ways += tilings(*box, block, items)
        if planar and may_transpose and block >= TRANSPOSED_CHANNELS_MIN:
            items = min(items, room // (4 * PARTITIONS), _TRANSPOSED_RUN)
            ways += tilings(*box, block, items, transposes=True)
    if planar and work.size.head > 1:  # A partition holds planes of one head.
        ways = [tiling for tiling in ways if tiling.across_heads]
    costs = {tiling: over_tiles(tiling, tile_cost) for tiling in ways}
    allowed = inf if work.problem.rois else _TRANSPOSES_MAX
    ways = [way for way in ways if not way.transposes or costs[way].instructions <= allowed]
    best = min(ways, key=lambda tiling: costs[tiling].dma_ns)
    return replace(table, tiling=best), costs[best]


def over_tiles(tiling: tiles.BoxTiling, tile_cost: TileCost) -> Usage:
    blocks = ceil_div(tiling.size.channel, tiling.channels)
    return total(tile_cost(tile).times(number * blocks) for number, tile in counted_tiles(tiling))
