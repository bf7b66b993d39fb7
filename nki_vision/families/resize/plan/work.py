"""What a stage puts on the engines."""

from collections.abc import Iterable
from typing import NamedTuple


class StageWork(NamedTuple):
    """Instructions on chip: each engine's time, their time from first to last, and their tiles."""

    tensor_ns: float = 0
    vector_ns: float = 0
    scalar_ns: float = 0
    serial_ns: float = 0
    instructions: float = 0
    nbytes: float = 0

    def times(self, count: float) -> "StageWork":
        return StageWork(*[count * amount for amount in self])

    @property
    def busiest_ns(self) -> float:
        return max(self.tensor_ns, self.vector_ns, self.scalar_ns)


def total(works: Iterable[StageWork]) -> StageWork:
    return StageWork(*map(sum, zip(*works)))
