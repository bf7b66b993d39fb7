"""The sweeps that find maxima alone with `tensor_reduce`, which is twice as fast in bfloat16.

It is slow unless the pooled axis lies innermost. So the channels first move to the front, and each
axis follows them once it is pooled. After the last, the block is back in its order.
"""

from collections.abc import Iterator
from itertools import groupby, pairwise

from nki_vision.plan.max_pool.maxima import lowest
from nki_vision.plan.max_pool.passes import Method
from nki_vision.plan.max_pool.stages import Stage
from nki_vision.plan.max_pool.sweeps import CHUNK, Instruction, Sweep, in_block, slab

# A reduction needs no temporary, so its chunks only have to be short enough to follow a load.
_CHUNK_INPUTS = 8 * CHUNK


def transpose(
    method: Method, source: str, result: str, lead: int, pixels: int, inner: int
) -> Sweep:
    """`[lead, pixels, inner]` to `[lead, inner, pixels]`."""
    dst = in_block(result, method.dtype, 0, (pixels * inner, pixels, 1))
    src = in_block(source, method.dtype, 0, (pixels * inner, 1, inner))
    leads, some_pixels, channels = slab((lead, pixels, inner), _CHUNK_INPUTS)
    instruction = Instruction("copy", "scalar", dst, src)
    return Sweep((lead, inner, pixels), (leads, channels, some_pixels), (instruction,))


def reduce(
    method: Method, stage: Stage, source: str, result: str, lead: int, rest: int, transposes: bool
) -> Iterator[Sweep]:
    """`[lead, rest, in_len]` to `[lead, rest, out_len]`, or else to `[lead, out_len, rest]`."""
    n, m = stage.in_len, stage.out_len
    order = (0, 2, 1) if transposes else (0, 1, 2)

    def ordered(*values: int) -> tuple[int, ...]:
        return tuple(values[at] for at in order)

    y_rest, y_window = (1, rest) if transposes else (m, 1)
    for first, end in sorted(_like_windows(stage), key=lambda pair: pair[0] - pair[1]):
        first_offset, end_offset = stage.real_offsets(first)
        size = end_offset - first_offset
        y = in_block(result, method.dtype, first * y_window, ordered(rest * m, y_rest, y_window))
        instruction = Instruction("fill", "vector", y, value=lowest(method.dtype))
        if size > 0:
            start = first * stage.stride - stage.low + first_offset * stage.dilation
            x = in_block(source, method.dtype, start, ordered(rest * n, n, stage.stride))
            spacing = stage.dilation if size > 1 else 1
            instruction = Instruction("reduce", "vector", y, x, None, 0, size, spacing)
        box = lead, rest, end - first
        chunk = slab(box, _CHUNK_INPUTS // min(stage.size, stage.stride))
        yield Sweep(ordered(*box), ordered(*chunk), (instruction,))


def _like_windows(stage: Stage) -> Iterator[tuple[int, int]]:
    """The ranges of windows that have the same real offsets."""
    inside = range(stage.real_windows(0)[0], stage.real_windows(stage.size - 1)[1])
    after = range(max(inside.stop, inside.start), stage.out_len)
    windows = [*range(min(inside.start, stage.out_len)), *inside[:1], *after]
    firsts = [next(same) for _, same in groupby(windows, stage.real_offsets)]
    return pairwise([*firsts, stage.out_len])
