"""Tilings written out as the groups that the kernels walk."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise, product
from math import prod
from operator import mul
from typing import TypeAlias

import numpy as np

from nki_vision.families.max_pool import records
from nki_vision.families.max_pool.plan import estimate, ops
from nki_vision.families.max_pool.plan.cuts import BlockSide
from nki_vision.families.max_pool.plan.packing import pitch, rows_that_fit
from nki_vision.families.max_pool.plan.passes import DType, Kind, MaxPass, SourceOf
from nki_vision.families.max_pool.plan.search import Geometry, TiledPass
from nki_vision.families.max_pool.plan.work import BlockWork
from nki_vision.hardware import INT32, MAX_IOTA_STEP, UINT8
from nki_vision.planning.cores import deal
from nki_vision.planning.patterns import ceil_div, offsets_of, packed_strides
from nki_vision.planning.transfers import split

FlatBuffer: TypeAlias = records.FlatBuffer


@dataclass
class LaunchMemory:
    """What a launch's groups need: `tensors` in HBM, the table of `positions`, and SBUF at most."""

    source_of: SourceOf | None
    tensors: dict[str, FlatBuffer] = field(default_factory=dict)
    positions: dict[bytes, np.ndarray] = field(default_factory=dict)
    starts: dict[Hashable, int] = field(default_factory=dict)
    sbuf_bytes: int = 0

    def reserve(self, name: str, size: int, dtype: DType, part: Hashable) -> int:
        """Where `part` starts in the tensor, which grows if that is new."""
        if (name, part) not in self.starts:
            start = self.starts[name, part] = self.tensors[name].size if name in self.tensors else 0
            self.tensors[name] = FlatBuffer(name, start + size, dtype.name)
        return self.starts[name, part]


def groups_of(tiled: TiledPass, memory: LaunchMemory) -> Iterator[tuple[int, records.BlockGroup]]:
    """Each group with its core."""
    groups, tiles = list[records.BlockGroup](), []
    for geometry in tiled.geometries:
        blocks = geometry.series[geometry.along].blocks
        whole = blocks - blocks % geometry.width
        for along in filter(None, (range(whole), range(whole, blocks))):
            group = _GroupWriter(tiled.job, geometry, along, memory).group()
            tiles += [(len(groups), geometry.tile_ns)] * ceil_div(group.end_row, group.rows_in_tile)
            groups.append(group)
            memory.sbuf_bytes = max(memory.sbuf_bytes, _peak_bytes(group))
    shares = [[at for at, _ in share] for share in deal(tiles, lambda t: t[1], tiled.job.cores)]
    for at, group in enumerate(groups):
        ends = accumulate((share.count(at) * group.rows_in_tile for share in shares), initial=0)
        for core, (first, end) in enumerate(pairwise(min(end, group.end_row) for end in ends)):
            if first < end and group.sweeps:
                yield core, replace(group, first_row=first, end_row=end)


class _GroupWriter:
    """For the blocks of a geometry that lie in a range `along` its rows, in rows of one width."""

    def __init__(self, job: MaxPass, geometry: Geometry, along: range, memory: LaunchMemory):
        self.job, self.geometry, self.memory = job, geometry, memory
        self.width = min(geometry.width, len(along))
        # Along each dimension, the blocks that begin a row.
        self.firsts = [np.arange(series.blocks) for series in geometry.series]
        self.firsts[geometry.along] = np.array(along[:: self.width])
        self.work = BlockWork(job, geometry.series)
        self.sweeps = list(self.work.sweeps())
        self.setup = list(self.work.band.setup()) if self.work.band else []
        self.loads: list[records.Move] = []
        self.buffers: dict[str, FlatBuffer] = {}

    def group(self) -> records.BlockGroup:
        job, kind, band = self.job, self.job.kind, self.work.band
        used = {tile.name for tile in ops.operands(self.sweeps)}
        if kind is not Kind.REPLAY and job.depth == 0 and "dy" not in used:
            used.add("x")  # The SDK needs a tensor, even if all is padding.
        self.loads += [move for name in job.reads if name in used for move in self._data(name)]
        if band:  # The rows that it pools first are loaded first.
            self.loads.sort(key=band.turn_of)
        stores = [move for name in kind.writes if name in used for move in self._data(name)]
        masks = self.work.mask_sizes
        if kind is Kind.RECORD:
            stores[:0] = [move for name in masks for move in self._masks(name)]
        elif kind is Kind.REPLAY:
            self.loads += [move for name in reversed(masks) for move in self._masks(name)]
        elif job.depth == 0 and "index_x" in used and self.memory.source_of:
            self._look_up_indices(self.memory.source_of)
        elif job.depth == 0 and "index_x" in used:
            self._number()
        rows, padding = prod(map(len, self.firsts)), list(band.padding()) if band else []
        rows_in_tile = min(rows_that_fit(self.width), rows)
        partitions = (rows_in_tile - 1) * pitch(self.width) + self.width
        fixed, setup = _shared(self.setup, padding + self.sweeps, partitions)
        buffers = _declared(ops.written_bytes(self.sweeps)) | self.buffers
        shape = partitions, rows_in_tile, self.width, pitch(self.width), 0, rows
        steps = fixed, setup, buffers.values(), padding, self.loads, self.sweeps, stores
        return records.BlockGroup(*shape, *map(tuple, steps))

    def _by_block(self, size: int) -> list[BlockSide]:
        """For a tensor that has `size` elements for each block of the geometry."""
        blocks = [BlockSide(series.blocks, step=1) for series in self.geometry.series]
        return [*blocks, BlockSide(size, held=size, owned=size)]

    def _data(self, buffer: str) -> list[records.Move]:
        """The caller's tensor has the name of the buffer, and scratch is named by its depth."""
        job, tensor, is_output = self.job, buffer, buffer.endswith("y")
        if not job.is_last if is_output else job.depth:
            tensor = f"{buffer[:-1]}pooled{job.depth + 1 if is_output else job.depth}"
        sides = [series.y if is_output else series.x for series in self.geometry.series]
        return self._moves(tensor, job.dtype_of(buffer), buffer, sides)

    def _masks(self, buffer: str) -> list[records.Move]:
        """A replay reads where its record wrote."""
        tensor = "winners" if self.job.goal is Kind.RECORD else f"winners{self.job.depth}"
        part = self.job.dims, self.job.depth, self.geometry, buffer
        sides = self._by_block(self.work.mask_sizes[buffer])
        return self._moves(tensor, UINT8, buffer, sides, part)

    def _positions(self, buffer: str, sides: list[BlockSide], table: np.ndarray) -> None:
        self.memory.positions[table.tobytes()] = table
        self.loads += self._moves("positions", INT32, buffer, sides, table.tobytes())

    def _number(self) -> None:
        """Inputs are numbered within a block, and each block's origin is added to its winners."""
        job, strides = self.job, tuple(dim.index_stride for dim in self.job.dims)
        box = [series.x.held for series in self.geometry.series]
        dst, ramp = ops.view(job, "index_x", packed_strides(box)), ops.view(job, "index_x", strides)
        # A step too long for `iota` becomes its offset.
        chunk = [1 if stride > MAX_IOTA_STEP else length for length, stride in zip(box, strides)]
        self.setup.append(ops.sweep(box, [ops.SweepOp("iota", "gpsimd", dst, ramp)], chunk))
        starts = [s.x.start + s.x.step * np.arange(s.blocks) for s in self.geometry.series]
        if (origins := offsets_of(list(map(mul, starts, strides)))).any():
            self._positions("index_origin", self._by_block(1), origins)
            y, origin = ops.view(job, "index_y", [1]), ops.view(job, "index_origin", [0])
            add = ops.SweepOp("add", "gpsimd", y, y, origin)  # It is exact there.
            self.sweeps.append(ops.sweep([prod(s.y.held for s in self.geometry.series)], [add]))

    def _look_up_indices(self, source_of: SourceOf) -> None:
        """Each input's index is the sum of an entry from each dimension's table."""
        job, sides, terms = self.job, [series.x for series in self.geometry.series], []
        for axis, dim in enumerate(job.dims):
            if dim.index_stride:
                alone = [side if at == axis else BlockSide() for at, side in enumerate(sides)]
                table = source_of(np.arange(dim.length) * dim.index_stride)
                self._positions(f"index_{axis}", alone, table)
                strides = [1 if at == axis else 0 for at in range(len(sides))]
                terms.append(ops.view(job, f"index_{axis}", strides))
        box = [side.held for side in sides]
        total = ops.view(job, "index_x", packed_strides(box))
        steps = [ops.SweepOp("add" if terms[1:] else "copy", "gpsimd", total, *terms[:2])]
        steps += [ops.SweepOp("add", "gpsimd", total, total, term) for term in terms[2:]]
        longest = np.argsort(box)[-3:]  # An instruction takes three dimensions.
        chunk = [length if at in longest else 1 for at, length in enumerate(box)]
        self.sweeps.insert(0, ops.sweep(box, steps, chunk))

    def _moves(
        self, tensor: str, dtype: DType, buffer: str, sides: list[BlockSide], part: Hashable = None
    ) -> list[records.Move]:
        """Between a buffer, which is declared here, and a tensor or a `part` of it.

        A store moves what a block owns, and a load all that it holds.
        """
        if buffer not in self.job.kind.writes:
            sides = [side._replace(owned=side.held, halo=0) for side in sides]
        if any(side.owned <= 0 for side in sides):
            return []
        lengths, size = [side.length for side in sides], prod(side.held for side in sides)
        size += size % 2  # so that it can be read as words
        self.buffers[buffer] = FlatBuffer(buffer, size, self.job.dtype_of(buffer).name)
        strides, along = packed_strides(lengths), self.geometry.along
        places = [side.start + side.halo + side.step * at for side, at in zip(sides, self.firsts)]
        base = self.memory.reserve(tensor, prod(lengths), dtype, part)
        starts = tuple((base + offsets_of(list(map(mul, places, strides)))).tolist())
        ranges, last = [(range(self.width), sides)], self.width - 1
        rest = sides[along].length - last * sides[along].step
        if self.work.band and rest < sides[along].owned:  # The last band is short, or empty.
            ranges = [(range(last), sides)]
            if rest:
                short = [*sides[:along], sides[along]._replace(owned=rest), *sides[along + 1 :]]
                ranges.append((range(last, self.width), short))
        pieces = [piece for some in ranges for piece in self._pieces(buffer, *some)]
        return [records.Move(tensor, buffer, starts, piece) for piece in pieces]

    def _pieces(self, buffer: str, blocks: range, sides: Sequence[BlockSide]) -> Iterator[tuple]:
        """The transfers for some `blocks` of a row, in consecutive pieces."""
        lengths, _, steps, held, moved, skips = zip(*sides)
        hbm_strides, sbuf_strides = packed_strides(lengths), packed_strides(held)
        step = steps[self.geometry.along] * hbm_strides[self.geometry.along]
        itemsize = self.job.dtype_of(buffer).itemsize
        ns, _ = estimate.transfer_ns(self.job.chip, moved, lengths, itemsize, len(blocks))
        count, spans = int(estimate.pieces(ns, self.geometry.piece_ns)), []
        for length in moved:
            size, count = ceil_div(length, min(length, count)), count // min(length, count)
            spans.append([(start, min(size, length - start)) for start in range(0, length, size)])
        for starts, part in (zip(*piece) for piece in product(*spans)):
            hbm_offset = blocks.start * step + sum(map(mul, starts, hbm_strides))
            sbuf_offset = sum((skip + at) * s for skip, at, s in zip(skips, starts, sbuf_strides))
            hbm, sbuf = (tuple(zip(strides, part)) for strides in (hbm_strides, sbuf_strides))
            (transfer,) = split(((step, len(blocks)),), hbm_offset, hbm, sbuf_offset, sbuf)
            yield (replace(transfer, first_partition=blocks.start),)


def _declared(nbytes: dict[str, int], copies: int = 1) -> dict[str, FlatBuffer]:
    """Buffers of whole words, which any dtype can view."""
    words = {name: copies * ceil_div(size, 4) for name, size in nbytes.items()}
    return {name: FlatBuffer(name, size, "float32") for name, size in words.items()}


def _shared(
    setup: list[ops.Sweep], sweeps: list[ops.Sweep], partitions: int
) -> tuple[list[FlatBuffer], list[ops.Sweep]]:
    """The buffers that all tiles share, and what fills them: constants, and SBUF's temporaries."""
    constants = dict.fromkeys(t for t in ops.operands(setup + sweeps) if t.name.startswith("="))
    fills = [ops.vector("fill", constant, value=int(constant.name[1:])) for constant in constants]
    setup = [ops.sweep([1], fills), *setup]
    temporaries = _declared(ops.written_bytes(sweeps, "sbuf"), copies=2)
    fixed = _declared(ops.written_bytes(setup)) | temporaries
    if any(op.engine == "tensor" for sweep in sweeps for op in sweep.ops):
        fixed["identity"] = FlatBuffer("identity", partitions, "bfloat16")
        identity = ops.BoxView("identity", "bfloat16", "block", 0, (1,))
        setup.append(ops.sweep([partitions], [ops.SweepOp("identity", "gpsimd", identity)]))
    return list(fixed.values()), setup


def _peak_bytes(group: records.BlockGroup) -> int:
    """The most SBUF that a group holds at once. A buffer lives from its first use to its last."""
    uses = [
        {move.buffer for move in group.loads},
        *({tile.name for tile in ops.operands([sweep])} for sweep in group.sweeps),
        {move.buffer for move in group.stores},
    ]
    live = np.zeros(len(uses), int)
    for buffer in group.buffers + group.fixed:
        used = [at for at, names in enumerate(uses) if buffer.name in names]
        life = slice(None) if buffer in group.fixed else slice(used[0], used[-1] + 1)
        live[life] += buffer.size * np.dtype(buffer.dtype).itemsize
    return int(live.max())
