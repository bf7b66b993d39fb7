"""The sweeps that find maxima alone with `tensor_reduce`, which is twice as fast in bfloat16.

It is slow unless the pooled axis lies innermost. So the channels first move to the front, and each
axis follows them once it is pooled. After the last, the block is back in its order.
"""

from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

from nki_vision.families.max_pool.plan.maxima import lowest
from nki_vision.families.max_pool.plan.passes import MaxMethod
from nki_vision.families.max_pool.plan.stages import MaxStage
from nki_vision.families.max_pool.plan.sweeps import (
    CHUNK,
    Sweep,
    SweepOp,
    activation,
    in_block,
    slab,
    sweep_of,
)

# A reduction needs no temporary, so its chunks only have to be short enough to follow a load.
_CHUNK_INPUTS = 4 * CHUNK


class ReductionStep(NamedTuple):
    """`[lead, rest, in_len]` to `[lead, rest, out_len]`, or else to `[lead, out_len, rest]`."""

    source: str
    result: str
    lead: int
    rest: int
    transposes: bool


def transpose(method: MaxMethod, source: str, result: str, box: tuple[int, int, int]) -> Sweep:
    """`[lead, pixels, inner]` to `[lead, inner, pixels]`."""
    (lead, pixels, inner), (leads, some_pixels, channels) = box, slab(box, _CHUNK_INPUTS)
    dst = in_block(result, method.dtype, 0, (pixels * inner, pixels, 1))
    data = in_block(source, method.dtype, 0, (pixels * inner, 1, inner))
    chunk = leads, channels, some_pixels
    return sweep_of((lead, inner, pixels), chunk, [activation("copy", dst, data)])


def reduce(
    method: MaxMethod, stage: MaxStage, step: ReductionStep, follows_load: bool
) -> Iterator[Sweep]:
    """Chunks go in the order of the source if the stage `follows_load`, and else of the result."""
    source, result, lead, rest, transposes = step
    n, m, ordered = stage.in_len, stage.out_len, itemgetter(0, 1 + transposes, 2 - transposes)
    y_strides = (rest * m, 1, rest) if transposes else (rest * m, m, 1)
    for first, end in sorted(stage.like_windows(), key=lambda r: r[1] - r[0], reverse=follows_load):
        first_offset, end_offset = stage.real_offsets(first)
        y = in_block(result, method.dtype, first * y_strides[-1], ordered(y_strides))
        op = SweepOp("fill", "vector", y, value=lowest(method.dtype))
        if (size := end_offset - first_offset) > 0:
            start = first * stage.stride - stage.low + first_offset * stage.dilation
            x = in_block(source, method.dtype, start, ordered((rest * n, n, stage.stride)))
            window = ((stage.dilation if size > 1 else 1, size),)
            op = SweepOp("reduce", "vector", y, x, window=window)
        box, most = (lead, rest, end - first), _CHUNK_INPUTS // min(stage.size, stage.stride)
        chunk = ordered(slab(box, most)) if follows_load else slab(ordered(box), most)
        yield sweep_of(ordered(box), chunk, [op])
