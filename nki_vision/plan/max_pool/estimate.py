"""The cost of a tile, for many block geometries at once.

Each stage is written out once, on a sample, and its price scaled to each block. That follows the
cost model closely enough to rank tilings; `perf/test_estimates.py` holds it to the model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from nki_vision import cost
from nki_vision.cost import Amount
from nki_vision.hardware import STATIC_RUNS_MAX
from nki_vision.plan.max_pool.cuts import Dim, uncut
from nki_vision.plan.max_pool.passes import Kind, Method, Pass, axis_order
from nki_vision.plan.max_pool.stages import Stage
from nki_vision.plan.max_pool.sweeps import CHUNK, ENGINES, Sweep, chunk_limit, price
from nki_vision.plan.max_pool.work import SLOTS, buffers_of, sweeps_for

# A sample has enough windows that its edges weigh as in a real block, and several full chunks.
_SAMPLE_WINDOWS, _SAMPLE_SIZE = 64, 16 * CHUNK
# A long transfer goes in pieces, for the sweeps to follow. Each costs DMA another 144 ns, so they
# are long where DMA is the busier, and short where it has time to spare.
_SHORT_PIECE_NS, _LONG_PIECE_NS, _MOST_PIECES = 1500, 5000, 16


class Extent(NamedTuple):
    """Blocks along one dimension: the inputs they own, and their lengths around each stage."""

    in_owned: Amount
    levels: Sequence[Amount]


class _Rates(NamedTuple):
    """For each window: each engine's time, and the instructions. Any block takes `fewest`."""

    ns: np.ndarray
    instructions: float
    fewest: int


class _Sample(NamedTuple):
    """`between` is the room of a stage's own buffers, in bytes for each window, as is `masks`."""

    finding: _Rates
    scattering: _Rates
    between: float
    masks: float


@lru_cache(maxsize=1024)
def _sample(method: Method, stage: Stage, is_innermost: bool, is_last: bool) -> _Sample:
    if stage.out_len > _SAMPLE_WINDOWS:
        stage = stage._replace(out_len=_SAMPLE_WINDOWS, low=min(stage.low, stage.span // 2))
        end = max(1, min(stage.limit, stage.reach(0, _SAMPLE_WINDOWS)[1]))
        stage = stage._replace(in_len=end, limit=end)
    others = _SAMPLE_SIZE // stage.out_len
    dims = [Dim(others if is_innermost else 1, ()), Dim(stage.in_len, (stage,))]
    blocks = [uncut(dim) for dim in (*dims, Dim(1 if is_innermost else others, ()))]
    sweeps = sweeps_for(method, blocks, (1,), method.sum_dtype, is_last)
    windows = others * stage.out_len

    def rates(some: Sequence[Sweep]) -> _Rates:
        ns, instructions = price(method.chip, some)
        return _Rates(ns / windows, instructions / windows, sum(len(s.instructions) for s in some))

    between = sum(
        buffer.size * np.dtype(buffer.dtype).itemsize
        for name, buffer in buffers_of(method, sweeps, method.sum_dtype).items()
        if not name.endswith(("x", "y")) and name not in sweeps.mask_sizes
    )
    masks = sum(sweeps.mask_sizes.values()) * method.mask_dtype.itemsize
    return _Sample(
        rates(sweeps.finding), rates(sweeps.scattering), between / windows, masks / windows
    )


@dataclass
class Cost:
    """One tile. Times are in ns, and memory in bytes of a partition.

    `busy` is each engine's time. `head` and `tail` are the compute that can follow the pieces of
    the load and lead those of the store. `live` is the peak of memory, and `wanted` what it takes
    to load the next tile in good time.
    """

    busy: Amount
    load: Amount = 0.0
    store: Amount = 0.0
    piece: Amount = 0.0
    head: Amount = 0.0
    tail: Amount = 0.0
    instructions: Amount = 0.0
    fewest: int = 0
    masks: Amount = 0.0
    live: Amount = 0.0
    wanted: Amount = 0.0
    longest: Amount = 0

    def run(self, method: Method, rates: _Rates, windows: Amount) -> Amount:
        """Add a stage's sweeps, and return how long they take."""
        start_ns = cost.compute_ns(method.chip, "vector", 0) * rates.fewest / 2
        busy = np.multiply.outer(rates.ns, windows) + start_ns
        self.busy = self.busy + busy
        self.instructions = self.instructions + np.maximum(
            rates.fewest, rates.instructions * windows + rates.fewest / 2
        )
        self.fewest += rates.fewest
        return busy.max(axis=0)


def pieces(duration_ns: Amount, piece_ns: Amount) -> Amount:
    return np.clip(duration_ns // piece_ns, 1, _MOST_PIECES)


def _compute(job: Pass, extents: Sequence[Extent]) -> Cost:
    method, kind = job.method, job.method.kind
    lengths = [each.levels[0] for each in extents]
    tile = Cost(np.zeros((len(ENGINES), len(lengths[0]))))
    finds = kind is not Kind.REPLAY
    value_bytes = method.dtype.itemsize * finds + 4 * (kind is Kind.INDICES)
    gradient_bytes = method.sum_dtype.itemsize * kind.scatters
    order = axis_order(method, job.dims)
    stages = [(axis, at) for axis in order for at in range(len(job.dims[axis].stages))]
    tile.longest = inputs = prod(lengths)
    tile.wanted = inputs * (value_bytes + gradient_bytes)
    if method.reduces and order[0] + 1 < len(job.dims):  # The channels move to the front.
        stride = lengths[-1] * method.dtype.itemsize
        tile.busy[ENGINES.index("scalar")] += cost.compute_ns(method.chip, "scalar", inputs, stride)
        tile.live = tile.wanted = 2 * tile.wanted
    for axis, at in stages:
        is_innermost = method.reduces or all(dim.out_len == 1 for dim in job.dims[axis + 1 :])
        is_last = (axis, at) == stages[-1]
        sample = _sample(method, job.dims[axis].stages[at], is_innermost, is_last)
        before, lengths[axis] = prod(lengths), extents[axis].levels[at + 1]
        windows, owned_rows = prod(lengths), 1
        for each in extents[:axis]:
            owned_rows = (owned_rows - 1) * each.levels[0] + each.in_owned
        found = tile.run(method, sample.finding, windows)
        scattered = tile.run(method, sample.scattering, owned_rows * prod(lengths[axis:]))
        if (axis, at) == stages[0]:
            tile.head, tile.tail = found, scattered
        if is_last:
            tile.head = tile.head if finds else scattered
            tile.tail = tile.tail if kind.scatters else found
        between = sample.between * windows
        tile.masks = tile.masks + sample.masks * windows
        tile.wanted = tile.wanted + windows * (value_bytes + gradient_bytes) + between
        widest = max(value_bytes, gradient_bytes)
        tile.live = np.maximum(
            tile.live, (before + windows) * widest + between / (1 + (kind is Kind.GRADIENT))
        )
        tile.longest = np.maximum(tile.longest, windows)
    slot = np.minimum(tile.longest, chunk_limit(method.chip, method.dtype)) * max(
        2, method.dtype.itemsize
    )
    held = tile.masks + SLOTS * slot * (not method.reduces)
    tile.wanted = tile.wanted + held + (kind is not Kind.GRADIENT) * inputs * method.dtype.itemsize
    tile.live = tile.live + held + windows * gradient_bytes + 4 * inputs * (kind is Kind.INDICES)
    return tile


class _Traffic(NamedTuple):
    """One move of a tile: the time of its DMA engines, its runs in a block, and its transfers."""

    is_load: bool
    ns: Amount
    runs: Amount
    rows: Amount


def transfer_ns(
    job: Pass, block: Sequence[Amount], tensor: Sequence[int], width: int
) -> tuple[Amount, Amount]:
    """How long DMA takes for a block in each partition, and the runs in one."""
    run: Amount = 1
    whole: Amount = True
    for part, length in zip(reversed(block), reversed(tensor)):
        run = run * np.where(whole, np.maximum(part, 1), 1)
        whole = whole & (part == length)
    runs, partitions = prod(block) / run, cost.DMA_ENGINE_PARTITIONS
    return cost.dma_engine_ns(job.method.chip, runs * partitions, run * width, partitions), runs


def tile_cost(job: Pass, extents: Sequence[Extent], blocks: Amount, rows: Amount) -> Cost:
    """For `blocks` blocks of each geometry in all, in tiles of `rows` transfers."""
    method, kind, tile = job.method, job.method.kind, _compute(job, extents)
    inputs = [each.levels[0] for each in extents], [dim.length for dim in job.dims]
    outputs = [each.levels[-1] for each in extents], [dim.out_len for dim in job.dims]
    moves = []

    def move(is_load: bool, block: Sequence[Amount], tensor: Sequence[int], width: int) -> None:
        moves.append(_Traffic(is_load, *transfer_ns(job, block, tensor, width), rows))

    if kind is not Kind.REPLAY:
        move(True, *inputs, method.dtype.itemsize)
    move(kind.scatters, *outputs, (job.dy_dtype if kind.scatters else method.dtype).itemsize)
    if kind.scatters:
        move(False, [each.in_owned for each in extents], inputs[1], method.sum_dtype.itemsize)
    if kind is Kind.INDICES:
        move(False, *outputs, 4)
    if kind is Kind.INDICES and job.depth > 0:
        move(True, *inputs, 4)
    if kind in (Kind.RECORD, Kind.REPLAY):
        moves.append(_Traffic(kind.scatters, *transfer_ns(job, [tile.masks], [0], 1), 1))

    is_static = sum(each.runs for each in moves) * blocks < STATIC_RUNS_MAX / 2
    issue_ns = np.where(is_static, cost.DMA_STATIC_ISSUE_NS, cost.DMA_ISSUE_NS)
    has_time = tile.busy.max(axis=0) > 1.15 * sum(each.ns for each in moves)
    tile.piece = np.maximum(
        np.where(has_time, _SHORT_PIECE_NS, _LONG_PIECE_NS), 2 * rows * issue_ns
    )
    for each in moves:
        count = pieces(each.ns, tile.piece)
        more_runs = np.maximum(0, count - each.runs) * cost.DMA_ENGINE_PARTITIONS * cost.DMA_RUN_NS
        # Other transfers fill most of the gaps that a staggered start leaves.
        ns = np.maximum(each.ns + more_runs + (each.rows - 1) * issue_ns / 4, each.rows * issue_ns)
        tile.load, tile.store = tile.load + ns * each.is_load, tile.store + ns * (not each.is_load)
        tile.instructions = tile.instructions + count * each.rows
    return tile


def times_ns(job: Pass, tile: Cost) -> tuple[Amount, Amount]:
    """The time from one tile to the next, and what a run of tiles adds to fill and to drain."""
    dma, compute = tile.load + tile.store, tile.busy.max(axis=0)
    busiest = np.maximum(dma, compute)
    hidden = np.minimum(tile.load, tile.head) * (1 - 1 / pieces(tile.load, tile.piece))
    hidden = hidden + np.minimum(tile.store, tile.tail) * (1 - 1 / pieces(tile.store, tile.piece))
    # Alone, a tile keeps its lesser engines from overlapping in part, and waits for some results.
    stalls = (tile.busy.sum(axis=0) - compute) / 4
    stalls = stalls + tile.fewest * cost.result_ns(job.method.chip, "vector") / 4
    exposed = np.maximum(0, dma + compute + stalls - np.minimum(hidden, compute) - busiest)
    # The next tile hides that time only if SBUF has room to load it early.
    crowding = np.clip((tile.wanted / job.method.chip.sbuf_bytes - 1) * 2, 0, 1)
    return busiest + exposed * (0.01 + crowding), exposed * (1 - crowding)
