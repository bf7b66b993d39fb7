"""One kind of block as a partition holds it: its boxes in HBM, and the stages between them."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nki_vision.hardware import FLOAT32, RESULT_CYCLES
from nki_vision.plan.resize.dims import box
from nki_vision.plan.resize.estimate import Compute
from nki_vision.plan.resize.problem import Problem
from nki_vision.plan.resize.strided.steps import Place, Recipe, Step
from nki_vision.plan.resize.taps.cuts import Cut
from nki_vision.plan.resize.taps.table import Taps

_SHORTEST_REPEATED_RUN_BYTES = 128
_LATTICE_EFFORT = 4


class Stage(NamedTuple):
    """One axis resized on chip, into a tile of `length` elements and of `dtype`."""

    length: int
    dtype: str
    needs_sums: bool
    steps: tuple[Step, ...]


class _Turn(NamedTuple):
    recipe: Recipe
    place: Place
    length: int
    dtype: np.dtype[Any]


class Recipes(dict[Any, Recipe]):
    """Recipes by the contents of their tables. `effort` counts the work of making them."""

    effort = 0

    def of(self, table: Taps) -> Recipe:
        if table.key not in self:
            self[table.key] = Recipe(table)
            self.effort += table.out_len + _LATTICE_EFFORT * self[table.key].lattices
        return self[table.key]


def _repeats_one_row(table: Taps) -> bool:
    return table.in_len == 1 and bool((table.weights == table.weights[0]).all())


class Lane:
    """A block with one kind on each axis. `nbytes` counts all tiles; `longest` is in elements."""

    def __init__(
        self, problem: Problem, cuts: Sequence[Cut], kinds: Sequence[int], recipes: Recipes
    ) -> None:
        self.problem = problem
        in_lens, out_lens = zip(*(cut.lengths[kind] for cut, kind in zip(cuts, kinds)))
        tables = {at: cut.table(kinds[at]) for at, cut in enumerate(cuts) if cut.axis.taps}
        held = list(out_lens)
        for at, table in tables.items():
            # The store can write a row many times, if the row is long enough to keep DMA busy.
            row_bytes = prod(out_lens[at + 1 :]) * problem.dst_dtype.itemsize
            if row_bytes >= _SHORTEST_REPEATED_RUN_BYTES and _repeats_one_row(table):
                held[at], tables[at] = (
                    1,
                    Taps(1, table.first[:1], table.count[:1], table.weights[:1]),
                )
        self.in_len, self.out_len = prod(in_lens), prod(held)
        self.in_box = box(in_lens, [cut.axis.src_stride for cut in cuts])
        self.out_box = box(out_lens, [cut.axis.dst_stride for cut in cuts], held)
        changed = {
            at: recipes.of(table)
            for at, table in tables.items()
            if self.in_len and not table.is_identity
        }
        self._turns = self._in_turn(list(in_lens), changed)
        self.nbytes = (
            self.in_len * problem.src_dtype.itemsize + self.out_len * (not self.in_len) * 4
        )
        self.nbytes += sum(
            turn.length * (turn.dtype.itemsize + 4 * _needs_sums(turn)) for turn in self._turns
        )
        self.longest = max(self.in_len, self.out_len, *(turn.length for turn in self._turns))

    def _in_turn(self, shape: list[int], recipes: dict[int, Recipe]) -> list[_Turn]:
        """Axes that shrink the tile most for their work go first."""

        def place(at: int, src: int = 4, out: int = 4) -> Place:
            return Place(prod(shape[:at]), prod(shape[at + 1 :]), src, out)

        def growth_for_work(at: int) -> float:
            table, busy = recipes[at].table, recipes[at].busy(place(at))
            return (table.out_len / table.in_len - 1) / (
                busy.vector_cycles + busy.scalar_cycles / 4
            )

        order = sorted(recipes, key=growth_for_work) if len(recipes) > 1 else list(recipes)
        turns, dtype = [], self.problem.src_dtype
        for at in order:
            recipe, src = recipes[at], dtype
            if at == order[-1]:
                dtype = self.problem.dst_dtype
            elif not recipe.table.is_copy:
                dtype = FLOAT32
            where = place(at, src.itemsize, dtype.itemsize)
            shape[at] = recipe.table.out_len
            turns.append(_Turn(recipe, where, prod(shape), dtype))
        return turns

    def compute(self, slots: int) -> Compute:
        chip = self.problem.chip
        vector = 0.0 if self.in_len else slots * self.out_len
        scalar = instructions = 0.0
        waits: float = len(self._turns)
        for turn in self._turns:
            busy = turn.recipe.busy(_widened(turn.place, slots))
            vector += busy.vector_cycles
            scalar += busy.scalar_cycles
            instructions += busy.instructions
            waits += busy.instructions * (turn.recipe.table.width > 1)
        vector_ns, scalar_ns = vector / chip.vector_ghz, scalar / chip.scalar_ghz
        waiting_ns = waits * RESULT_CYCLES / chip.vector_ghz
        busy_ns = max(vector_ns, scalar_ns) + waiting_ns / 4
        drain_ns = vector_ns + scalar_ns + waiting_ns - busy_ns
        return Compute(busy_ns, drain_ns, instructions, slots * self.nbytes)

    def stages(self, slots: int) -> tuple[Stage, ...]:
        if not self.in_len:
            zero = Step("zero", True, 0, ((1, slots * self.out_len),), 0, (), 0.0, 0)
            return (Stage(slots * self.out_len, self.problem.dst_dtype.name, False, (zero,)),)
        return tuple(
            Stage(
                slots * turn.length,
                turn.dtype.name,
                _needs_sums(turn),
                turn.recipe.steps(_widened(turn.place, slots)),
            )
            for turn in self._turns
        )


def _needs_sums(turn: _Turn) -> bool:
    """Whether running sums need a float32 tile of their own."""
    return turn.dtype != FLOAT32 and turn.recipe.table.width > 1


def _widened(place: Place, slots: int) -> Place:
    return Place(place.before * slots, *place[1:])
