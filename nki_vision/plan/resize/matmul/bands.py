"""The rows of a matmul job: a band of a few boxes, over the partitions and slots of two tiles.

A partition holds `depth` consecutive rows in as many slots, which makes DMA's runs that much
longer. The matrices undo that order, at no cost.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from nki_vision.hardware import PARTITIONS
from nki_vision.plan.common.patterns import ceil_div
from nki_vision.plan.resize.matmul.boxes import Boxes
from nki_vision.plan.resize.taps.cuts import Kinds, locate
from nki_vision.plan.resize.transfers import Strip, joined


class Layout(NamedTuple):
    """How many boxes a band has, which ones, and the depths of its input and its output.

    Boxes follow each other down a plane or, if `across_planes`, at one place in every plane. If
    `flat`, an output slot runs on from one box into the next, which fills more partitions.
    """

    boxes: int
    across_planes: bool
    flat: bool
    in_depth: int
    out_depth: int


class Slot(NamedTuple):
    """Some `rows` of a box, or of a flat band, and their strips from `base` on in HBM."""

    box: int
    base: int
    rows: range
    strips: list[Strip]


def _slots(offsets: np.ndarray, depth: int) -> list[Slot]:
    """Deal rows to slots. Where they do not divide evenly, a last partition has fewer."""
    slots = []
    for start in range(0, len(offsets), depth * PARTITIONS):
        end = min(start + depth * PARTITIONS, len(offsets))
        step = ceil_div(end - start, PARTITIONS)
        full = (end - start) // step
        for first in range(start, start + step):
            own = offsets[first:end:step]
            last = [Strip.at(own[full:], first_partition=full)] if len(own) > full else []
            slots.append(Slot(0, 0, range(first, end, step), [Strip.at(own[:full]), *last]))
    return slots


def _in_order(slots: list[Slot]) -> tuple[list[Slot], list[Strip]]:
    """Slots of one shape side by side, so that they can share a transfer; and those strips."""
    shapes: dict[bytes, int] = {}
    slots = sorted(slots, key=lambda slot: shapes.setdefault(slot.strips[0].offsets, len(shapes)))
    return slots, joined(
        Strip(strip.first_partition, at, slot.base + strip.start, strip.offsets)
        for at, slot in enumerate(slots)
        for strip in slot.strips
    )


class Band(NamedTuple):
    """For each box its kinds and output rows; the two tiles' slots, and their strips in HBM."""

    kinds: list[Kinds]
    lengths: list[int]
    inputs: list[Slot]
    sources: list[Strip]
    outputs: list[Slot]
    targets: list[Strip]


class Bands:
    """Makes the bands of some boxes of rows."""

    def __init__(self, boxes: Boxes) -> None:
        self.boxes, dst_offsets = boxes, cache(boxes.dst_offsets)
        self._dst_offsets = dst_offsets
        self._inputs = cache(lambda kinds, depth: _slots(boxes.src_offsets(kinds), depth))
        self._outputs = cache(lambda kinds, depth: _slots(dst_offsets(kinds), depth))
        self._firsts: dict[Layout, Band] = {}

    def first(self, layout: Layout) -> Band:
        if layout not in self._firsts:
            self._firsts[layout] = self._band(layout, self._places(layout, layout.boxes))
        return self._firsts[layout]

    def every(self, layout: Layout) -> Iterator[tuple[bytes, Band, int, int]]:
        """Each band with a key to it, and its offsets in the input and the output."""
        places, made = self._places(layout, self.boxes.count), {}
        for first in range(0, self.boxes.count, layout.boxes):
            own = places[first : first + layout.boxes].copy()
            src, dst = bases = own[:, :2].min(axis=0)
            own[:, :2] -= bases
            if (key := own.tobytes()) not in made:
                made[key] = self._band(layout, own)
            yield key, made[key], int(src), int(dst)

    def _places(self, layout: Layout, count: int) -> np.ndarray:
        """A row for each of the first boxes: its two offsets, and its kinds."""
        cuts = self.boxes.cuts
        shift = 2 * layout.across_planes
        src, dst, kinds = locate([*cuts[shift:], *cuts[:shift]], count)
        return np.column_stack([src, dst, np.roll(kinds, shift, axis=1)])

    def _band(self, layout: Layout, places: np.ndarray) -> Band:
        kinds, inputs, outputs, offsets = [], [], [], []
        for box, (src, dst, *own) in enumerate(places.tolist()):
            kinds.append(tuple(own))
            offsets.append(dst + self._dst_offsets(kinds[-1]))
            inputs += [Slot(box, src, *e[2:]) for e in self._inputs(kinds[-1], layout.in_depth)]
            if not layout.flat:
                outputs += [
                    Slot(box, dst, *e[2:]) for e in self._outputs(kinds[-1], layout.out_depth)
                ]
        if layout.flat:
            outputs = _slots(np.concatenate(offsets), layout.out_depth)
        return Band(kinds, list(map(len, offsets)), *_in_order(inputs), *_in_order(outputs))
