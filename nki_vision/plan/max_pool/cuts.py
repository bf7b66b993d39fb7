"""Ways to cut one dimension into blocks, each with the halo that its windows need.

Forward, a block owns a range of outputs; backward, a range of inputs.
"""

from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import NamedTuple

from nki_vision.plan.max_pool.stages import Stage, ceil_div

Range = tuple[int, int]
_FEW_RUNS = 5
_MAX_EDGE_BLOCKS = 2048


class Dim(NamedTuple):
    """A dimension of a pass: its input length, its stages, and its stride in a flat index."""

    length: int
    stages: tuple[Stage, ...]
    index_stride: int = 0

    @property
    def out_len(self) -> int:
        return self.stages[-1].out_len if self.stages else self.length


class Block(NamedTuple):
    """What a block holds along one dimension. `stages` count from the block's own start.

    Backward, it stores `owned` inputs after skipping `halo`; `out_len` is 0 if no window reaches
    them.
    """

    in_len: int
    out_len: int
    stages: tuple[Stage, ...]
    halo: int
    owned: int


class Run(NamedTuple):
    """`count` equal blocks, evenly spaced in the input and in the output."""

    block: Block
    count: int  # type: ignore[assignment]
    in_start: int
    out_start: int
    in_step: int = 0
    out_step: int = 0


Cut = tuple[Run, ...]


def _ranges(dim: Dim, owned: Range, backward: bool, clip: bool = True) -> list[Range] | None:
    """What a block holds before the first stage and after each. None if no window reaches it."""
    kept = [owned]
    for stage in dim.stages if backward else ():
        first, end = kept[-1]
        if clip and first >= stage.limit:
            return None
        first, end = stage.touching(first, end)
        kept.append((max(first, 0), min(end, stage.out_len)) if clip else (first, end))
        if clip and kept[-1][0] >= kept[-1][1]:
            return None
    ranges = [kept[-1]]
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


def _run(dim: Dim, owned: Range, backward: bool) -> Run:
    """The one block that owns this range."""
    ranges = _ranges(dim, owned, backward)
    owned_len = owned[1] - owned[0]
    if ranges is None:
        return Run(Block(owned_len, 0, (), 0, owned_len), 1, owned[0], 0)
    stages = []
    for stage, ((first, end), (out_first, out_end)) in zip(dim.stages, pairwise(ranges)):
        low = stage.low + first - out_first * stage.stride
        limit = max(0, min(end, stage.limit) - first)
        if low >= (out_end - out_first - 1) * stage.stride + stage.span or low <= -limit:
            low = limit = 0  # Blocks that are all padding share one geometry.
        size, stride, dilation = stage.size, stage.stride, stage.dilation
        stages.append(Stage(end - first, out_end - out_first, size, stride, low, dilation, limit))
    (first, end), (out_first, out_end) = ranges[0], ranges[-1]
    halo = owned[0] - first if backward else 0
    block = Block(end - first, out_end - out_first, tuple(stages), halo, owned_len)
    return Run(block, 1, first, out_first)


def _interior(dim: Dim, backward: bool) -> tuple[int, int, int]:
    """Start, end and period of the owned range in which blocks meet no edge of the tensor."""
    strides = [stage.stride for stage in dim.stages]
    steps = [prod(strides[level:]) for level in range(len(strides) + 1)]
    period = steps[0] if backward else 1
    # Backward, blocks start where a window does, so that disjoint windows need no halo.
    start = (
        -sum(s.low * prod(strides[:level]) for level, s in enumerate(dim.stages)) if backward else 0
    )
    ranges = _ranges(dim, (start, start + period), backward, clip=False)
    assert ranges is not None
    limits = [*(stage.limit for stage in dim.stages), dim.out_len]
    first = max(ceil_div(-low, step) for (low, _), step in zip(ranges, steps))
    last = min((limit - high) // step for (_, high), limit, step in zip(ranges, limits, steps))
    if first > last:
        return 0, 0, period
    return start + first * period, start + (last + 1) * period, period


def _edge(dim: Dim, first: int, end: int, size: int, backward: bool) -> list[Run]:
    """Blocks of about `size` over a range in which their geometries may all differ."""
    count = ceil_div(end - first, size + size // 4)
    bounds = range(first, end, ceil_div(end - first, count)) if count else ()
    return [_run(dim, owned, backward) for owned in pairwise([*bounds, end])]


def _merged(runs: list[Run]) -> Cut:
    """Neighbouring runs joined where their blocks are equal and evenly spaced."""
    merged = runs[:1]
    for run in runs[1:]:
        last = merged[-1]
        steps = (
            run.in_start - last.in_start - (last.count - 1) * last.in_step,
            run.out_start - last.out_start - (last.count - 1) * last.out_step,
        )
        spaced = all(each.count == 1 or steps == each[-2:] for each in (last, run))
        if run.block == last.block and spaced and min(steps) >= 0:
            merged[-1] = Run(last.block, last.count + run.count, *last[2:4], *steps)
        else:
            merged.append(run)
    return tuple(merged)


def _cut(dim: Dim, backward: bool, size: int, thin_head: bool, most_edges: int) -> Cut | None:
    """Blocks that own `size` each. With `thin_head` the first holds only what meets the edge."""
    total = dim.length if backward else dim.out_len
    start, end, period = _interior(dim, backward)
    if size >= total:
        return (_run(dim, (0, total), backward),)
    if not thin_head and 0 < start < size:
        start += ceil_div(size - start, period) * period
    step = max(size, period)
    count = max(0, (end - start) // step)
    start = start if count else 0
    end = start + count * step
    if (total - end + start + (step if count else 0)) // size > most_edges:
        return None
    in_step = step if backward else step * prod(stage.stride for stage in dim.stages)
    middle = (
        [
            run._replace(count=count, in_step=in_step, out_step=step // period)
            for run in _edge(dim, start, start + step, size, backward)
        ]
        if count
        else []
    )
    head, tail = _edge(dim, 0, start, size, backward), _edge(dim, end, total, size, backward)
    return _merged([*head, *middle, *tail])


def _counts(longest: int, fewest: int, effort: int) -> list[int]:
    """About `effort` block counts from `fewest` to `longest`, with the powers of two."""
    ratio = (longest / fewest) ** (1 / effort)
    spread = {round(fewest * ratio**step) for step in range(effort + 1)}
    powers = {1 << bit for bit in range(longest.bit_length())}
    return sorted(count for count in spread | powers if fewest <= count <= longest)


@lru_cache(maxsize=512)
def cuts(dim: Dim, backward: bool, room: int, effort: int, any_edges: bool) -> tuple[Cut, ...]:
    """Candidate cuts into blocks of at most `room` inputs; more of them with more `effort`.

    Unless `any_edges`, those that need many geometries are left out.
    """
    total = dim.length if backward else dim.out_len
    start, end, period = _interior(dim, backward)
    if period > room or start == end:
        period, start, end = 1, 0, total
    choices = {(total, False)}
    units = ceil_div(total, period)
    fewest = min(units, max(1, dim.length // room))
    for count in _counts(min(units, fewest * 1024), fewest, effort):
        choices.add((ceil_div(units, count) * period, False))
        if (start, end) != (0, total):
            choices.add((max(1, (end - start) // period // count) * period, True))
    choices.add((period, True))
    most_edges = _MAX_EDGE_BLOCKS if any_edges else _FEW_RUNS
    if any_edges:
        choices |= {(1 << bit, True) for bit in range(min(room, period).bit_length())}
    found = dict.fromkeys(_cut(dim, backward, *choice, most_edges) for choice in sorted(choices))
    return tuple(cut for cut in found if cut and max(run.block.in_len for run in cut) <= room)
