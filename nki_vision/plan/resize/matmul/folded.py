"""Tilings for the Tensor engine, for one axis and items of only a few rows.

The matmul that transposes a tile mixes its partitions, so they must all be of one item. To fill
them, a row's blocks are *folded* onto partitions of their own. The second matmul mixes no rows, so
there the rows of many items lie side by side.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nki_vision.hardware import (
    DMA_LATENCY_NS,
    DMA_MIN_NS,
    MATMUL_MOVING_MAX,
    PARTITIONS,
    RESULT_CYCLES,
)
from nki_vision.plan.common.patterns import Pattern, balanced, ceil_div, merged_pairs, offsets_of
from nki_vision.plan.resize.dims import Dim
from nki_vision.plan.resize.estimate import (
    Compute,
    Cost,
    Traffic,
    cycles,
    job_cost,
    rough_price,
    table_ns,
)
from nki_vision.plan.resize.jobs import Block, Candidate, Job, Program, index_blocks
from nki_vision.plan.resize.matmul.engines import operand_dtype, overlapped_ns, product_cycles
from nki_vision.plan.resize.matmul.products import Numbering
from nki_vision.plan.resize.moves import Mover, transfer_ns
from nki_vision.plan.resize.problem import Problem
from nki_vision.plan.resize.search import ladder
from nki_vision.plan.resize.taps.cuts import Cut

_WINDOWS = (128, 96, 64, 48, 32)
_FEWEST_ROWS = 32  # with fewer, the taps would far outweigh the data


Bank = tuple[int, int, tuple[tuple[int, int, int, int], ...]]


class Folded(NamedTuple):
    """`turns` are (first item, items, their pattern once turned) for each bank of the transpose.

    `banks` are (first output, outputs, products); a product is (block, number of its taps, first
    output in the bank, outputs). Output tiles have `height` rows of `out_len`.
    """

    window: int
    planes: int
    identity: int
    turns: tuple[tuple[int, int, Pattern], ...]
    height: int
    out_len: int
    banks: tuple[Bank, ...]


class _Tiling:
    """A job takes `fold` blocks of the `cut` from each row of `items` items."""

    def __init__(self, problem: Problem, dtype: np.dtype[Any], cut: Cut, items: int) -> None:
        self.problem, self.cut, self.dtype = problem, cut, dtype
        self.folds = ceil_div(cut.blocks, PARTITIONS // problem.planes)
        self.fold = ceil_div(cut.blocks, self.folds)
        self.items = items

    def candidate(self) -> Candidate | None:
        problem, cut, size = self.problem, self.cut, self.dtype.itemsize
        out_len, rows = self.fold * cut.longest, self.items * problem.planes
        lengths = self.items * cut.window, self.fold * rows, ceil_div(rows, PARTITIONS) * out_len
        if (
            problem.overflow(sum(lengths) * size, max(lengths)) > 1
            or (out_len + PARTITIONS) * size > problem.table_bytes
        ):
            return None
        full, rest = divmod(problem.items, self.items)
        mean_len = ceil_div(cut.axis.out_len, self.folds)
        costs = [
            (self.folds * count, self._cost(items, self.fold, mean_len))
            for count, items in ((full, self.items), (1, rest))
            if items
        ]
        tables_ns = table_ns(problem.chip, cut.axis.out_len * size / problem.cores)
        rough = rough_price(tables_ns + DMA_MIN_NS + DMA_LATENCY_NS, costs, problem.cores)
        return Candidate(*rough, self.dtype, self._jobs)

    def _cost(self, items: int, blocks: int, out_len: int) -> Cost:
        problem, chip, window = self.problem, self.problem.chip, self.cut.window
        lanes, rows = blocks * problem.planes, items * problem.planes
        tiles = ceil_div(rows, PARTITIONS)
        height, turns = ceil_div(rows, tiles), ceil_div(items, MATMUL_MOVING_MAX // lanes)
        banks = tiles * ceil_div(blocks, MATMUL_MOVING_MAX // self.cut.longest)
        tensor = items * product_cycles(self.dtype, window, lanes)
        tensor += tiles * blocks * product_cycles(self.dtype, height, out_len / blocks)
        stride = self.dtype.itemsize * (rows if problem.planes == 1 else 1)
        scalar = turns * cycles(items * lanes / turns, stride)
        scalar += banks * cycles(tiles * out_len / banks)
        busy_ns, rest_ns = overlapped_ns(chip, tensor, scalar, 0, banks + turns)
        nbytes = (items * window + blocks * rows + tiles * out_len) * self.dtype.itemsize
        instructions = items + turns + tiles * blocks + banks
        work = Compute(busy_ns, rest_ns + 2 * RESULT_CYCLES, instructions, nbytes)
        load = transfer_ns(chip, lanes, self._in_box(items), self.dtype.itemsize, True)
        store = transfer_ns(chip, height, [Dim(out_len, 1, 1)], problem.dst_dtype.itemsize, False)
        return job_cost(chip, Traffic(load, 1), work, Traffic(tiles * store, tiles))

    def _in_box(self, items: int) -> list[Dim]:
        item_len = self.problem.planes * self.cut.axis.in_len
        return [Dim(items, item_len, self.cut.window), Dim(self.cut.window, 1, 1)]

    def _jobs(self) -> list[Job]:
        problem, axis, jobs = self.problem, self.cut.axis, []
        for first in range(0, self.cut.blocks, self.fold):
            blocks = range(first, min(first + self.fold, self.cut.blocks))
            counts = {self.items, problem.items % self.items} - {0}
            programs = {items: self._program(blocks, items) for items in counts}
            for item in range(0, problem.items, self.items):
                program, row = (
                    programs[min(self.items, problem.items - item)],
                    item * problem.planes,
                )
                jobs.append(Job(program, row * axis.in_len, row * axis.out_len))
        return jobs

    def _program(self, blocks: range, items: int) -> Program:
        problem, cut, planes = self.problem, self.cut, self.problem.planes
        mover, number = Mover(problem.chip), Numbering()
        lanes, rows = len(blocks) * planes, items * planes
        height, out_len = balanced(rows, PARTITIONS), int(cut.out_len[blocks].sum())
        src = offsets_of([cut.in_start[blocks], np.arange(planes) * cut.axis.in_len])
        dst = np.arange(rows) * cut.axis.out_len + cut.out_start[blocks.start]
        targets = np.split(dst, range(height, rows, height))
        loads, _ = mover.moves([src], self._in_box(items), 0, self.dtype.itemsize)
        stores, _ = mover.moves(targets, [Dim(out_len, 1, 1)], out_len, problem.dst_dtype.itemsize)

        turns = []
        for first in range(0, items, MATMUL_MOVING_MAX // lanes):
            count = min(MATMUL_MOVING_MAX // lanes, items - first)
            pattern = merged_pairs([(planes, count), (rows, len(blocks)), (1, planes)])
            turns.append((first, count, pattern or ((1, 1),)))
        identity = number(Block("identity", PARTITIONS, partial(np.eye, PARTITIONS)))
        banks = self._banks(blocks, number)
        work = Folded(cut.window, planes, identity, tuple(turns), height, out_len, banks)
        shape, cost = (lanes, items * cut.window), self._cost(items, len(blocks), out_len)
        tables = index_blocks(mover.columns), tuple(number.blocks)
        return Program("folded", shape, self.dtype, loads, work, stores, *tables, cost)

    def _banks(self, blocks: range, number: Numbering) -> tuple[Bank, ...]:
        cut, banks = self.cut, []
        per_bank = MATMUL_MOVING_MAX // cut.longest
        for first in range(0, len(blocks), per_bank):
            products, width = [], 0
            for block in blocks[first : first + per_bank]:
                table = cut.table(cut.kinds[block])
                taps = number(Block(table.key, table.out_len, table.dense))
                products.append((block - blocks.start, taps, width, table.out_len))
                width += table.out_len
            banks.append((first * cut.longest, width, tuple(products)))
        return tuple(banks)


def candidates(problem: Problem) -> list[Candidate]:
    if not problem.may_mix or len(problem.tables) != 1 or problem.inner > 1:
        return []
    if problem.planes > PARTITIONS // 2 or problem.outer < _FEWEST_ROWS:
        return []
    axis = problem.axes([problem.outer])[1]
    lengths = {min(axis.longest_block(window), MATMUL_MOVING_MAX) for window in _WINDOWS}
    cuts = [axis.cut(balanced(axis.out_len, length), even=True) for length in sorted(lengths)]
    filling = [tiles * PARTITIONS // problem.planes for tiles in (1, 2, 4)]
    counts = {ceil_div(problem.items, jobs) for jobs in ladder(min(problem.items, 8))}
    counts |= {min(count, problem.items) for count in (*filling, filling[0] // 2)}
    dtype = operand_dtype(problem)
    found = (
        _Tiling(problem, dtype, cut, items).candidate()
        for cut in cuts
        if cut.window <= PARTITIONS
        for items in sorted(counts)
    )
    return [each for each in found if each is not None]
