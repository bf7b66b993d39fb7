"""Which period a long axis is planned by, and how closely its weights must repeat."""

from functools import partial

from nki_vision.families.resize.plan.modes import BoxRule, Nearest, Rule
from nki_vision.families.resize.plan.periodic import stretches
from nki_vision.families.resize.plan.periodic.patterns import Period, RepeatedTaps, step_of
from nki_vision.families.resize.plan.periodic.problem import LongAxis
from nki_vision.families.resize.plan.periodic.stretches import Stretch
from nki_vision.hardware import BFLOAT16, FLOAT16, MAX_FREE_COUNT

# Bounds on one search, for planning in under a second and 100 MiB: the patterns that it may try,
# and the columns of all their matrices. A few are tried whatever their size.
_MOST_PATTERNS, _MOST_COLUMNS, _FEW_PATTERNS = 256, 1 << 16, 8
_COLUMN_NS = 2  # to load a column of a matrix, in float32 on trn1
_STRETCH_NS = 1500  # about what one more stretch costs: five transfers


def repeating_stretches(problem: LongAxis) -> list[Stretch] | None:
    """A longer period drifts less, and so needs fewer stretches, but each has a larger matrix."""
    rule, options = problem.rule, []
    # Tables for the whole axis take about one floor longer, which pays for only so many stretches.
    most = _FEW_PATTERNS + int(problem.nbytes / problem.chip.bytes_per_ns / _STRETCH_NS)
    for period in stretches.periods(rule):
        count = 1 + drift(rule, period) * period.outputs  # One ends where a phase crosses an input.
        columns = period.outputs if isinstance(rule, Nearest) else max(period) * problem.inner
        allowed = min(most, _MOST_PATTERNS, max(_MOST_COLUMNS // columns, _FEW_PATTERNS))
        if count < allowed and max(period) * problem.inner <= MAX_FREE_COUNT:
            options.append((count * (_STRETCH_NS + _COLUMN_NS * columns), period, allowed))
    if not options:
        return None
    _, period, allowed = min(options)
    pattern_at = partial(
        RepeatedTaps.at, rule, period, slack=_slack(problem), keeps_signs=problem.guarded
    )
    return stretches.repeating(rule, period, pattern_at, allowed)


def drift(rule: Rule, period: Period) -> float:
    """By how many inputs the rule leaves the period behind, over the whole axis."""
    return (
        abs(float(step_of(rule) * period.outputs - period.inputs)) * rule.out_len / period.outputs
    )


def _slack(problem: LongAxis) -> float:
    """By how much, in all, an output's weights may differ from PyTorch's.

    A result then moves by that share of the largest input at most. It is an eighth of the tolerance
    in docs/api.md for the 16-bit types, whose rounding needs the rest, and a quarter for float32,
    where it never passes bfloat16's.
    """
    rule = problem.rule
    if isinstance(rule, BoxRule):
        return 0
    float32 = min((1e-5 + 2.4e-7 * max(rule.in_len, rule.out_len)) / 4, 2**-9)
    return {BFLOAT16: 2**-9, FLOAT16: 2**-12}.get(problem.src_dtype, float32)
