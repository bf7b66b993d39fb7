"""Choosing a pass's tiling: estimate every combination of cuts, then pack the best few."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from nki_vision.hardware import DMA_LATENCY_NS, MAX_FREE_STRIDE, PARTITIONS
from nki_vision.plan.common.patterns import ceil_div
from nki_vision.plan.max_pool import estimate
from nki_vision.plan.max_pool.cuts import Cut, Run, cuts, uncut
from nki_vision.plan.max_pool.estimate import Each
from nki_vision.plan.max_pool.job import Job
from nki_vision.plan.max_pool.packing import Tiles, pack
from nki_vision.plan.max_pool.shortlist import shortlist

_VIEW_PAIRS = 5
_FINALISTS = 12
# How many block counts to try along each dimension, by the number of dimensions.
_EFFORT = {1: 96, 2: 48, 3: 24, 4: 10, 5: 5}
# Of two tilings that are as fast, the shorter compiles sooner.
_NS_PER_INSTRUCTION = 2


class Share(NamedTuple):
    """Tiles of one geometry. Core `c` runs those from `bounds[c]` to `bounds[c + 1]`."""

    runs: tuple[Run, ...]
    tiles: Tiles
    bounds: tuple[int, ...]


class Tiling(NamedTuple):
    job: Job
    reduces: bool
    shares: tuple[Share, ...]
    ns: float
    instructions: int

    @property
    def score(self) -> float:
        return self.ns + self.instructions * _NS_PER_INSTRUCTION


class _Table(NamedTuple):
    """A row for each geometry of each candidate; a candidate's rows are in `product` order."""

    choices: np.ndarray
    candidate: np.ndarray
    counts: list[np.ndarray]
    extents: list[estimate.Extent]


def _tabulate(job: Job, options: Sequence[Sequence[Cut]], choices: np.ndarray) -> _Table:
    candidate, picks = np.arange(len(choices)), []  # type: ignore[var-annotated]
    for axis, each in enumerate(options):
        sizes = np.array([len(cut) for cut in each], int)
        chosen = choices[candidate, axis]
        parent = np.repeat(np.arange(len(candidate)), sizes[chosen])
        within = np.arange(len(parent)) - (np.cumsum(sizes[chosen]) - sizes[chosen])[parent]
        candidate = candidate[parent]
        picks = [
            *(pick[parent] for pick in picks),
            (np.cumsum(sizes) - sizes)[chosen][parent] + within,
        ]
    counts, extents = [], []
    for dim, each, pick in zip(job.dims, options, picks):
        runs = [run for cut in each for run in cut]
        rows = [[run.count, *estimate.features(run.block, len(dim.stages))] for run in runs]
        count, *columns = np.array(rows).T[:, pick]
        counts.append(count)
        extents.append(estimate.extent(columns))
    return _Table(choices, candidate, counts, extents)


def _box_dims(job: Job, extents: Sequence[estimate.Extent]) -> np.ndarray:
    """The pairs of a DMA view that the block leaves for its partitions. Below 1 is too few."""
    pairs: Each = 0
    joins: Each = False
    for dim, each in zip(reversed(job.dims), reversed(extents)):
        longer = np.max(each.levels, axis=0) > 1
        pairs = pairs + (longer & np.logical_not(joins))
        spans = (each.levels[0] == dim.length) & (each.levels[-1] == dim.out_len)
        joins = spans & (longer | joins) & (each.owned == dim.length if job.backward else True)
    dims = sum(each.levels[0] > 1 for each in extents)
    return np.where(dims < _VIEW_PAIRS, np.minimum(1, _VIEW_PAIRS - pairs), 0)


def _share(
    geometries: Sequence[tuple[tuple[Run, ...], Tiles, float]], cores: int
) -> tuple[list[Share], float]:
    """Deal out tiles so that the cores finish together. Also gives the time of the slower."""
    loads, shares = [0.0] * cores, []
    for runs, tiles, ns in sorted(geometries, key=lambda geometry: -geometry[2]):
        each, odd = divmod(tiles.total, cores)
        taken = [each] * cores
        taken[loads.index(min(loads))] += odd
        loads = [load + count * ns for load, count in zip(loads, taken)]
        shares.append(Share(runs, tiles, (0, *np.cumsum(taken).tolist())))
    return shares, max(loads)


def _best(
    job: Job, options: Sequence[Sequence[Cut]], table: _Table, reduces: bool
) -> Tiling | None:
    blocks, box_dims = np.prod(table.counts, axis=0), _box_dims(job, table.extents)
    cost = estimate.tile_cost(job, table.extents, blocks, reduces)
    fits = (cost.live <= job.chip.sbuf_bytes) & (cost.longest <= MAX_FREE_STRIDE) & (box_dims > 0)
    ranked = np.cumprod(np.sort(table.counts, axis=0)[::-1], axis=0)
    reach = ranked[np.clip(box_dims, 1, len(ranked)) - 1, np.arange(len(blocks))]
    tiles = ceil_div(reach, PARTITIONS) * (blocks // reach)
    tile_ns, ramps = estimate.times_ns(job, cost)
    starts = np.searchsorted(table.candidate, np.arange(len(table.choices)))
    ramp = np.maximum.reduceat(ramps, starts) + 2 * DMA_LATENCY_NS
    busy = np.add.reduceat(tiles * tile_ns, starts) / job.cores
    busy = np.maximum(busy, np.maximum.reduceat(ceil_div(tiles, job.cores) * tile_ns, starts))
    hoped = busy + ramp + np.add.reduceat(tiles * cost.instructions, starts) * _NS_PER_INSTRUCTION
    hoped[~np.logical_and.reduceat(fits, starts)] = np.inf
    best = None
    for candidate in np.argsort(hoped)[:_FINALISTS]:
        if hoped[candidate] >= (best.score if best else np.inf):
            break
        chosen = [each[choice] for each, choice in zip(options, table.choices[candidate])]
        geometries, instructions = [], 0
        for row, runs in enumerate(product(*chosen), starts[candidate]):
            for each in pack(tuple(run.count for run in runs), int(box_dims[row])):
                geometries.append((runs, each, float(tile_ns[row])))
                instructions += each.total * int(cost.instructions[row])
        shares, ns = _share(geometries, job.cores)
        tiling = Tiling(job, reduces, tuple(shares), ns + float(ramp[candidate]), instructions)
        if best is None or tiling.score < best.score:
            best = tiling
    return best


@lru_cache(maxsize=256)
def best_tiling(job: Job) -> Tiling | None:
    """The fastest tiling by the estimate, or None if not even one window fits on chip."""
    room = min(MAX_FREE_STRIDE, job.chip.sbuf_bytes // job.dtype.itemsize)
    for any_edges in (False, True):
        effort = _EFFORT[len(job.dims)]
        options = [
            (uncut(dim),)
            if job.saves_heats and dim.stages
            else cuts(dim, job.backward, room, effort, any_edges)
            for dim in job.dims
        ]
        if not all(options):
            continue
        choices = shortlist(job, options, room)
        if not len(choices):
            continue
        table = _tabulate(job, options, choices)
        methods = (False, True) if job.can_reduce else (False,)
        found = [tiling for reduces in methods if (tiling := _best(job, options, table, reduces))]
        if found:
            return min(found, key=lambda tiling: tiling.score)
    return None
