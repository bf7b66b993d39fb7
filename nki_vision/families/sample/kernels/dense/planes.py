"""A level on chip as `[plane, chunk, head, channel]`, with a chunk's 128 pixels on the partitions.

The planes are the finite part and its two flags. Weights are never negative, so the same matmul
sums the first and counts the others.
"""

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.tiles import BoxTile, Span, spans
from nki_vision.families.sample.kernels.transfers import Stored
from nki_vision.kernels.guard import HUGE, clear, flag, patch
from nki_vision.kernels.views import view

PLANES = 3


def move_pixels(
    image: Stored, pixels: Span, tile: BoxTile, plane_sb: nl.NkiTensor, loads: bool
) -> None:
    """Load or store some pixels of the tile's image: the whole chunks, and then a short one."""
    pmax, layout, strides = nl.tile_size.pmax, image.layout, image.layout.strides
    in_pixel = [[strides.head, tile.heads], [1, tile.tiling.channels]]
    row = tile.heads * tile.tiling.channels
    for part in spans(0, pixels.size, max(1, pixels.size // pmax) * pmax):
        partitions, chunks = min(pmax, part.size), max(1, part.size // pmax)
        pattern = [[strides.position, partitions], [pmax * strides.position, chunks]] + in_pixel
        offset = layout.offset(tile.start.batch, pixels.start + part.start, tile.start.head)
        sbuf = plane_sb[0:partitions, nl.ds(part.start // pmax * row, chunks * row)]
        image.copy(pattern, offset + layout.channel_offset(tile.start.channel), sbuf, loads)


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
