"""What a strategy produces.

A *job* loads one tile, computes on it and stores the result. Jobs that differ only in where they
read and write share a *program*.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nki_vision.plan.resize.estimate import Cost, score
from nki_vision.plan.resize.moves import Move


class Block(NamedTuple):
    """Columns of a table that a program reads. Equal keys mean equal contents."""

    key: Hashable
    width: int
    make: Callable[[], np.ndarray]


@dataclass(frozen=True, eq=False)
class Program:
    """`work` is what the kernel function of `method` reads; `blocks` are the taps that it numbers.

    `indices` are int32 blocks: the moves' columns of offsets first, then any that `work` numbers.
    """

    method: str
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    loads: tuple[Move, ...]
    work: tuple[Any, ...]
    stores: tuple[Move, ...]
    indices: tuple[Block, ...]
    blocks: tuple[Block, ...]
    cost: Cost


class Job(NamedTuple):
    program: Program
    src_base: int
    dst_base: int


class Candidate(NamedTuple):
    """A tiling with a rough price. Building its jobs takes time, and gives a closer price."""

    rough_ns: float
    instructions: float
    taps_dtype: np.dtype[Any]
    build: Callable[[], list[Job]]

    @property
    def score(self) -> float:
        return score(self.rough_ns, self.instructions)


def index_blocks(columns: dict[bytes, int]) -> tuple[Block, ...]:
    def block(column: bytes) -> Block:
        return Block(column, 1, lambda: np.frombuffer(column, np.int32)[:, None])

    return tuple(map(block, columns))
