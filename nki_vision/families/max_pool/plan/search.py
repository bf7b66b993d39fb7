"""Choosing a pass's tiling: thin out the combinations of cuts, and estimate the rest together."""

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from itertools import chain, product
from math import prod
from typing import NamedTuple

import numpy as np

from nki_vision.cost import DMA_RUN_NS
from nki_vision.families.max_pool.plan.bands import band_cuts
from nki_vision.families.max_pool.plan.cuts import Cut, Series, cuts, longest_block
from nki_vision.families.max_pool.plan.estimate import Extent, tile_cost
from nki_vision.families.max_pool.plan.packing import pack
from nki_vision.families.max_pool.plan.passes import MaxPass
from nki_vision.hardware import MAX_FREE_STRIDE, PARTITIONS
from nki_vision.planning.estimate import score

# How many block counts to try along each dimension, so that their combinations stay near 10^5.
_EFFORT = {1: 96, 2: 48, 3: 24, 4: 10, 5: 5}
# Blocks go by size in classes of half an octave; the smallest, for small tensors, share the last.
# Estimating this many geometries from each takes about 20 ms.
_SIZE_CLASSES, _GEOMETRIES_PER_CLASS = 12, 1000
_TILE_OVERHEAD = 400  # The starts of a tile's instructions and transfers, as elements of work.


class Geometry(NamedTuple):
    """A grid of equal blocks, its packing, a tile's time, and that of a piece of a transfer."""

    series: tuple[Series, ...]
    along: int
    width: int
    tile_ns: float
    piece_ns: float


class TiledPass(NamedTuple):
    """A pass with its tiles and, by the estimate, the slower core's time and all instructions."""

    job: MaxPass
    geometries: Sequence[Geometry]
    ns: float
    instructions: float


@lru_cache(maxsize=256)
def best_tiling(job: MaxPass) -> list[TiledPass]:
    """The pass and, if it records, its replay on the same tiles. Empty if no window fits."""
    room = min(MAX_FREE_STRIDE, job.chip.sbuf_bytes // job.dtype.itemsize)
    fewest, effort = max(1, job.in_size // room), _EFFORT[len(job.dims)]
    for any_edges in (False, True):
        options = [cuts(d, job.kind.has_masks, room, fewest, effort, any_edges) for d in job.dims]
        if (axis := job.band_axis) is not None:  # A band belongs to one image.
            images = [cuts(dim, True, 1, fewest, 1, False) for dim in job.dims[:axis]]
            options[: axis + 1] = *images, tuple(band_cuts(job.dims[axis].stages[0], room))
        choices = _shortlist(job, options, room) if all(options) else np.empty(0)
        if choices.size and (tiled := _best(job, options, choices)):
            return tiled
    return []


def _shortlist(job: MaxPass, options: Sequence[Sequence[Cut]], room: int) -> np.ndarray:
    """Indices into `options`: for each size of block, the combinations that waste least."""

    def measure(of: Callable[[Cut], float]) -> np.ndarray:
        factors = (np.array([of(cut) for cut in some], np.float32) for some in options)
        return reduce(np.multiply.outer, factors).ravel()

    size = measure(longest_block)
    fitting = np.flatnonzero(size <= room)
    choices = np.array(np.unravel_index(fitting, [len(some) for some in options]))
    geometries = measure(len)[fitting]
    loaded = measure(lambda cut: sum(part.blocks * part.x.held for part in cut))[fitting]
    tiles = measure(lambda cut: sum(part.blocks for part in cut))[fitting] / PARTITIONS
    # Every geometry takes a tile at least, and leaves its last one part empty.
    one_apiece = measure(lambda cut: sum(part.x.held for part in cut))[fitting]
    run = np.ones(len(fitting))
    for dim, some, choice in zip(job.dims, options, choices):
        length = np.array([longest_block(cut) for cut in some])[choice]
        run = np.where(length == dim.length, run * length, length)
    # Short runs slow DMA, which is taken to be half of the work.
    run_ns = run * job.dtype.itemsize / job.chip.dma_engine_bytes_per_ns
    slowing = 1 + DMA_RUN_NS / run_ns / 2
    waste = slowing * np.maximum(loaded / PARTITIONS + one_apiece / 4, one_apiece)
    order = np.argsort(waste + (tiles + geometries) * _TILE_OVERHEAD, kind="stable")
    size_class = np.minimum(2 * np.log2(room / size[fitting]), _SIZE_CLASSES - 1).astype(np.int8)
    kept = []
    for members in (order[size_class[order] == at] for at in range(_SIZE_CLASSES)):
        before = np.cumsum(geometries[members]) - geometries[members]
        kept.append(members[before < _GEOMETRIES_PER_CLASS])
    return choices[:, np.concatenate(kept)]


def _best(job: MaxPass, options: Sequence[Sequence[Cut]], choices: np.ndarray) -> list[TiledPass]:
    """Arrays hold an entry for each geometry of each candidate, from that candidate's `starts`."""
    candidate, picks = np.arange(choices.shape[1]), []  # type: ignore[var-annotated]
    for some, choice in zip(options, choices):
        sizes, chosen = np.array([len(cut) for cut in some]), choice[candidate]
        parent = np.repeat(np.arange(len(candidate)), sizes[chosen])
        ends = np.cumsum(sizes)[chosen] - np.cumsum(sizes[chosen])
        picks = [*(pick[parent] for pick in picks), ends[parent] + np.arange(len(parent))]
        candidate = candidate[parent]
    starts = np.searchsorted(candidate, np.arange(choices.shape[1]))
    extents = list(map(Extent.of, job.dims, (chain(*some) for some in options), picks))
    block_bytes = prod(extent.levels[0] for extent in extents) * job.dtype.itemsize
    grids = np.array([extent.blocks for extent in extents], np.int32)
    packing = pack(grids, block_bytes / job.chip.dma_engine_bytes_per_ns, job.band_axis)
    costs = [tile_cost(part, extents, packing) for part in job.with_replay]

    tiles, tile_ns = packing.tiles, np.array([cost.ns for cost in costs])
    # Cores take turns at the tiles, and one of them is left with an odd one.
    shared = np.add.reduceat(tiles * tile_ns, starts, axis=1) / job.cores
    odd = np.maximum.reduceat(tiles % job.cores * tile_ns, starts, axis=1)
    paired = np.add.reduceat(tiles // job.cores * tile_ns, starts, axis=1)
    ns = np.maximum(shared, paired + odd)
    ns += np.maximum.reduceat([cost.ramp_ns for cost in costs], starts, axis=1)
    instructions = np.add.reduceat([tiles * cost.instructions for cost in costs], starts, axis=1)
    scores = score(ns, instructions).sum(axis=0)
    fits = np.all([cost.fits for cost in costs], axis=0)
    scores[~np.logical_and.reduceat(fits, starts)] = np.inf
    if scores[best := scores.argmin()] == np.inf:
        return []
    chosen = product(*(some[choice] for some, choice in zip(options, choices[:, best])))
    piece_ns = np.min([cost.piece_ns for cost in costs], axis=0)
    figures = packing.along, packing.width, tile_ns.sum(axis=0), piece_ns
    geometries = [
        Geometry(grid, *(figure[at].item() for figure in figures))
        for at, grid in enumerate(chosen, starts[best])
    ]
    geometries.sort(key=lambda geometry: -geometry.tile_ns)
    totals = zip(job.with_replay, ns[:, best].tolist(), instructions[:, best].tolist())
    return [TiledPass(part, geometries, *total) for part, *total in totals]
