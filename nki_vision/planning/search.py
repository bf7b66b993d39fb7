"""The search for a plan. Methods offer candidates, and the one with the least score is built.

A search is bounded by a count and never by the clock, so that every host gets the same plan.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from math import inf
from typing import Any, Generic, TypeVar

from nki_vision.cost import LAUNCH_NS
from nki_vision.planning.estimate import QUICK_TO_COMPILE, Allowance, score

Built = TypeVar("Built")

TOO_LARGE = 1e15  # times how much too large, so that a search can walk towards what fits
# A bound ranks behind a price that is near it, or a search would walk towards what it cannot price.
_BOUND_TO_GUESS = 1.5
# What a candidate must stand to gain, as a share of the latency and in ns. A price takes about half
# a millisecond, so a small call is planned in tens of milliseconds and a large one in hundreds.
_LEAST_GAIN, _GAIN_FOR_A_PRICE, _NS_FOR_A_PRICE = 0.01, 0.0003, 20
_MOST_PRICES = 300


@dataclass(frozen=True)
class Candidate(Generic[Built]):
    """One way to do the work. `build` makes the records."""

    instructions: float
    score: float
    build: Callable[[], Built]


class Search(Generic[Built]):
    """The candidates for one piece of work, from all the methods that can do it.

    `least` is the best score so far.
    """

    def __init__(self, allowance: Allowance = QUICK_TO_COMPILE) -> None:
        self._allowance, self.least = allowance, inf
        self._candidates: list[Candidate[Built]] = []

    def offer(
        self, ns: float, instructions: float, build: Callable[[], Built], premium: float = 1
    ) -> float:
        """Enter a candidate, whose slower core takes `ns`, and give its score.

        One with a `premium` must win by that factor.
        """
        points = float(score(ns * premium, instructions, self._allowance))
        self._candidates.append(Candidate(instructions, points, build))
        self.least = min(self.least, points)
        return points

    def guess(self, least_ns: float, priced: int) -> float | None:
        """A score for a candidate that takes at least `least_ns`, if it is not worth pricing.

        The more a method has `priced`, the more its next candidate must stand to gain.
        """
        if priced > _MOST_PRICES and self.least < inf:
            return inf
        share = _LEAST_GAIN + priced * _GAIN_FOR_A_PRICE
        gain_ns = share * (LAUNCH_NS + least_ns) + priced * _NS_FOR_A_PRICE
        return least_ns * _BOUND_TO_GUESS if least_ns + gain_ns >= self.least else None

    def ranked(self) -> list[Candidate[Built]]:
        """The best first, and of equals the one that was offered first."""
        return sorted(self._candidates, key=lambda candidate: candidate.score)

    def best(self) -> Candidate[Built] | None:
        return min(self._candidates, key=lambda candidate: candidate.score, default=None)


def ladder(most: int, coarse: bool = False) -> list[int]:
    """1, 2, 3, 4, 6, 8, 12 and so on, or if `coarse` the powers of two, and then `most`."""
    powers = [2**power for power in range(most.bit_length())]
    between = [] if coarse else [3 * power for power in powers if 3 * power < most]
    return sorted({*powers, *between, most})


def descend(
    options: Sequence[Sequence[Any]], starts: Iterable[tuple[Any, ...]], price: Callable[..., float]
) -> None:
    """From each start, change one choice at a time while that lowers `price(*choices)`."""
    priced = cache(lambda choices: price(*choices))
    for choices in starts:
        previous = None
        while choices != previous:
            previous = choices
            for at, alternatives in enumerate(options):
                others = [(*choices[:at], option, *choices[at + 1 :]) for option in alternatives]
                choices = min([choices, *others], key=priced)
