"""The launch that turns adaptive max-pool's indices in an expanded image into the input's."""

from collections.abc import Iterator
from math import gcd, prod
from typing import TYPE_CHECKING

from nki_vision import cost, emulator
from nki_vision.hardware import INT32, MAX_KERNEL_INT, PARTITIONS, Target, TensorSpec
from nki_vision.planning.cache import cached_plans
from nki_vision.planning.cores import spans
from nki_vision.planning.limits import SizeLimitError, check_instructions
from nki_vision.planning.plan import Plan
from nki_vision.planning.records import transfers

if TYPE_CHECKING:
    from nki_vision.families.max_pool.kernels import adaptive as kernel
else:
    kernel = emulator.load("nki_vision.families.max_pool.kernels.adaptive")

_LIVE_TILES = 24  # A dozen are live together, and as many again let the next ones start.
_INSTRUCTIONS_FOR_AN_AXIS = 50
_MOST_QUOTIENT = 1 << 21  # of the kernel's division


@cached_plans
def plan_source_indices(axes: tuple[tuple[int, int, int], ...], count: int, target: Target) -> Plan:
    """For `count` indices. An axis is its length, its expanded length and its number of windows."""
    lengths, expanded, _ = zip(*axes)
    records = []
    for at, (length, longer, windows) in enumerate(axes):
        size, common = 0 if longer == length else longer // windows, gcd(length, windows)
        whole = (length - 1) // windows
        rest = (length - whole * windows) // common
        pitches = prod(expanded[at + 1 :]), prod(lengths[at + 1 :])
        quotient = longer if pitches[0] > 1 else windows if size else 0
        dividend = max(prod(expanded) + pitches[0], windows * (rest + 1) if size else 0)
        if quotient > _MOST_QUOTIENT or dividend > MAX_KERNEL_INT:
            raise SizeLimitError(
                f"the indices of {windows:,} uneven windows in an input of {lengths} overflow the "
                "kernel's arithmetic; drop return_indices, or use sizes that divide the input's."
            )
        records.append(kernel.ExpandedAxis(size, whole, rest, windows // common, *pitches))
    tile_len = target.chip.sbuf_bytes // (_LIVE_TILES * INT32.itemsize)
    shares = [tuple(_tiles(span, tile_len)) for span in spans(count, target.cores)]
    shares += [()] * (target.cores - len(shares))
    instructions = _INSTRUCTIONS_FOR_AN_AXIS * len(axes)
    check_instructions(instructions * sum(map(len, shares)))
    tile_ns = [cost.compute_ns(target.chip, "gpsimd", tile.partition_stride) for tile in shares[0]]
    indices = TensorSpec((count, 1), INT32)
    return Plan(
        kernel="max_pool.adaptive.source_indices",
        target=target,
        inputs=(indices,),
        outputs=(indices,),
        tables=(),
        program=kernel.Relocation(tuple(records), tuple(shares)),
        strategy="source-indices",
        estimate_us=target.floor_us(2 * indices.nbytes) + instructions * sum(tile_ns) / 1000,
    )


def _tiles(span: range, tile_len: int) -> Iterator[transfers.Transfer]:
    start = span.start
    while left := span.stop - start:
        partitions = min(left, PARTITIONS)
        length = min(left // partitions, tile_len)
        yield transfers.Transfer(0, partitions, length, start, ((1, length),), 0, ((1, length),))
        start += partitions * length
