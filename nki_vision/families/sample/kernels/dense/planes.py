"""A level on chip as `[plane, chunk, head, channel]`, with a chunk's 128 pixels on the partitions.

Under the guard there are three planes: the finite part, and its two flags. Weights are never
negative, so the same matmul sums the first and counts the others.
"""

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.arithmetic import filled
from nki_vision.families.sample.kernels.dense.weights import padded_pixels
from nki_vision.families.sample.kernels.records import Level, SampleProgram
from nki_vision.families.sample.kernels.tiles import (
    BoxTile,
    Span,
    channel_offset,
    image_offset,
    merged,
    spans,
    view,
)
from nki_vision.kernels.guard import clear, flag, patch
from nki_vision.kernels.transfers import descriptors


def plane_count(program: SampleProgram) -> int:
    return 3 if program.guarded else 1


def load_level(
    image_hbm: nl.NkiTensor, level: Level, tile: BoxTile, channels: Span, planes: int
) -> nl.NkiTensor:
    """The level of the tile's image in the first of `planes`, with zeros past its last pixel."""
    pmax = nl.tile_size.pmax
    size = padded_pixels(level) // pmax * tile.heads * channels.size
    level_sb = filled(pmax, planes * size, 0.0, image_hbm.dtype)
    for ends in level_views(image_hbm, level_sb, level, tile, channels):
        nisa.dma_copy(ends[1], ends[0], dge_mode=descriptors(tile.static))
    return level_sb


def level_views(
    image_hbm: nl.NkiTensor, level_sb: nl.NkiTensor, level: Level, tile: BoxTile, channels: Span
) -> list:
    """The whole chunks and then a short one, each as a pair of views: in HBM and on chip."""
    pmax, strides, row = nl.tile_size.pmax, level.layout.strides, tile.heads * channels.size
    pixels, views = level.axes[0].size * level.axes[1].size, []
    first = image_offset(tile, level.layout) + channel_offset(level.layout, channels.start)
    for part in spans(0, pixels, max(1, pixels // pmax) * pmax):
        partitions, chunks = min(pmax, part.size), max(1, part.size // pmax)
        pairs = [[pmax * strides.position, chunks], [strides.head, tile.heads], [1, channels.size]]
        pattern = [[strides.position, partitions]] + merged(pairs)
        in_hbm = image_hbm.ap(pattern, offset=first + part.start * strides.position)
        views.append(
            (in_hbm, level_sb[0:partitions, nl.ds(part.start // pmax * row, chunks * row)])
        )
    return views


def split_planes(planes_sb: nl.NkiTensor, planes: int) -> None:
    """Move what is not finite from the first plane to the others."""
    if planes > 1:
        size = planes_sb.shape[1] // planes
        flag(planes_sb[:, size : 2 * size], planes_sb[:, 2 * size : 3 * size], planes_sb[:, 0:size])
        clear(planes_sb[:, 0:size])


def scale_flags(flags: nl.NkiTensor, scale: float) -> None:
    if scale != 1:
        nisa.tensor_scalar(flags, flags, nl.multiply, scale)


def in_each_plane(planes_sb: nl.NkiTensor, planes: int, at: int, channels: int) -> nl.NkiTensor:
    """The channels of entry number `at`."""
    return view(planes_sb, [[planes_sb.shape[1] // planes, planes], [1, channels]], at * channels)


def joined_planes(sums_sb: nl.NkiTensor, planes: int, channels: int, scale: float) -> nl.NkiTensor:
    """`[entry, channel]`, from float32 sums as `[entry, plane, channel]`, which are overwritten.

    The counts are first multiplied by `scale`, which with that of their flags makes `HUGE`.
    """
    entries = [planes * channels, sums_sb.shape[1] // (planes * channels)]
    pairs = [entries, [1, channels]]
    sums = view(sums_sb, pairs)
    if planes > 1:
        scale_flags(view(sums_sb, [entries, [1, 2 * channels]], channels), scale)
        patch(sums, sums, view(sums_sb, pairs, channels), view(sums_sb, pairs, 2 * channels))
    return sums
