"""Choosing a pass's tiling: estimate many combinations of cuts, then pack the best few."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from nki_vision.cost import DMA_LATENCY_NS
from nki_vision.hardware import MAX_FREE_STRIDE
from nki_vision.plan.common.patterns import ceil_div
from nki_vision.plan.max_pool import estimate, packing
from nki_vision.plan.max_pool.cuts import Cut, Series, cuts
from nki_vision.plan.max_pool.passes import Kind, Pass
from nki_vision.plan.max_pool.shortlist import shortlist

_BLOCK_DIMS = 4  # A view has five, and the partitions take one.
_FINALISTS = 16  # The estimate of the packing is seldom further out than this in rank.
# How many block counts to try along each dimension, so that their combinations stay near 10^5.
_EFFORT = {1: 96, 2: 48, 3: 24, 4: 10, 5: 5}
_NS_PER_INSTRUCTION = 2  # Of two tilings that are about as fast, the shorter compiles sooner.


class TileSet(NamedTuple):
    """Tiles of one geometry. Core `c` runs those from `bounds[c]` to `bounds[c + 1]`."""

    series: tuple[Series, ...]
    tiles: packing.Tiles
    bounds: tuple[int, ...]
    piece_ns: float


class Timing(NamedTuple):
    """What a pass takes by the estimate: its time on the slower core, and all instructions."""

    job: Pass
    ns: float
    instructions: float


class Tiling(NamedTuple):
    """The tiles of a pass and, if it records, of its replay."""

    sets: tuple[TileSet, ...]
    timings: tuple[Timing, ...]

    @property
    def score(self) -> float:
        return sum(each.ns + each.instructions * _NS_PER_INSTRUCTION for each in self.timings)


class _Table(NamedTuple):
    """A row for each geometry of each candidate; a candidate's rows are in `product` order."""

    starts: np.ndarray
    counts: list[np.ndarray]
    extents: list[estimate.Extent]


def _tabulate(job: Pass, options: Sequence[Sequence[Cut]], choices: np.ndarray) -> _Table:
    candidate, picks = np.arange(len(choices)), []  # type: ignore[var-annotated]
    for axis, some in enumerate(options):
        sizes, chosen = np.array([len(cut) for cut in some], int), choices[candidate, axis]
        parent = np.repeat(np.arange(len(candidate)), sizes[chosen])
        within = np.arange(len(parent)) - (np.cumsum(sizes[chosen]) - sizes[chosen])[parent]
        firsts = (np.cumsum(sizes) - sizes)[chosen][parent]
        candidate, picks = candidate[parent], [*(pick[parent] for pick in picks), firsts + within]
    counts, extents = [], []
    for dim, some, pick in zip(job.dims, options, picks):
        rows = []
        for block, count, *_ in (series for cut in some for series in cut):
            lengths = [stage.out_len for stage in block.stages] or [0] * len(dim.stages)
            rows.append([count, block.in_owned, block.in_len, *lengths])
        count, in_owned, *levels = np.array(rows).T[:, pick]
        counts.append(count)
        extents.append(estimate.Extent(in_owned, levels))
    return _Table(np.searchsorted(candidate, np.arange(len(choices))), counts, extents)


def _best(job: Pass, options: Sequence[Sequence[Cut]], choices: np.ndarray) -> Tiling | None:
    starts, counts, extents = _tabulate(job, options, choices)
    tiles, rows = packing.about(counts)
    jobs = [job, job.as_kind(Kind.REPLAY)] if job.method.kind is Kind.RECORD else [job]
    costs = [estimate.tile_cost(each, extents, np.prod(counts, axis=0), rows) for each in jobs]
    tile_ns, ramps = np.array([estimate.times_ns(*each) for each in zip(jobs, costs)]).swapaxes(
        0, 1
    )
    instructions = np.array([tile.instructions for tile in costs])
    fits = sum(each.levels[0] > 1 for each in extents) <= _BLOCK_DIMS
    for tile in costs:
        fits &= (tile.live <= job.method.chip.sbuf_bytes) & (tile.longest <= MAX_FREE_STRIDE)

    ramp = np.maximum.reduceat(ramps, starts, axis=1) + 2 * DMA_LATENCY_NS
    each_ns = tile_ns.sum(axis=0)
    busy = np.maximum(
        np.add.reduceat(tiles * each_ns, starts) / job.cores,
        np.maximum.reduceat(ceil_div(tiles, job.cores) * each_ns, starts),
    )
    penalty = np.add.reduceat(tiles * instructions.sum(axis=0), starts) * _NS_PER_INSTRUCTION
    hoped = np.where(
        np.logical_and.reduceat(fits, starts), busy + ramp.sum(axis=0) + penalty, np.inf
    )
    best = None
    for candidate in np.argsort(hoped, kind="stable")[:_FINALISTS]:
        if hoped[candidate] >= (best.score if best else np.inf):
            break
        chosen = product(*(some[choice] for some, choice in zip(options, choices[candidate])))
        geometries = sorted(enumerate(chosen, starts[candidate]), key=lambda row: -each_ns[row[0]])
        sets, loads, total = [], np.zeros((job.cores, len(jobs))), np.zeros(len(jobs))
        for row, series in geometries:
            for some in packing.pack(tuple(each.count for each in series)):
                # The core with less to do takes an odd tile.
                taken = np.full(job.cores, some.total // job.cores)
                taken[loads.sum(axis=1).argmin()] += some.total % job.cores
                loads += np.outer(taken, tile_ns[:, row])
                total += some.total * instructions[:, row]
                bounds = (0, *np.cumsum(taken).tolist())
                sets.append(TileSet(series, some, bounds, min(t.piece[row] for t in costs)))
        ns = loads.max(axis=0) + ramp[:, candidate]
        tiling = Tiling(tuple(sets), tuple(map(Timing, jobs, ns.tolist(), total.tolist())))
        if best is None or tiling.score < best.score:
            best = tiling
    return best


@lru_cache(maxsize=256)
def best_tiling(job: Pass) -> Tiling | None:
    """The fastest tiling by the estimate, or None if not even one window fits on chip."""
    method, effort = job.method, _EFFORT[len(job.dims)]
    room = min(MAX_FREE_STRIDE, method.chip.sbuf_bytes // method.dtype.itemsize)
    for any_edges in (False, True):
        options = [cuts(dim, method.kind.has_masks, room, effort, any_edges) for dim in job.dims]
        choices = shortlist(job, options, room) if all(options) else np.empty(0)
        if len(choices) and (tiling := _best(job, options, choices)):
            return tiling
    return None
