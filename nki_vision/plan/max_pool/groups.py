"""A tiling written out as the groups that the kernels walk."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from nki_vision.hardware import INT32
from nki_vision.plan.common.patterns import (
    Pattern,
    ceil_div,
    merged_pairs,
    offsets_of,
    packed_strides,
)
from nki_vision.plan.common.records import max_pool as records
from nki_vision.plan.common.transfers import split
from nki_vision.plan.max_pool import estimate
from nki_vision.plan.max_pool.passes import Kind, Pass, axis_order
from nki_vision.plan.max_pool.search import TileSet
from nki_vision.plan.max_pool.sweeps import CHUNK, Instruction, Sweep, in_block
from nki_vision.plan.max_pool.work import buffers_of, sweeps_for, work_of


class _Side(NamedTuple):
    """The blocks in a tensor along one dimension: `moved` of the `held`, after the first `skip`."""

    length: int
    start: int
    step: int
    held: int
    skip: int
    moved: int


def _tensor_name(job: Pass, buffer: str) -> str:
    """The tensor in HBM behind a pass's buffer: the caller's has the same name, and scratch not."""
    if buffer.endswith("x"):
        return f"{buffer[:-1]}pooled{job.depth}" if job.depth else buffer
    return buffer if job.is_last else f"{buffer[:-1]}pooled{job.depth + 1}"


class GroupWriter:
    """Writes the group that runs a whole set of tiles, and notes the `tensors` that it moves.

    Its masks lie in the tensor `winners` from `winners_start` to `winners_end`. It adds `origins`
    to the table of origins, at `origins_start`.
    """

    def __init__(
        self, job: Pass, some: TileSet, winners: str, winners_start: int, origins_start: int
    ) -> None:
        self.job, self.some, self.tiles = job, some, some.tiles
        self.winners, self.winners_end = winners, winners_start
        self.origins_start, self.origins = origins_start, np.zeros(0, INT32)
        self.tensors: dict[str, records.Buffer] = {}
        self.inputs, self.outputs, self.in_owned, self.out_owned = [], [], [], []
        for dim, (block, _, in_start, out_start, in_step, out_step) in zip(job.dims, some.series):
            x = _Side(dim.length, in_start, in_step, block.in_len, 0, block.in_len)
            y = _Side(dim.out_len, out_start, out_step, block.out_len, 0, block.out_len)
            self.inputs.append(x)
            self.outputs.append(y)
            self.in_owned.append(x._replace(skip=block.halo, moved=block.in_owned))
            self.out_owned.append(y._replace(moved=block.out_owned))

    def group(self) -> records.Group | None:
        job, method, kind = self.job, self.job.method, self.job.method.kind
        blocks = [series.block for series in self.some.series]
        if any(block.out_len == 0 for block in blocks):
            return self._zeros() if kind.scatters else None
        written = sweeps_for(method, blocks, axis_order(method, job.dims), job.dy_dtype)
        self.buffers = buffers_of(method, written, job.dy_dtype)
        sweeps = written.finding + written.scattering
        positions: Pattern = ()
        numbers = kind is Kind.INDICES and job.depth == 0
        if numbers and "index_x" in self.buffers:
            del self.buffers["index_x"]  # The kernel makes it once for the group.
            strides = [dim.index_stride for dim in job.dims]
            positions = merged_pairs(zip(strides, (x.held for x in self.inputs))) or ((0, 1),)
        loads = self._moves(x=self.inputs, index_x=self.inputs)
        if numbers:
            loads += self._add_origins(sweeps)
        masks = list(self._mask_moves(written.mask_sizes)) if kind is not Kind.GRADIENT else []
        if kind.scatters:
            loads += self._moves(dy=self.outputs) + masks[::-1]
            stores = self._moves(dx=self.in_owned)
        else:
            stores = masks + self._moves(y=self.out_owned, index_y=self.out_owned)
        return self._group(loads, work_of(sweeps, self.buffers.values(), positions), stores)

    def _group(self, loads: list, work: records.Work, stores: list) -> records.Group:
        tiles = self.tiles
        return records.Group(tiles.partitions, 0, tiles.total, tuple(loads), work, tuple(stores))

    def _zeros(self) -> records.Group:
        """No window reaches these inputs."""
        size, dtype = prod(x.held for x in self.inputs), self.job.method.sum_dtype
        self.buffers = {"dx": records.Buffer("dx", size, dtype.name)}
        fill = Instruction("fill", "vector", in_block("dx", dtype, 0, (1,)), value=0.0)
        work = work_of([Sweep((size,), (size,), (fill,))], self.buffers.values(), ())
        return self._group([], work, self._moves(dx=self.in_owned))

    def _add_origins(self, sweeps: list[Sweep]) -> list[records.Move]:
        """Turn positions in a block into positions in its image. GpSimd adds int32 exactly."""
        start, loops, grid = self._walk(self.inputs, [dim.index_stride for dim in self.job.dims])
        *rows, (step, _) = grid
        steps = [*reversed(loops), *rows, (step, self.tiles.pitch)]
        origins = start + offsets_of([np.arange(count) * step for step, count in steps])
        is_block = np.arange(origins.size) % self.tiles.pitch < grid[-1][1]
        origins = (origins * is_block).reshape(self.tiles.total, -1)[:, : self.tiles.partitions]
        if not origins.any():
            return []
        self.origins = origins.ravel().astype(INT32)
        self.buffers["origin"] = records.Buffer("origin", 1, INT32.name)
        indices, origin = in_block("index_y", INT32, 0, (1,)), in_block("origin", INT32, 0, (0,))
        add = Instruction("add", "gpsimd", indices, indices, origin)
        sweeps.append(Sweep((self.buffers["index_y"].size,), (2 * CHUNK,), (add,)))
        return [self._tile_by_tile("origins", "origin", self.origins_start)]

    def _mask_moves(self, sizes: dict[str, int]) -> Iterator[records.Move]:
        for name, size in sizes.items():
            yield self._tile_by_tile(self.winners, name, self.winners_end)
            self.winners_end += self.tiles.total * self.tiles.partitions * size

    def _tile_by_tile(self, tensor: str, name: str, start: int) -> records.Move:
        """For a tensor that holds a buffer's partitions as they are, one tile after another."""
        size, partitions = self.buffers[name].size, self.tiles.partitions
        side = _Side(size, 0, 0, size, 0, size)
        transfers = self._transfers(name, [side], ((size, partitions),))
        return records.Move(
            tensor, name, start, ((size * partitions, self.tiles.total),), transfers
        )

    def _moves(self, **sides_of: Sequence[_Side]) -> list[records.Move]:
        moves = []
        for name, sides in sides_of.items():
            if name in self.buffers and all(side.moved > 0 for side in sides):
                tensor, lengths = _tensor_name(self.job, name), [side.length for side in sides]
                self.tensors[tensor] = replace(self.buffers[name], name=tensor, size=prod(lengths))
                start, loops, grid = self._walk(sides, packed_strides(lengths))
                transfers = self._transfers(name, sides, grid)
                moves.append(records.Move(tensor, name, start, loops, transfers))
        return moves

    def _walk(self, sides: Sequence[_Side], strides: Sequence[int]) -> tuple[int, Pattern, Pattern]:
        """At these strides: the first tile, the loops over tiles, and a tile's blocks."""
        origin, box, repeats, along = self.tiles
        spacing = [side.step * stride for side, stride in zip(sides, strides)]
        start = sum((side.start + side.skip) * stride for side, stride in zip(sides, strides))
        loops = [(step * side, n) for step, side, n in zip(spacing, box, repeats) if n > 1]
        grid = list(zip(spacing, box))
        grid.append(grid.pop(along))
        return start + sum(map(mul, origin, spacing)), tuple(reversed(loops)), tuple(grid)

    def _transfers(self, name: str, sides: Sequence[_Side], grid: Pattern) -> tuple:
        lengths, _, _, held, skips, moved = zip(*sides)
        hbm_strides, sbuf_strides = packed_strides(lengths), packed_strides(held)
        width = np.dtype(self.buffers[name].dtype).itemsize
        duration_ns, _ = estimate.transfer_ns(self.job, moved, lengths, width)
        *rows, row = grid
        row_starts = offsets_of([np.arange(count) * step for step, count in rows]).tolist()
        transfers: list[Any] = []
        for starts, part in _pieces(moved, int(estimate.pieces(duration_ns, self.some.piece_ns))):
            hbm_offset = sum(map(mul, starts, hbm_strides))
            sbuf_offset = sum((a + b) * step for a, b, step in zip(skips, starts, sbuf_strides))
            patterns = tuple(zip(hbm_strides, part)), sbuf_offset, tuple(zip(sbuf_strides, part))
            if not rows or row[1] == self.tiles.pitch:  # With no gaps, rows may even merge.
                transfers += split(grid, hbm_offset, *patterns)
                continue
            (first,) = split((row,), hbm_offset, *patterns)
            transfers += [
                replace(first, first_partition=at * self.tiles.pitch, hbm_offset=hbm_offset + start)
                for at, start in enumerate(row_starts)
            ]
        return tuple(transfers)


def _pieces(lengths: Sequence[int], count: int) -> Iterator[tuple[tuple[int, ...], ...]]:
    """A box in about `count` consecutive parts, as their starts and their lengths."""
    spans = []
    for length in lengths:
        parts = min(length, count)
        size, count = ceil_div(length, parts), count // parts
        spans.append([(start, min(size, length - start)) for start in range(0, length, size)])
    return (tuple(zip(*each)) for each in product(*spans))
