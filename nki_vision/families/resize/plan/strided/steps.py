"""The Vector and Scalar instructions that apply tables along the free axes of a tile.

Outputs with equal weights whose positions lie on a grid share their instructions.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, product
from math import prod
from typing import Any, NamedTuple

from nki_vision import cost
from nki_vision.families.resize import records
from nki_vision.families.resize.plan.dims import TileDim, merged, pattern, tile_pattern, unrolled
from nki_vision.families.resize.plan.jobs import PlannedStage, StageWork, total
from nki_vision.families.resize.plan.problem import Dtype, PassProblem
from nki_vision.families.resize.plan.strided.grids import Grid, Point, grid_covers
from nki_vision.families.resize.plan.tables import Numbering
from nki_vision.families.resize.plan.taps.rounding import reciprocals
from nki_vision.families.resize.plan.taps.table import Taps
from nki_vision.hardware import BFLOAT16, FLOAT32, Chip
from nki_vision.planning.patterns import Pattern, merged_pairs, packed_strides

# The free dimensions that each op's instruction can encode. A sum's include its window.
_FREE_DIMS = {"copy": 4, "sum": 4, "scale": 3, "vector_scale": 3, "add": 3, "multiply_add": 2}
# Vector adds bfloat16 twice as fast if the running sum is bfloat16 too. Three terms then round
# twice, which on each of three axes stays within the tolerance.
_MOST_NARROW_TERMS = 3
_WORD_BYTES = 4


class _Cover(NamedTuple):
    """The outputs that have these (position, weight) `taps`, on grids."""

    taps: list[tuple[int, float]]
    grids: list[Grid]
    is_unit: bool  # whether all weights are 1
    is_dense: bool  # whether the positions are consecutive
    shapes: tuple[tuple[tuple[TileDim, ...], int], ...]  # the grids, counted by their dimensions


class AxisGroups:
    """A table's outputs in groups of equal weights, each of which has a few covers.

    Groups that cost the same are `alike`: for each way to cover them, there is a cover of each.
    """

    def __init__(self, table: Taps) -> None:
        self.table, self.grids = table, 0
        points: dict[tuple[float, ...], list[Point]] = defaultdict(list)
        for out, (src, weights) in enumerate(zip(table.first.tolist(), table.terms.tolist())):
            if weights[0] != 0:
                points[tuple(weights)].append((out, src))
        by_cost = defaultdict(list)
        for weights, equal in points.items():
            taps = [(at % table.width, weight) for at, weight in enumerate(weights) if weight != 0]
            is_unit, is_dense = all(w == 1 for _, w in taps), taps[-1][0] < len(taps)
            form, options = (is_unit, is_dense), grid_covers(equal)
            shapes = [tuple(Counter(grid.dims for grid in grids).items()) for grids in options]
            ways = [_Cover(taps, grids, *form, counted) for grids, counted in zip(options, shapes)]
            by_cost[(len(taps), form, *shapes)].append(ways)
            self.grids += min(map(len, options))
        self.alike = [list(zip(*groups)) for groups in by_cost.values()]


class _StepDtypes(NamedTuple):
    """A stage's input and output, and where the running sum of a few terms may lie."""

    chip: Chip
    src: Dtype
    dst: Dtype
    narrow: bool

    def sums(self, op: str, terms: int) -> Dtype:
        fits = terms == 2 or (self.narrow and terms <= _MOST_NARROW_TERMS)
        return self.dst if op not in ("add", "multiply_add") or (op == "add" and fits) else FLOAT32


class StridedStage(PlannedStage):
    """Applies the tables of some `axes` of a packed box of `shape`, all at once.

    One that `divides` takes a sum of ones to exactly 1. The input's boxes may lie a `pitch` apart.
    """

    def __init__(
        self,
        problem: PassProblem,
        shape: Sequence[int],
        axes: dict[int, AxisGroups],
        src: Dtype,
        dst: Dtype,
        divides: bool = False,
        pitch: int | None = None,
    ) -> None:
        self.axes, self._divides = dict(sorted(axes.items())), divides
        self._averages = problem.averages
        self.shape = [axes[at].table.out_len if at in axes else n for at, n in enumerate(shape)]
        self._src_strides, self._dst_strides = packed_strides(shape), packed_strides(self.shape)
        if pitch is not None:
            self._src_strides[0] = pitch
        narrow = problem.operand_dtype == src == dst == BFLOAT16
        self._operands = _StepDtypes(problem.chip, src, dst, narrow)
        self._zeroed = not all(axis.table.count.all() for axis in axes.values())
        self._chosen, works, length = [], [StageWork()], prod(self.shape)
        if self._zeroed:
            length = whole_words(length)
            ns = cost.compute_ns(problem.chip, "gpsimd", length * dst.itemsize / _WORD_BYTES)
            works.append(StageWork(0, ns if problem.chip.is_trn1 else 0, 0, ns, 1))
        for ways in product(*(axis.alike for axis in self.axes.values())):
            priced = [(self._work([covers[0] for covers in way]), way) for way in product(*ways)]
            work, way = min(priced, key=lambda option: strain(option[0]))
            self._chosen.append(way)
            works.append(work.times(prod(map(len, way))))
        work = total(works)
        self._needs_sums = work.nbytes > 0
        nbytes = length * (dst.itemsize + (FLOAT32.itemsize if self._needs_sums else 0))
        serial_ns = work.serial_ns + cost.result_ns(problem.chip, "vector")
        work = work._replace(serial_ns=serial_ns, nbytes=nbytes)
        super().__init__("strided", length, dst, work, self._record)

    def _work(self, covers: Sequence[_Cover]) -> StageWork:
        """Of a cover on each of the axes."""
        works = []
        for shapes in product(*(cover.shapes for cover in covers)):
            work, _ = self._best_op(covers, self._dims([dims for dims, _ in shapes]))
            works.append(work.times(prod(count for _, count in shapes)))
        return total(works)

    def _dims(self, grid_dims: Sequence[tuple[TileDim, ...]]) -> tuple[TileDim, ...]:
        """The whole box, but for a grid on each of the axes."""
        on_grid, dims = dict(zip(self.axes, grid_dims)), []
        for at, (src, dst) in enumerate(zip(self._src_strides, self._dst_strides)):
            own = on_grid.get(at, ((self.shape[at], 1, 1),))
            dims += [TileDim(length, step * src, out_step * dst) for length, step, out_step in own]
        return tuple(merged(dims))

    def _window(self, covers: Sequence[_Cover]) -> Pattern:
        return merged_pairs(
            (self._src_strides[at], len(c.taps)) for at, c in zip(self.axes, covers)
        )

    def _scaling_op(self, dims: tuple[TileDim, ...]) -> str:
        """A filter's lone taps leave Vector idle, which can be the faster. An average's do not."""
        chip, src, dst, _ = self._operands
        is_quick = cost.copy_rate(chip, src, dst, in_sbuf=True, packed=dims[-1][1:] == (1, 1)) < 0.5
        return "vector_scale" if is_quick and not self._averages else "scale"

    def _best_op(
        self, covers: Sequence[_Cover], dims: tuple[TileDim, ...]
    ) -> tuple[StageWork, str]:
        window, is_unit = self._window(covers), all(cover.is_unit for cover in covers)
        if not window:
            ops = ["copy" if is_unit else self._scaling_op(dims)]
        elif is_unit:
            ops = ["add", "sum"] if all(cover.is_dense for cover in covers) else ["add"]
        else:
            ops = ["multiply_add"]
        options = [(_price(self._operands, op, dims, window), op) for op in ops]
        return min(options, key=lambda option: strain(option[0]))

    def _record(self, number: Numbering) -> Any:
        """Steps go in rounds, so that one engine is done with the tile before the other starts."""
        rounds: dict[int, list[Any]] = defaultdict(list)
        for covers in chain(*(product(*way) for way in self._chosen)):
            taps = [(0, 1.0)]
            for at, cover in zip(self.axes, covers):
                stride = self._src_strides[at]
                taps = [(a + b * stride, v * w) for a, v in taps for b, w in cover.taps]
            for grids in product(*(cover.grids for cover in covers)):
                for order, step in self._steps(covers, taps, grids):
                    rounds[order].append(step)
        steps = tuple(step for order in sorted(rounds) for step in rounds[order])
        return records.StridedSteps(self._zeroed, self._needs_sums, None, steps)

    def _steps(
        self, covers: Sequence[_Cover], taps: list[tuple[int, float]], grids: Sequence[Grid]
    ) -> Iterator[tuple[int, Any]]:
        operand, step = records.StepOperand, records.StridedStep
        dims, window = self._dims([grid.dims for grid in grids]), self._window(covers)
        op = self._best_op(covers, dims)[1]
        loops, held = _looped(dims, op, window)
        sums_tile = "output" if self._operands.sums(op, len(taps)) == self.dtype else "sums"
        for src, dst in unrolled(loops):
            src += sum(grid.src * self._src_strides[at] for at, grid in zip(self.axes, grids))
            dst += sum(grid.out * self._dst_strides[at] for at, grid in zip(self.axes, grids))
            output = operand("output", dst, tile_pattern(held))
            sums = operand(sums_tile, dst, output.pattern)
            terms = [operand("input", src + at, pattern(held)) for at, _ in taps]
            if op == "sum":
                yield 1, step(op, output, operand("input", src, pattern(held) + window), None, 1.0)
            elif op == "scale" and self._divides:
                for order, scale in enumerate(reciprocals(taps[0][1], *self._operands[1:3])):
                    yield order, step(op, output, output if order else terms[0], None, scale)
            else:
                # The first addition takes two terms, and the first product is added to nothing.
                so_far = terms[0] if op == "add" else None
                for order in range(1 if op == "add" else 0, len(taps)):
                    name = "scale" if op == "multiply_add" and order == 0 else op
                    result = output if order == len(taps) - 1 else sums
                    yield order, step(name, result, terms[order], so_far, taps[order][1])
                    so_far = sums


def whole_words(length: int) -> int:
    """The length of a tile that can be zeroed as 32-bit words, whatever its dtype."""
    return length + -length % _WORD_BYTES


def _looped(
    dims: Sequence[TileDim], op: str, window: Pattern
) -> tuple[list[TileDim], list[TileDim]]:
    """The shortest dimensions that an instruction has no room for, and the rest."""
    most = _FREE_DIMS[op] - (len(window) if op == "sum" else 0)
    by_length = sorted(range(len(dims) - 1), key=lambda at: dims[at].length)
    extra = by_length[: max(len(dims) - most, 0)]
    return [dims[at] for at in extra], [dim for at, dim in enumerate(dims) if at not in extra]


def strain(work: StageWork) -> float:
    """What ways to do the same work are ranked by. Vector is the scarcer engine."""
    return 3 * work.vector_ns + work.serial_ns


@lru_cache(maxsize=1 << 14)
def _price(operands: _StepDtypes, op: str, dims: tuple[TileDim, ...], window: Pattern) -> StageWork:
    """One grid. Its `nbytes` is 1 if it needs a tile for running sums."""
    chip, src, dst, _ = operands
    loops, held = _looped(dims, op, window)
    size, terms = prod(dim.length for dim in held), prod(count for _, count in window)
    sums, (_, src_step, dst_step) = operands.sums(op, terms), held[-1]
    src_step = window[-1][0] if op == "sum" else src_step
    stride = max(src_step * src.itemsize, dst_step * sums.itemsize)
    packed = src_step == dst_step == 1
    on_scalar, on_vector, rate = 1 if op in ("scale", "multiply_add") else 0, terms - 1, 0.0
    if op in ("copy", "vector_scale"):
        on_vector, rate = 1, cost.copy_rate(chip, src, dst, in_sbuf=True, packed=packed)
    elif op == "sum":
        on_vector, rate = 1, terms * cost.reduce_rate("add", src, dst)
    elif op == "add":
        rate = cost.tensor_tensor_rate(chip, "add", src, sums, packed=packed)
    elif op == "multiply_add":
        rate = cost.two_input_rate(chip, from_psum=False)
    vector_ns = on_vector * cost.compute_ns(chip, "vector", size * rate, stride)
    scalar_ns = on_scalar * cost.compute_ns(chip, "scalar", size, stride)
    # A step of a sum waits for the one before, unless another job's step can go between.
    waits_ns = (on_scalar + on_vector) * cost.result_ns(chip, "vector") if terms > 1 else 0
    serial_ns = vector_ns + scalar_ns + waits_ns
    steps, nbytes = on_scalar + on_vector, 0 if sums == dst else 1
    work = StageWork(0, vector_ns + waits_ns / 4, scalar_ns, serial_ns, steps, nbytes)
    return work.times(prod(dim.length for dim in loops))
