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
from nki_vision.families.max_pool.plan.bands import Halo
from nki_vision.families.max_pool.plan.cuts import Cut, PassDim, Series, uncut
from nki_vision.families.max_pool.plan.nans import flagging
from nki_vision.families.max_pool.plan.packing import Packing
from nki_vision.families.max_pool.plan.passes import Kind, MaxMethod, MaxPass, axis_order
from nki_vision.families.max_pool.plan.stages import MaxStage
from nki_vision.families.max_pool.plan.sweeps import CHUNK, Sweep, chunk_limit, nbytes, price
from nki_vision.families.max_pool.plan.work import BlockWork
from nki_vision.hardware import MAX_FREE_STRIDE, PARTITIONS, Chip
from nki_vision.planning.estimate import Usage, overlapped_ns
from nki_vision.planning.transfers import is_static

# A sample has enough windows that its edges weigh as in a real block, and many full chunks.
_SAMPLE_WINDOWS, _SAMPLE_SIZE = 64, 32 * CHUNK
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
    """Half a stage: its work for each window, each sweep's time, and the fewest instructions."""

    usage: Usage
    sweeps_ns: list[float]
    fewest: int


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
    work = BlockWork(MaxPass(method, dims, 0, False, 1), [*map(uncut, dims)], is_first, is_last)

    def rates(sweeps: Sequence[Sweep]) -> _Rates:
        # The further matmuls of a sum wait for nothing, and keep no other engine waiting.
        chip, ops = method.chip, [(op.engine, op.name) for sweep in sweeps for op in sweep.ops]
        fewest = len(ops) - ops.count(("tensor", "add"))
        sweeps_ns = [price(chip, [sweep]).compute_ns(chip) / windows for sweep in sweeps]
        return _Rates(price(chip, sweeps).times(1 / windows), sweeps_ns or [0], fewest)

    buffers = work.buffers(work.finding + work.scattering).values()
    own = [buffer for buffer in buffers if not buffer.name.endswith(("x", "y"))]
    masks = sum(nbytes(buffer) for buffer in own if buffer.name in work.mask_sizes)
    between = sum(map(nbytes, own)) - masks
    return _Sample(rates(work.finding), rates(work.scattering), masks / windows, between / windows)


class _Compute:
    """A tile's sweeps. Times are in ns, and memory in bytes of a partition.

    `busy` is the busiest engine's time, and `alone` the tile's if no other fills its waits. `head`
    can follow the pieces of the load, and `tail` lead those of the store. `live` is the peak of
    memory, and `allocated` the sum of all buffers.
    """

    def __init__(self, job: MaxPass, extents: Sequence[Extent]) -> None:
        method, kind, chip = job.method, job.method.kind, job.method.chip
        lengths = [extent.levels[0] for extent in extents]
        inputs: Amount = prod(lengths)
        self.longest = inputs
        self.masks = self.live = 0 * inputs
        value_bytes, gradient_bytes = method.value_bytes, method.gradient_bytes
        self.allocated = inputs * (value_bytes + gradient_bytes)
        order = axis_order(job)
        stages = [(axis, at) for axis in order for at in range(len(job.dims[axis].stages))]
        # Bands compare as the default does. Their exchange is priced with the tile.
        sampled = (
            method._replace(is_banded=False, assume_finite=False) if method.is_banded else method
        )
        halves: list[tuple[_Rates, Amount]] = []
        for axis, at in stages:
            is_innermost = method.reduces or all(dim.out_len == 1 for dim in job.dims[axis + 1 :])
            ends = (axis, at) == stages[0], (axis, at) == stages[-1]
            sample = _sample(sampled, job.dims[axis].stages[at], is_innermost, *ends)
            before, lengths[axis] = prod(lengths), extents[axis].levels[at + 1]
            windows, owned_rows = prod(lengths), 1
            for outer in extents[:axis]:
                owned_rows = (owned_rows - 1) * outer.levels[0] + outer.in_owned
            scattered = owned_rows * prod(lengths[axis:])
            middle = len(halves) // 2
            halves[middle:middle] = (sample.finding, windows), (sample.scattering, scattered)
            between = sample.between * windows
            self.masks = self.masks + sample.masks * windows
            self.allocated = self.allocated + windows * (value_bytes + gradient_bytes) + between
            live = (before + windows) * max(value_bytes, gradient_bytes)
            live = live + (between / 2 if kind is Kind.GRADIENT else between)
            self.live = np.maximum(self.live, live)
            self.longest = np.maximum(self.longest, windows)
        halves = [half for half in halves if half[0].fewest] or halves
        (first, first_windows), (last, last_windows) = halves[0], halves[-1]
        self.head = max(first.sweeps_ns) * first_windows
        self.tail = last.sweeps_ns[-1] * last_windows
        copy_ns = 0
        if method.reduces and order[0] + 1 < len(job.dims):  # The channels first move to the front.
            copy_ns = cost.compute_ns(chip, "scalar", inputs, lengths[-1] * method.dtype.itemsize)
            self.head, self.live = copy_ns, np.maximum(self.live, 2 * inputs * value_bytes)
            self.allocated = self.allocated + 2 * inputs * value_bytes
        self._run(method, inputs, copy_ns, halves)
        held = self.masks + 4 * gradient_bytes * np.minimum(self.longest, chunk_limit(method, 2))
        if kind is Kind.INDICES:
            held = held + 4 * inputs
        self.live = self.live + held + windows * gradient_bytes
        self.allocated = self.allocated + held

    def _run(
        self,
        method: MaxMethod,
        inputs: Amount,
        copy_ns: Amount,
        halves: list[tuple[_Rates, Amount]],
    ) -> None:
        """Short instructions cost their start, and those of one chunk wait for each other."""
        chip, usage = method.chip, Usage(scalar_ns=copy_ns)
        self.busy, self.alone, self.instructions = 0, copy_ns, 0
        start_ns = _START_SHARE * cost.compute_ns(chip, "vector", 0)
        wait_ns = _WAIT_SHARE * cost.result_ns(chip, "vector")
        for (rates, _, fewest), windows in halves:
            half = rates.times(windows)
            usage = usage.plus(half)
            self.busy = self.busy + fewest * start_ns
            self.alone = self.alone + half.compute_ns(chip) + fewest * (start_ns + wait_ns)
            self.instructions += np.maximum(fewest, half.instructions + fewest / 2)
        if method.patches_nan:
            _, flags = flagging(method, inputs, usage)
            usage, self.alone = usage.plus(flags), self.alone + flags.compute_ns(chip)
            self.instructions += flags.instructions
            if chip.is_trn1 and not method.reduces:
                usage = usage.plus(Usage(vector_ns=usage.tensor_ns), _SUMS_IN_THE_WAY)
        self.busy = self.busy + usage.compute_ns(chip)


@lru_cache(maxsize=1024)
def least_ns(job: MaxPass) -> float:
    """A bound on a pass's time: with no halos, every partition in use, and only used input read."""
    whole = [Extent.of(dim, [(Series(uncut(dim), 1, 0, 0),)], np.zeros(1, int)) for dim in job.dims]
    kind, chip, dtype, *_ = job.method
    owned = prod(len(range(*dim.owned(kind.has_masks))) for dim in job.dims)
    share = owned / prod(dim.whole(kind.has_masks) for dim in job.dims) / job.cores
    used = prod(min(1, stage.size / stage.stride) for dim in job.dims for stage in dim.stages)
    moved = job.in_size * (used + 1 if kind.has_masks else used) + job.out_size
    busy_ns = sum(np.max(_Compute(part, whole).busy) for part in job.with_replay) / PARTITIONS
    ns = max(busy_ns, moved * dtype.itemsize / chip.bytes_per_ns)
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
    (kind, chip, dtype, sum_dtype, *_), tile = job.method, _Compute(job, extents)
    inputs = [extent.levels[0] for extent in extents], [dim.length for dim in job.dims]
    outputs = [extent.levels[-1] for extent in extents], [dim.out_len for dim in job.dims]
    owned, masks = ([extent.in_owned for extent in extents], inputs[1]), ([tile.masks], [0])
    x, y, dx = (*inputs, dtype.itemsize), (*outputs, dtype.itemsize), (*owned, sum_dtype.itemsize)
    dy = *outputs, job.dy_dtype.itemsize
    loaded, stored = {
        Kind.VALUES: ([x], [y]),
        Kind.INDICES: ([x, (*inputs, 4)] if job.depth else [x], [y, (*outputs, 4)]),
        Kind.GRADIENT: ([x, dy], [dx]),
        Kind.RECORD: ([x], [y, (*masks, 1)]),
        Kind.REPLAY: ([dy, (*masks, 1)], [dx]),
    }[kind]
    moves = [transfer_ns(chip, *move, packing.width) for move in loaded + stored]
    moves_ns, runs = np.swapaxes(moves, 0, 1)
    # Half of the static descriptors are left to the other geometries and passes.
    static = is_static(2 * runs.sum(axis=0) * prod(extent.blocks for extent in extents))
    issue_ns = np.where(static, cost.DMA_STATIC_ISSUE_NS, cost.DMA_ISSUE_NS)
    rows, compute = packing.rows_in_tile, tile.busy
    halos_ns = halos = 0
    if job.band_axis is not None:
        halo = Halo.of(*job.dims[job.band_axis].stages)
        row = prod(outputs[0][job.band_axis + 1 :])
        for count in filter(None, halo):
            for size in (dtype.itemsize, sum_dtype.itemsize):
                halo_ns, _ = transfer_ns(chip, [count * row], [0], size, packing.width)
                halos_ns, halos = halos_ns + np.maximum(halo_ns, rows * issue_ns), halos + 1
        rate = cost.tensor_tensor_rate(chip, "add", sum_dtype, packed=True)
        adding_ns = cost.compute_ns(chip, "vector", rate * sum(halo) * row)
        compute, tile.alone = compute + adding_ns, tile.alone + adding_ns
        halo_bytes = sum(halo) * row * sum_dtype.itemsize
        tile.live = tile.live + 2 * halo_bytes
        tile.allocated = _ROOM_FOR_BANDS * (tile.allocated + 3 * halo_bytes)
        tile.longest = np.maximum(tile.longest, (inputs[0][job.band_axis] + sum(halo)) * row)
    has_time = compute > _DMA_SPARE * moves_ns.sum(axis=0)
    piece_ns = _PIECE_NS * np.where(has_time, 1, 1 + np.sqrt(packing.tiles / job.cores))
    piece_ns = np.maximum(piece_ns, 2 * rows * issue_ns)
    counts = pieces(moves_ns, piece_ns)
    moves_ns += np.maximum(0, counts - runs) * cost.DMA_ENGINE_PARTITIONS * cost.DMA_RUN_NS
    moves_ns = np.maximum(moves_ns, rows * issue_ns)
    load, store = moves_ns[: len(loaded)].sum(axis=0), moves_ns[len(loaded) :].sum(axis=0)

    # Within a tile, sweeps follow the pieces of the load, and lead those of the store.
    dma = load + store + halos_ns
    shorter = np.minimum(dma, compute)
    hidden = halos_ns + np.minimum(load, tile.head) * (1 - 1 / counts[0])
    hidden += np.minimum(store, tile.tail) * (1 - 1 / counts[len(loaded)])
    exposed = np.maximum(0, 1 - hidden / np.maximum(shorter, 1))
    # The next tile fills the other waits only if SBUF has room to start it early.
    room = _ROOM_TO_LOAD_GRADIENT if kind is Kind.GRADIENT else _ROOM_TO_LOAD
    for_dma = _crowding(chip, tile.allocated + room * prod(inputs[0]) * dtype.itemsize)
    for_engines, waits_ns = (
        _crowding(chip, tile.allocated * _ROOM_FOR_ENGINES),
        tile.alone - compute,
    )
    ns = overlapped_ns(dma, compute, waits_ns * for_engines, exposed * for_dma)
    ramp_ns = 2 * cost.DMA_LATENCY_NS + (rows - 1) * issue_ns + _RAMP_SHARE * dma
    ramp_ns += overlapped_ns(dma, compute, waits_ns, exposed) - ns
    if job.depth or not job.is_last:
        ramp_ns *= np.where(packing.tiles > job.cores, _RAMP_BETWEEN_PASSES, 1)
    fits = (tile.live <= chip.sbuf_bytes) & (tile.longest <= MAX_FREE_STRIDE)
    fits &= np.count_nonzero(np.array(inputs[0]) > 1, axis=0) <= _BLOCK_DIMS
    return TileCost(
        ns, ramp_ns, piece_ns, tile.instructions + (counts.sum(axis=0) + halos) * rows, fits
    )


def _crowding(chip: Chip, wanted_bytes: Amount) -> Amount:
    """The share of a tile's waits that the next tile cannot fill."""
    return np.clip((wanted_bytes / chip.sbuf_bytes - 1) * 2, 0.01, 1)
