"""Strided patterns that pair the elements of a tile with those of another tensor."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nki_vision.planning.patterns import Pattern, packed_strides


class TileDim(NamedTuple):
    """`length` elements, `stride` apart in the other tensor and `tile_stride` apart in the tile."""

    length: int
    stride: int
    tile_stride: int


SINGLE = TileDim(1, 1, 1)


def merged(dims: Iterable[TileDim]) -> list[TileDim]:
    """The same elements in as few dimensions as possible, but at least one."""
    out: list[TileDim] = []
    for dim in dims:
        if dim.length == 1:
            continue
        if out and out[-1][1:] == (dim.stride * dim.length, dim.tile_stride * dim.length):
            out[-1] = TileDim(out[-1].length * dim.length, dim.stride, dim.tile_stride)
        else:
            out.append(dim)
    return out or [SINGLE]


def box(lengths: Sequence[int], strides: Sequence[int]) -> list[TileDim]:
    """A box that is packed in the tile."""
    return merged(map(TileDim, lengths, strides, packed_strides(lengths)))


def unrolled(dims: Sequence[TileDim]) -> list[tuple[int, int]]:
    """Both offsets of every element of `dims`, for instructions that cannot hold them."""
    offsets = [(0, 0)]
    for length, stride, tile_stride in dims:
        offsets = [
            (a + at * stride, b + at * tile_stride) for a, b in offsets for at in range(length)
        ]
    return offsets


def pattern(dims: Iterable[TileDim]) -> Pattern:
    return tuple((dim.stride, dim.length) for dim in dims)


def tile_pattern(dims: Iterable[TileDim]) -> Pattern:
    return tuple((dim.tile_stride, dim.length) for dim in dims)
