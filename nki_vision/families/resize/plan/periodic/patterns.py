"""The taps of a few outputs of a long axis, and those of one period continued along it."""

from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar, NamedTuple

import numpy as np

from nki_vision.families.resize.plan.modes import Area, Average, Box, Linear, Rule

# For `Blend`: the weights of inputs j - 1, j and j + 1 in x[j], and in the slopes after and before.
_BLEND_PLANES = np.array([[0, 1, 0], [0, -1, 1], [-1, 1, 0]], np.float32)


class Band(NamedTuple):
    """Each output reads the inputs from `first` to `end`, with `weights[plane, output, tap]`.

    A single weight serves all of an output's taps. A tap of weight 0 is still read, so a weight
    that is merely near 0 elsewhere along the axis loses no NaN.
    """

    first: np.ndarray
    end: np.ndarray
    weights: np.ndarray


class Period(NamedTuple):
    """`outputs` further on, the taps are the same but `inputs` further on."""

    outputs: int
    inputs: int


def step_of(rule: Rule) -> Fraction:
    """Inputs for each output."""
    if isinstance(rule, Average):
        return Fraction(rule.window.stride)
    if isinstance(rule, Area) or (isinstance(rule, Linear) and rule.in_len == rule.out_len):
        return Fraction(rule.in_len, rule.out_len)
    return Fraction(vars(rule)["step"])


def band_of(rule: Rule, outs: np.ndarray) -> Band:
    if isinstance(rule, Box):
        first, end, divisors = rule.bounds(outs)
        return Band(first, end, (np.ones(len(outs)) / divisors)[None, :, None])
    ins, weights = np.broadcast_arrays(*rule.weighted(outs[:, None]))
    inside = np.clip(ins, 0, rule.in_len - 1).astype(np.int64)
    if (inside != ins).any():  # Taps outside the axis pile onto its first or last input.
        places = inside - inside[:, :1] + ins.shape[1] * np.arange(len(outs))[:, None]
        weights = np.bincount(places.ravel(), weights.ravel(), ins.size).reshape(ins.shape)
    return Band(inside[:, 0], inside[:, -1] + 1, weights[None])


@dataclass(frozen=True)
class Pattern:
    """The taps of the period that starts at output `origin`, repeated in both directions.

    It stands for the rule wherever it reads the same inputs, with weights whose differences add up
    to `slack` at most.
    """

    planes: ClassVar[int] = 1

    rule: Rule
    period: Period
    origin: int
    taps: Band
    slack: float

    @classmethod
    def at(cls, rule: Rule, period: Period, origin: int, slack: float) -> "Pattern":
        return cls(rule, period, origin, band_of(rule, origin + np.arange(period.outputs)), slack)

    def band(self, outs: np.ndarray) -> Band:
        periods, phases = np.divmod(outs - self.origin, self.period.outputs)
        (first, end, weights), moved = self.taps, periods * self.period.inputs
        return Band(first[phases] + moved, end[phases] + moved, weights.take(phases, axis=1))

    def differs(self, outs: np.ndarray) -> np.ndarray:
        ours, true = self.band(outs), band_of(self.rule, outs)
        apart = np.abs(ours.weights[0] - true.weights[0]) @ np.ones(ours.weights.shape[2])
        return (ours.first != true.first) | (ours.end != true.end) | (apart > self.slack)


@dataclass(frozen=True)
class Blend(Pattern):
    """Linear interpolation whose weights do not repeat, though its inputs nearly do.

    The pattern names an input for each output, and holds while the output's coordinate is within 1
    of it. That distance, its shift, goes to the kernel in a table, so the weights are the rule's.
    """

    planes: ClassVar[int] = len(_BLEND_PLANES)

    rule: Linear

    @classmethod
    def at(cls, rule: Rule, period: Period, origin: int, slack: float) -> "Blend":
        assert isinstance(rule, Linear)
        nearest = np.rint(rule.coordinates(origin + np.arange(period.outputs))).astype(np.int64)
        nearest = np.minimum(nearest, nearest[0] + period.inputs)  # in order across periods
        weights = _BLEND_PLANES[:, None, :].repeat(period.outputs, axis=1)
        return cls(rule, period, origin, Band(nearest - 1, nearest + 2, weights), slack)

    def shifts(self, outs: np.ndarray) -> np.ndarray:
        periods, phases = np.divmod(outs - self.origin, self.period.outputs)
        nearest = self.taps.first[phases] + periods * self.period.inputs + 1
        return self.rule.coordinates(outs) - nearest

    def differs(self, outs: np.ndarray) -> np.ndarray:
        first, end, _ = self.band(outs)
        return (np.abs(self.shifts(outs)) > 1) | (first < 0) | (end > self.rule.in_len)
