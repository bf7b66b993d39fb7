"""The sweeps that give NaN to each window that holds one, whatever `maximum` has made of it.

Each input gets a flag, positive if it is NaN and else 0. The flags are pooled beside the values, by
sums on the idle Tensor engine, and a predicated copy patches the result.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, product
from math import inf, prod

import numpy as np

from nki_vision import cost
from nki_vision.cost import Amount
from nki_vision.families.max_pool.plan.cuts import Range
from nki_vision.families.max_pool.plan.passes import MaxMethod
from nki_vision.families.max_pool.plan.stages import MaxStage, for_reduction
from nki_vision.families.max_pool.plan.sweeps import (
    CHUNK,
    BoxView,
    Sweep,
    SweepOp,
    activation,
    as_bits,
    constant,
    in_block,
    slab,
    sweep_of,
    temporary,
)
from nki_vision.hardware import BFLOAT16, FLOAT32, MATMUL_MOVING_MAX
from nki_vision.planning.estimate import Usage
from nki_vision.planning.patterns import packed_strides

_INFINITY_BITS = 0x7F80  # in bfloat16, where only a NaN's magnitude has more
_MOST_MATMULS = 9  # A longer window takes one reduction on Vector instead.
_COPY_IN_MATMULS, _MATMUL_DIMS = 2, 3


def flag_on_scalar(flags: BoxView, values: BoxView) -> list[SweepOp]:
    """Scalar cannot compare, but it can read a magnitude's bits as a number."""
    excess = activation("relu", flags, as_bits(flags), bias=-_INFINITY_BITS)
    return [activation("abs", flags, values), excess]


def flagging(method: MaxMethod, inputs: Amount, others: Usage) -> tuple[Amount, Usage]:
    """The share of the inputs for Scalar to flag, so that it ends with Vector, and their work."""
    chip = method.chip
    rate = cost.copy_rate(chip, method.dtype, BFLOAT16, in_sbuf=True, packed=True)
    vector_ns, scalar_ns = inputs * rate / chip.vector_ghz, inputs * 2 / chip.scalar_ghz
    lead_ns = others.vector_ns + vector_ns - others.scalar_ns
    share = np.clip(lead_ns / (vector_ns + scalar_ns), 0, 1)
    work = Usage(vector_ns=(1 - share) * vector_ns, scalar_ns=share * scalar_ns)
    return share, work._replace(instructions=2 + inputs / CHUNK)


def flag_inputs(method: MaxMethod, inputs: int, others: Usage) -> Iterator[Sweep]:
    """From "x" to "nan_x". Scalar is the slower to start, so it takes those that load first."""
    split = int(inputs * flagging(method, inputs, others)[0])
    for first, end in ((0, split), (split, inputs)):
        flags, x = (
            in_block("nan_x", BFLOAT16, first, (1,)),
            in_block("x", method.dtype, first, (1,)),
        )
        ops = [SweepOp("is_nan", "vector", flags, x, value=inf)]
        if first < end:
            chunk = slab([end - first], 2 * CHUNK)
            yield sweep_of([end - first], chunk, flag_on_scalar(flags, x) if end == split else ops)


def pool_flags(
    method: MaxMethod, lengths: Sequence[int], stages: Sequence[tuple[int, MaxStage]], patches: bool
) -> Iterator[tuple[str, int, list[Sweep]]]:
    """From "nan_x" through these stages of these axes, and then if it `patches` to NaN in "y".

    Gives each step's result, its size and its sweeps. A step takes a stage, or several at once.
    """
    steps: list[dict[int, MaxStage]] = []
    for axis, stage in stages:
        for part in for_reduction(stage):
            if steps and axis not in steps[-1] and _is_one_step(lengths, steps[-1], axis, part):
                steps[-1][axis] = part
            else:
                steps.append({axis: part})
    source = "nan_x"
    for at, step in enumerate(steps, 1):
        result = f"nan_{at}" if at < len(steps) else "y" if patches else "nan_y"
        axes = _axes(lengths, step)
        lengths = [step[axis].out_len if axis in step else n for axis, n in enumerate(lengths)]
        boxes = product(*(stage.like_windows() for stage in axes))
        sweeps = [_pool_box(method, axes, windows, source, result) for windows in boxes]
        yield result.removeprefix("nan_"), prod(lengths), [sweep for sweep in sweeps if sweep.ops]
        source = result


def _axes(lengths: Sequence[int], step: dict[int, MaxStage]) -> list[MaxStage]:
    """The step's stages, and between them a stage that copies each run of other dimensions."""
    axes = []
    for is_pooled, run in groupby(range(len(lengths)), step.__contains__):
        if is_pooled:
            axes += [step[axis] for axis in run]
        elif (length := prod(lengths[axis] for axis in run)) > 1:
            axes.append(MaxStage.copying(length))
    return axes


def _is_one_step(
    lengths: Sequence[int], step: dict[int, MaxStage], axis: int, stage: MaxStage
) -> bool:
    """Whether more matmuls cost less than a copy out of PSUM, and a matmul can read their terms."""
    terms = prod(earlier.size for earlier in step.values())
    apart = stage.stride * (terms + _COPY_IN_MATMULS) + stage.size
    fits = len(_axes(lengths, step | {axis: stage})) <= _MATMUL_DIMS
    return fits and terms * stage.size <= min(apart, _MOST_MATMULS)


def _pool_box(
    method: MaxMethod, axes: list[MaxStage], windows: Sequence[Range], source: str, result: str
) -> Sweep:
    """For a range of like windows along each axis."""
    box, starts, steps = [end - first for first, end in windows], [], []
    for stage, (first, _), stride in zip(axes, windows, packed_strides([s.in_len for s in axes])):
        start = first * stage.stride - stage.low
        offsets = range(*stage.real_offsets(first))
        starts.append([(start + offset * stage.dilation) * stride for offset in offsets])
        steps.append(stage.stride * stride)
    terms = [in_block(source, BFLOAT16, sum(start), tuple(steps)) for start in product(*starts)]
    strides, patches = packed_strides([stage.out_len for stage in axes]), result == "y"
    start = sum(first * stride for (first, _), stride in zip(windows, strides))
    dst = in_block(result, method.dtype if patches else BFLOAT16, start, tuple(strides))
    flags, chunk = dst, CHUNK
    if not terms:
        ops = [] if patches else [SweepOp("fill", "vector", dst, value=0.0)]
    elif len(terms) > _MOST_MATMULS:
        flags = temporary("flags", BFLOAT16) if patches else dst
        window = ((terms[1].offset - terms[0].offset, len(terms)),)
        ops = [SweepOp("reduce", "vector", flags, terms[0], window=window)]
    else:
        flags, chunk = temporary("flags", FLOAT32, in_psum=True), MATMUL_MOVING_MAX
        ops = [SweepOp("add" if at else "copy", "tensor", flags, t) for at, t in enumerate(terms)]
        if not patches:
            ops.append(activation("copy", dst, flags))
    if terms and patches:
        bits = np.dtype(as_bits(dst).dtype)
        nan = constant(np.array(np.nan, method.dtype).view(bits).item(), bits, len(box))
        ops.append(SweepOp("copy_where", "vector", as_bits(dst), nan, as_bits(flags)))
    return sweep_of(box, slab(box, chunk), ops)
