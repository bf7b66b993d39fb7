"""Ways to cut one dimension into blocks, each with the halo that its windows need.

Forward, a block owns a range of outputs; backward, a range of inputs.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby, pairwise
from math import prod
from typing import NamedTuple

from nki_vision.families.max_pool.plan.stages import MaxStage, Range
from nki_vision.hardware import PARTITIONS
from nki_vision.planning.patterns import ceil_div

# Each geometry takes a tile of its own, so cuts with more blocks at the edges are a last resort.
_FEW_EDGE_BLOCKS, _MOST_EDGE_BLOCKS = 5, 2048
# Blocks this many times shorter than the longest that fits are too small to pay for an instruction.
_SIZE_RANGE = 1024


class PassDim(NamedTuple):
    """A dimension of a pass: its input length, its stages, and its stride in a flat index.

    `part` is the range that this core owns, if not all.
    """

    length: int
    stages: tuple[MaxStage, ...]
    index_stride: int = 0
    part: Range | None = None

    @property
    def out_len(self) -> int:
        return self.stages[-1].out_len if self.stages else self.length

    def whole(self, backward: bool) -> int:
        return self.length if backward else self.out_len

    def owned(self, backward: bool) -> Range:
        return self.part or (0, self.whole(backward))


class BlockSide(NamedTuple):
    """Blocks along a dimension of a tensor, `step` apart from `start`.

    Each holds `held` positions, and owns `owned` of them after its `halo`.
    """

    length: int = 1
    start: int = 0
    step: int = 0
    held: int = 1
    owned: int = 1
    halo: int = 0


class Series(NamedTuple):
    """Equal blocks in the input `x` and the output `y`. `stages` count from a block's start.

    Backward, a block holds the outputs that reach it, and owns those that no later block holds.
    """

    blocks: int
    stages: tuple[MaxStage, ...]
    x: BlockSide
    y: BlockSide


Cut = tuple[Series, ...]


def reached(dim: PassDim, owned: Range, clip: bool = True) -> list[Range]:
    """The inputs `owned`, then for each stage the windows that reach them. Empty if none do."""
    ranges = [owned]
    for stage in dim.stages:
        first, end = stage.touching(*ranges[-1])
        if clip:
            first, end = max(first, 0), min(end, stage.out_len)
            if first >= end or ranges[-1][0] >= stage.limit:
                return []
        ranges.append((first, end))
    return ranges


def held(dim: PassDim, owned: Range, backward: bool, clip: bool = True) -> list[Range]:
    """What a block holds before the first stage and after each. Empty if no window reaches it."""
    kept = reached(dim, owned, clip) if backward else [owned]
    if not kept:
        return []
    ranges = kept[-1:]
    for level, stage in reversed(list(enumerate(dim.stages))):
        first, end = stage.reach(*ranges[0])
        if clip:
            # A block of windows wholly in padding still holds one position, which it never reads.
            first = min(max(first, 0), stage.in_len - 1)
            end = max(min(end, stage.in_len), first + 1)
        if backward:
            first, end = min(first, kept[level][0]), max(end, kept[level][1])
        ranges.insert(0, (first, end))
    return ranges


def uncut(dim: PassDim) -> Series:
    x, y = (BlockSide(length, 0, 0, length, length) for length in (dim.length, dim.out_len))
    return Series(1, dim.stages, x, y)


def _single(dim: PassDim, owned: Range, backward: bool) -> Series:
    """The one block that owns this range."""
    ranges, size = held(dim, owned, backward), owned[1] - owned[0]
    if not ranges:
        nothing = BlockSide(dim.out_len, held=0, owned=0)
        return Series(1, (), BlockSide(dim.length, owned[0], 0, size, size), nothing)
    stages = []
    for stage, ((first, end), (out_first, out_end)) in zip(dim.stages, pairwise(ranges)):
        low = stage.low + first - out_first * stage.stride
        limit, phase = max(0, min(end, stage.limit) - first), out_first % 2
        stage = stage._replace(in_len=end - first, out_len=out_end - out_first, low=low)
        stages.append(stage._replace(limit=limit, phase=phase))
    (first, end), (out_first, out_end) = ranges[0], ranges[-1]
    x = BlockSide(dim.length, first, 0, end - first, size, owned[0] - first if backward else 0)
    if backward:  # Later blocks own the windows that reach them.
        later = reached(dim, (owned[1], dim.length))
        size = (later[-1][0] if later else dim.out_len) - out_first
    y = BlockSide(dim.out_len, out_first, 0, out_end - out_first, size)
    return Series(1, tuple(stages), x, y)


def _interior(dim: PassDim, backward: bool) -> tuple[int, int, int]:
    """Start, end and period of the owned range in which blocks meet no edge of the tensor."""
    strides = [stage.stride for stage in dim.stages]
    period = 2 if any(stage.is_paired for stage in dim.stages) else 1
    steps = [period * prod(strides[level:]) for level in range(len(strides) + 1)]
    start = 0
    if backward:
        # Blocks start where a window does, so that disjoint windows need no halo.
        start = -sum(stage.low * prod(strides[:at]) for at, stage in enumerate(dim.stages))
        period = steps[0]
    ranges = held(dim, (start, start + period), backward, clip=False)
    bounds = [*((0, stage.limit) for stage in dim.stages), (0, dim.out_len)]
    moves = [*zip(ranges, bounds, steps), ((start, start + period), dim.owned(backward), period)]
    first = max(ceil_div(bound[0] - low, step) for (low, _), bound, step in moves)
    last = min((bound[1] - high) // step for (_, high), bound, step in moves)
    return start + first * period, start + max(first, last + 1) * period, period


def _edge(dim: PassDim, first: int, end: int, size: int, backward: bool) -> list[Series]:
    """Blocks of about `size` over a range in which their geometries may all differ."""
    count = ceil_div(end - first, size + size // 4)  # A little longer beats one more geometry.
    bounds = range(first, end, ceil_div(end - first, count)) if count else ()
    return [_single(dim, owned, backward) for owned in pairwise([*bounds, end])]


def _merged(parts: list[Series]) -> Iterator[Series]:
    """Equal lone blocks that no window reaches, as one series."""
    for _, same in groupby(parts, lambda s: s if s.y.held or s.blocks > 1 else s.x.held):
        first, *rest = same
        apart = first.x._replace(step=first.x.held)
        yield first._replace(blocks=1 + len(rest), x=apart) if rest else first


def _cut(dim: PassDim, backward: bool, size: int, thin_head: bool, most_edges: int) -> Cut | None:
    """Blocks that own `size` each. With `thin_head` the first holds only what meets the edge."""
    low, high = dim.owned(backward)
    if size >= high - low:
        return (_single(dim, (low, high), backward),)
    start, end, period = _interior(dim, backward)
    if not thin_head and low < start < low + size:
        start += ceil_div(low + size - start, period) * period
    step = max(size, period)
    count = max(0, (end - start) // step)
    if (high - low - max(0, count - 1) * step) // size > most_edges:
        return None
    if count == 0:
        return tuple(_merged(_edge(dim, low, high, size, backward)))
    stride = prod(stage.stride for stage in dim.stages)
    in_step = step if backward else step * stride
    middle = [
        Series(count, stages, x._replace(step=in_step), y._replace(step=in_step // stride))
        for _, stages, x, y in _edge(dim, start, start + step, size, backward)
    ]
    tail = _edge(dim, start + count * step, high, size, backward)
    return tuple(_merged(_edge(dim, low, start, size, backward) + middle + tail))


def _counts(longest: int, fewest: int, effort: int) -> list[int]:
    """About `effort` block counts from `fewest` to `longest`, and those that fill tiles."""
    ratio = (longest / fewest) ** (1 / effort)
    spread = {round(fewest * ratio**step) for step in range(effort + 1)}
    powers = {1 << bit for bit in range(longest.bit_length())}
    filling = {tiles * PARTITIONS for tiles in (3, 5, 6, 7)}
    return sorted(count for count in spread | powers | filling if fewest <= count <= longest)


@lru_cache(maxsize=512)
def cuts(
    dim: PassDim, backward: bool, room: int, fewest_blocks: int, effort: int, any_edges: bool
) -> tuple[Cut, ...]:
    """Candidate cuts into blocks of at most `room` inputs; more of them with more `effort`.

    The whole tensor needs `fewest_blocks`. Unless `any_edges`, cuts that need many geometries are
    left out.
    """
    low, high = dim.owned(backward)
    start, end, period = _interior(dim, backward)
    middle = held(dim, ((low + high) // 2, (low + high) // 2 + 1), backward)
    if middle and middle[0][1] - middle[0][0] > room:
        return ()
    if period > room or start == end:
        period, start, end = 1, low, high
    units = ceil_div(high - low, period)
    inputs = dim.length * (high - low) // dim.whole(backward) if dim.part else dim.length
    fewest = min(units, max(1, inputs // room))
    choices = {(high - low, False)}
    for count in _counts(min(units, fewest_blocks * _SIZE_RANGE), fewest, effort):
        choices.add((ceil_div(units, count) * period, False))
        if (start, end) != (low, high):
            choices.add((max(1, (end - start) // period // count) * period, True))
    choices.add((period, True))
    most_edges = _MOST_EDGE_BLOCKS if any_edges else _FEW_EDGE_BLOCKS
    found = dict.fromkeys(_cut(dim, backward, *choice, most_edges) for choice in sorted(choices))
    if dim.part is None:  # Leaving out a last input that no window holds would cut DMA's runs.
        found[(uncut(dim),)] = None
    return tuple(cut for cut in found if cut and longest_block(cut) <= room)


def longest_block(cut: Cut) -> int:
    return max(series.x.held for series in cut)
