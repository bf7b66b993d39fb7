"""Plain DMA for the planners: the transfers that move a tile, and what they cost."""

from functools import lru_cache
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from nki_vision.hardware import DMA_ENGINES, PARTITIONS, Chip
from nki_vision.plan.common import records
from nki_vision.plan.common.patterns import Pattern, merged_pairs

# A static descriptor takes about 32 bytes of HBM for each run, and is built when the kernel loads.
MAX_STATIC_RUNS = 1_000_000
_PARTITIONS_OF_AN_ENGINE = PARTITIONS // DMA_ENGINES
_STATIC_ISSUE_NS, _DYNAMIC_ISSUE_NS, _RUN_NS = 320, 750, 18


class Traffic(NamedTuple):
    """Some transfers: how long they keep DMA busy, their number, and their contiguous runs."""

    ns: float = 0
    transfers: float = 0
    runs: float = 0

    def plus(self, other: "Traffic", times: float = 1) -> "Traffic":
        return Traffic(
            self.ns + times * other.ns,
            self.transfers + times * other.transfers,
            self.runs + times * other.runs,
        )


def is_static(runs: float) -> bool:
    """Whether a launch with this many runs, on all its cores, may have static descriptors."""
    return runs < MAX_STATIC_RUNS


def split(
    grid: Pattern, hbm_offset: int, hbm_pattern: Pattern, sbuf_offset: int, sbuf_pattern: Pattern
) -> tuple[records.transfers.Transfer, ...]:
    """The transfers for a tile whose partitions lie on `grid` in HBM, in row-major order.

    A transfer takes its partitions from one dimension, so there is one for each value of the outer
    ones: put the longest last. The patterns describe one partition, in at most four pairs.
    """
    *outer, (stride, count) = merged_pairs(grid) or ((1, 1),)
    starts = product(*([step * at for at in range(length)] for step, length in outer))
    hbm, sbuf = (merged_pairs(each) or ((1, 1),) for each in (hbm_pattern, sbuf_pattern))
    return tuple(
        records.transfers.Transfer(
            at * count, count, stride, hbm_offset + sum(start), hbm, sbuf_offset, sbuf
        )
        for at, start in enumerate(starts)
    )


def run_length(hbm_pattern: Pattern, sbuf_pattern: Pattern) -> int:
    """How many elements in a row are contiguous on both sides."""
    ends = ((merged_pairs(each) or ((1, 1),))[-1] for each in (hbm_pattern, sbuf_pattern))
    return gcd(*(count if stride == 1 else 1 for stride, count in ends))


def price(
    chip: Chip, grid: Pattern, elements: int, run: int, itemsize: int, static: bool = True
) -> Traffic:
    """What `split` costs for `elements` in each partition, in runs of `run`, without making it."""
    *outer, (_, count) = merged_pairs(grid) or ((1, 1),)
    pieces = prod(length for _, length in outer)
    return price_pieces(chip, pieces, count, elements / run, run * itemsize, static)


def price_pieces(
    chip: Chip, pieces: int, partitions: int, runs: float, run_bytes: int, static: bool = True
) -> Traffic:
    """Transfers to consecutive ranges of `partitions` partitions, with `runs` in each partition.

    They overlap, but start one after another, and two that share an engine take turns at it.
    """
    issue_ns = _STATIC_ISSUE_NS if static else _DYNAMIC_ISSUE_NS
    run_ns = _RUN_NS + run_bytes / chip.dma_engine_bytes_per_ns
    engine_ns = runs * min(partitions, _PARTITIONS_OF_AN_ENGINE) * run_ns
    # Other transfers fill about half of the gaps that the staggered starts leave.
    busy_ns = _turns(pieces, partitions) * engine_ns + (pieces - 1) * issue_ns / 2
    return Traffic(max(pieces * issue_ns, busy_ns), pieces, pieces * partitions * runs)


@lru_cache(maxsize=PARTITIONS * 8)
def _turns(pieces: int, partitions: int) -> int:
    """The most pieces that one engine serves."""
    end, width = pieces * partitions, _PARTITIONS_OF_AN_ENGINE
    return max(
        (min(first + width, end) - 1) // partitions - first // partitions + 1
        for first in range(0, end, width)
    )
