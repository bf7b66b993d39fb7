"""Tilings for the Tensor engine, for one axis and items of only a few rows.

The matmul that transposes a tile mixes its partitions, so they must all be of one item. To fill
them, a row's blocks are *folded* onto partitions of their own. The second matmul mixes no rows, so
there the rows of many items lie side by side.
"""

from functools import partial
from typing import Any

import numpy as np

from nki_vision import cost
from nki_vision.families.resize import records
from nki_vision.families.resize.plan.dims import Dim
from nki_vision.families.resize.plan.estimate import Work
from nki_vision.families.resize.plan.jobs import Job, Program, Ranking, TapsLoad, Tile
from nki_vision.families.resize.plan.matmul.products import matmul_ns, through_psum
from nki_vision.families.resize.plan.problem import Problem
from nki_vision.families.resize.plan.tables import Matrix, Numbering
from nki_vision.families.resize.plan.taps.cuts import TapCut
from nki_vision.families.resize.plan.transfers import Strip, Transfers, joined
from nki_vision.hardware import MATMUL_MOVING_MAX, PARTITIONS
from nki_vision.planning.patterns import balanced, ceil_div, offsets_of
from nki_vision.planning.search import ladder

_WINDOWS = (128, 96, 64, 48, 32)  # shorter ones make more blocks, which fill more partitions
_FEWEST_ROWS = 32  # with fewer, the taps would far outweigh the data


def search(ranking: Ranking) -> None:
    problem = ranking.problem
    if not problem.may_mix or len(problem.tables) != 1 or problem.inner > 1:
        return
    if problem.planes > PARTITIONS // 2 or problem.outer < _FEWEST_ROWS:
        return
    axis, dtype = problem.axes([problem.outer])[1], problem.operand_dtype
    # A few equal jobs, or as many items as fill a half, one, two or four slots.
    counts = {ceil_div(problem.items, jobs) for jobs in ladder(min(problem.items, 8))}
    counts |= {min((64 << n) // problem.planes, problem.items) for n in range(4)}
    for length in sorted({min(axis.longest_block(each), MATMUL_MOVING_MAX) for each in _WINDOWS}):
        cut = TapCut(axis, np.arange(0, axis.out_len, balanced(axis.out_len, length)), even=1)
        fold = balanced(cut.blocks, PARTITIONS // problem.planes)
        width = fold * cut.longest + PARTITIONS
        if cut.window > PARTITIONS or width * dtype.itemsize > problem.table_bytes:
            continue
        taps = TapsLoad(dtype, width, axis.out_len / problem.cores)
        for items in sorted(n for n in counts if n * cut.window <= problem.job_bytes // 4):
            full, rest = divmod(problem.items, items)
            typical = [
                (count * ceil_div(cut.blocks, fold), _program(problem, cut, range(fold), each))
                for count, each in ((full, items), (1, rest))
                if each
            ]
            ranking.add("folded", typical, taps, partial(_jobs, problem, cut, fold, items))


def _jobs(problem: Problem, cut: TapCut, fold: int, items: int) -> list[Job]:
    """Each takes `fold` blocks from every row of so many items."""
    jobs = []
    for first in range(0, cut.blocks, fold):
        blocks = range(first, min(first + fold, cut.blocks))
        programs = {
            n: _program(problem, cut, blocks, n) for n in {items, problem.items % items} - {0}
        }
        for item in range(0, problem.items, items):
            row, program = item * problem.planes, programs[min(items, problem.items - item)]
            jobs.append(Job(program, row * cut.axis.in_len, row * cut.axis.out_len))
    return jobs


def _program(problem: Problem, cut: TapCut, blocks: range, items: int) -> Program:
    axis, planes, dtype = cut.axis, problem.planes, problem.operand_dtype
    stage = _Folded(problem, cut, blocks, items)
    source = Strip.at(offsets_of([cut.in_start[blocks], np.arange(planes) * axis.in_len]))
    in_box = [Dim(items, planes * axis.in_len, cut.window), Dim(cut.window, 1, 1)]
    rows = np.arange(items * planes) * axis.out_len + cut.out_start[blocks.start]
    slots = np.split(rows, range(PARTITIONS, len(rows), PARTITIONS))
    targets = joined(Strip.at(each, slot) for slot, each in enumerate(slots))
    return Program(
        Tile(len(blocks) * planes, items * cut.window, dtype),
        Transfers(problem, [source], in_box, dtype),
        [stage],
        Transfers(problem, targets, [Dim(stage.out_len, 1, 1)], problem.dst_dtype),
    )


class _Folded:
    def __init__(self, problem: Problem, cut: TapCut, blocks: range, items: int) -> None:
        self._problem, self._cut, self._blocks = problem, cut, blocks
        self.out_len = int(cut.out_len[blocks].sum())
        height, rows = len(blocks) * problem.planes, items * problem.planes
        slots, itemsize = ceil_div(rows, PARTITIONS), problem.operand_dtype.itemsize
        self.length = slots * self.out_len
        tensor_ns = items * matmul_ns(problem, cut.window, height)
        tensor_ns += slots * len(blocks) * matmul_ns(problem, rows, self.out_len / len(blocks))
        # Scalar alone empties the banks of the transpose.
        copies = ceil_div(items, MATMUL_MOVING_MAX // height)
        copy_ns = copies * cost.compute_ns(problem.chip, "scalar", items * height / copies)
        nbytes = items * height * itemsize + self.length * problem.dst_dtype.itemsize
        matmuls = Work(tensor_ns, instructions=items + copies + slots * len(blocks), nbytes=nbytes)
        banks = slots * ceil_div(len(blocks), MATMUL_MOVING_MAX // cut.longest)
        others = Work(scalar_ns=copy_ns)
        work, self._share = through_psum(problem.chip, matmuls, banks, self.length, others)
        self.work = work._replace(scalar_ns=work.scalar_ns + copy_ns)

    def record(self, number: Numbering) -> Any:
        cut, kernel, banks = self._cut, records, []
        identity = number(Matrix("identity", PARTITIONS, partial(np.eye, PARTITIONS)))
        per_bank = MATMUL_MOVING_MAX // cut.longest
        for first in range(0, len(self._blocks), per_bank):
            tables = [cut.table(cut.kinds[at]) for at in self._blocks[first : first + per_bank]]
            matrices = tuple(number(Matrix(each.key, each.out_len, each.dense)) for each in tables)
            widths = tuple(each.out_len for each in tables)
            banks.append(
                kernel.BlockBank(first, first * cut.longest, sum(widths), matrices, widths)
            )
        planes, dtype = self._problem.planes, self._problem.dst_dtype.name
        work = kernel.Folded(cut.window, planes, identity, self.out_len, tuple(banks), self._share)
        return kernel.Stage("folded", self.length, dtype, work)
