"""The DMA that fills a tile or empties it, given where each partition's slots lie in HBM.

Evenly spaced partitions move by plain DMA. Others are split into ranges that are, or go by one
indirect transfer, whichever is faster.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nki_vision import cost
from nki_vision.families.resize import records
from nki_vision.families.resize.plan.dims import (
    SINGLE,
    TileDim,
    merged,
    pattern,
    tile_pattern,
    unrolled,
)
from nki_vision.families.resize.plan.problem import Dtype, PassProblem
from nki_vision.families.resize.plan.tables import INDICES, Numbering, TapMatrix
from nki_vision.hardware import Chip
from nki_vision.planning.estimate import Usage, total
from nki_vision.planning.records import transfers as dma
from nki_vision.planning.transfers import price_ranges

_PLAIN_DIMS = 4  # of a view's five; the first steps the partitions
_INDIRECT_DIMS = 2  # of which the innermost is contiguous: no kernel of AWS's uses more


class HbmStrip(NamedTuple):
    """Some partitions of one slot: `offsets` (int32) from `start` in HBM, one for each.

    The strip is repeated along `repeats`, whose tile strides count slots. If the slot is one run,
    only a `part` of it may move.
    """

    first_partition: int
    slot: int
    start: int
    offsets: bytes
    repeats: tuple[TileDim, ...] = ()
    part: range | None = None

    @classmethod
    def at(cls, offsets: np.ndarray, slot: int = 0, first_partition: int = 0) -> "HbmStrip":
        start = int(offsets.min())
        return cls(first_partition, slot, start, (offsets - start).astype(np.int32).tobytes())


def joined(strips: Iterable[HbmStrip]) -> list[HbmStrip]:
    """Strips of one shape that are evenly spaced as one, and then those likewise."""
    strips = sorted(strips, key=lambda strip: strip.first_partition)
    for _ in range(2):
        lines: list[tuple[HbmStrip, TileDim]] = []
        for strip in strips:
            if lines and _shape(strip) == _shape(lines[-1][0]):
                head, line = lines[-1]
                steps = strip.start - head.start, strip.slot - head.slot
                if line.length == 1 and steps[0] >= 0:
                    line = TileDim(1, *steps)
                if steps == (line.length * line.stride, line.length * line.tile_stride):
                    lines[-1] = head, line._replace(length=line.length + 1)
                    continue
            lines.append((strip, SINGLE))
        strips = [
            head._replace(repeats=(line, *head.repeats)) if line.length > 1 else head
            for head, line in lines
        ]
    return strips


def _shape(strip: HbmStrip) -> tuple[Any, ...]:
    return strip.first_partition, strip.offsets, strip.repeats


def strips_of(offsets: np.ndarray) -> list[HbmStrip]:
    """The strips of a tile that has slot `s` of partition `p` at `offsets[p, s]`."""
    steps = np.diff(offsets)
    if steps.size and steps.min() == steps.max() >= 0:
        repeats = (TileDim(offsets.shape[1], int(steps[0, 0]), 1),)
        return [HbmStrip.at(offsets[:, 0])._replace(repeats=repeats)]
    return joined(HbmStrip.at(column, slot) for slot, column in enumerate(offsets.T))


class _Ranges(NamedTuple):
    """Consecutive ranges of partitions, each of which is evenly spaced in HBM."""

    counts: tuple[int, ...]
    starts: tuple[int, ...]
    strides: tuple[int, ...]


@lru_cache(maxsize=1024)
def _ranges(offsets: bytes) -> _Ranges:
    places, at, found = np.frombuffer(offsets, np.int32).tolist(), 0, []
    while at < len(places):
        end, stride = at + 1, max(places[at + 1] - places[at], 0) if at + 1 < len(places) else 0
        while end < len(places) and places[end] - places[end - 1] == stride:
            end += 1
        found.append((end - at, places[at], stride if end - at > 1 else 1))
        at = end
    return _Ranges(*zip(*found))


class _StripRoute(NamedTuple):
    """How a strip moves: a transfer of the dimensions `held` for each element of `looped`."""

    usage: Usage
    is_indirect: bool
    looped: list[TileDim]
    held: list[TileDim]


@lru_cache(maxsize=4096)
def _route(
    chip: Chip, static: bool, counts: tuple[int, ...], every_dim: tuple[TileDim, ...], itemsize: int
) -> _StripRoute:
    dims = merged(every_dim)
    run = dims[-1].length if dims[-1][1:] == (1, 1) else 1

    def routed(looped: list[TileDim], held: list[TileDim], is_indirect: bool) -> _StripRoute:
        runs = prod(dim.length for dim in held) // run
        ranges = (sum(counts),) if is_indirect else counts
        one = price_ranges(chip, ranges, runs, run * itemsize, static)
        if is_indirect:
            one = Usage(max(one.dma_ns, cost.DMA_INDIRECT_ISSUE_NS), instructions=1)
        return _StripRoute(one.times(prod(dim.length for dim in looped)), is_indirect, looped, held)

    plain = routed(dims[:-_PLAIN_DIMS], dims[-_PLAIN_DIMS:], False)
    if len(counts) == 1:
        return plain
    if dims[-1][1:] != (1, 1):
        dims = [*dims, SINGLE]
    indirect = routed(dims[:-_INDIRECT_DIMS], dims[-_INDIRECT_DIMS:], True)
    return min(plain, indirect, key=lambda route: route.usage.dma_ns)


class Transfers:
    """A job's loads, or its stores: `strips` of slots that each hold the box `dims`."""

    def __init__(
        self,
        problem: PassProblem,
        strips: Sequence[HbmStrip],
        dims: Sequence[TileDim],
        dtype: Dtype,
    ) -> None:
        self.strips, self.dtype, self.slot_len = strips, dtype, prod([dim.length for dim in dims])
        self._routes = []
        for strip in strips:
            slots = [TileDim(n, stride, step * self.slot_len) for n, stride, step in strip.repeats]
            moved = (TileDim(len(strip.part), 1, 1),) if strip.part else (*slots, *dims)
            counts = _ranges(strip.offsets).counts
            self._routes.append(_route(problem.chip, problem.static, counts, moved, dtype.itemsize))
        self.usage = total(route.usage for route in self._routes)
        self.is_indirect = any(route.is_indirect for route in self._routes)

    def records(self, number: Numbering) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The plain transfers, and the indirect ones."""
        plain, indirect = [], []
        for strip, route in zip(self.strips, self._routes):
            part_start = strip.part.start if strip.part else 0
            hbm, sbuf = pattern(route.held), tile_pattern(route.held)
            ranges = _ranges(strip.offsets)
            for hbm_offset, sbuf_offset in unrolled(route.looped):
                hbm_offset += part_start + strip.start
                sbuf_offset += part_start + strip.slot * self.slot_len
                if route.is_indirect:
                    ends = number(_column(strip.offsets)), hbm_offset, hbm, sbuf_offset, sbuf
                    indirect.append(records.IndirectTransfer(sum(ranges.counts), *ends))
                    continue
                first = strip.first_partition
                for count, start, stride in zip(*ranges):
                    ends = stride, hbm_offset + start, hbm, sbuf_offset, sbuf
                    plain.append(dma.Transfer(first, count, *ends))
                    first += count
        return tuple(plain), tuple(indirect)


def _column(offsets: bytes) -> TapMatrix:
    return TapMatrix(offsets, 1, INDICES, lambda: [np.frombuffer(offsets, np.int32)[:, None]])
