"""The Vector and Scalar instructions that apply tables along the free axes of a tile.

Outputs with equal weights whose positions lie on a grid share their instructions.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from math import prod
from typing import Any, NamedTuple

from nki_vision import cost
from nki_vision.families.resize import records
from nki_vision.families.resize.plan.dims import (
    SINGLE,
    TileDim,
    merged,
    pattern,
    tile_pattern,
    unrolled,
)
from nki_vision.families.resize.plan.problem import Dtype, PassProblem
from nki_vision.families.resize.plan.strided.grids import Grid, Point, covers
from nki_vision.families.resize.plan.tables import Numbering
from nki_vision.families.resize.plan.taps.rounding import reciprocals
from nki_vision.families.resize.plan.taps.table import Taps
from nki_vision.families.resize.plan.work import StageWork, total
from nki_vision.hardware import BFLOAT16, FLOAT32, Chip
from nki_vision.planning.patterns import Pattern, merged_pairs, packed_strides

# The free dimensions that each op's instruction can encode. A sum's include its window.
_FREE_DIMS = {"copy": 4, "sum": 4, "scale": 3, "vector_scale": 3, "add": 3, "multiply_add": 2}
# Vector adds bfloat16 twice as fast if the running sum is bfloat16 too. Three terms then round
# twice, which on each of three axes stays within the tolerance.
_MOST_NARROW_TERMS = 3
_WORD_BYTES = 4

_Shapes = tuple[
    tuple[tuple[TileDim, ...], int], ...
]  # a cover's grids, counted by their dimensions


class _OutputForm(NamedTuple):
    """What an output's cost depends on: its taps, whether all are 1, and whether none is absent."""

    taps: int
    is_unit: bool
    is_dense: bool


class _EqualOutputs(NamedTuple):
    """The outputs that have these (position, weight) taps, covered by grids in a few ways."""

    taps: list[tuple[int, float]]
    covers: list[list[Grid]]


class AxisGroups:
    """A table's outputs in groups of equal weights. Groups that cost the same are kept together."""

    def __init__(self, table: Taps) -> None:
        self.table, self.grids = table, 0
        points: dict[tuple[float, ...], list[Point]] = defaultdict(list)
        for out, (src, weights) in enumerate(zip(table.first.tolist(), table.terms.tolist())):
            if weights[0] != 0:
                points[tuple(weights)].append((out, src))
        self.alike: dict[tuple[_OutputForm, tuple[_Shapes, ...]], list[_EqualOutputs]] = (
            defaultdict(list)
        )
        for weights, equal in points.items():
            taps = [(at % table.width, weight) for at, weight in enumerate(weights) if weight != 0]
            form = _OutputForm(len(taps), all(w == 1 for _, w in taps), taps[-1][0] < len(taps))
            options = covers(equal)
            shapes = tuple(tuple(Counter(grid.dims for grid in one).items()) for one in options)
            self.alike[form, shapes].append(_EqualOutputs(taps, options))
            self.grids += min(map(len, options))


class _StepDtypes(NamedTuple):
    """A stage's input and output, and where the running sum of a few terms may lie."""

    chip: Chip
    src: Dtype
    dst: Dtype
    narrow: bool

    def sums(self, op: str, terms: int) -> Dtype:
        fits = terms == 2 or (self.narrow and terms <= _MOST_NARROW_TERMS)
        return self.dst if op not in ("add", "multiply_add") or (op == "add" and fits) else FLOAT32


class StridedStage:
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
        self.axes, self.dtype, self._divides = dict(sorted(axes.items())), dst, divides
        self._averages = problem.averages
        self.shape = [axes[at].table.out_len if at in axes else n for at, n in enumerate(shape)]
        self._src_strides, self._dst_strides = packed_strides(shape), packed_strides(self.shape)
        if pitch is not None:
            self._src_strides[0] = pitch
        narrow = problem.operand_dtype == src == dst == BFLOAT16
        self._operands = _StepDtypes(problem.chip, src, dst, narrow)
        self._zeroed = not all(axis.table.count.all() for axis in axes.values())
        self.length = prod(self.shape)
        self._chosen, works, self._needs_sums = [], [StageWork()], False
        if self._zeroed:
            self.length = whole_words(self.length)
            ns = cost.compute_ns(problem.chip, "gpsimd", self.length * dst.itemsize / _WORD_BYTES)
            works.append(StageWork(0, ns if problem.chip.is_trn1 else 0, 0, ns, 1))
        for alike in product(*(axis.alike.items() for axis in self.axes.values())):
            keys, groups = zip(*alike)
            forms, shapes = zip(*keys)
            work, choice = min(
                (self._covered(forms, shapes, choice) for choice in _choices(shapes)),
                key=lambda option: strain(option[0]),
            )
            self._chosen.append((forms, groups, choice))
            works.append(work.times(prod(map(len, groups))))
        work = total(works)
        self._needs_sums = work.nbytes > 0
        nbytes = self.length * (dst.itemsize + (FLOAT32.itemsize if self._needs_sums else 0))
        serial_ns = work.serial_ns + cost.result_ns(problem.chip, "vector")
        self.work = work._replace(serial_ns=serial_ns, nbytes=nbytes)

    def _covered(
        self,
        forms: Sequence[_OutputForm],
        shapes: Sequence[Sequence[_Shapes]],
        choice: tuple[int, ...],
    ) -> tuple[StageWork, tuple[int, ...]]:
        works = []
        for grids in product(*(options[at] for options, at in zip(shapes, choice))):
            dims, counts = zip(*grids) if grids else ((), ())
            works.append(self._best_op(forms, self._dims(dims))[0].times(prod(counts)))
        return total(works), choice

    def _dims(self, grid_dims: Sequence[tuple[TileDim, ...]]) -> tuple[TileDim, ...]:
        """The whole box, but for a grid on each of the axes."""
        on_grid, dims = dict(zip(self.axes, grid_dims)), []
        for at, (src, dst) in enumerate(zip(self._src_strides, self._dst_strides)):
            own = on_grid.get(at, ((self.shape[at], 1, 1),))
            dims += [TileDim(length, step * src, out_step * dst) for length, step, out_step in own]
        return tuple(merged(dims)) or (SINGLE,)

    def _window(self, forms: Sequence[_OutputForm]) -> Pattern:
        return merged_pairs((self._src_strides[at], f.taps) for at, f in zip(self.axes, forms))

    def _scaling_op(self, dims: tuple[TileDim, ...]) -> str:
        """A filter's lone taps leave Vector idle, which can be the faster. An average's do not."""
        chip, src, dst, _ = self._operands
        is_quick = cost.copy_rate(chip, src, dst, in_sbuf=True, packed=dims[-1][1:] == (1, 1)) < 0.5
        return "vector_scale" if is_quick and not self._averages else "scale"

    def _best_op(
        self, forms: Sequence[_OutputForm], dims: tuple[TileDim, ...]
    ) -> tuple[StageWork, str]:
        window, is_unit = self._window(forms), all(form.is_unit for form in forms)
        if not window:
            ops = ["copy" if is_unit else self._scaling_op(dims)]
        elif is_unit:
            ops = ["add", "sum"] if all(form.is_dense for form in forms) else ["add"]
        else:
            ops = ["multiply_add"]
        options = [(_price(self._operands, op, dims, window), op) for op in ops]
        return min(options, key=lambda option: strain(option[0]))

    def record(self, number: Numbering) -> Any:
        """Steps go in rounds, so that one engine is done with the tile before the other starts."""
        rounds: dict[int, list[Any]] = defaultdict(list)
        for forms, alike, choice in self._chosen:
            for groups in product(*alike):
                taps = [(0, 1.0)]
                for at, group in zip(self.axes, groups):
                    stride = self._src_strides[at]
                    taps = [(a + b * stride, v * w) for a, v in taps for b, w in group.taps]
                for grids in product(*(group.covers[at] for group, at in zip(groups, choice))):
                    for order, step in self._steps(forms, taps, grids):
                        rounds[order].append(step)
        steps = tuple(step for order in sorted(rounds) for step in rounds[order])
        work = records.StridedSteps(self._zeroed, self._needs_sums, None, steps)
        return records.ResizeStage("strided", self.length, self.dtype.name, work)

    def _steps(
        self, forms: Sequence[_OutputForm], taps: list[tuple[int, float]], grids: Sequence[Grid]
    ) -> Iterator[tuple[int, Any]]:
        operand, step = records.StepOperand, records.StridedStep
        dims, window = self._dims([grid.dims for grid in grids]), self._window(forms)
        op = self._best_op(forms, dims)[1]
        loops, held = _looped(dims, op, window)
        sums_tile = "output" if self._operands.sums(op, len(taps)) == self.dtype else "sums"
        for src, dst in unrolled(loops):
            src += sum(grid.src * self._src_strides[at] for at, grid in zip(self.axes, grids))
            dst += sum(grid.out * self._dst_strides[at] for at, grid in zip(self.axes, grids))
            output, sums = (
                operand(tile, dst, tile_pattern(held)) for tile in ("output", sums_tile)
            )
            if op == "sum":
                yield 1, step(op, output, operand("input", src, pattern(held) + window), None, 1.0)
                continue
            if op == "scale" and self._divides:
                term = operand("input", src, pattern(held))
                for order, scale in enumerate(reciprocals(taps[0][1], *self._operands[1:3])):
                    yield order, step(op, output, output if order else term, None, scale)
                continue
            so_far = None
            for order, (at, weight) in enumerate(taps):
                term = operand("input", src + at, pattern(held))
                if op == "add" and order == 0:
                    so_far = term
                    continue
                name = "scale" if op == "multiply_add" and order == 0 else op
                yield (
                    order,
                    step(name, output if order == len(taps) - 1 else sums, term, so_far, weight),
                )
                so_far = sums


def whole_words(length: int) -> int:
    """The length of a tile that can be zeroed as 32-bit words, whatever its dtype."""
    return length + -length % _WORD_BYTES


def _choices(shapes: Sequence[Sequence[_Shapes]]) -> Iterator[tuple[int, ...]]:
    return product(*(range(len(options)) for options in shapes))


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
    on_scalar, on_vector, rate = int(op in ("scale", "multiply_add")), terms - 1, 0.0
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
    work = StageWork(
        0, vector_ns + waits_ns / 4, scalar_ns, serial_ns, on_scalar + on_vector, sums != dst
    )
    return work.times(prod(dim.length for dim in loops))
