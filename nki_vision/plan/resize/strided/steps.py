"""The Vector and Scalar instructions that apply a table along one free axis of a tile.

The tile is seen as `[before, axis, after]`. Outputs with equal weights whose positions lie on a
lattice share their instructions.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from nki_vision.hardware import RESULT_CYCLES
from nki_vision.plan.common.patterns import Pattern
from nki_vision.plan.resize.dims import SINGLE, Dim, merged, pattern, tile_pattern, unrolled
from nki_vision.plan.resize.estimate import cycles
from nki_vision.plan.resize.strided.runs import Lattice, Point, covers
from nki_vision.plan.resize.taps.table import Taps

# The free dimensions that each op's instructions can encode; a sum keeps one for its window.
_FREE_DIMS = {"copy": 4, "sum": 3, "add": 3, "multiply_add": 2}


class Step(NamedTuple):
    """One instruction; `kernels.resize.strided` says what each `op` does.

    The `last` step for an output writes the result, and earlier ones its float32 running sum.
    """

    op: str
    last: bool
    out_offset: int
    out_pattern: Pattern
    src_offset: int
    src_pattern: Pattern
    weight: float
    other_offset: int


class Place(NamedTuple):
    """Where a table is applied: the tile around the axis, and the bytes of an element."""

    before: int
    after: int
    src_bytes: int
    out_bytes: int


class Busy(NamedTuple):
    vector_cycles: float
    scalar_cycles: float
    instructions: float


class _Form(NamedTuple):
    """What an output's cost depends on. `unit` means that all its weights are 1."""

    taps: int
    unit: bool
    summable: bool


_Shapes = tuple[tuple[tuple[Dim, ...], int], ...]


class _Group(NamedTuple):
    taps: list[tuple[int, float]]
    form: _Form
    covers: list[list[Lattice]]
    shapes: tuple[_Shapes, ...]


def _group(weights: tuple[float, ...], points: list[Point]) -> _Group:
    taps = [(at, weight) for at, weight in enumerate(weights) if weight != 0]
    unit, length = all(weight == 1 for _, weight in taps), taps[-1][0] + 1
    # Summing two taps before halving them would overflow where PyTorch's linear modes do not.
    summable = len(set(weights[:length])) == 1 and length >= (2 if unit else 3)
    options = covers(points)
    shapes = tuple(tuple(Counter(each.dims for each in cover).items()) for cover in options)
    return _Group(taps, _Form(len(taps), unit, summable), options, shapes)


class Recipe:
    """How to apply one table, wherever it lies in a tile."""

    def __init__(self, table: Taps) -> None:
        self.table = table
        points: dict[tuple[float, ...], list[Point]] = defaultdict(list)
        for out, (src, weights) in enumerate(zip(table.first.tolist(), table.weights.tolist())):
            if weights[0] != 0:
                points[tuple(weights)].append((out, src))
        self._groups = [_group(weights, each) for weights, each in points.items()]
        self._summary = Counter((group.form, group.shapes) for group in self._groups)
        self.lattices = sum(len(cover) for group in self._groups for cover in group.covers)
        self._has_zeros = not table.count.all()
        self._busy: dict[Place, Busy] = {}

    def busy(self, place: Place) -> Busy:
        if place not in self._busy:
            zeros = cycles(place.before * self.table.out_len * place.after) * self._has_zeros
            parts = [(Busy(zeros, 0, self._has_zeros), 1)]
            for (form, shapes), count in self._summary.items():
                parts.append((self._best_cover(form, shapes, place)[0], count))
            self._busy[place] = _total(parts)
        return self._busy[place]

    def steps(self, place: Place) -> tuple[Step, ...]:
        """In rounds, so that each engine finishes with the tile before the other takes over."""
        rounds: dict[int, list[Step]] = defaultdict(list)
        if self._has_zeros:
            whole = ((1, place.before * self.table.out_len * place.after),)
            rounds[-1].append(Step("zero", True, 0, whole, 0, (), 0.0, 0))
        for group in self._groups:
            for lattice in group.covers[self._best_cover(group.form, group.shapes, place)[1]]:
                for order, step in self._lattice_steps(group, lattice, place):
                    rounds[order].append(step)
        return tuple(step for order in sorted(rounds) for step in rounds[order])

    def _dims(self, dims: tuple[Dim, ...], place: Place) -> list[Dim]:
        after, table = place.after, self.table
        spread = (Dim(dim.length, dim.stride * after, dim.tile_stride * after) for dim in dims)
        before = Dim(place.before, table.in_len * after, table.out_len * after)
        return merged([before, *spread, Dim(after, 1, 1)]) or [SINGLE]

    def _best_cover(
        self, form: _Form, options: tuple[_Shapes, ...], place: Place
    ) -> tuple[Busy, int]:
        totals = [
            _total(
                [(self._price(form, self._dims(dims, place), place)[0], n) for dims, n in shapes]
            )
            for shapes in options
        ]
        best = min(range(len(totals)), key=lambda at: _weight(totals[at]))
        return totals[best], best

    def _price(self, form: _Form, dims: list[Dim], place: Place) -> tuple[Busy, str]:
        """The cost of one lattice, and the op that does it best."""
        adds, scales = form.taps - 1, int(form.taps == 1 or not form.unit)
        ops = (
            ["copy"] if self.table.is_copy else ["add" if form.unit or not adds else "multiply_add"]
        )
        options = []
        for op in ops + ["sum"] * form.summable:
            loops, held = _looped(dims, op)
            count, size = prod(dim.length for dim in loops), prod(dim.length for dim in held)
            out_stride = held[-1].tile_stride * place.out_bytes
            stride = max(held[-1].stride * place.src_bytes, out_stride)
            if op == "copy":
                busy = Busy(cycles(size, stride), 0, 1)
            elif op == "sum":
                total = cycles(size * form.taps, max(place.after * place.src_bytes, out_stride))
                busy = Busy(total, scales * cycles(size, out_stride), 1 + scales)
            else:
                busy = Busy(
                    adds * cycles(2 * size, stride), scales * cycles(size, stride), adds + scales
                )
            options.append((_total([(busy, count)]), op))
        return min(options, key=lambda option: _weight(option[0]))

    def _lattice_steps(
        self, group: _Group, lattice: Lattice, place: Place
    ) -> Iterator[tuple[int, Step]]:
        dims, after = self._dims(lattice.dims, place), place.after
        op = self._price(group.form, dims, place)[1]
        loops, held = _looped(dims, op)
        for src, out in unrolled(loops):
            src, out = src + lattice.src * after, out + lattice.out * after
            step = Step(
                op, True, out, tile_pattern(held), src, pattern(held), group.taps[0][1], src
            )
            if op == "copy":
                yield 0, step
            elif op == "sum":
                window = (*step.src_pattern, (after, group.form.taps))
                yield 1, step._replace(last=group.form.unit, src_pattern=window)
                if not group.form.unit:
                    yield self.table.width + 1, step._replace(op="rescale")
            else:
                yield from _chain(step, group, after)


def _looped(dims: list[Dim], op: str) -> tuple[list[Dim], list[Dim]]:
    """The shortest dimensions that `op` has no room for, and the rest."""
    extra = sorted(range(len(dims) - 1), key=lambda at: dims[at].length)[
        : max(len(dims) - _FREE_DIMS[op], 0)
    ]
    return [dims[at] for at in extra], [dim for at, dim in enumerate(dims) if at not in extra]


def _chain(step: Step, group: _Group, after: int) -> Iterator[tuple[int, Step]]:
    """One step for each tap. A plain sum needs none for its first, which pairs with the second."""
    pairs_up = group.form.unit and group.form.taps > 1
    for order, (at, weight) in enumerate(group.taps):
        op = "scale" if order == 0 else "pair" if order == 1 and pairs_up else step.op
        if order or not pairs_up:
            src, last = step.src_offset + at * after, order == group.form.taps - 1
            yield order, step._replace(op=op, last=last, src_offset=src, weight=weight)


def _total(parts: list[tuple[Busy, int]]) -> Busy:
    vector = scalar = instructions = 0.0
    for busy, count in parts:
        vector += busy.vector_cycles * count
        scalar += busy.scalar_cycles * count
        instructions += busy.instructions * count
    return Busy(vector, scalar, instructions)


def _weight(busy: Busy) -> float:
    return busy.vector_cycles + busy.scalar_cycles / 4 + busy.instructions * RESULT_CYCLES / 4
