"""The DMA transfers that fill a tile from HBM, or empty it."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from nki_vision.hardware import Chip
from nki_vision.plan.common.patterns import Pattern
from nki_vision.plan.resize.dims import SINGLE, Dim, merged, pattern, tile_pattern, unrolled
from nki_vision.plan.resize.estimate import Traffic

_MAX_VIEW_DIMS = 5
_MAX_INDIRECT_DIMS = 2  # free ones, of which the innermost must be contiguous
PLAIN = -1


class Move(NamedTuple):
    """One `dma_copy`. `column` numbers the program's column of partition offsets, or is PLAIN."""

    partitions: int
    hbm_offset: int
    hbm_pattern: Pattern
    sbuf_offset: int
    sbuf_pattern: Pattern
    column: int


def _looped(dims: Sequence[Dim], indirect: bool) -> tuple[Sequence[Dim], Sequence[Dim]]:
    """The dimensions that take a transfer for each element, and those that one transfer holds."""
    if not dims or (indirect and dims[-1][1:] != (1, 1)):
        dims = [*dims, SINGLE]
    most = _MAX_INDIRECT_DIMS if indirect else _MAX_VIEW_DIMS - 1
    repeats = [dim for dim in dims if indirect and dim.tile_stride == 0]
    dims = [dim for dim in dims if dim not in repeats]
    return [*repeats, *dims[:-most]], dims[-most:]


def transfer_ns(
    chip: Chip, partitions: int, dims: Sequence[Dim], itemsize: int, indirect: bool
) -> float:
    loops, dims = _looped(dims, indirect)
    run = dims[-1].length if dims[-1][1:] == (1, 1) else 1
    runs = partitions * prod(dim.length for dim in dims) // run
    return prod(dim.length for dim in loops) * chip.dma_ns(runs, run * itemsize, partitions)


def spacing(offsets: np.ndarray) -> list[tuple[int, int]] | None:
    """`offsets` as one or two (stride, count) pairs, if they are evenly spaced."""
    steps = np.diff(offsets)
    if len(steps) == 0:
        return [(1, 1)]
    if steps.min() < 0:
        return None
    breaks = np.flatnonzero(steps != steps[0])
    if len(breaks) == 0:
        return [(int(steps[0]), len(offsets))]
    group = int(breaks[0]) + 1
    jumps = offsets[group:] - offsets[:-group]
    if len(offsets) % group or (jumps != jumps[0]).any():
        return None
    return [(int(jumps[0]), len(offsets) // group), (int(steps[0]), group)]


def bundles(slots: Sequence[np.ndarray]) -> list[tuple[int, int, int]]:
    """(first slot, slots, stride) for each run of slots that differ by one constant offset."""
    runs: list[tuple[int, int, int]] = []
    shape, start = b"", 0
    for slot, offsets in enumerate(slots):
        previous, step = shape, int(offsets[0]) - start
        shape, start = (offsets - offsets[0]).tobytes(), int(offsets[0])
        if shape == previous and step >= 0 and (runs[-1][1] == 1 or runs[-1][2] == step):
            runs[-1] = (runs[-1][0], runs[-1][1] + 1, step)
        else:
            runs.append((slot, 1, 0))
    return runs


class Mover:
    """Makes the moves of one program, and collects the columns of offsets that they need."""

    def __init__(self, chip: Chip) -> None:
        self.chip = chip
        self.columns: dict[bytes, int] = {}

    def moves(
        self, slots: Sequence[np.ndarray], dims: Sequence[Dim], slot_len: int, itemsize: int
    ) -> tuple[tuple[Move, ...], Traffic]:
        """Transfers, and their time, that pair slot `s` of partition `p` with `slots[s][p]` in HBM.

        Slots are `slot_len` elements apart on chip, and each holds the box `dims`.
        """
        moves, total_ns = [], 0.0
        for first, count, stride in bundles(slots):
            offsets = slots[first]
            free = merged([Dim(count, stride, slot_len), *dims])
            lead, start, index = spacing(offsets), int(offsets.min()), PLAIN
            if lead is None or len(lead) > 1:
                column = (offsets - start).astype(np.int32).tobytes()
                lead = [(1, len(offsets))]
                index = self.columns.setdefault(column, len(self.columns))
            loops, held = _looped(free, index != PLAIN)
            hbm, sbuf = (*lead, *pattern(held)), tile_pattern(held)
            for far, near in unrolled(loops):
                moves.append(
                    Move(len(offsets), start + far, hbm, first * slot_len + near, sbuf, index)
                )
            total_ns += transfer_ns(self.chip, len(offsets), free, itemsize, index != PLAIN)
        return tuple(moves), Traffic(total_ns, len(moves))
