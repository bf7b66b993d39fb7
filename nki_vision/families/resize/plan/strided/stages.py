"""The strided stages that take a box of inputs, as a partition holds it, to its outputs."""

from collections.abc import Sequence
from math import prod
from typing import Any

from nki_vision import cost
from nki_vision.families.resize import records
from nki_vision.families.resize.plan.estimate import Work, total
from nki_vision.families.resize.plan.problem import Dtype, Problem
from nki_vision.families.resize.plan.strided.steps import AxisGroups, StridedStage, strain
from nki_vision.families.resize.plan.tables import Numbering
from nki_vision.families.resize.plan.taps.table import Taps
from nki_vision.hardware import BFLOAT16, FLOAT32

# One stage for several axes has an instruction for every mix of their grids.
_MOST_FUSED_GRIDS = 32
# Work is counted in outputs sorted into groups, and a grid or a stage takes as long as these many.
_GRID_EFFORT, _STAGE_EFFORT = 4, 15

_Phase = dict[int, AxisGroups]


class Stages:
    """Makes stages for one problem, and counts the `effort` that it takes."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.effort = problem, 0
        self._factors: dict[Any, list[AxisGroups | None]] = {}
        self._stages: dict[Any, list[StridedStage]] = {}

    def of(
        self, shape: Sequence[int], tables: dict[int, Taps], src: Dtype, dst: Dtype
    ) -> list[StridedStage]:
        """For a box of `shape` with `tables` on some of its axes."""
        key = (*shape, *((at, table.key) for at, table in tables.items()), src, dst)
        if key not in self._stages:
            factors = {at: self._factored(table) for at, table in tables.items()}
            every = [{at: each[n] for at, each in factors.items() if each[n]} for n in range(3)]
            phases: list[Any] = [phase for phase in every if phase]
            stages: list[StridedStage] = []
            for phase in phases:
                stages += self._fastest(shape, phase, src, dst if phase is phases[-1] else None)
                shape, src = stages[-1].shape, stages[-1].dtype
            self._stages[key] = stages
        return self._stages[key]

    def _factored(self, table: Taps) -> list[AxisGroups | None]:
        """An average adds without multiplying, and scales once for all its axes."""
        if table.key not in self._factors:
            factors = table.factors() if self.problem.averages else (None, table, None)
            groups = [
                AxisGroups(each) if each and not each.is_identity else None for each in factors
            ]
            self.effort += sum(e.table.out_len + _GRID_EFFORT * e.grids for e in groups if e)
            self._factors[table.key] = groups
        return self._factors[table.key]

    def _fastest(
        self, shape: Sequence[int], phase: _Phase, src: Dtype, dst: Dtype | None
    ) -> list[StridedStage]:
        """An axis at a time, or all at once."""

        def order(at: int) -> tuple[bool, int]:
            """Shrink first. The last axis, being strided, goes where the tile is least."""
            grows = phase[at].table.out_len > phase[at].table.in_len
            return grows, -at if grows else at

        options = [[{at: phase[at]} for at in sorted(phase, key=order)]]
        is_plain = all(each.table.is_unweighted or each.table.width == 1 for each in phase.values())
        if (
            len(phase) > 1
            and is_plain
            and prod(e.grids for e in phase.values()) <= _MOST_FUSED_GRIDS
        ):
            options.append([phase])
        built = [self._in_turn(shape, each, src, dst) for each in options]
        return min(built, key=lambda stages: strain(total(stage.work for stage in stages)))

    def _in_turn(
        self, shape: Sequence[int], parts: list[_Phase], src: Dtype, dst: Dtype | None
    ) -> list[StridedStage]:
        stages = []
        for part in parts:
            dtype = src
            if dst is not None and part is parts[-1]:
                dtype = dst
            elif not all(each.table.is_copy for each in part.values()):
                is_narrow = self.problem.operand_dtype == self.problem.dst_dtype == BFLOAT16
                dtype = BFLOAT16 if is_narrow else FLOAT32
            stages.append(StridedStage(self.problem, shape, part, src, dtype))
            shape, src = stages[-1].shape, dtype
            self.effort += _STAGE_EFFORT + prod(len(each.alike) for each in part.values())
        return stages


class Widening:
    """DMA can widen bytes too, but at the price of the wider dtype. Two engines take half each."""

    def __init__(self, problem: Problem, length: int) -> None:
        self.length, self._dtype = length, problem.operand_dtype
        times = [cost.compute_ns(problem.chip, each, length / 2) for each in ("vector", "scalar")]
        serial_ns = max(times) + cost.result_ns(problem.chip, "vector")
        self.work = Work(0, times[0], times[1], serial_ns, 2, length * self._dtype.itemsize)

    def record(self, number: Numbering) -> Any:
        half, kernel, steps = self.length // 2, records, []
        for op, start, end in (("scale", 0, half), ("copy", half, self.length)):
            dst, src = (
                kernel.Operand(tile, start, ((1, end - start),)) for tile in ("output", "input")
            )
            steps += [kernel.Step(op, dst, src, None, 1.0)] * (end > start)
        work = kernel.Strided(False, False, None, tuple(steps))
        return kernel.Stage("strided", self.length, self._dtype.name, work)
