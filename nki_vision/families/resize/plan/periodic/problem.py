"""A call along one long axis, whose table is never built."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

from nki_vision.families.resize.plan.modes import BoxRule, Nearest, Rule
from nki_vision.families.resize.plan.problem import PassProblem
from nki_vision.hardware import BFLOAT16, FLOAT16, UINT8

_LONG = 1024  # positions. The table of a shorter axis is no larger than that of a few periods.
_WIDEST_IDENTITY = 8  # taps of a rule that may change nothing; lanczos has 7


@dataclass(frozen=True, eq=False)
class LongAxis(PassProblem):
    """`[outer, sources, inner]` becomes `[outer, results, inner]`, by a `rule` with no table."""

    rule: Rule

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
    def table_bytes(self) -> int:
        """A tile may fill SBUF, so a stretch keeps few of another's matrices there."""
        return self.chip.sbuf_bytes // 128

    @property
    def slack(self) -> float:
        """By how much, in all, an output's weights may differ from PyTorch's.

        A result then moves by that share of the largest input at most. It is an eighth of the
        tolerance in docs/api.md for the 16-bit types, whose rounding needs the rest, and a quarter
        for float32, where it never passes bfloat16's.
        """
        if isinstance(self.rule, BoxRule):
            return 0
        float32 = min((1e-5 + 2.4e-7 * max(self.sources, self.results)) / 4, 2**-9)
        return {BFLOAT16: 2**-9, FLOAT16: 2**-12}.get(self.src_dtype, float32)


def _is_unchanged(rule: Rule) -> bool:
    return (
        rule.in_len == rule.out_len and rule.width <= _WIDEST_IDENTITY and rule.taps().is_identity
    )
