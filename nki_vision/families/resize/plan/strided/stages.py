"""The strided stages that take a box of inputs, as a partition holds it, to its outputs."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from nki_vision.families.resize.plan.jobs import total
from nki_vision.families.resize.plan.problem import Dtype, PassProblem
from nki_vision.families.resize.plan.strided.steps import AxisGroups, StridedStage, strain
from nki_vision.families.resize.plan.taps.table import Taps
from nki_vision.hardware import BFLOAT16, FLOAT32

# One stage for several axes has an instruction for every mix of their grids.
_MOST_FUSED_GRIDS = 32
# Work is counted in outputs sorted into groups, and a grid or a stage takes as long as these many.
_GRID_EFFORT, _STAGE_EFFORT = 4, 15
_BFLOAT16_COUNTS = 256  # the whole numbers that it holds exactly


class _Phase(NamedTuple):
    """One factor of the tables of some `axes`. If it `divides`, it turns sums into means."""

    axes: dict[int, AxisGroups]
    divides: bool = False


class StridedStages:
    """Makes stages for one problem, and counts the `effort` that it takes."""

    def __init__(self, problem: PassProblem) -> None:
        self.problem, self.effort = problem, 0
        self._factors: dict[Any, list[AxisGroups | None]] = {}
        self._stages: dict[Any, list[StridedStage]] = {}

    def of(
        self,
        shape: Sequence[int],
        tables: dict[int, Taps],
        src: Dtype,
        dst: Dtype,
        scale: float = 1,
    ) -> list[StridedStage]:
        """For a box of `shape` with `tables` on some of its axes, whose result is times `scale`."""
        key = (*shape, *((at, table.key) for at, table in tables.items()), src, dst, scale)
        if key not in self._stages:
            tables = self.problem.in_range({at: tables[at] for at in _in_order(tables)}, scale)
            factors = {at: self._factored(table) for at, table in tables.items()}
            phases, stages = self._phases(factors), []
            for phase in phases:
                stages += self._fastest(shape, phase, src, dst if phase is phases[-1] else None)
                shape, src = stages[-1].shape, stages[-1].dtype
            self._stages[key] = stages
        return self._stages[key]

    def _factored(self, table: Taps) -> list[AxisGroups | None]:
        """An average adds without multiplying, and scales once for all its axes."""
        if table.key not in self._factors:
            averages, means = self.problem.averages, self.problem.takes_means
            factors = table.factors(means) if averages else (None, table, None)
            groups = [AxisGroups(f) if f and not f.is_identity else None for f in factors]
            self.effort += sum(g.table.out_len + _GRID_EFFORT * g.grids for g in groups if g)
            self._factors[table.key] = groups
        return self._factors[table.key]

    def _phases(self, factors: dict[int, list[AxisGroups | None]]) -> list[_Phase]:
        """Each factor of all the axes. But a mean divides once, or else finishes an axis first."""
        phases = [
            _Phase({at: axis for at, own in factors.items() if (axis := own[n])}, divides)
            for n, divides in enumerate((False, False, self.problem.takes_means))
        ]
        if phases[-1].divides and not _may_fuse(phases[-1].axes):
            groups = {at: own[1] or own[2] or own[0] for at, own in factors.items()}
            axes = _in_order({at: axis and axis.table for at, axis in groups.items()})
            return [phase for at in axes for phase in self._phases({at: factors[at]})]
        return [phase for phase in phases if phase.axes]

    def _fastest(
        self, shape: Sequence[int], phase: _Phase, src: Dtype, dst: Dtype | None
    ) -> list[StridedStage]:
        """An axis at a time, or all at once."""
        axes, options = phase.axes, []
        if not phase.divides:
            order = _in_order({at: axis.table for at, axis in axes.items()})
            options.append([_Phase({at: axes[at]}) for at in order])
        if phase.divides or (len(axes) > 1 and _may_fuse(axes)):
            options.append([phase])
        built = [self._in_turn(shape, parts, src, dst) for parts in options]
        return min(built, key=lambda stages: strain(total(stage.work for stage in stages)))

    def _in_turn(
        self, shape: Sequence[int], parts: list[_Phase], src: Dtype, dst: Dtype | None
    ) -> list[StridedStage]:
        problem, stages, terms = self.problem, [], 1
        for part in parts:
            dtype, tables = src, [axis.table for axis in part.axes.values()]
            terms *= prod(table.width for table in tables)
            if dst is not None and part is parts[-1]:
                dtype = dst
            elif not all(table.is_copy for table in tables):
                # A mean's divisor can allow for one rounding of its count, but not for two.
                miscounts = problem.takes_means and terms > _BFLOAT16_COUNTS
                is_narrow = problem.operand_dtype == problem.dst_dtype == BFLOAT16
                dtype = BFLOAT16 if is_narrow and (part is parts[-1] or not miscounts) else FLOAT32
            stages.append(StridedStage(problem, shape, part.axes, src, dtype, part.divides))
            shape, src = stages[-1].shape, dtype
            self.effort += _STAGE_EFFORT + prod(len(axis.alike) for axis in part.axes.values())
        return stages


def _may_fuse(axes: dict[int, AxisGroups]) -> bool:
    is_plain = all(a.table.is_unweighted or a.table.terms.shape[1] == 1 for a in axes.values())
    return len(axes) < 2 or (is_plain and prod(a.grids for a in axes.values()) <= _MOST_FUSED_GRIDS)


def _in_order(tables: dict[int, Any]) -> list[int]:
    """Shrink first. The last axis, being strided, goes where the tile is least."""

    def order(at: int) -> tuple[bool, int]:
        grows = tables[at] is not None and tables[at].out_len > tables[at].in_len
        return grows, -at if grows else at

    return sorted(tables, key=order)
