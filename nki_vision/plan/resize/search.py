"""A quick search over a grid of tiling choices."""

from collections.abc import Callable, Iterable, Sequence

Point = tuple[int, ...]
TOO_LARGE = 1e15  # times how much too large, so that a search can walk towards what fits


def ladder(most: int, coarse: bool = False) -> list[int]:
    """1, 2, 3, 4, 6, 8, 12 and so on, or if `coarse` the powers of two, and then `most`."""
    powers = [2**power for power in range(most.bit_length())]
    between = [] if coarse else [3 * power for power in powers if 3 * power < most]
    return sorted({*powers, *between, most})


def descend(
    sizes: Sequence[int], starts: Iterable[Point], price: Callable[[Point], float]
) -> dict[Point, float]:
    """From each start, change one choice at a time while that lowers the price.

    Choice `i` has `sizes[i]` options. Returns every point that was priced on the way.
    """
    prices: dict[Point, float] = {}

    def priced(point: Point) -> float:
        if point not in prices:
            prices[point] = price(point)
        return prices[point]

    for point in starts:
        previous = None
        while point != previous:
            previous = point
            for at, size in enumerate(sizes):
                line = [(*point[:at], option, *point[at + 1 :]) for option in range(size)]
                point = min([point, *line], key=priced)
    return prices
