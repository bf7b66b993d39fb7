"""A level on chip as `[plane, chunk, head, channel]`, with a chunk's 128 pixels on the partitions.

The planes are the finite part and its two flags. Weights are never negative, so the same matmul
sums the first and counts the others.
"""

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.records import Level
from nki_vision.families.sample.kernels.tiles import (
    BoxTile,
    Span,
    channel_offset,
    image_offset,
    spans,
)
from nki_vision.kernels.guard import HUGE, clear, flag, patch
from nki_vision.kernels.transfers import descriptors
from nki_vision.kernels.views import merged, view

PLANES = 3


def move_lines(
    image_hbm: nl.NkiTensor,
    plane_sb: nl.NkiTensor,
    level: Level,
    lines: Span,
    tile: BoxTile,
    channels: int,
    loads: bool,
) -> None:
    """Load or store some lines of the tile's image: the whole chunks, and then a short one."""
    pmax, strides, width = nl.tile_size.pmax, level.layout.strides, level.axes[1].size
    first = image_offset(tile, level.layout) + channel_offset(level.layout, tile.start.channel)
    pixels, row = lines.size * width, tile.heads * channels
    for part in spans(0, pixels, max(1, pixels // pmax) * pmax):
        partitions, chunks = min(pmax, part.size), max(1, part.size // pmax)
        pairs = [[pmax * strides.position, chunks], [strides.head, tile.heads], [1, channels]]
        offset = first + (lines.start * width + part.start) * strides.position
        hbm = image_hbm.ap([[strides.position, partitions]] + merged(pairs), offset=offset)
        sbuf = plane_sb[0:partitions, nl.ds(part.start // pmax * row, chunks * row)]
        if loads:
            nisa.dma_copy(sbuf, hbm, dge_mode=descriptors(tile.static))
        else:
            nisa.dma_copy(hbm, sbuf, dge_mode=descriptors(tile.static))


def split_planes(planes_sb: nl.NkiTensor, flag_size: float) -> None:
    """Move what is not finite from the first plane to the others."""
    size = planes_sb.shape[1] // PLANES
    flag(planes_sb[:, size : 2 * size], planes_sb[:, 2 * size : 3 * size], planes_sb[:, 0:size])
    clear(planes_sb[:, 0:size])
    if flag_size != 1:
        flags = planes_sb[:, size : 3 * size]
        nisa.tensor_scalar(flags, flags, nl.multiply, flag_size)


def in_each_plane(planes_sb: nl.NkiTensor, bands: int, at: int, channels: int) -> nl.NkiTensor:
    """The channels of entry number `at`, in a tile that has the planes of so many bands."""
    planes = bands * PLANES
    return view(planes_sb, [[planes_sb.shape[1] // planes, planes], [1, channels]], at * channels)


def joined_planes(
    sums_sb: nl.NkiTensor, bands: int, channels: int, flag_size: float
) -> nl.NkiTensor:
    """`[entry, channel]`, in place, from the first band of `[entry, band, plane, channel]`."""
    size = bands * PLANES * channels
    entries = [size, sums_sb.shape[1] // size]
    if flag_size != HUGE:
        counts = view(sums_sb, [entries, [1, 2 * channels]], channels)
        nisa.tensor_scalar(counts, counts, nl.multiply, HUGE)
    pairs = [entries, [1, channels]]
    sums = view(sums_sb, pairs)
    patch(sums, sums, view(sums_sb, pairs, channels), view(sums_sb, pairs, 2 * channels))
    return sums
