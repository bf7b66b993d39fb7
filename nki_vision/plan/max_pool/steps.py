"""What the kernels do to one block: a step for each stage. `kernels.max_pool.rounds` plays them."""

from collections.abc import Iterator, Sequence
from itertools import groupby, product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nki_vision.hardware import PSUM_BANK_BYTES
from nki_vision.plan.common.patterns import (
    Pattern,
    balanced,
    ceil_div,
    merged_pairs,
    packed_strides,
)
from nki_vision.plan.max_pool.cuts import Block
from nki_vision.plan.max_pool.stages import Stage

# Two banks of float32. A chunk uses two such tiles, so PSUM holds the next chunk as well.
CHUNK = 2 * PSUM_BANK_BYTES // 4
_SHORTEST_CHUNK = 512
_FEW_CHUNKS = 4


class Shape(NamedTuple):
    rows: int
    in_len: int
    out_len: int
    inner: int
    stride: int


class Box(NamedTuple):
    row: int
    rows: int
    first: int
    length: int
    col: int
    cols: int


class Tap(NamedTuple):
    shift: int
    first: int
    end: int
    contested: int
    adds: bool


class Rounds(NamedTuple):
    shape: Shape
    chunks: tuple[Box, ...]
    taps: tuple[Tap, ...]
    paid: tuple[Box, ...]
    gaps: tuple[Box, ...]


class Reduction(NamedTuple):
    x_offset: int
    x_pairs: Pattern
    y_offset: int
    y_pairs: Pattern


class Reduce(NamedTuple):
    turn: Pattern
    size: int
    runs: tuple[Reduction, ...]
    has_empty_windows: bool


def _split(length: int, most: int) -> list[tuple[int, int]]:
    size = balanced(length, max(1, most))
    return [(start, min(size, length - start)) for start in range(0, length, size)]


def slabs(lengths: Sequence[int], most: int) -> Iterator[tuple[tuple[int, int], ...]]:
    """A box in consecutive, near-equal parts of at most `most` elements, as starts and lengths."""
    return product(*(_split(n, most // size) for n, size in zip(lengths, packed_strides(lengths))))


def stages_of(blocks: Sequence[Block]) -> Iterator[tuple[int, Stage, int, int]]:
    """Each stage in turn, with its axis and the elements before and after that axis."""
    for axis in reversed(range(len(blocks))):
        rows = prod(block.in_len for block in blocks[:axis])
        inner = prod(block.out_len for block in blocks[axis + 1 :])
        for stage in blocks[axis].stages:
            yield axis, stage, rows, inner


def chunk_size(outputs: Any) -> Any:
    """A stage has a few chunks at least, so that Scalar prepares one while Vector plays another."""
    return np.clip(ceil_div(outputs, _FEW_CHUNKS), _SHORTEST_CHUNK, CHUNK)


def _chunks(shape: Shape, row: int, rows: int) -> tuple[Box, ...]:
    lengths = rows, shape.out_len, shape.inner
    parts = slabs(lengths, int(chunk_size(prod(lengths))))
    return tuple(Box(row + at, count, *windows, *cols) for (at, count), windows, cols in parts)


def _taps(stage: Stage) -> tuple[Tap, ...]:
    """The taps that are real in some window; if none is, one that is real in no window."""
    real = [
        (tap * stage.dilation - stage.low, *stage.real_windows(tap))
        for tap in range(stage.real_taps(stage.out_len - 1)[0], stage.real_taps(0)[1])
    ]
    real = [(shift, first, end) for shift, first, end in real if first < end]
    # Gradients are paid from the last tap to the first, so the last of a residue arrives first.
    arrives_first = {shift % stage.stride: shift for shift, _, _ in real}
    taps: list[Tap] = []
    for shift, first, end in real:
        contested = min(end, taps[-1].first) if taps else end
        taps.append(Tap(shift, first, end, contested, arrives_first[shift % stage.stride] != shift))
    return tuple(taps) or (Tap(0, 0, 0, 0, False),)


def _gaps(stage: Stage, taps: Sequence[Tap]) -> list[tuple[int, int]]:
    """Ranges that hold every position which no tap overwrites."""
    writers = [tap for tap in taps if not tap.adds and tap.first < tap.end]
    if len(writers) < stage.stride:
        return [(0, stage.in_len)]
    head = max(tap.shift + (tap.first - 1) * stage.stride + 1 for tap in writers)
    tail = min(tap.shift + tap.end * stage.stride for tap in writers)
    return [(first, end) for first, end in ((0, head), (tail, stage.in_len)) if first < end]


def rounds(blocks: Sequence[Block], backward: bool) -> tuple[Rounds, ...]:
    steps = []
    for axis, stage, rows, inner in stages_of(blocks):
        shape = Shape(rows, stage.in_len, stage.out_len, inner, stage.stride)
        step = Rounds(shape, _chunks(shape, 0, rows), _taps(stage), (), ())
        if backward:
            # Rows of halo have had their say by now, and are not stored.
            before = list(zip(blocks, packed_strides([block.in_len for block in blocks[:axis]])))
            row = sum(block.halo * stride for block, stride in before)
            rows = sum((block.owned - 1) * stride for block, stride in before) + 1
            gaps = (Box(row, rows, a, b - a, 0, inner) for a, b in _gaps(stage, step.taps))
            step = step._replace(paid=_chunks(shape, row, rows), gaps=tuple(gaps))
        steps.append(step)
    return tuple(steps)


def _reductions(stage: Stage, lead: int, rest: int, turns: bool) -> Iterator[Reduction | None]:
    """`[lead, rest, in_len]` to `[lead, rest, out_len]` or, turning, to `[lead, out_len, rest]`.

    None stands for windows wholly in padding.
    """
    n, m = stage.in_len, stage.out_len
    inside = range(stage.real_windows(0)[0], stage.real_windows(stage.size - 1)[1])
    windows = [*range(min(inside.start, m)), *inside[:1], *range(max(inside.stop, inside.start), m)]
    starts = [(taps, next(same)) for taps, same in groupby(windows, stage.real_taps)]
    for ((first_tap, end_tap), first), end in zip(starts, [*(at for _, at in starts[1:]), m]):
        if first_tap >= end_tap:
            yield None
            continue
        x_pairs = [(rest * n, lead), (n, rest), (stage.stride, end - first)]
        y_pairs = [(rest * m, lead), (1 if turns else m, rest), (rest if turns else 1, end - first)]
        order = (0, 2, 1) if turns else (0, 1, 2)
        taps = end_tap - first_tap
        yield Reduction(
            first * stage.stride - stage.low + first_tap * stage.dilation,
            (*merged_pairs(x_pairs[at] for at in order), (stage.dilation if taps > 1 else 1, taps)),
            first * y_pairs[2][0],
            merged_pairs(y_pairs[at] for at in order) or ((1, 1),),
        )


def reduces(blocks: Sequence[Block]) -> tuple[Reduce, ...]:
    """Each axis is pooled while it is innermost and then moved to the front, as are the channels
    before the first, so after the last stage the block is back in its order."""
    pooled = [axis for axis, block in enumerate(blocks) if block.stages]
    lead = prod(block.in_len for block in blocks[: pooled[0]])
    steps: list[Reduce] = []
    for axis, stage, rows, inner in stages_of(blocks):
        rest = rows * inner // lead
        turn: Pattern = ()
        if not steps and inner > 1:
            pixels = rows * stage.in_len // lead
            turn = merged_pairs([(pixels * inner, lead), (1, inner), (inner, pixels)])
        runs = list(_reductions(stage, lead, rest, turns=stage is blocks[axis].stages[-1]))
        real = tuple(run for run in runs if run)
        steps.append(Reduce(turn, lead * rest * stage.out_len, real, len(real) < len(runs)))
    return tuple(steps)
