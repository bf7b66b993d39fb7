"""The cost of a tile by formula, for many block geometries at once.

It follows the cost model closely enough to rank tilings; tests hold it to the model.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nki_vision import hardware
from nki_vision.hardware import BFLOAT16, DMA_MIN_NS, FAST_STRIDE_BYTES, MIN_CYCLES, RESULT_CYCLES
from nki_vision.plan.common.patterns import ceil_div
from nki_vision.plan.max_pool.cuts import Block
from nki_vision.plan.max_pool.job import Job, Kind
from nki_vision.plan.max_pool.stages import Stage
from nki_vision.plan.max_pool.steps import CHUNK, chunk_size

# An array with one entry for each geometry, or a number that they share.
Each = Any

_PIECE_NS = 1100
_MOST_PIECES = 24
_STALL_CYCLES = 12  # the share of an instruction's latency that no other hides


class Extent(NamedTuple):
    """Blocks along one dimension. `levels` are their lengths before and after each stage, and
    `edges` count each stage's windows that hold padding."""

    levels: Sequence[Each]
    edges: Sequence[Each]
    owned: Each


def features(block: Block, stages: int) -> list[int]:
    """A block as numbers, in the order that `extent` reads them."""
    if not block.stages:
        return [block.owned, block.in_len] + [0] * (2 * stages)
    inside = [s.real_windows(s.size - 1)[1] - s.real_windows(0)[0] for s in block.stages]
    edges = [stage.out_len - max(0, count) for stage, count in zip(block.stages, inside)]
    return [block.owned, block.in_len, *(stage.out_len for stage in block.stages), *edges]


def extent(columns: Sequence[Each]) -> Extent:
    stages = len(columns) // 2 - 1
    return Extent(columns[1 : 2 + stages], columns[2 + stages :], columns[0])


@dataclass
class Cost:
    """One tile. Times are in ns and memory in bytes of a partition.

    `head` and `tail` are the compute that can follow the pieces of the load and lead those of the
    store, and `stalls` the waits between instructions if there is no other tile to fill them.
    `live` is the peak of memory, and `wanted` what it takes to load the next tile in good time.
    """

    load: Each = 0.0
    store: Each = 0.0
    vector: Each = 0.0
    scalar: Each = 0.0
    head: Each = 0.0
    tail: Each = 0.0
    stalls: Each = 0.0
    load_pieces: Each = 1
    store_pieces: Each = 1
    instructions: Each = 0
    live: Each = 0
    wanted: Each = 0
    longest: Each = 0


class _Work(NamedTuple):
    stage: Stage
    rows: Each
    owned_rows: Each
    in_len: Each
    out_len: Each
    inner: Each
    edges: Each

    @property
    def inputs(self) -> Each:
        return self.rows * self.in_len * self.inner

    @property
    def outputs(self) -> Each:
        return self.rows * self.out_len * self.inner

    @property
    def heats(self) -> Each:
        return self.outputs * (self.stage.size - 1)

    def slowdown(self, width: int) -> Each:
        stride = np.where(self.out_len > 1, self.stage.stride, self.in_len)
        return 1 + ((self.inner == 1) & (stride * width > FAST_STRIDE_BYTES))


def _works(job: Job, extents: Sequence[Extent]) -> Iterator[_Work]:
    for axis in reversed(range(len(extents))):
        rows = prod(each.levels[0] for each in extents[:axis])
        owned_rows = 1
        for each in extents[:axis]:
            owned_rows = (owned_rows - 1) * each.levels[0] + each.owned
        inner = prod(each.levels[-1] for each in extents[axis + 1 :])
        levels, edges, _ = extents[axis]
        for at, stage in enumerate(job.dims[axis].stages):
            yield _Work(stage, rows, owned_rows, levels[at], levels[at + 1], inner, edges[at])


def transfer_ns(
    job: Job, block: Sequence[Each], tensor: Sequence[int], width: int, partitions: Each
) -> Each:
    run: Each = 1
    whole: Each = True
    for part, length in zip(reversed(block), reversed(tensor)):
        run = run * np.where(whole, np.maximum(part, 1), 1)
        whole = whole & (part == length)
    run_ns = np.maximum(hardware.DMA_RUN_MIN_NS, run * width / job.chip.dma_engine_bytes_per_ns)
    per_engine = np.minimum(partitions, hardware.PARTITIONS // hardware.DMA_ENGINES)
    return np.maximum(DMA_MIN_NS, prod(block) / run * per_engine * run_ns)


def pieces(duration_ns: Each) -> Each:
    """Rounds work chunk by chunk, so a long transfer goes in pieces that they can follow."""
    return np.clip(duration_ns // _PIECE_NS, 1, _MOST_PIECES)


def _chunks(work: _Work, rows: Each) -> Each:
    most, count = chunk_size(rows * work.out_len * work.inner), 1
    for length in (work.inner, work.out_len, rows):
        count = count * ceil_div(np.maximum(1, length), most)
        most = np.maximum(1, most // np.maximum(1, length))
    return count


def _issue(job: Job, cost: Cost, engine: str, count: Each, cycles: Each) -> None:
    """`count` instructions. "psum" is a Scalar copy into PSUM, which on trn1 stops Vector too."""
    chip, cycles = job.chip, count * (np.maximum(MIN_CYCLES, cycles) + _STALL_CYCLES)
    cost.instructions = cost.instructions + count
    if engine != "vector":
        cost.scalar = cost.scalar + cycles / chip.scalar_ghz
    if engine == "vector":
        cost.vector = cost.vector + cycles / chip.vector_ghz
    elif engine == "psum" and chip.generation == 2:
        cost.vector = cost.vector + cycles / chip.scalar_ghz


def _play(job: Job, cost: Cost, work: _Work, needs_maxima: bool) -> None:
    chunks, rounds = _chunks(work, work.rows), work.stage.size - 1
    cycles = work.outputs / chunks * work.slowdown(job.dtype.itemsize)
    _issue(job, cost, "psum", chunks, cycles)
    compares = 0 if job.kind is Kind.VALUES else rounds
    _issue(job, cost, "vector", chunks * (compares + max(rounds, 1) - (not needs_maxima)), cycles)
    _issue(job, cost, "vector", chunks * np.minimum(work.edges, 2), 0)
    if job.kind is Kind.INDICES:
        cycles = work.outputs / chunks * work.slowdown(4)
        _issue(job, cost, "vector", chunks * (rounds + 1), cycles)
        _issue(job, cost, "vector", chunks * ceil_div(work.edges, 2), 0)
    cost.stalls = cost.stalls + (chunks == 1) * (compares + rounds) * RESULT_CYCLES / 2


def _share_out(job: Job, cost: Cost, work: _Work) -> None:
    stage, chunks = work.stage, _chunks(work, work.owned_rows)
    size = work.owned_rows * work.out_len * work.inner / chunks
    heats = stage.size // 2
    residues = stage.stride // np.gcd(stage.stride, stage.dilation)
    adds = max(0, stage.size - residues)
    _issue(job, cost, "psum", chunks, size)
    _issue(job, cost, "scalar", chunks * (3 * ((stage.size - 1) // 2) + (stage.size - 1) % 2), size)
    _issue(job, cost, "vector", chunks * stage.size, size * work.slowdown(job.sum_bytes))
    _issue(job, cost, "vector", chunks * (adds + max(0, heats - 1)), size)
    _issue(job, cost, "vector", np.minimum(work.edges, 2) * stage.size, 0)
    if min(stage.size, residues) < stage.stride:
        _issue(job, cost, "vector", 1, work.owned_rows * work.in_len * work.inner)
    cost.stalls = cost.stalls + (chunks == 1) * (stage.size + adds) * RESULT_CYCLES / 2


def _reduce(job: Job, cost: Cost, work: _Work) -> None:
    stage = work.stage
    slow = stage.dilation * job.dtype.itemsize > FAST_STRIDE_BYTES
    cycles = work.outputs * stage.size * (1 + slow) / (1 + (job.dtype == BFLOAT16))
    _issue(job, cost, "vector", 1 + work.edges, cycles / (1 + work.edges))


def _forward(job: Job, cost: Cost, works: Sequence[_Work], reduces: bool) -> None:
    width = job.dtype.itemsize + 4 * (job.kind is Kind.INDICES)
    first = works[0]
    allocated = first.inputs * width
    if reduces:
        turns = first.inner > 1
        slow = first.inner * width > FAST_STRIDE_BYTES
        _issue(job, cost, "scalar", 1 * turns, first.inputs * (1 + slow))
        cost.stalls = cost.scalar
        allocated = cost.live = allocated * (1 + turns)
    for work in works:
        before = cost.vector
        if reduces:
            _reduce(job, cost, work)
        else:
            _play(job, cost, work, needs_maxima=True)
            cost.head = cost.vector if work is first else cost.head
            cost.tail = cost.vector - before
        allocated = allocated + work.outputs * width
        cost.live = np.maximum(cost.live, (work.inputs + work.outputs) * width)
    cost.wanted = allocated + first.inputs * job.dtype.itemsize
    if job.kind is Kind.RECORD:
        heats = sum(work.heats for work in works)
        cost.live, cost.wanted = cost.live + heats, cost.wanted + heats
    if job.numbers:
        cost.live = cost.live + (len(works) > 1) * first.inputs * 4


def _backward(job: Job, cost: Cost, works: Sequence[_Work]) -> None:
    plays, wider = job.kind is Kind.GRADIENT, max(job.dtype.itemsize, job.sum_bytes)
    dy = works[-1].outputs * job.dy_bytes
    heats = sum(work.heats for work in works)
    cost.wanted = 2.5 * heats + (works[0].inputs * job.dtype.itemsize if plays else heats + dy)
    for work in works:
        if plays:
            _play(job, cost, work, needs_maxima=work is not works[-1])
        played = cost.vector
        _share_out(job, cost, work)
        if work is works[0]:
            cost.head, cost.tail = played, cost.vector - played
        cost.wanted = cost.wanted + work.inputs * job.sum_bytes
        outputs = 0 if work is works[-1] else work.outputs
        cost.live = np.maximum(cost.live, (work.inputs + outputs) * wider)
    masks = np.minimum(CHUNK, np.max([work.outputs for work in works], axis=0))
    cost.live = cost.live + dy + heats + 3 * masks + 4


def _heats_ns(job: Job, cost: Cost, extents: Sequence[Extent], partitions: Each) -> Each:
    block, tensor = [each.levels[0] for each in extents], [dim.length for dim in job.dims]
    duration = 0.0
    for axis in reversed(range(len(block))):
        for stage in job.dims[axis].stages:
            block[axis] = tensor[axis] = stage.out_len
            for count, lanes in zip(divmod(stage.size - 1, 2), (2, 1)):
                duration = duration + count * transfer_ns(job, block, tensor, lanes, partitions)
                cost.instructions = cost.instructions + count
    return duration


def _move(job: Job, cost: Cost, extents: Sequence[Extent], partitions: Each, reduces: bool) -> None:
    def move(block: Sequence[Each], tensor: Sequence[int], width: int) -> tuple[Each, Each]:
        duration = transfer_ns(job, block, tensor, width, partitions)
        count = 1 if reduces else pieces(duration)
        cost.instructions = cost.instructions + count
        return duration, count

    inputs = [each.levels[0] for each in extents], [dim.length for dim in job.dims]
    outputs = [each.levels[-1] for each in extents], [dim.out_len for dim in job.dims]
    heats = _heats_ns(job, cost, extents, partitions) if job.saves_heats else 0
    if job.kind is not Kind.REPLAY:
        cost.load, cost.load_pieces = move(*inputs, job.dtype.itemsize)
    if job.backward:
        cost.load = cost.load + heats + move(*outputs, job.dy_bytes)[0]
        owned = [each.owned for each in extents]
        cost.store, cost.store_pieces = move(owned, inputs[1], job.dx_bytes)
        return
    cost.store, cost.store_pieces = move(*outputs, job.dtype.itemsize)
    cost.store = cost.store + heats
    if job.kind is Kind.INDICES:
        cost.store = cost.store + move(*outputs, 4)[0]
    if job.numbers:
        cut = sum(e.levels[-1] < d.out_len for e, d in zip(extents, job.dims) if d.index_stride) > 0
        _issue(job, cost, "vector", 3 * cut, prod(outputs[0]) * 0.55)
        cost.load = cost.load + cut * DMA_MIN_NS
    elif job.kind is Kind.INDICES:
        cost.load = cost.load + move(*inputs, 4)[0]


def tile_cost(job: Job, extents: Sequence[Extent], partitions: Each, reduces: bool) -> Cost:
    cost, works = Cost(), list(_works(job, extents))
    if job.backward:
        _backward(job, cost, works)
    else:
        _forward(job, cost, works, reduces)
    _move(job, cost, extents, partitions, reduces)
    for work in works:
        cost.longest = np.maximum(cost.longest, np.maximum(work.inputs, work.outputs))
    return cost


def times_ns(job: Job, cost: Cost) -> tuple[Each, Each]:
    """The time from one tile to the next, and what a run of tiles adds to fill and to drain."""
    dma, compute = cost.load + cost.store, np.maximum(cost.vector, cost.scalar)
    busiest = np.maximum(dma, compute)
    hidden = np.minimum(cost.load, cost.head) * (1 - 1 / cost.load_pieces)
    hidden = hidden + np.minimum(cost.store, cost.tail) * (1 - 1 / cost.store_pieces)
    alone = dma + cost.vector + cost.stalls - np.minimum(hidden, cost.vector)
    exposed = np.maximum(0, alone - busiest)
    # The next tile hides that time only if SBUF has room to load it early.
    crowding = np.clip((cost.wanted / job.chip.sbuf_bytes - 0.9) * 2, 0, 1)
    return busiest + exposed * (0.01 + crowding), exposed * (1 - crowding)
