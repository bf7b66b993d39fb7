"""The rows at which windows start. All of it is in exact integers, as a tensor may have more rows
than float32 can count."""

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.records import IndexLayout
from nki_vision.families.sample.kernels.tiles import BoxTile, image_offset, image_stride
from nki_vision.kernels.arithmetic import (
    constant,
    exact_counting,
    exact_product,
    exact_sum,
    pairwise,
    repeated,
    scalar,
)
from nki_vision.kernels.views import merged


def image_numbers(tile: BoxTile) -> nl.NkiTensor:
    """Which of the tile's images each partition holds."""
    partition_sb = nl.ndarray((tile.partitions, 1), nl.float32)
    nisa.iota(partition_sb, [[0, 1]], channel_multiplier=1)
    inner = max(tile.images, tile.chunks)
    # (p + 0.5) / inner - 0.5 rounds to the floor of p / inner, and is never near a tie.
    outer_sb = scalar(partition_sb, nl.multiply, 1 / inner, nl.add, 0.5 / inner - 0.5, nl.int32)
    if tile.images <= tile.chunks:
        return outer_sb
    return pairwise(partition_sb, nl.subtract, exact_product(outer_sb, inner), nl.int32)


def first_pixels(placed: list) -> nl.NkiTensor:
    """Each window's first pixel, counted in row-major order."""
    pixel_sb = placed[-1].start
    for along in placed[:-1]:
        pixel_sb = exact_sum(pixel_sb, exact_product(along.start, along.axis.stride))
    return pixel_sb


def rows_in_hbm(
    tile: BoxTile, images_sb: nl.NkiTensor, pixel_sb: nl.NkiTensor, layout: IndexLayout, row: int
) -> nl.NkiTensor:
    """For a tensor whose rows have `row` elements."""
    rows_sb = rows_in_partition(tile, pixel_sb, layout, row, image_offset(tile, layout) // row)
    if tile.images == 1:
        return rows_sb
    first_sb = exact_product(images_sb, image_stride(tile, layout) // row)
    return exact_sum(rows_sb, repeated(first_sb, pixel_sb.shape[1]))


def rows_of_items(
    items_sb: nl.NkiTensor, pixel_sb: nl.NkiTensor, layout: IndexLayout, row: int
) -> nl.NkiTensor:
    """As `rows_in_hbm`, where each sample names its own item of the batch."""
    partitions, size = pixel_sb.shape
    strides = layout.strides
    margin = constant(partitions, size, -layout.origin.position, nl.int32)
    in_image_sb = exact_product(exact_sum(pixel_sb, margin), strides.position // row)
    return exact_sum(exact_product(items_sb, strides.batch // row), in_image_sb)


def rows_in_partition(
    tile: BoxTile, pixel_sb: nl.NkiTensor, layout: IndexLayout, row: int, first: int
) -> nl.NkiTensor:
    """As if each partition's first image started at row `first`."""
    strides, points = layout.strides, pixel_sb.shape[1] // tile.items
    images, heads = [strides.batch // row, tile.depth], [strides.head // row, tile.heads]
    pairs = merged([images, [0, tile.run], heads, [0, points]])
    starts_sb = exact_counting(tile.partitions, pairs, first)
    return exact_sum(starts_sb, exact_product(pixel_sb, strides.position // row))
