"""Sharing work between the cores of a launch. They have HBM in common, but exchange nothing."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from nki_vision.planning.patterns import ceil_div

Item = TypeVar("Item")


def spans(length: int, cores: int) -> list[range]:
    """An axis in one piece for each core, the longer first, for work that must stay together."""
    piece = ceil_div(length, cores)
    return [range(start, min(start + piece, length)) for start in range(0, length, piece)]


def deal(jobs: Iterable[Item], job_ns: Callable[[Item], float], cores: int) -> list[list[Item]]:
    """Each core's jobs, in their order. A job goes to the core that has had least to do."""
    shares: list[list[Item]] = [[] for _ in range(cores)]
    busy_ns = [0.0] * cores
    for job in jobs:
        core = busy_ns.index(min(busy_ns))
        shares[core].append(job)
        busy_ns[core] += job_ns(job)
    return shares
