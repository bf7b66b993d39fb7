"""Plain DMA for the planners: the transfers that move a tile, and what they cost."""

from collections import Counter
from functools import lru_cache
from itertools import product
from math import gcd, prod

from nki_vision import cost
from nki_vision.hardware import STATIC_RUNS_MAX, Chip
from nki_vision.planning import records
from nki_vision.planning.estimate import Usage
from nki_vision.planning.patterns import Pattern, merged_pairs


def is_static(runs: float) -> bool:
    """Whether a launch with this many runs, on all its cores, may have static descriptors."""
    return runs < STATIC_RUNS_MAX


def split(
    grid: Pattern, hbm_offset: int, hbm_pattern: Pattern, sbuf_offset: int, sbuf_pattern: Pattern
) -> tuple[records.transfers.Transfer, ...]:
    """The transfers for a tile whose partitions lie on `grid` in HBM, in row-major order.

    A transfer takes its partitions from one dimension, so there is one for each value of the outer
    ones: put the longest last. The patterns describe one partition, in at most four pairs.
    """
    *outer, (stride, count) = merged_pairs(grid) or ((1, 1),)
    starts = product(*([step * at for at in range(length)] for step, length in outer))
    hbm, sbuf = (merged_pairs(side) or ((1, 1),) for side in (hbm_pattern, sbuf_pattern))
    return tuple(
        records.transfers.Transfer(
            at * count, count, stride, hbm_offset + sum(start), hbm, sbuf_offset, sbuf
        )
        for at, start in enumerate(starts)
    )


def run_length(hbm_pattern: Pattern, sbuf_pattern: Pattern) -> int:
    """How many elements in a row are contiguous on both sides."""
    ends = ((merged_pairs(side) or ((1, 1),))[-1] for side in (hbm_pattern, sbuf_pattern))
    return gcd(*(count if stride == 1 else 1 for stride, count in ends))


def price(chip: Chip, grid: Pattern, hbm_pattern: Pattern, itemsize: int) -> Usage:
    """What `split` costs for a tile that is packed in SBUF, without making its transfers."""
    *outer, (_, count) = merged_pairs(grid) or ((1, 1),)
    pieces, elements = (prod(length for _, length in pairs) for pairs in (outer, hbm_pattern))
    run = run_length(hbm_pattern, ((1, elements),))
    return price_ranges(chip, (count,) * pieces, elements / run, run * itemsize)


def price_ranges(
    chip: Chip, ranges: tuple[int, ...], runs: float, run_bytes: int, static: bool = True
) -> Usage:
    """A transfer to each of consecutive ranges of so many partitions, with `runs` in a partition.

    They overlap, but start one after another, and two that share an engine take turns at it.
    """
    issue_ns = cost.DMA_STATIC_ISSUE_NS if static else cost.DMA_ISSUE_NS
    partition_ns = runs * (cost.DMA_RUN_NS + run_bytes / chip.dma_engine_bytes_per_ns)
    # Other transfers fill about half of the gaps that the staggered starts leave.
    busy_ns = _busiest_engine(ranges) * partition_ns + (len(ranges) - 1) * issue_ns / 2
    return Usage(
        max(len(ranges) * issue_ns, busy_ns), instructions=len(ranges), runs=sum(ranges) * runs
    )


@lru_cache(maxsize=4096)
def _busiest_engine(ranges: tuple[int, ...]) -> int:
    """How many partitions' time it is held for. A transfer holds all its engines equally long."""
    width, first, held = cost.DMA_ENGINE_PARTITIONS, 0, Counter[int]()
    for count in ranges:
        for engine in range(first // width, (first + count - 1) // width + 1):
            held[engine] += min(count, width)
        first += count
    return max(held.values())
