"""A tiling written out as the groups that `kernels.max_pool` walks."""

from collections.abc import Sequence
from functools import partial
from math import prod
from operator import mul
from typing import NamedTuple

import numpy as np

from nki_vision.plan.common import records
from nki_vision.plan.common.patterns import (
    Pattern,
    ceil_div,
    merged_pairs,
    offsets_of,
    packed_strides,
)
from nki_vision.plan.common.transfers import split
from nki_vision.plan.max_pool import estimate
from nki_vision.plan.max_pool.job import Kind
from nki_vision.plan.max_pool.search import Share, Tiling
from nki_vision.plan.max_pool.steps import Reduce, Rounds, reduces, rounds, slabs, stages_of


class Walk(NamedTuple):
    start: int
    loops: Pattern


class Transfer(NamedTuple):
    walk: Walk
    size: int
    pieces: tuple[records.transfers.Transfer, ...]


class Numbering(NamedTuple):
    iota_pairs: Pattern = ()
    origins_row: int = -1
    origins_walk: Walk = Walk(0, ())


class Group(NamedTuple):
    """Tiles `range(*tiles)` of one geometry.

    `transfers` move the pass's input, its output and, backward, the input's gradient. `extra`
    depends on the pass: whether the steps are reductions, how to number positions, or for each
    step the transfers of its heats.
    """

    partitions: int
    tiles: tuple[int, int]
    transfers: tuple[Transfer, ...]
    steps: tuple[Rounds, ...] | tuple[Reduce, ...]
    extra: bool | Numbering | tuple[tuple[Transfer, ...], ...]


class _Side(NamedTuple):
    """The blocks in a tensor along one dimension: `moved` of the `held`, after the first `skip`."""

    length: int
    start: int
    step: int
    held: int
    skip: int
    moved: int


def _walk(share: Share, sides: Sequence[_Side], strides: Sequence[int]) -> tuple[Walk, Pattern]:
    """Where the tiles lie in a tensor of these strides, and where a tile's partitions do."""
    origin, box, repeats = share.tiles
    spacing = [side.step * stride for side, stride in zip(sides, strides)]
    start = sum((side.start + side.skip) * stride for side, stride in zip(sides, strides))
    start += sum(at * step for at, step in zip(origin, spacing))
    loops = [(step * side, count) for step, side, count in zip(spacing, box, repeats) if count > 1]
    return Walk(start, tuple(reversed(loops))), merged_pairs(zip(spacing, box))


def _transfer(tiling: Tiling, share: Share, sides: Sequence[_Side], width: int) -> Transfer:
    lengths, _, _, held, skips, moved = zip(*sides)
    hbm_strides, sb_strides = packed_strides(lengths), packed_strides(held)
    walk, partition_pairs = _walk(share, sides, hbm_strides)
    duration = estimate.transfer_ns(tiling.job, moved, lengths, width, prod(share.tiles.box))
    count = 1 if tiling.reduces else int(estimate.pieces(duration))
    pieces: list[records.transfers.Transfer] = []
    # A little slack keeps a count that does not divide the rows from doubling the pieces.
    for slab in slabs(moved, ceil_div(prod(moved) * 5, count * 4) if count > 1 else prod(moved)):
        starts, part = zip(*slab)
        sb_offset = sum((skip + at) * stride for skip, at, stride in zip(skips, starts, sb_strides))
        hbm_offset = sum(map(mul, starts, hbm_strides))
        hbm_pairs, sb_pairs = tuple(zip(hbm_strides, part)), tuple(zip(sb_strides, part))
        pieces += split(partition_pairs, hbm_offset, hbm_pairs, sb_offset, sb_pairs)
    return Transfer(walk, prod(held), tuple(pieces))


def _numbering(
    tiling: Tiling, share: Share, inputs: Sequence[_Side], origins: list[int]
) -> Numbering:
    """How a block numbers its positions. Appends its partitions' origins to the table."""
    strides = [dim.index_stride for dim in tiling.job.dims]
    iota_pairs = merged_pairs(zip(strides, (side.held for side in inputs))) or ((0, 1),)
    walk, partition_pairs = _walk(share, inputs, strides)
    if walk.start == 0 and not any(step for step, _ in walk.loops + partition_pairs):
        return Numbering(iota_pairs)
    offsets = offsets_of([np.arange(count) * step for step, count in partition_pairs])
    origins.extend(offsets.tolist())
    return Numbering(iota_pairs, len(origins) - len(offsets), walk)


def _heat_transfers(
    tiling: Tiling, share: Share, inputs: Sequence[_Side], work: Sequence[Rounds]
) -> tuple[tuple[Transfer, ...], ...]:
    """In scratch the heats lie one after another, each shaped like its stage's output."""
    sides, start, transfers = list(inputs), 0, []
    for (axis, stage, _, _), step in zip(stages_of([run.block for run in share.runs]), work):
        sides[axis] = _Side(stage.out_len, 0, 0, stage.out_len, 0, stage.out_len)
        heats = []
        for tap in range(1, len(step.taps), 2):
            lanes = min(2, len(step.taps) - tap)
            last = _Side(*(lanes * each for each in sides[-1]))
            heat = _transfer(tiling, share, [*sides[:-1], last], 1)
            heats.append(heat._replace(walk=Walk(start + heat.walk.start, heat.walk.loops)))
            start += prod(side.length for side in sides) * lanes
        transfers.append(tuple(heats))
    return tuple(transfers)


def _group(tiling: Tiling, share: Share, core: int, origins: list[int]) -> Group:
    job, blocks = tiling.job, [run.block for run in share.runs]
    inputs, outputs, owned = [], [], []
    for dim, (block, _, in_start, out_start, in_step, out_step) in zip(job.dims, share.runs):
        inputs.append(_Side(dim.length, in_start, in_step, block.in_len, 0, block.in_len))
        outputs.append(_Side(dim.out_len, out_start, out_step, block.out_len, 0, block.out_len))
        owned.append(inputs[-1]._replace(skip=block.halo, moved=block.owned))
    group = partial(Group, prod(share.tiles.box), (share.bounds[core], share.bounds[core + 1]))
    transfer, width = partial(_transfer, tiling, share), job.dtype.itemsize
    dx = (transfer(owned, job.dx_bytes),) if job.backward else ()
    if any(block.out_len == 0 for block in blocks):
        return group(dx * 3, (), ())
    transfers = transfer(inputs, width), transfer(outputs, job.dy_bytes if dx else width), *dx
    if tiling.reduces:
        return group(transfers, reduces(blocks), True)
    work = rounds(blocks, job.backward)
    if job.saves_heats:
        return group(transfers, work, _heat_transfers(tiling, share, inputs, work))
    if job.kind is Kind.INDICES:
        numbering = _numbering(tiling, share, inputs, origins) if job.is_first else Numbering()
        return group(transfers, work, numbering)
    return group(transfers, work, False)


def groups(tiling: Tiling, core: int, origins: list[int]) -> tuple[Group, ...]:
    """One core's groups. Those that number positions append to the table `origins`."""
    mine = [share for share in tiling.shares if share.bounds[core] < share.bounds[core + 1]]
    return tuple(_group(tiling, share, core, origins) for share in mine)
