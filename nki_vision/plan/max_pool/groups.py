"""A tiling written out as the groups that `kernels.max_pool` walks."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from nki_vision.plan.max_pool import estimate, steps
from nki_vision.plan.max_pool.search import Share, Tiling
from nki_vision.plan.max_pool.stages import ceil_div
from nki_vision.plan.max_pool.steps import Pairs, merged, split, strides_of


class Walk(NamedTuple):
    start: int
    loops: Pairs


class Piece(NamedTuple):
    hbm_offset: int
    hbm_pairs: Pairs
    sb_offset: int
    sb_pairs: Pairs


class Transfer(NamedTuple):
    walk: Walk
    size: int
    pieces: tuple[Piece, ...]


class Numbering(NamedTuple):
    iota_pairs: Pairs = ()
    origins_row: int = -1
    origins_walk: Walk = Walk(0, ())


class Group(NamedTuple):
    """`variant` says, forward, that the steps are reductions; backward, that windows overlap."""

    partitions: int
    tiles: tuple[int, int]
    transfers: tuple[Transfer, ...]
    steps: tuple[steps.Rounds, ...] | tuple[steps.Reduce, ...]
    variant: bool
    numbering: Numbering


class _Side(NamedTuple):
    """The blocks in a tensor along one dimension: `moved` of the `held`, after the first `skip`."""

    length: int
    start: int
    step: int
    held: int
    skip: int
    moved: int


def _walk(
    share: Share, sides: Sequence[_Side], strides: Sequence[int], base: int
) -> tuple[Walk, Pairs]:
    """Where the tiles lie in a tensor of these strides, and where a tile's partitions do."""
    origin, box, repeats = share.tiles
    spacing = [side.step * stride for side, stride in zip(sides, strides)]
    start = sum((side.start + side.skip) * stride for side, stride in zip(sides, strides))
    start += base + sum(at * step for at, step in zip(origin, spacing))
    loops = [(step * side, count) for step, side, count in zip(spacing, box, repeats) if count > 1]
    return Walk(start, tuple(reversed(loops))), merged(zip(spacing, box))


def _transfer(
    tiling: Tiling, share: Share, sides: Sequence[_Side], base: int, width: int
) -> Transfer:
    lengths, _, _, held, skips, moved = zip(*sides)
    hbm_strides, sb_strides = strides_of(lengths), strides_of(held)
    walk, partition_pairs = _walk(share, sides, hbm_strides, base)
    duration = estimate.transfer_ns(tiling.job, moved, lengths, width, prod(share.tiles.box))
    count = 1 if tiling.reduces else int(estimate.pieces(duration))
    axis = next((axis for axis, length in enumerate(moved) if length > 1), 0)
    sb_start = sum(skip * stride for skip, stride in zip(skips, sb_strides))
    pieces = []
    for first, length in split(0, moved[axis], ceil_div(moved[axis], count)):
        part = (*moved[:axis], length, *moved[axis + 1 :])
        hbm_pairs = (partition_pairs or ((1, 1),)) + (merged(zip(hbm_strides, part)) or ((1, 1),))
        sb_pairs = merged(zip(sb_strides, part)) or ((1, 1),)
        offsets = first * hbm_strides[axis], sb_start + first * sb_strides[axis]
        pieces.append(Piece(offsets[0], hbm_pairs, offsets[1], sb_pairs))
    return Transfer(walk, prod(held), tuple(pieces))


def _numbering(
    tiling: Tiling, share: Share, inputs: Sequence[_Side], origins: list[int]
) -> Numbering:
    """How a block numbers its positions. Appends its partitions' origins to the table."""
    strides = [dim.index_stride for dim in tiling.job.dims]
    iota_pairs = merged(zip(strides, (side.held for side in inputs))) or ((0, 1),)
    walk, partition_pairs = _walk(share, inputs, strides, 0)
    if walk.start == 0 and not any(step for step, _ in walk.loops + partition_pairs):
        return Numbering(iota_pairs)
    offsets = np.zeros(1, int)
    for step, count in partition_pairs:
        offsets = np.add.outer(offsets, np.arange(count) * step).ravel()
    origins.extend(offsets.tolist())
    return Numbering(iota_pairs, len(origins) - len(offsets), walk)


def _group(
    tiling: Tiling, share: Share, core: int, bases: tuple[int, int], origins: list[int]
) -> Group:
    job, blocks = tiling.job, [run.block for run in share.runs]
    inputs, outputs, owned = [], [], []
    for dim, (block, _, in_start, out_start, in_step, out_step) in zip(job.dims, share.runs):
        inputs.append(_Side(dim.length, in_start, in_step, block.in_len, 0, block.in_len))
        outputs.append(_Side(dim.out_len, out_start, out_step, block.out_len, 0, block.out_len))
        owned.append(inputs[-1]._replace(skip=block.halo, moved=block.owned))
    partitions, tiles = prod(share.tiles.box), (share.bounds[core], share.bounds[core + 1])
    width = job.dtype.itemsize
    x = _transfer(tiling, share, inputs, bases[0], width)
    if not job.backward:
        y = _transfer(tiling, share, outputs, bases[1], width)
        work = steps.reduces(blocks) if tiling.reduces else steps.rounds(blocks, backward=False)
        numbering = _numbering(tiling, share, inputs, origins) if job.numbers else Numbering()
        return Group(partitions, tiles, (x, y), work, tiling.reduces, numbering)
    dx = _transfer(tiling, share, owned, bases[0], job.dx_bytes)
    if any(block.out_len == 0 for block in blocks):
        return Group(partitions, tiles, (dx, dx, dx), (), False, Numbering())
    dy = _transfer(tiling, share, outputs, bases[1], job.dy_bytes)
    work = steps.rounds(blocks, backward=True)
    return Group(partitions, tiles, (x, dy, dx), work, job.overlaps, Numbering())


def groups(
    tiling: Tiling, core: int, bases: tuple[int, int], origins: list[int]
) -> tuple[Group, ...]:
    """One core's groups. `bases` are where the pass's input and output start in their tensors."""
    mine = [share for share in tiling.shares if share.bounds[core] < share.bounds[core + 1]]
    return tuple(_group(tiling, share, core, bases, origins) for share in mine)
