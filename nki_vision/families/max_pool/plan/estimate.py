"""The cost of a tile, for many block geometries at once.

Each stage is written out once, on a sample, and its price scaled to each block. That follows the
cost model closely enough to rank tilings; `perf/test_estimates.py` holds it to the model.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from nki_vision import cost
from nki_vision.cost import Amount
from nki_vision.families.max_pool.plan.cuts import Cut, PassDim, Series, uncut
from nki_vision.families.max_pool.plan.packing import Packing
from nki_vision.families.max_pool.plan.passes import Kind, MaxMethod, MaxPass, axis_order
from nki_vision.families.max_pool.plan.stages import MaxStage
from nki_vision.families.max_pool.plan.sweeps import CHUNK, Sweep, chunk_limit, nbytes, price
from nki_vision.families.max_pool.plan.work import BlockWork
from nki_vision.hardware import MAX_FREE_STRIDE, PARTITIONS, STATIC_RUNS_MAX, Chip

# A sample has enough windows that its edges weigh as in a real block, and many full chunks.
_SAMPLE_WINDOWS, _SAMPLE_SIZE = 64, 32 * CHUNK
# A long transfer goes in pieces, for the first tile's sweeps to follow and the last's to lead. Each
# costs DMA another 144 ns in every tile, so they lengthen with the tiles unless compute takes this
# much longer than DMA. More of them would only add instructions.
_PIECE_NS, _DMA_SPARE, _MOST_PIECES = 1500, 1.15, 16
_BLOCK_DIMS = 4  # A view has five, and the partitions take one.

# These stand for what the scheduler overlaps, and are fitted to the cost model on the workloads.
_START_SHARE, _WAIT_SHARE = 0.25, 0.5  # of a short instruction's start, and the wait for its result
_RAMP_SHARE = 0.17  # of a tile's transfers, which no sweep follows in the first tile and the last
_RAMP_BETWEEN_PASSES = 0.6  # of a ramp, as the next pass can start on the first tiles' results
# Room beyond a tile's own, in inputs, to load the next early. A gradient's input dies early.
_ROOM_TO_LOAD, _ROOM_TO_LOAD_GRADIENT = 0.9, -0.7
_ROOM_FOR_ENGINES = 1.4  # tiles, for one engine to start the next while another finishes this one


class Extent(NamedTuple):
    """Blocks along a dimension: how many, the inputs they own, their lengths around each stage."""

    blocks: Amount
    in_owned: Amount
    levels: Sequence[Amount]

    @classmethod
    def of(cls, dim: PassDim, cuts: Sequence[Cut], picks: np.ndarray) -> "Extent":
        """For `picks` among all the series of all `cuts`."""
        rows = []
        for block, count, *_ in (series for cut in cuts for series in cut):
            lengths = [stage.out_len for stage in block.stages] or [0] * len(dim.stages)
            rows.append([count, block.in_owned, block.in_len, *lengths])
        blocks, in_owned, *levels = np.array(rows).T[:, picks]
        return cls(blocks, in_owned, levels)


class TileCost(NamedTuple):
    """From one tile to the next, and to fill and drain the pipeline; and a piece of a transfer."""

    ns: Amount
    ramp_ns: Amount
    piece_ns: Amount
    instructions: Amount
    fits: Amount


class _Rates(NamedTuple):
    """Half a stage, for each window: each engine's time, each sweep's, and the instructions."""

    ns: np.ndarray
    sweeps_ns: list[float]
    instructions: float
    fewest_instructions: int


class _Sample(NamedTuple):
    """With the bytes for each window: of the stage's masks, and of its other own buffers."""

    finding: _Rates
    scattering: _Rates
    masks: float
    between: float


@lru_cache(maxsize=1024)
def _sample(
    method: MaxMethod, stage: MaxStage, is_innermost: bool, is_first: bool, is_last: bool
) -> _Sample:
    if stage.out_len > _SAMPLE_WINDOWS:
        cropped = stage._replace(out_len=_SAMPLE_WINDOWS, low=min(stage.low, stage.span // 2))
        end = max(1, stage.limit - (stage.out_len - _SAMPLE_WINDOWS) * stage.stride)
        stage = cropped._replace(in_len=end, limit=end)
    others = _SAMPLE_SIZE // stage.out_len
    rows, inner, windows = *((others, 1) if is_innermost else (1, others)), others * stage.out_len
    dims = PassDim(rows, ()), PassDim(stage.in_len, (stage,)), PassDim(inner, ())
    work = BlockWork(
        MaxPass(method, dims, 0, False, 1), [uncut(dim) for dim in dims], is_first, is_last
    )

    def rates(sweeps: Sequence[Sweep]) -> _Rates:
        ns, count = price(method.chip, sweeps)
        each_ns = [price(method.chip, [sweep])[0].max() / windows for sweep in sweeps] or [0]
        fewest = sum(len(sweep.instructions) for sweep in sweeps)
        return _Rates(ns / windows, each_ns, count / windows, fewest)

    own = [each for each in work.buffers().values() if not each.name.endswith(("x", "y"))]
    masks = sum(nbytes(each) for each in own if each.name in work.mask_sizes)
    between = sum(map(nbytes, own)) - masks
    return _Sample(rates(work.finding), rates(work.scattering), masks / windows, between / windows)


class _Compute:
    """A tile's sweeps. Times are in ns, and memory in bytes of a partition.

    `busy` is each engine's time, and `alone` the tile's if no other fills its waits. `head` can
    follow the pieces of the load, and `tail` lead those of the store. `live` is the peak of memory,
    and `allocated` the sum of all buffers.
    """

    def __init__(self, job: MaxPass, extents: Sequence[Extent]) -> None:
        method, kind, self.chip = job.method, job.method.kind, job.method.chip
        lengths = [each.levels[0] for each in extents]
        inputs: Amount = prod(lengths)
        self.longest = inputs
        self.busy = self.alone = self.instructions = self.masks = self.live = 0 * inputs
        value_bytes = method.dtype.itemsize * (kind is not Kind.REPLAY) + 4 * (kind is Kind.INDICES)
        gradient_bytes = method.sum_dtype.itemsize * kind.scatters
        self.allocated = inputs * (value_bytes + gradient_bytes)
        order = axis_order(job)
        stages = [(axis, at) for axis in order for at in range(len(job.dims[axis].stages))]
        finding: list[tuple[_Rates, Amount]] = []
        scattering: list[tuple[_Rates, Amount]] = []
        for axis, at in stages:
            is_innermost = method.reduces or all(dim.out_len == 1 for dim in job.dims[axis + 1 :])
            ends = (axis, at) == stages[0], (axis, at) == stages[-1]
            sample = _sample(method, job.dims[axis].stages[at], is_innermost, *ends)
            before, lengths[axis] = prod(lengths), extents[axis].levels[at + 1]
            windows, owned_rows = prod(lengths), 1
            for each in extents[:axis]:
                owned_rows = (owned_rows - 1) * each.levels[0] + each.in_owned
            finding.append((sample.finding, windows))
            scattering.insert(0, (sample.scattering, owned_rows * prod(lengths[axis:])))
            between = sample.between * windows
            self.masks = self.masks + sample.masks * windows
            self.allocated = self.allocated + windows * (value_bytes + gradient_bytes) + between
            live = (before + windows) * max(value_bytes, gradient_bytes)
            self.live = np.maximum(self.live, live + between / (1 + (kind is Kind.GRADIENT)))
            self.longest = np.maximum(self.longest, windows)
        halves = finding * (kind is not Kind.REPLAY) + scattering * kind.scatters
        for half in halves:
            self._run(*half)
        (first, first_windows), (last, last_windows) = halves[0], halves[-1]
        self.head = max(first.sweeps_ns) * first_windows
        self.tail = last.sweeps_ns[-1] * last_windows
        if method.reduces and order[0] + 1 < len(job.dims):  # The channels first move to the front.
            ns = cost.compute_ns(self.chip, "scalar", inputs, lengths[-1] * value_bytes)
            self.busy, self.alone = np.maximum(self.busy, ns), self.alone + ns
            self.head, self.live = ns, np.maximum(self.live, 2 * inputs * value_bytes)
            self.allocated = self.allocated + 2 * inputs * value_bytes
        temporaries = 4 * gradient_bytes * np.minimum(self.longest, chunk_limit(method, 2))
        held = self.masks + temporaries + 4 * inputs * (kind is Kind.INDICES)
        self.live = self.live + held + windows * gradient_bytes
        self.allocated = self.allocated + held

    def _run(self, rates: _Rates, windows: Amount) -> None:
        """Short instructions cost their start, and those of one chunk wait for each other."""
        ns, _, instructions, fewest = rates
        start_ns, wait_ns = (
            cost.compute_ns(self.chip, "vector", 0),
            cost.result_ns(self.chip, "vector"),
        )
        busy = np.multiply.outer(ns, windows) + fewest * start_ns * _START_SHARE
        self.busy = self.busy + busy
        self.alone = self.alone + busy.max(axis=0) + fewest * wait_ns * _WAIT_SHARE
        self.instructions = self.instructions + np.maximum(
            fewest, instructions * windows + fewest / 2
        )


@lru_cache(maxsize=1024)
def least_ns(job: MaxPass) -> float:
    """A bound on a pass's time: with no halos, every partition in use, and only used input read."""
    whole = [Extent.of(dim, [(Series(uncut(dim), 1, 0, 0),)], np.zeros(1, int)) for dim in job.dims]
    (kind, chip, dtype, *_), cores = job.method, job.cores
    share = prod((d.part[1] - d.part[0]) / d.length for d in job.dims if d.part) / cores
    used = prod(min(1, s.size / s.stride) for dim in job.dims for s in dim.stages)
    moved = (job.in_size * (used + kind.has_masks) + job.out_size) * dtype.itemsize
    busy_ns = sum(_Compute(each, whole).busy.max() for each in job.with_replay) / PARTITIONS
    ns = max(busy_ns, moved / chip.bytes_per_ns)
    return share * ns + 2 * cost.DMA_LATENCY_NS * _RAMP_BETWEEN_PASSES


def transfer_ns(
    chip: Chip, block: Sequence[Amount], tensor: Sequence[int], itemsize: int, width: Amount
) -> tuple[Amount, Amount]:
    """How long DMA takes for a row of `width` blocks, and the runs in a block."""
    run: Amount = 1
    for part, length in zip(block, tensor):
        run = np.where(part == length, run, 1) * np.maximum(part, 1)
    runs = prod(block) / run
    return cost.dma_engine_ns(chip, runs * width, run * itemsize, width), runs


def pieces(duration_ns: Amount, piece_ns: Amount) -> Amount:
    return np.clip(duration_ns // piece_ns, 1, _MOST_PIECES)


def tile_cost(job: MaxPass, extents: Sequence[Extent], packing: Packing) -> TileCost:
    (kind, chip, dtype, sum_dtype, _), tile = job.method, _Compute(job, extents)
    inputs = [each.levels[0] for each in extents], [dim.length for dim in job.dims]
    outputs = [each.levels[-1] for each in extents], [dim.out_len for dim in job.dims]
    owned, masks = ([each.in_owned for each in extents], inputs[1]), ([tile.masks], [0])
    x, y, dx = (*inputs, dtype.itemsize), (*outputs, dtype.itemsize), (*owned, sum_dtype.itemsize)
    dy = *outputs, job.dy_dtype.itemsize
    loaded, stored = {
        Kind.VALUES: ([x], [y]),
        Kind.INDICES: ([x, (*inputs, 4)] if job.depth else [x], [y, (*outputs, 4)]),
        Kind.GRADIENT: ([x, dy], [dx]),
        Kind.RECORD: ([x], [y, (*masks, 1)]),
        Kind.REPLAY: ([dy, (*masks, 1)], [dx]),
    }[kind]
    moves = [transfer_ns(chip, *each, packing.width) for each in loaded + stored]
    moves_ns, runs = np.swapaxes(moves, 0, 1)
    # Half of the static descriptors are left to the other geometries and passes.
    is_static = runs.sum(axis=0) * prod(each.blocks for each in extents) < STATIC_RUNS_MAX / 2
    issue_ns = np.where(is_static, cost.DMA_STATIC_ISSUE_NS, cost.DMA_ISSUE_NS)
    rows, compute = packing.rows_in_tile, tile.busy.max(axis=0)
    has_time = compute > _DMA_SPARE * moves_ns.sum(axis=0)
    piece_ns = _PIECE_NS * np.where(has_time, 1, 1 + np.sqrt(packing.tiles / job.cores))
    piece_ns = np.maximum(piece_ns, 2 * rows * issue_ns)
    counts = pieces(moves_ns, piece_ns)
    moves_ns += np.maximum(0, counts - runs) * cost.DMA_ENGINE_PARTITIONS * cost.DMA_RUN_NS
    moves_ns = np.maximum(moves_ns, rows * issue_ns)
    load, store = moves_ns[: len(loaded)].sum(axis=0), moves_ns[len(loaded) :].sum(axis=0)

    busiest = np.maximum(load + store, compute)
    hidden = np.minimum(load, tile.head) * (1 - 1 / counts[0])
    hidden += np.minimum(store, tile.tail) * (1 - 1 / counts[len(loaded)])
    exposed = np.maximum(0, load + store + compute - np.minimum(hidden, compute) - busiest)
    # The next tile fills those waits, and the engines', only if SBUF has room to start it early.
    room = _ROOM_TO_LOAD_GRADIENT if kind is Kind.GRADIENT else _ROOM_TO_LOAD
    to_load = tile.allocated + room * prod(inputs[0]) * dtype.itemsize
    waits = (exposed, to_load), (tile.alone - compute, tile.allocated * _ROOM_FOR_ENGINES)
    ns = busiest
    ramp_ns = 2 * cost.DMA_LATENCY_NS + (rows - 1) * issue_ns + _RAMP_SHARE * (load + store)
    for wait_ns, wanted in waits:
        crowding = np.clip((wanted / chip.sbuf_bytes - 1) * 2, 0.01, 1)
        ns, ramp_ns = ns + wait_ns * crowding, ramp_ns + wait_ns * (1 - crowding)
    if job.depth or not job.is_last:
        ramp_ns *= np.where(packing.tiles > job.cores, _RAMP_BETWEEN_PASSES, 1)
    fits = (tile.live <= chip.sbuf_bytes) & (tile.longest <= MAX_FREE_STRIDE)
    fits &= sum(each.levels[0] > 1 for each in extents) <= _BLOCK_DIMS
    instructions = tile.instructions + counts.sum(axis=0) * rows
    return TileCost(ns, ramp_ns, piece_ns, instructions, fits)
