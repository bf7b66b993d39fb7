"""A call along one axis, and what a way of computing its segments must say about itself."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

from nki_vision.families.resize.plan.guard import GuardedProduct
from nki_vision.families.resize.plan.jobs import PlannedStage
from nki_vision.families.resize.plan.modes import Nearest, Rule
from nki_vision.families.resize.plan.periodic.stretches import Stretch, StretchWeights
from nki_vision.families.resize.plan.problem import PassProblem
from nki_vision.families.resize.plan.tables import TapsFormat
from nki_vision.hardware import FLOAT16, FLOAT32, MAX_FREE_COUNT, UINT8

_LONG = 1024  # positions. The table of a shorter axis is no larger than that of a few periods.
_WIDEST_IDENTITY = 8  # taps of a rule that may change nothing; lanczos has 7


@dataclass(frozen=True, eq=False)
class LongAxis(PassProblem):
    """`[outer, sources, inner]` becomes `[outer, results, inner]`, by a `rule` with no table."""

    rule: Rule
    table_bytes = 0  # A tile may fill SBUF, so no stretch keeps another's matrices there.

    @classmethod
    def of(cls, bare: PassProblem, rules: Sequence[Rule]) -> "LongAxis | None":
        """If only one axis changes. The others join the outer or the inner axis."""
        at = max(range(len(rules)), key=lambda at: max(rules[at].in_len, rules[at].out_len))
        rule, before, after = rules[at], rules[:at], rules[at + 1 :]
        if max(rule.in_len, rule.out_len) < _LONG or not all(map(_is_unchanged, [*before, *after])):
            return None
        # A subclass of `Nearest` need not follow its step.
        copies = type(rule) is Nearest
        if not copies and (bare.src_dtype == UINT8 or isinstance(rule, Nearest)):
            return None
        changes = {
            "outer": bare.outer * prod(other.in_len for other in before),
            "inner": bare.inner * prod(other.in_len for other in after),
            "operand_dtype": bare.src_dtype,
        }
        return cls(**{**vars(bare), **changes}, rule=rule)

    @property
    def sources(self) -> int:
        return self.rule.out_len if self.backward else self.rule.in_len

    @property
    def results(self) -> int:
        return self.rule.in_len if self.backward else self.rule.out_len

    @cached_property
    def src_size(self) -> int:
        return self.outer * self.sources * self.inner

    @cached_property
    def dst_size(self) -> int:
        return self.outer * self.results * self.inner

    @cached_property
    def product(self) -> GuardedProduct:
        """float16 weights serve bfloat16 data, with three more bits."""
        signs = 0
        if self.guarded and not self.keeps_bits:
            signs = 2 if self.rule.has_negatives else 1
        dtype = FLOAT32 if self.src_dtype == FLOAT32 else FLOAT16
        return GuardedProduct(self, TapsFormat(dtype, signs))


def _is_unchanged(rule: Rule) -> bool:
    return (
        rule.in_len == rule.out_len and rule.width <= _WIDEST_IDENTITY and rule.taps().is_identity
    )


class SegmentMethod(ABC):
    """A way to compute segments of a stretch, whose first period reads `window` from `start` on."""

    streams = False  # whether a segment's first results need only its first sources
    longest = MAX_FREE_COUNT  # elements of a segment, or of its window
    columns = 0  # of its matrices

    def __init__(self, problem: LongAxis, stretch: Stretch, weights: StretchWeights) -> None:
        self.problem, self.stretch, self.weights = problem, stretch, weights
        self.start, self.window = weights.window(stretch.period.outputs)

    def window_of(self, periods: int) -> int:
        return self.window + (periods - 1) * self.stretch.period.inputs

    def may_fit(self) -> bool:
        """Whether a segment of one period does, leaving aside what `build` finds."""
        lengths = [n * self.problem.inner for n in (self.window, self.stretch.period.outputs)]
        nbytes = sum(lengths) * self.problem.src_dtype.itemsize
        return max(lengths) <= self.longest and nbytes < self.problem.chip.sbuf_bytes

    @abstractmethod
    def build(self) -> None:
        """Work out what records need, and `columns`, which takes long for a large period."""

    @abstractmethod
    def stage(self, periods: int, partitions: int) -> PlannedStage:
        """For a tile of so many partitions, each with a segment of so many periods."""
