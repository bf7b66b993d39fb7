"""Tilings written out as the groups that the kernels walk."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain, pairwise, product, zip_longest
from math import prod
from operator import mul
from typing import NamedTuple

import numpy as np

from nki_vision.families.max_pool import records
from nki_vision.families.max_pool.plan import estimate
from nki_vision.families.max_pool.plan.packing import pitch, rows_that_fit
from nki_vision.families.max_pool.plan.passes import Kind, MaxPass
from nki_vision.families.max_pool.plan.search import Geometry, PassTiling
from nki_vision.families.max_pool.plan.sweeps import (
    FlatBuffer,
    fixed_buffers,
    nbytes,
    number,
    over,
    views,
)
from nki_vision.families.max_pool.plan.work import BlockWork
from nki_vision.hardware import INT32, UINT8
from nki_vision.planning.cores import deal
from nki_vision.planning.patterns import Pattern, ceil_div, offsets_of, packed_strides
from nki_vision.planning.transfers import split


class _BlockRows(NamedTuple):
    """Rows of `width` blocks of a geometry, from its `first`: `counts` along each dimension."""

    geometry: Geometry
    first: int
    width: int
    counts: tuple[int, ...]

    @property
    def total(self) -> int:
        return prod(self.counts)

    @property
    def in_tile(self) -> int:
        return min(rows_that_fit(self.width), self.total)


class _BlockSide(NamedTuple):
    """The blocks in a tensor along one dimension: `moved` of the `held`, after the first `skip`."""

    length: int
    start: int
    step: int
    held: int
    skip: int
    moved: int


class TilingWriter:
    """Collects the `tensors` that groups move, and lays out their masks and origins row by row."""

    def __init__(self) -> None:
        self.tensors: dict[str, FlatBuffer] = {}
        self.origins: list[int] = []

    def groups(
        self, tiling: PassTiling, winners: str
    ) -> Iterator[tuple[Kind, int, records.BlockGroup]]:
        """Each group with its kind and its core. Masks go to the tensor `winners`."""
        all_rows = [rows for geometry in tiling.geometries for rows in _rows(geometry)]
        tiles = [rows for rows in all_rows for _ in range(0, rows.total, rows.in_tile)]
        shares = deal(tiles, lambda rows: rows.geometry.tile_ns, tiling.timings[0].job.cores)
        counts = [Counter(map(id, share)) for share in shares]
        for rows in all_rows:
            ends = accumulate((count[id(rows)] * rows.in_tile for count in counts), initial=0)
            bounds = [min(end, rows.total) for end in ends]
            before = self.tensors.get(winners, FlatBuffer(winners, 0, UINT8.name))
            for job, *_ in tiling.timings:
                self.tensors[winners] = before  # A replay reads where its record wrote.
                group = self._group(job, rows, winners)
                for core, (first, end) in enumerate(pairwise(bounds)):
                    if first < end and group.sweeps:
                        yield job.method.kind, core, replace(group, first_row=first, end_row=end)

    def _group(self, job: MaxPass, rows: _BlockRows, winners: str) -> records.BlockGroup:
        kind, blocks = job.method.kind, [series.block for series in rows.geometry.series]
        inputs, outputs, in_owned, out_owned = zip(*_sides(job, rows.geometry))
        work = BlockWork(job, blocks)
        sweeps, masks = work.sweeps(), []
        buffers = work.buffers(sweeps)
        for name in work.mask_sizes if kind is not Kind.GRADIENT else ():
            saved = self.tensors[winners]
            masks.append(_row_by_row(job, rows, winners, buffers[name], saved.size))
            size = saved.size + rows.total * rows.width * buffers[name].size
            self.tensors[winners] = replace(saved, size=size)

        def moves(name: str, sides: Sequence[_BlockSide]) -> list[records.Move]:
            is_moved = name in buffers and all(side.moved > 0 for side in sides)
            return self._moves(job, rows, buffers[name], sides) if is_moved else []

        partitions = (rows.in_tile - 1) * pitch(rows.width) + rows.width
        padding = tuple(work.padding())
        fixed = fixed_buffers([*padding, *sweeps], partitions)
        if job.depth == 0 and "index_x" in buffers:
            strides = [dim.index_stride for dim in job.dims]
            fixed[buffers.pop("index_x")] = [number([x.held for x in inputs], strides)]
        loads = moves("x", inputs) + moves("index_x", inputs)
        loads.sort(key=lambda move: move.transfers[0].sbuf_offset < work.first_needed)
        if kind is Kind.INDICES and job.depth == 0 and (origins := _origins(job, rows, inputs)):
            origin = buffers["origin"] = FlatBuffer("origin", 1, INT32.name)
            loads += _row_by_row(job, rows, "origins", origin, len(self.origins))
            sweeps.append(over(buffers["index_y"], "add", "gpsimd", origin))  # It is exact there.
            self.origins += origins
        if kind.scatters:  # The first chunk needs the start of both dy and the last masks.
            both = zip_longest(moves("dy", outputs), masks.pop() if masks else ())
            loads += filter(None, chain(*both, *reversed(masks)))
            stores = moves("dx", in_owned)
        else:
            stores = [*chain(*masks), *moves("y", out_owned), *moves("index_y", out_owned)]
        tiles = tuple(fixed), tuple(chain(*fixed.values())), tuple(buffers.values())
        steps = padding, tuple(loads), tuple(sweeps), tuple(stores)
        shape = partitions, rows.in_tile, rows.width, pitch(rows.width)
        return records.BlockGroup(*shape, 0, 0, *tiles, *steps)

    def _moves(
        self, job: MaxPass, rows: _BlockRows, buffer: FlatBuffer, sides: Sequence[_BlockSide]
    ) -> list[records.Move]:
        """The caller's tensor has the name of the buffer, and scratch is named by its depth."""
        tensor, lengths = buffer.name, [side.length for side in sides]
        is_output = tensor.endswith("y")
        if not job.is_last if is_output else job.depth:
            tensor = f"{tensor[:-1]}pooled{job.depth + 1 if is_output else job.depth}"
        self.tensors[tensor] = FlatBuffer(tensor, prod(lengths), buffer.dtype)
        start, loops, step = _walk(rows, sides, packed_strides(lengths))
        parts = [(range(rows.width), sides)]
        if job.band_axis is not None:
            band, last = sides[job.band_axis], rows.width - 1
            if (rest := band.length - last * band.step) < band.moved:  # The last band is short.
                short = [side._replace(moved=rest) if side is band else side for side in sides]
                parts = [(range(last), sides), (range(last, rows.width), short)][: 2 if rest else 1]
        pieces = chain(*(_pieces(job, rows, buffer, step, *part) for part in parts))
        return [records.Move(tensor, buffer.name, start, loops, piece) for piece in pieces]


def _rows(geometry: Geometry) -> Iterator[_BlockRows]:
    counts, along = [series.count for series in geometry.series], geometry.along
    full, rest = divmod(counts[along], geometry.width)
    for first, width, count in ((0, geometry.width, full), (full * geometry.width, rest, 1)):
        if width:
            yield _BlockRows(geometry, first, width, (*counts[:along], count, *counts[along + 1 :]))


def _sides(job: MaxPass, geometry: Geometry) -> Iterator[tuple[_BlockSide, ...]]:
    """For each dimension: the inputs and outputs that a block holds, and those that it owns."""
    for dim, (block, _, in_start, out_start, in_step, out_step) in zip(job.dims, geometry.series):
        x = _BlockSide(dim.length, in_start, in_step, block.in_len, 0, block.in_len)
        y = _BlockSide(dim.out_len, out_start, out_step, block.out_len, 0, block.out_len)
        owned = x._replace(skip=block.halo, moved=block.in_owned)
        yield x, y, owned, y._replace(moved=block.out_owned)


def _walk(
    rows: _BlockRows, sides: Sequence[_BlockSide], strides: Sequence[int]
) -> tuple[int, Pattern, int]:
    """At these strides: the first row, the loops over rows, and the step between a row's blocks."""
    steps = [side.step * stride for side, stride in zip(sides, strides)]
    step = steps[rows.geometry.along]
    steps[rows.geometry.along] *= rows.width
    start = sum((side.start + side.skip) * stride for side, stride in zip(sides, strides))
    loops = [(stride, count) for stride, count in zip(steps, rows.counts) if count > 1]
    return start + rows.first * step, tuple(reversed(loops)), step


def _origins(job: MaxPass, rows: _BlockRows, inputs: Sequence[_BlockSide]) -> list[int]:
    """The position of each block's first input in its image. Empty if all are 0."""
    start, loops, step = _walk(rows, inputs, [dim.index_stride for dim in job.dims])
    steps = [*reversed(loops), (step, rows.width)]
    origins = start + offsets_of([np.arange(count) * step for step, count in steps])
    return origins.tolist() if origins.any() else []


def _row_by_row(
    job: MaxPass, rows: _BlockRows, tensor: str, buffer: FlatBuffer, start: int
) -> list[records.Move]:
    """For a tensor that holds a buffer's partitions as they are, one row after another."""
    size, loops = buffer.size, ((buffer.size * rows.width, rows.total),)
    pieces = _pieces(
        job, rows, buffer, size, range(rows.width), [_BlockSide(size, 0, 0, size, 0, size)]
    )
    return [records.Move(tensor, buffer.name, start, loops, piece) for piece in pieces]


def _pieces(
    job: MaxPass,
    rows: _BlockRows,
    buffer: FlatBuffer,
    step: int,
    blocks: range,
    sides: Sequence[_BlockSide],
) -> Iterator[tuple]:
    """Some `blocks` of a row, `step` apart in the tensor, in consecutive pieces."""
    lengths, _, _, held, skips, moved = zip(*sides)
    hbm_strides, sbuf_strides = packed_strides(lengths), packed_strides(held)
    itemsize = np.dtype(buffer.dtype).itemsize
    ns, _ = estimate.transfer_ns(job.method.chip, moved, lengths, itemsize, len(blocks))
    count, spans = int(estimate.pieces(ns, rows.geometry.piece_ns)), []
    for length in moved:
        size, count = ceil_div(length, min(length, count)), count // min(length, count)
        spans.append([(start, min(size, length - start)) for start in range(0, length, size)])
    for starts, part in (zip(*piece) for piece in product(*spans)):
        hbm_offset = blocks.start * step + sum(map(mul, starts, hbm_strides))
        sbuf_offset = sum((skip + at) * s for skip, at, s in zip(skips, starts, sbuf_strides))
        hbm, sbuf = (tuple(zip(strides, part)) for strides in (hbm_strides, sbuf_strides))
        (transfer,) = split(((step, len(blocks)),), hbm_offset, hbm, sbuf_offset, sbuf)
        yield (replace(transfer, first_partition=blocks.start),)


def peak_bytes(group: records.BlockGroup) -> int:
    """The most SBUF that a group holds at once. A buffer lives from its first use to its last."""
    uses = [
        {move.buffer for move in group.loads},
        *({view.name for view in views(sweep)} for sweep in group.sweeps),
        {move.buffer for move in group.stores},
    ]
    live = np.zeros(len(uses), int)
    for buffer in group.buffers:
        used = [at for at, names in enumerate(uses) if buffer.name in names]
        live[used[0] : used[-1] + 1] += nbytes(buffer)
    return int(live.max()) + sum(map(nbytes, group.fixed))
