"""Cutting a long axis into stretches in which one pattern holds, from a few probes.

PyTorch's coordinates are float32, so even a ratio of 3 does not repeat along a whole axis. But
between two powers of two they lie on one grid, and the outputs of one phase of the period can only
drift across it in one direction. A pattern that holds for one period at each end of such a range
therefore holds throughout it, and its end can be found by search.
"""

from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction
from math import ceil, gcd, lcm
from typing import NamedTuple

import numpy as np

from nki_vision.families.resize.plan.modes import BoxRule, Nearest, Rule
from nki_vision.families.resize.plan.periodic.patterns import Period, RepeatedTaps, step_of, taps_of
from nki_vision.families.resize.plan.periodic.problem import LongAxis
from nki_vision.hardware import MAX_FREE_COUNT
from nki_vision.planning.patterns import ceil_div

# Bounds on the period. Its matrix grows with it, and past the last would rarely fit in SBUF.
_LONGEST_PERIODS = (4, 16, 64, 256, 1024, 8192)
_SHORTEST = 256  # positions; fewer cost less as part of a stretch that does not repeat
_PROBES = 1024  # taps in a round of the search: about where NumPy's fixed costs stop mattering
_FRACTION_BITS = 23  # of float32
# Bounds on one search, for planning in under a second and 100 MiB: the patterns that it may try,
# and the columns of all their matrices. A few are tried whatever their size.
_MOST_PATTERNS, _MOST_COLUMNS, _FEW_PATTERNS = 256, 1 << 16, 8
_COLUMN_NS = 2  # to load a column of a matrix, in float32 on trn1
_STRETCH_NS = 1500  # about what one more stretch costs: five transfers


class Stretch(NamedTuple):
    """The results from `start` to `end`. Without a `pattern` they are one period, of the rule's."""

    start: int
    end: int
    period: Period
    pattern: RepeatedTaps | None = None

    @classmethod
    def plain(cls, start: int, end: int) -> "Stretch":
        return cls(start, end, Period(end - start, 0))

    @property
    def length(self) -> int:
        return self.end - self.start

    @property
    def periods(self) -> int:
        """The last of which may be cut short."""
        return ceil_div(self.length, self.period.outputs)


def stretches_of(problem: LongAxis) -> list[Stretch] | None:
    """Stretches that cover the results, or None unless most of those repeat."""
    # A longer period drifts less, and so needs fewer stretches, but each has a larger matrix.
    rule, options = problem.rule, []
    # Tables for the whole axis take about one floor longer, which pays for only so many stretches.
    most = _FEW_PATTERNS + int(problem.nbytes / problem.chip.bytes_per_ns / _STRETCH_NS)
    for period in periods(rule):
        count = 1 + drift(rule, period) * period.outputs  # One ends where a phase crosses an input.
        columns = period.outputs if isinstance(rule, Nearest) else max(period) * problem.inner
        allowed = min(most, _MOST_PATTERNS, max(_MOST_COLUMNS // columns, _FEW_PATTERNS))
        if count < allowed and max(period) * problem.inner <= MAX_FREE_COUNT:
            options.append((count * (_STRETCH_NS + _COLUMN_NS * columns), period, allowed))
    if not options:
        return None
    _, period, allowed = min(options)
    found = repeating(RepeatedTaps(rule, period, 0, problem.slack, problem.guarded), allowed)
    found = _covering(problem, map(_transposed, found) if problem.backward else found)
    repeated = sum(stretch.length for stretch in found if stretch.pattern)
    return found if 2 * repeated >= problem.results else None


def drift(rule: Rule, period: Period) -> float:
    """By how many inputs the rule leaves the period behind, over the whole axis."""
    return abs(float(step_of(rule) - Fraction(period.inputs, period.outputs))) * rule.out_len


def periods(rule: Rule) -> set[Period]:
    """The best approximations to the rule's step, of several lengths."""
    ratios = {step_of(rule).limit_denominator(longest) for longest in _LONGEST_PERIODS}
    found = set()
    for ratio in ratios - {0}:
        outputs, inputs, times = ratio.denominator, ratio.numerator, 1
        if not isinstance(rule, BoxRule):
            # Where float32 has no fractions, ties go to even, which repeats every two of its steps.
            for length, count in ((rule.out_len, outputs), (rule.in_len, inputs)):
                grid = 1 << max((length - 1).bit_length() - _FRACTION_BITS, 0)
                times = lcm(times, grid // gcd(grid, count))
        found.add(Period(outputs * times, inputs * times))
    return {period for period in found if 3 * period.outputs <= rule.out_len}


def repeating(like: RepeatedTaps, most: int) -> list[Stretch]:
    """The forward stretches with patterns `like` one, in order; none if `most` are too few."""
    rule, period = like.rule, like.period
    least = ceil(max(_SHORTEST, rule.width) / max(float(step_of(rule)), 1))
    shortest = max(2 * period.outputs, least)
    marks, found, pending = _marks(rule, period), [], [(0, rule.out_len)]
    while pending := [(low, high) for low, high in pending if high - low >= shortest]:
        if (most := most - 1) < 0:
            return []
        low, high = pending.pop()
        start = end = origin = (low + high - period.outputs) // 2
        pattern = replace(like, origin=origin)
        if not pattern.differs(origin + np.arange(period.outputs)).any():
            start = _first_difference(pattern, origin + period.outputs - 1, low - 1, marks) + 1
            end = _first_difference(pattern, origin, high, marks)
        if end - start >= shortest:
            found.append(Stretch(start, end, period, pattern))
        pending += [(low, start), (end, high)]
    return sorted(found, key=lambda stretch: stretch.start)


def _marks(rule: Rule, period: Period) -> np.ndarray:
    """The outputs around each place where the drift may turn: the ends, and the powers of two."""
    places = [0, rule.out_len]
    if not isinstance(rule, BoxRule):
        places += [int(2**bit / step_of(rule)) for bit in range(rule.in_len.bit_length())]
        places += [2**bit for bit in range(_FRACTION_BITS, rule.out_len.bit_length())]
    reach = 2 * period.outputs + _rounding(rule)
    return (np.array(places)[:, None] + np.arange(-reach, reach)).ravel()


def _rounding(rule: Rule) -> int:
    """By how many outputs float32 may move a coordinate, generously."""
    return 2 + (rule.out_len >> (_FRACTION_BITS - 2))


def _first_difference(pattern: RepeatedTaps, origin: int, limit: int, marks: np.ndarray) -> int:
    """The first output from `origin` towards `limit` at which the pattern fails, or `limit`."""
    sign, phases = (1 if limit > origin else -1), np.arange(pattern.period.outputs)
    count = max(_PROBES // pattern.taps.layers[0].size, 4)
    good, bad = 0, abs(limit - origin)  # distances; the whole period from `good` on holds
    distances = sign * (marks - origin)
    distances = distances[(distances >= 0) & (distances < bad)]
    while good + len(phases) < bad:
        starts = good + np.arange(1, count + 1) * (bad - len(phases) - good) // count
        probes = np.concatenate([distances, (starts[:, None] + phases).ravel()])
        bad = int(probes[pattern.differs(origin + sign * probes)].min(initial=bad))
        good, distances = int(starts[starts + len(phases) <= bad].max(initial=good)), distances[:0]
    return origin + sign * bad


def _transposed(stretch: Stretch) -> Stretch:
    """The inputs that only this stretch reads, and that its pattern would if it went on."""
    start, end, period, pattern = stretch
    assert pattern is not None
    rule, outside = pattern.rule, np.array([start - 1, end])
    ours, true = pattern.continued(outside), taps_of(rule, np.clip(outside, 0, rule.out_len - 1))
    low = max(ours.end[0], true.end[0] if start else 0)
    high = min(ours.first[1], true.first[1] if end < rule.out_len else rule.in_len)
    return Stretch(int(low), int(high), Period(period.inputs, period.outputs), pattern)


def _covering(problem: LongAxis, stretches: Iterable[Stretch]) -> list[Stretch]:
    """Those that hold a whole period, and plain stretches for what is left of the results."""
    result, done = [], 0
    for start, end, period, pattern in stretches:
        start = max(start, done)  # Inputs that nothing reads may be in two.
        stretch = Stretch(start, end, period, pattern)
        if stretch.length < period.outputs:
            continue
        weights = StretchWeights(problem, stretch)
        if weights.start + weights.window(stretch.periods) > problem.sources:
            end -= stretch.length % period.outputs  # A period that is cut short is loaded whole.
        result += [Stretch.plain(done, start), stretch._replace(end=end)]
        done = end
    result.append(Stretch.plain(done, problem.results))
    return [stretch for stretch in result if stretch.length]


class StretchWeights:
    """The weights of the first few `periods` of a stretch, in either direction.

    Result `i`, counted from the stretch's start, reads the sources from `first[i]` to `end[i]`. The
    first period's window, which is never empty, begins at `start`.
    """

    def __init__(self, problem: LongAxis, stretch: Stretch, periods: int = 1) -> None:
        self.problem, self.stretch = problem, stretch
        rule, outputs = problem.rule, stretch.period.outputs
        outs = self._results = stretch.start + np.arange(periods * outputs)
        if problem.backward:
            step, reach = step_of(rule), rule.width + 4
            low = int((stretch.start - reach) / step) - _rounding(rule)
            high = int((stretch.start + periods * outputs + reach) / step) + _rounding(rule)
            outs = np.arange(min(max(low, 0), rule.out_len - 1), min(high, rule.out_len))
        band = stretch.pattern.continued(outs) if stretch.pattern else taps_of(rule, outs)
        self._band, self._first_out, self.layers = band, outs[0], band.layers
        self.first, self.end = band.first, band.end
        if problem.backward:
            self.first = outs[0] + np.searchsorted(band.end, self._results, "right")
            self.end = outs[0] + np.searchsorted(band.first, self._results, "right")
        reading = np.flatnonzero(self.end[:outputs] > self.first[:outputs])
        self.start = int(self.first[reading[0]] if len(reading) else outs[0])
        self._window = int(self.end[reading[-1]]) - self.start if len(reading) else 1

    def window(self, periods: int) -> int:
        """How many sources so many periods read."""
        return self._window + (periods - 1) * self.stretch.period.inputs

    def reads(self, sources: np.ndarray, results: np.ndarray) -> np.ndarray:
        return (sources >= self.first[results]) & (sources < self.end[results])

    def values(self, layers: np.ndarray, sources: np.ndarray, results: np.ndarray) -> np.ndarray:
        """What `layers`, of the same outputs as `self.layers`, hold wherever it `reads`."""
        band = self._band
        outs, ins = results, sources
        if self.problem.backward:
            outs = np.clip(sources - self._first_out, 0, len(band.first) - 1)
            ins = self._results[results]
        if layers.shape[2] == 1:
            return layers[:, outs, 0]
        return layers[:, outs, np.clip(ins - band.first[outs], 0, layers.shape[2] - 1)]
