"""Which calls repeat along one long axis, in which ways, and when that beats planning the axis."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import TYPE_CHECKING

from nki_vision.families.resize.plan.modes import Box, Linear, Nearest, Rule
from nki_vision.families.resize.plan.periodic import stretches
from nki_vision.families.resize.plan.periodic.patterns import Blend, Pattern, Period, step_of
from nki_vision.families.resize.plan.periodic.problem import Problem
from nki_vision.families.resize.plan.periodic.sections import Sections, sections
from nki_vision.families.resize.plan.periodic.stretches import Stretch
from nki_vision.hardware import BFLOAT16, FLOAT16, FLOAT32, MAX_FREE_COUNT, UINT8, Target
from nki_vision.planning.limits import SizeLimitError
from nki_vision.planning.plan import Plan

if TYPE_CHECKING:
    from nki_vision.families.resize.plan.planner import Request

Planner = Callable[["Request", Target], Plan]

_LONG = 1024  # positions. The table of a shorter axis is no larger than that of a few periods.
# Bounds on one search, for planning in under a second and 100 MiB: the patterns that it may try,
# and the columns of all their matrices. A few are tried whatever their size.
_MOST_PATTERNS, _MOST_COLUMNS, _FEW_PATTERNS = 256, 1 << 16, 8
_COLUMN_NS = 2  # to load a column of a matrix, in float32 on trn1
_STRETCH_NS = 1500  # about what one more stretch costs: five transfers
_MOST_SHIFTS_BYTES = 64 << 20  # a quarter of the cache of plans
_WIDEST_IDENTITY = 8  # taps of a rule that may change nothing; lanczos has 7
# Planning a whole axis takes up to a second for each million taps. It is tried on this many for
# each floor by which the periodic plan misses the floor, which is all that it could win; or, for
# a huge tensor, on one tap for each so many bytes, as only many rows or channels come to that.
_TAPS_FOR_A_FLOOR, _BYTES_FOR_A_TAP = 1 << 18, 256


def periodic_or(general: Planner, request: "Request", target: Target) -> Plan:
    """The periodic plan, or that of `general` if there is none or if that is faster."""
    problem = _along_one_axis(request, target)
    if problem is None:
        return general(request, target)
    ways = [each for found in _cuts(problem) if (each := sections(problem, found))]
    if problem.backward and problem.dtype == FLOAT32 and any(map(_rounds_weights, ways)):
        # float32 is fine enough to show it unless backward has the very weights of forward.
        forward = periodic_or(general, request._replace(backward=False), target)
        if forward.strategy == ways[0].strategy:
            return ways[0].plan()
        ways = ways[1:]
    if not ways:
        return general(request, target)
    plan = min(ways, key=lambda each: each.price.score).plan()
    excess = plan.estimate_us / target.floor_us(problem.nbytes) - 1
    affordable = excess * max(_TAPS_FOR_A_FLOOR, problem.nbytes / _BYTES_FOR_A_TAP)
    if problem.rule.out_len * problem.rule.width > affordable:
        return plan
    try:
        return min(general(request, target), plan, key=lambda each: each.estimate_us)
    except SizeLimitError:
        return plan


def _along_one_axis(request: "Request", target: Target) -> Problem | None:
    """Unchanged axes join the rows or the inner axis."""
    view, rules = request.view, request.rules
    at = max(range(len(rules)), key=lambda at: max(rules[at].in_len, rules[at].out_len))
    rule, others = rules[at], rules[:at] + rules[at + 1 :]
    if max(rule.in_len, rule.out_len) < _LONG or not all(map(_is_unchanged, others)):
        return None
    if request.dtype == UINT8 and not isinstance(rule, Nearest):
        return None
    rows, inner = view.outer * prod(view.spatial[:at]), prod(view.spatial[at + 1 :]) * view.inner
    planes = rows // request.items
    return Problem(
        rule, rows, planes, inner, request.dtype, request.backward, target.chip, target.cores
    )


def _is_unchanged(rule: Rule) -> bool:
    return (
        rule.in_len == rule.out_len and rule.width <= _WIDEST_IDENTITY and rule.taps().is_identity
    )


def _rounds_weights(way: Sections) -> bool:
    """Whether its weights may differ from the rule's, by the slack."""
    rule = way.problem.rule
    is_exact = isinstance(rule, (Box, Nearest)) or way.blends
    return not is_exact and _drift(rule, way.repeating[0].period) > 0


def _slack(problem: Problem) -> float:
    """By how much, in all, an output's weights may differ from PyTorch's.

    A result then moves by that share of the largest input at most. It is an eighth of the tolerance
    in docs/api.md for the 16-bit types, whose rounding needs the rest, and a quarter for float32,
    where it never passes bfloat16's.
    """
    rule = problem.rule
    if isinstance(rule, Box):
        return 0
    float32 = min((1e-5 + 2.4e-7 * max(rule.in_len, rule.out_len)) / 4, 2**-9)
    return {BFLOAT16: 2**-9, FLOAT16: 2**-12}.get(problem.dtype, float32)


def _drift(rule: Rule, period: Period) -> float:
    """By how many inputs the rule leaves the period behind, over the whole axis."""
    return (
        abs(float(step_of(rule) * period.outputs - period.inputs)) * rule.out_len / period.outputs
    )


def _cuts(problem: Problem) -> Iterator[list[Stretch]]:
    """The stretches of a `Pattern` and then, unless those are few, the stretches of a `Blend`."""
    rule, most = problem.rule, _MOST_PATTERNS
    may_blend = isinstance(rule, Linear) and rule.in_len != rule.out_len
    may_blend &= rule.out_len * problem.table_dtype.itemsize <= _MOST_SHIFTS_BYTES
    if may_blend:  # It takes about one floor longer, which pays for only so many stretches.
        most = _FEW_PATTERNS + int(problem.nbytes / problem.chip.bytes_per_ns / _STRETCH_NS)
    if found := _cut(problem, Pattern, most):
        yield found
    wants_blend = may_blend and (not found or len(found) > 2)
    if wants_blend and (found := _cut(problem, Blend, _MOST_PATTERNS)):
        yield found


def _cut(problem: Problem, kind: type[Pattern], most: int) -> list[Stretch] | None:
    """A longer period drifts less, and so needs fewer stretches, but each has a larger matrix."""
    rule, options = problem.rule, []
    for period in stretches.periods(rule):
        # A pattern ends where any one phase crosses an input, and a blend where they all have.
        count = 1 + _drift(rule, period) * (1 if kind is Blend else period.outputs)
        columns = period.outputs if isinstance(rule, Nearest) else max(period) * problem.inner
        allowed = min(most, _MOST_PATTERNS, max(_MOST_COLUMNS // columns, _FEW_PATTERNS))
        if count < allowed and max(period) * problem.inner <= MAX_FREE_COUNT:
            ns = count * (_STRETCH_NS + _COLUMN_NS * kind.planes * columns)
            options.append((ns, period, allowed))
    if not options:
        return None
    _, period, allowed = min(options)
    pattern_at = partial(kind.at, rule, period, slack=_slack(problem))
    return stretches.repeating(rule, period, pattern_at, allowed)
