"""The rows of a matmul job: a few boxes of rows, over the partitions and slots of two tiles."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nki_vision.hardware import PARTITIONS
from nki_vision.plan.common.patterns import balanced, offsets_of, packed_strides
from nki_vision.plan.resize.jobs import Block
from nki_vision.plan.resize.matmul.boxes import Boxes
from nki_vision.plan.resize.moves import bundles


class Piece(NamedTuple):
    """One box of rows: its outputs among the band's, and the slot and taps of each of its parts."""

    start: int
    length: int
    parts: list[tuple[int, Block]]


class Tile(NamedTuple):
    """At most 128 output rows, from `start` among the band's, with their offsets in HBM."""

    start: int
    offsets: np.ndarray
    piece: int


class Band:
    """`sources[s]` holds the offsets of the rows in input slot `s`; `tiles` are the output slots.

    If `flat`, output tiles run on from one box into the next, which fills more partitions.
    """

    def __init__(self, rows: Boxes, table: np.ndarray, flat: bool) -> None:
        src_bases, dst_bases, places, kind_numbers = table
        kinds = list(zip(*np.unravel_index(kind_numbers, [len(cut.counts) for cut in rows.cuts])))
        reads, sources = [], []
        for box, kind in enumerate(kinds):
            offsets = src_bases[box] + rows.src_offsets(kind)
            for number, part in enumerate(rows.parts_of(kind)):
                reads.append((places[box], number, box, part.block))
                sources.append(offsets[part.start : part.start + rows.height])
        order = _fewest_transfers(sources, [read[:3] for read in reads])
        self.sources = [sources[at] for at in order]

        outputs = [base + rows.dst_offsets(kind) for base, kind in zip(dst_bases, kinds)]
        starts = np.cumsum([0, *map(len, outputs)]).tolist()
        self.length = starts[-1]
        self.pieces = [Piece(start, len(each), []) for start, each in zip(starts, outputs)]
        for slot, at in enumerate(order):
            self.pieces[reads[at][2]].parts.append((slot, reads[at][3]))

        tiles, keys = [], []
        for box, offsets in enumerate([np.concatenate(outputs)] if flat else outputs):
            height = balanced(len(offsets), PARTITIONS)
            for at in range(0, len(offsets), height):
                tiles.append(Tile(starts[box] + at, offsets[at : at + height], box))
                keys.append((places[box], at, box))
        self.tiles = [tiles[at] for at in _fewest_transfers([tile.offsets for tile in tiles], keys)]


def _fewest_transfers(slots: Sequence[np.ndarray], keys: Sequence[tuple[int, ...]]) -> list[int]:
    """Slots in their own order, or with the same rows of different planes side by side."""
    orders = list(range(len(slots))), sorted(range(len(slots)), key=keys.__getitem__)
    return min(orders, key=lambda order: len(bundles([slots[at] for at in order])))


def bands(
    rows: Boxes, boxes: int, across_planes: bool, flat: bool
) -> Iterator[tuple[Band, int, int]]:
    """Bands of `boxes` boxes, with their offsets in the input and the output.

    Boxes follow each other down a plane or, if `across_planes`, at one place in every plane.
    """
    cuts = rows.cuts
    per_plane = rows.count // (cuts[0].blocks * cuts[1].blocks)
    radices = packed_strides([len(cut.counts) for cut in cuts])
    table = np.stack(
        [
            offsets_of([cut.in_start * cut.axis.src_stride for cut in cuts]),
            offsets_of([cut.out_start * cut.axis.dst_stride for cut in cuts]),
            np.arange(rows.count) % per_plane,
            offsets_of([cut.kinds * radix for cut, radix in zip(cuts, radices)]),
        ]
    )
    if across_planes:
        table = table[:, np.argsort(table[2], kind="stable")]
    made: dict[bytes, Band] = {}
    for first in range(0, rows.count, boxes):
        mine = table[:, first : first + boxes].copy()
        bases = mine[:3].min(axis=1)
        mine[:3] -= bases[:, None]
        if (key := mine.tobytes()) not in made:
            made[key] = Band(rows, mine, flat)
        yield made[key], int(bases[0]), int(bases[1])
