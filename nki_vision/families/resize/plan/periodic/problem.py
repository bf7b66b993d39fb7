"""A call along one axis, and what a way of computing its segments must say about itself."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nki_vision.families.resize import periodic_records as records
from nki_vision.families.resize.plan.modes import Rule
from nki_vision.families.resize.plan.periodic.stretches import Matrix, Stretch
from nki_vision.hardware import FLOAT16, FLOAT32, MAX_FREE_COUNT, Chip

NS_PER_INSTRUCTION = 2  # in a choice, for the compile time that the cost model leaves out


@dataclass(frozen=True)
class Problem:
    """`[rows, sources, inner]` becomes `[rows, results, inner]`. A batch item has `planes` rows."""

    rule: Rule
    rows: int
    planes: int
    inner: int
    dtype: np.dtype[Any]
    backward: bool
    chip: Chip
    cores: int

    @property
    def sources(self) -> int:
        return self.rule.out_len if self.backward else self.rule.in_len

    @property
    def results(self) -> int:
        return self.rule.in_len if self.backward else self.rule.out_len

    @property
    def nbytes(self) -> int:
        return self.rows * (self.sources + self.results) * self.inner * self.dtype.itemsize

    @property
    def table_dtype(self) -> np.dtype[Any]:
        """Weights and shifts are small, so float16 serves bfloat16 data with three more bits."""
        return FLOAT32 if self.dtype == FLOAT32 else FLOAT16


class Segment(NamedTuple):
    """What each of a tile's `partitions` computes.

    If `apart`, they hold several batch items, so a NaN must not pass from one to another.
    """

    periods: int
    partitions: int
    apart: bool


class Work(NamedTuple):
    """A tile's time on its busiest engine, its instructions, and its scratch in a partition."""

    ns: float
    instructions: float
    nbytes: float


class Method(ABC):
    """A way to compute segments of a stretch, whose first period reads `window` from `start` on."""

    mixes = False  # whether a NaN reaches other partitions, unless the segment is `apart`
    streams = False  # whether a segment's first results need only its first sources
    longest = MAX_FREE_COUNT  # elements of a segment, or of its window
    table = np.zeros((0, 0))

    def __init__(self, problem: Problem, stretch: Stretch, matrix: Matrix) -> None:
        self.problem, self.stretch = problem, stretch
        self.start, self.window = matrix.window(stretch.period.outputs)

    def window_of(self, periods: int) -> int:
        return self.window + (periods - 1) * self.stretch.period.inputs

    def may_fit(self) -> bool:
        """Whether a segment of one period does, leaving aside what `build` finds."""
        lengths = [each * self.problem.inner for each in (self.window, self.stretch.period.outputs)]
        nbytes = sum(lengths) * self.problem.dtype.itemsize
        return max(lengths) <= self.longest and nbytes < self.problem.chip.sbuf_bytes

    @abstractmethod
    def build(self) -> None:
        """Work out what `record` needs, and the `table`, which takes long for a large period."""

    @abstractmethod
    def work(self, segment: Segment) -> Work: ...

    @abstractmethod
    def record(self, segment: Segment, table_offset: int) -> records.Products | records.Runs: ...
