"""The rows of a matmul job: a band of a few boxes, over the partitions and slots of two tiles.

A partition holds `depth` consecutive rows in as many slots, which makes DMA's runs that much
longer. The matrices undo that order, at no cost.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from nki_vision.families.resize.plan.matmul.boxes import BoxGrid
from nki_vision.families.resize.plan.taps.cuts import Kinds, box_dims, locate
from nki_vision.families.resize.plan.transfers import HbmStrip, joined
from nki_vision.hardware import PARTITIONS
from nki_vision.planning.patterns import ceil_div, offsets_of

_INPUT, _OUTPUT = 0, 1


class BandLayout(NamedTuple):
    """How many boxes a band has, and the depths of its input and its output.

    If `flat`, an output slot runs on from one box into the next, which fills more partitions.
    """

    boxes: int
    flat: bool
    in_depth: int
    out_depth: int


class Slot(NamedTuple):
    """Some `rows` of a box, or of a flat band, and their strips from `base` on in HBM."""

    box: int
    base: int
    rows: range
    strips: list[HbmStrip]


def _slots(offsets: np.ndarray, depth: int) -> list[Slot]:
    """Deal rows to slots. Where they do not divide evenly, a last partition has fewer."""
    slots = []
    for start in range(0, len(offsets), depth * PARTITIONS):
        end = min(start + depth * PARTITIONS, len(offsets))
        step = ceil_div(end - start, PARTITIONS)
        full = (end - start) // step
        for first in range(start, start + step):
            own = offsets[first:end:step]
            last = [HbmStrip.at(own[full:], first_partition=full)] if len(own) > full else []
            slots.append(Slot(0, 0, range(first, end, step), [HbmStrip.at(own[:full]), *last]))
    return slots


def _in_order(slots: list[Slot]) -> tuple[list[Slot], list[HbmStrip]]:
    """Slots of one shape side by side, so that they can share a transfer; and those strips."""
    shapes: dict[bytes, int] = {}
    slots = sorted(slots, key=lambda slot: shapes.setdefault(slot.strips[0].offsets, len(shapes)))
    return slots, joined(
        HbmStrip(strip.first_partition, at, slot.base + strip.start, strip.offsets)
        for at, slot in enumerate(slots)
        for strip in slot.strips
    )


class RowBand(NamedTuple):
    """For each box its kinds and output rows; the two tiles' slots, and their strips in HBM."""

    boxes: BoxGrid
    kinds: list[Kinds]
    lengths: list[int]
    inputs: list[Slot]
    sources: list[HbmStrip]
    outputs: list[Slot]
    targets: list[HbmStrip]


class RowBands:
    """Makes the bands of some boxes of rows."""

    def __init__(self, boxes: BoxGrid) -> None:
        self.boxes, self.first, self._offsets = boxes, cache(self._first), cache(self._offsets_of)
        self._slots = cache(lambda kinds, side, depth: _slots(self._offsets(kinds, side), depth))

    def _first(self, layout: BandLayout) -> RowBand:
        return self._band(layout, np.column_stack(locate(self.boxes.cuts, layout.boxes)))

    def every(self, layout: BandLayout) -> Iterator[tuple[bytes, RowBand, int, int]]:
        """Each band with a key to it, and its offsets in the input and the output."""
        places, made = np.column_stack(locate(self.boxes.cuts)), {}
        for first in range(0, self.boxes.count, layout.boxes):
            own = places[first : first + layout.boxes].copy()
            src, dst = bases = own[:, :2].min(axis=0)
            own[:, :2] -= bases
            if (key := own.tobytes()) not in made:
                made[key] = self._band(layout, own)
            yield key, made[key], int(src), int(dst)

    def _offsets_of(self, kinds: Kinds, side: int) -> np.ndarray:
        dims = box_dims(self.boxes.cuts, kinds)[side]
        return offsets_of([np.arange(dim.length) * dim.stride for dim in dims])

    def _band(self, layout: BandLayout, places: np.ndarray) -> RowBand:
        """`places` has a row for each box: its two offsets, and its kinds."""
        kinds, inputs, outputs, offsets = [], [], [], []
        for box, (src, dst, *own) in enumerate(places.tolist()):
            kinds.append(kind := tuple(own))
            offsets.append(dst + self._offsets(kind, _OUTPUT))
            inputs += [Slot(box, src, *s[2:]) for s in self._slots(kind, _INPUT, layout.in_depth)]
            if not layout.flat:
                slots = self._slots(kind, _OUTPUT, layout.out_depth)
                outputs += [Slot(box, dst, *slot[2:]) for slot in slots]
        if layout.flat:
            outputs = _slots(np.concatenate(offsets), layout.out_depth)
        lengths = list(map(len, offsets))
        return RowBand(self.boxes, kinds, lengths, *_in_order(inputs), *_in_order(outputs))
