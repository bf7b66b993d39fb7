"""The cost of a tile, for many block geometries at once.

Each stage is written out once, on a sample, and its price scaled to each block. That follows the
cost model closely enough to rank tilings; `perf/test_estimates.py` holds it to the model.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from nki_vision import cost
from nki_vision.cost import Amount
from nki_vision.families.max_pool.plan import ops
from nki_vision.families.max_pool.plan.cuts import PassDim, Series, uncut
from nki_vision.families.max_pool.plan.frames import chunk_limit
from nki_vision.families.max_pool.plan.nans import flagging
from nki_vision.families.max_pool.plan.packing import Packing
from nki_vision.families.max_pool.plan.passes import Kind, MaxPass
from nki_vision.families.max_pool.plan.stages import MaxStage
from nki_vision.families.max_pool.plan.work import BlockWork
from nki_vision.hardware import BFLOAT16, INT32, MAX_FREE_STRIDE, PARTITIONS, Chip
from nki_vision.planning.estimate import Usage, overlapped_ns
from nki_vision.planning.transfers import is_static

# A sample has enough windows that its edges weigh as in a real block, and many full chunks.
_SAMPLE_WINDOWS, _SAMPLE_SIZE = 64, 32 * ops.CHUNK
# A long transfer goes in pieces, for the first tile's sweeps to follow and the last's to lead. Each
# costs DMA another 144 ns in every tile, so they lengthen with the tiles unless compute takes this
# much longer than DMA. More of them would only add instructions.
_PIECE_NS, _DMA_SPARE, _MOST_PIECES = 1500, 1.15, 16
_BLOCK_DIMS = 4  # A view has five, and the partitions take one.

# These stand for what the scheduler overlaps, and are fitted to the cost model on the workloads.
_START_SHARE, _WAIT_SHARE = 0.25, 0.5  # of a short instruction's start, and the wait for its result
_SUMS_IN_THE_WAY = 0.5  # of the time of the flags' sums, as trn1's running maxima need PSUM too
_RAMP_SHARE = 0.17  # of a tile's transfers, which no sweep follows in the first tile and the last
_RAMP_BETWEEN_PASSES = 0.6  # of a ramp, as the next pass can start on the first tiles' results
# Room beyond a tile's own, in inputs, to load the next early. A gradient's input dies early.
_ROOM_TO_LOAD, _ROOM_TO_LOAD_GRADIENT = 0.9, -0.7
_ROOM_FOR_ENGINES = 1.4  # tiles, for one engine to start the next while another finishes this one
_ROOM_FOR_BANDS = 0.9  # of their buffers, as those for the halos live only briefly


class Extent(NamedTuple):
    """Blocks along a dimension: how many, the inputs they own, their lengths around each stage."""

    blocks: Amount
    in_owned: Amount
    levels: Sequence[Amount]

    @classmethod
    def of(cls, dim: PassDim, series: Iterable[Series], picks: Amount) -> "Extent":
        rows = []
        for blocks, stages, x, _ in series:
            lengths = [stage.out_len for stage in stages] or [0] * len(dim.stages)
            rows.append([blocks, x.owned, x.held, *lengths])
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
    """Half a stage: its work and each sweep's time for each window, and its fewest instructions."""

    usage: Usage
    sweeps_ns: list[float]
    fewest: int


@lru_cache(maxsize=1024)
def _sample(
    job: MaxPass, stage: MaxStage, is_innermost: bool, is_first: bool, is_last: bool
) -> tuple[_Rates, _Rates, float, float]:
    """Finding, scattering, and for each window the bytes of masks and of buffers in between."""
    if stage.out_len > _SAMPLE_WINDOWS:
        end = max(1, stage.limit - (stage.out_len - _SAMPLE_WINDOWS) * stage.stride)
        low = min(stage.low, stage.span // 2)
        stage = stage._replace(in_len=end, out_len=_SAMPLE_WINDOWS, low=low, limit=end)
    others = _SAMPLE_SIZE // stage.out_len
    rows, inner, windows = *((others, 1) if is_innermost else (1, others)), others * stage.out_len
    dims = PassDim(rows, ()), PassDim(stage.in_len, (stage,)), PassDim(inner, ())
    work = BlockWork(job._replace(dims=dims), [*map(uncut, dims)], is_first, is_last)

    def rates(sweeps: Sequence[ops.Sweep]) -> _Rates:
        sweeps_ns = [ops.price(job.chip, [sweep]).compute_ns(job.chip) for sweep in sweeps]
        # The further matmuls of a sum wait for nothing, and keep no other engine waiting.
        steps = [(op.engine, op.name) for sweep in sweeps for op in sweep.ops]
        usage, fewest = ops.price(job.chip, sweeps), len(steps) - steps.count(("tensor", "add"))
        return _Rates(usage.times(1 / windows), [ns / windows for ns in sweeps_ns] or [0], fewest)

    masks = work.mask_sizes.total() * job.dtype_of("masks").itemsize
    written = ops.written_bytes(work.finding + work.scattering)
    between = sum(written[name] for name in written if not name.endswith(("x", "y", "masks1")))
    return rates(work.finding), rates(work.scattering), masks / windows, between / windows


class _Compute:
    """A tile's sweeps. Times are in ns, and memory in bytes of a partition.

    `busy` is the busiest engine's time, and `alone` the tile's if no other fills its waits. `head`
    can follow the pieces of the load, and `tail` lead those of the store. `live` is the peak of
    memory, and `allocated` the sum of all buffers.
    """

    def __init__(self, job: MaxPass, extents: Sequence[Extent]) -> None:
        self.job, self.extents = job, extents
        kind, lengths = job.kind, [extent.levels[0] for extent in extents]
        inputs: Amount = prod(lengths)
        self.inputs = self.longest = inputs
        beside = INT32 if kind is Kind.INDICES else BFLOAT16 if job.patches_nan else None
        value_bytes = job.dtype.itemsize + (beside.itemsize if beside else 0)
        value_bytes = 0 if kind is Kind.REPLAY else value_bytes
        gradient_bytes = job.sum_dtype.itemsize if kind.scatters else 0
        self.masks = self.live = 0 * inputs
        self.allocated = inputs * (value_bytes + gradient_bytes)
        stages = [(axis, at) for axis in job.axis_order for at in range(len(job.dims[axis].stages))]
        # Bands compare as the default does. Their exchange is priced with the transfers.
        sampled = job._replace(dims=(), cores=1, is_banded=False, depth=0, is_last=False)
        sampled = sampled._replace(assume_finite=job.assume_finite and not job.is_banded)
        halves: list[tuple[_Rates, Amount]] = []
        for axis, at in stages:
            is_innermost = job.reduces or all(dim.out_len == 1 for dim in job.dims[axis + 1 :])
            stage, ends = job.dims[axis].stages[at], [(axis, at) == stages[end] for end in (0, -1)]
            finding, scattering, masks, between = _sample(sampled, stage, is_innermost, *ends)
            before, lengths[axis] = prod(lengths), extents[axis].levels[at + 1]
            windows, owned_rows, middle = prod(lengths), 1, len(halves) // 2
            for outer in extents[:axis]:
                owned_rows = (owned_rows - 1) * outer.levels[0] + outer.in_owned
            scattered = owned_rows * prod(lengths[axis:])
            halves[middle:middle] = (finding, windows), (scattering, scattered)
            self.masks = self.masks + masks * windows
            self.allocated = self.allocated + windows * (value_bytes + gradient_bytes + between)
            live = (before + windows) * max(value_bytes, gradient_bytes) + between * windows
            self.live, self.longest = np.maximum(self.live, live), np.maximum(self.longest, windows)
        self._run([half for half in halves if half[0].fewest] or halves, value_bytes)
        held = self.masks + 4 * gradient_bytes * np.minimum(self.longest, chunk_limit(job))
        if kind is Kind.INDICES:
            held = held + INT32.itemsize * inputs
        self.live = self.live + held + windows * gradient_bytes
        self.allocated = self.allocated + held

    def _run(self, halves: list[tuple[_Rates, Amount]], value_bytes: int) -> None:
        """Short instructions cost their start, and those of one chunk wait for each other."""
        job, chip, usage = self.job, self.job.chip, Usage()
        (first, first_windows), (last, last_windows) = halves[0], halves[-1]
        # A gradient's last sweep is at an edge, and so far shorter than what leads its store.
        tail_ns = max(last.sweeps_ns) if job.kind.scatters else last.sweeps_ns[-1]
        self.head, self.tail = max(first.sweeps_ns) * first_windows, tail_ns * last_windows
        self.busy = self.alone = self.instructions = 0.0
        if job.reduces and not job.dims[-1].stages:  # The channels first move to the front.
            stride_bytes = self.extents[-1].levels[0] * job.dtype.itemsize
            self.head = self.alone = cost.compute_ns(chip, "scalar", self.inputs, stride_bytes)
            usage, both_bytes = Usage(scalar_ns=self.head), 2 * self.inputs * value_bytes
            self.live = np.maximum(self.live, both_bytes)
            self.allocated = self.allocated + both_bytes
        start_ns = _START_SHARE * cost.compute_ns(chip, "vector", 0)
        wait_ns = _WAIT_SHARE * cost.result_ns(chip, "vector")
        for (rates, _, fewest), windows in halves:
            half = rates.times(windows)
            usage, self.busy = usage.plus(half), self.busy + fewest * start_ns
            self.alone = self.alone + half.compute_ns(chip) + fewest * (start_ns + wait_ns)
            self.instructions += np.maximum(fewest, half.instructions + fewest / 2)
        if job.patches_nan:
            _, flags = flagging(job, self.inputs, usage)
            usage, self.alone = usage.plus(flags), self.alone + flags.compute_ns(chip)
            self.instructions += flags.instructions
            if chip.is_trn1 and not job.reduces:
                usage = usage.plus(Usage(vector_ns=usage.tensor_ns), _SUMS_IN_THE_WAY)
        self.busy = self.busy + usage.compute_ns(chip)

    def exchange(self, axis: int, packing: Packing, issue_ns: Amount) -> Amount:
        """Add the work on the halos of bands along `axis`, and give their time on DMA."""
        job, chip, rows, halos_ns = self.job, self.job.chip, packing.rows_in_tile, 0
        halo = job.dims[axis].stages[0].halo
        row = prod(extent.levels[-1] for extent in self.extents[axis + 1 :])
        for count, dtype in product(filter(None, halo), (job.dtype, job.sum_dtype)):
            ns, _ = transfer_ns(chip, [count * row], [0], dtype.itemsize, packing.width)
            halos_ns += np.maximum(ns, rows * issue_ns)
            self.instructions += rows
        rate = cost.tensor_tensor_rate(chip, "add", job.sum_dtype, packed=True)
        adding_ns = cost.compute_ns(chip, "vector", rate * sum(halo) * row)
        self.busy, self.alone = self.busy + adding_ns, self.alone + adding_ns
        halo_bytes = sum(halo) * row * job.sum_dtype.itemsize
        self.live = self.live + 2 * halo_bytes
        self.allocated = _ROOM_FOR_BANDS * (self.allocated + 3 * halo_bytes)
        self.longest = np.maximum(self.longest, (self.extents[axis].levels[0] + sum(halo)) * row)
        return halos_ns


def tile_cost(job: MaxPass, extents: Sequence[Extent], packing: Packing) -> TileCost:
    chip, tile, rows = job.chip, _Compute(job, extents), packing.rows_in_tile
    inputs = [extent.levels[0] for extent in extents], [dim.length for dim in job.dims]
    outputs = [extent.levels[-1] for extent in extents], [dim.out_len for dim in job.dims]
    owned, loads = ([extent.in_owned for extent in extents], inputs[1]), len(job.reads)
    boxes = {"x": inputs, "index_x": inputs, "dx": owned, "winners": ([tile.masks], [0])}
    moves = [
        transfer_ns(chip, *boxes.get(name, outputs), job.dtype_of(name).itemsize, packing.width)
        for name in job.reads + job.kind.writes
    ]
    moves_ns, runs = np.swapaxes(moves, 0, 1)
    # Half of the static descriptors are left to the other geometries and passes.
    static = is_static(2 * runs.sum(axis=0) * prod(extent.blocks for extent in extents))
    issue_ns = np.where(static, cost.DMA_STATIC_ISSUE_NS, cost.DMA_ISSUE_NS)
    halos_ns = 0 if job.band_axis is None else tile.exchange(job.band_axis, packing, issue_ns)
    has_time = tile.busy > _DMA_SPARE * moves_ns.sum(axis=0)
    piece_ns = _PIECE_NS * np.where(has_time, 1, 1 + np.sqrt(packing.tiles / job.cores))
    piece_ns = np.maximum(piece_ns, 2 * rows * issue_ns)
    counts = pieces(moves_ns, piece_ns)
    moves_ns += np.maximum(0, counts - runs) * cost.DMA_ENGINE_PARTITIONS * cost.DMA_RUN_NS
    moves_ns = np.maximum(moves_ns, rows * issue_ns)
    load, store = moves_ns[:loads].sum(axis=0), moves_ns[loads:].sum(axis=0)

    # Within a tile, sweeps follow the pieces of the load, and lead those of the store.
    dma, waits_ns = load + store + halos_ns, tile.alone - tile.busy
    hidden = halos_ns + np.minimum(load, tile.head) * (1 - 1 / counts[0])
    hidden += np.minimum(store, tile.tail) * (1 - 1 / counts[loads])
    exposed = np.maximum(0, 1 - hidden / np.maximum(np.minimum(dma, tile.busy), 1))
    # The next tile fills the other waits only if SBUF has room to start it early.
    room = _ROOM_TO_LOAD_GRADIENT if job.kind is Kind.GRADIENT else _ROOM_TO_LOAD
    for_dma = _crowding(chip, tile.allocated + room * tile.inputs * job.dtype.itemsize)
    for_engines = _crowding(chip, tile.allocated * _ROOM_FOR_ENGINES)
    ns = overlapped_ns(dma, tile.busy, waits_ns * for_engines, exposed * for_dma)
    ramp_ns = 2 * cost.DMA_LATENCY_NS + (rows - 1) * issue_ns + _RAMP_SHARE * dma
    ramp_ns += overlapped_ns(dma, tile.busy, waits_ns, exposed) - ns
    if job.depth or not job.is_last:
        ramp_ns *= np.where(packing.tiles > job.cores, _RAMP_BETWEEN_PASSES, 1)
    fits = (tile.live <= chip.sbuf_bytes) & (tile.longest <= MAX_FREE_STRIDE)
    fits &= np.count_nonzero(np.array(inputs[0]) > 1, axis=0) <= _BLOCK_DIMS
    return TileCost(ns, ramp_ns, piece_ns, tile.instructions + counts.sum(axis=0) * rows, fits)


@lru_cache(maxsize=1024)
def least_ns(job: MaxPass) -> float:
    """A bound on a pass's time: with no halos, every partition in use, and only used input read."""
    backward, dims = job.kind.has_masks, job.dims
    whole = [Extent.of(dim, [uncut(dim)], 0) for dim in dims]
    share = prod(len(range(*dim.owned(backward))) / dim.whole(backward) for dim in dims) / job.cores
    used = prod(min(1, stage.size / stage.stride) for dim in dims for stage in dim.stages)
    moved = job.in_size * (used + 1 if backward else used) + prod(dim.out_len for dim in dims)
    busy_ns = sum(_Compute(part, whole).busy for part in job.with_replay) / PARTITIONS
    ns = max(busy_ns, moved * job.dtype.itemsize / job.chip.bytes_per_ns)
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


def _crowding(chip: Chip, wanted_bytes: Amount) -> Amount:
    """The share of a tile's waits that the next tile cannot fill."""
    return np.clip((wanted_bytes / chip.sbuf_bytes - 1) * 2, 0.01, 1)
