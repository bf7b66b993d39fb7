"""The taps of a few outputs of a long axis, and those of one period continued along it."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nki_vision.families.resize.plan.modes import Area, Average, BoxRule, Linear, Rule


class OutputTaps(NamedTuple):
    """Each output reads the inputs from `first` to `end`, with `layers[layer, output, tap]`.

    The layers are the weights, where they are positive, and where negative. A single tap serves all
    of an output's.
    """

    first: np.ndarray
    end: np.ndarray
    layers: np.ndarray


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


def taps_of(rule: Rule, outs: np.ndarray) -> OutputTaps:
    if isinstance(rule, BoxRule):
        first, end, divisors = rule.bounds(outs)
        return OutputTaps(first, end, _layers((np.ones(len(outs)) / divisors)[:, None]))
    ins, weights = np.broadcast_arrays(*rule.weighted(outs[:, None]))
    inside, layers = np.clip(ins, 0, rule.in_len - 1).astype(np.int64), _layers(weights)
    if (inside != ins).any():  # Taps outside the axis pile onto its first or last input.
        places = (inside - inside[:, :1] + ins.shape[1] * np.arange(len(outs))[:, None]).ravel()
        piled = [np.bincount(places, layer.ravel(), ins.size) for layer in layers]
        layers = np.reshape(piled, layers.shape)
    return OutputTaps(inside[:, 0], inside[:, -1] + 1, layers)


def _layers(weights: np.ndarray) -> np.ndarray:
    return np.stack([weights, weights > 0, weights < 0])


@dataclass(frozen=True)
class RepeatedTaps:
    """The taps of the period that starts at output `origin`, repeated in both directions.

    It stands for the rule wherever it reads the same inputs, with weights whose differences add up
    to `slack` at most and, if it `keeps_signs`, which are zero, positive and negative alike.
    """

    rule: Rule
    period: Period
    origin: int
    slack: float
    keeps_signs: bool

    @cached_property
    def taps(self) -> OutputTaps:
        return taps_of(self.rule, self.origin + np.arange(self.period.outputs))

    def continued(self, outs: np.ndarray) -> OutputTaps:
        periods, phases = np.divmod(outs - self.origin, self.period.outputs)
        (first, end, layers), moved = self.taps, periods * self.period.inputs
        return OutputTaps(first[phases] + moved, end[phases] + moved, layers.take(phases, axis=1))

    def differs(self, outs: np.ndarray) -> np.ndarray:
        ours, true = self.continued(outs), taps_of(self.rule, outs)
        apart = np.abs(ours.layers - true.layers) @ np.ones(ours.layers.shape[2])
        differs = (ours.first != true.first) | (ours.end != true.end) | (apart[0] > self.slack)
        return differs | apart[1:].any(axis=0) if self.keeps_signs else differs
