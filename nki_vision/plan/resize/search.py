"""A quick search over the choices of a tiling."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

TOO_LARGE = 1e15  # times how much too large, so that a search can walk towards what fits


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
            for at, each in enumerate(options):
                others = [(*choices[:at], option, *choices[at + 1 :]) for option in each]
                choices = min([choices, *others], key=priced)
