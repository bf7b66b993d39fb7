"""The sweeps that give NaN to each window that holds one, whatever `maximum` has made of it.

Each input gets a flag, positive if it is NaN and else 0. The flags are pooled beside the values, by
sums on the idle Tensor engine, and a predicated copy patches the result.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from math import inf, prod

import numpy as np

from nki_vision import cost
from nki_vision.cost import Amount
from nki_vision.families.max_pool.plan import ops
from nki_vision.families.max_pool.plan.ops import BoxView, Sweep, SweepOp
from nki_vision.families.max_pool.plan.passes import MaxPass
from nki_vision.families.max_pool.plan.stages import MaxStage, factored
from nki_vision.hardware import BFLOAT16, MATMUL_MOVING_MAX
from nki_vision.planning.estimate import Usage
from nki_vision.planning.patterns import packed_strides

_INFINITY_BITS = 0x7F80  # in bfloat16, where only a NaN's magnitude has more
_MOST_MATMULS = 9  # A longer window takes one reduction on Vector instead.
_COPY_IN_MATMULS, _MATMUL_DIMS = 2, 3


def flag_on_scalar(flags: BoxView, values: BoxView) -> list[SweepOp]:
    """Scalar cannot compare, but it can read a magnitude's bits as a number."""
    excess = ops.scalar("relu", flags, ops.as_bits(flags), bias=-_INFINITY_BITS)
    return [ops.scalar("abs", flags, values), excess]


def flagging(job: MaxPass, inputs: Amount, others: Usage) -> tuple[Amount, Usage]:
    """The share of the inputs for Scalar to flag, so that it ends with Vector, and their work."""
    rate = cost.copy_rate(job.chip, job.dtype, BFLOAT16, in_sbuf=True, packed=True)
    vector_ns, scalar_ns = inputs * rate / job.chip.vector_ghz, inputs * 2 / job.chip.scalar_ghz
    lead_ns = others.vector_ns + vector_ns - others.scalar_ns
    share = np.clip(lead_ns / (vector_ns + scalar_ns), 0, 1)
    work = Usage(vector_ns=(1 - share) * vector_ns, scalar_ns=share * scalar_ns)
    return share, work._replace(instructions=2 + inputs / ops.CHUNK)


def flag_inputs(job: MaxPass, inputs: int, others: Usage) -> Iterator[Sweep]:
    """From "x" to "nan_x". Scalar is the slower to start, so it takes those that load first."""
    split = int(inputs * flagging(job, inputs, others)[0])
    for first, count in ((0, split), (split, inputs - split)):
        flags, x = ops.view(job, "nan_x", [1], first), ops.view(job, "x", [1], first)
        on_vector = [ops.vector("is_nan", flags, x, value=inf)]
        if count:
            steps = flag_on_scalar(flags, x) if first < split else on_vector
            yield ops.sweep([count], steps, ops.slab([count], 2 * ops.CHUNK))


def pool_flags(
    job: MaxPass, lengths: Sequence[int], stages: Sequence[tuple[int, MaxStage]], result: str
) -> Iterator[list[Sweep]]:
    """Each step from "nan_x" through these stages of these axes. It takes one, or several at once.

    The last step writes `result`, or if that is "y" patches it.
    """
    steps: list[dict[int, MaxStage]] = []
    for axis, stage in stages:
        for part in factored(stage, reduces=True):
            if steps and axis not in steps[-1] and _is_one_step(lengths, steps[-1], axis, part):
                steps[-1][axis] = part
            else:
                steps.append({axis: part})
    source = "nan_x"
    for at, step in enumerate(steps, 1):
        axes, pooled = _axes(lengths, step), f"nan_{at}" if at < len(steps) else result
        x = ops.view(job, source, packed_strides([stage.in_len for stage in axes]))
        y = ops.view(job, pooled, packed_strides([stage.out_len for stage in axes]))
        yield [sweep for box in ops.like_boxes(axes, x, y) if (sweep := _pool_box(*box)).ops]
        lengths = [step[axis].out_len if axis in step else n for axis, n in enumerate(lengths)]
        source = pooled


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


def _pool_box(box: list[int], dst: BoxView, terms: list[BoxView]) -> Sweep:
    patches, most = dst.name == "y", ops.CHUNK
    if not terms:
        steps = [] if patches else [ops.vector("fill", dst, value=0.0)]
    elif len(terms) > _MOST_MATMULS:
        flags = ops.temporary("flags", "bfloat16") if patches else dst
        steps = [ops.reduce(flags, terms)]
    else:
        flags, most = ops.temporary("flags", "float32", in_psum=True), MATMUL_MOVING_MAX
        steps = [SweepOp("add" if at else "copy", "tensor", flags, t) for at, t in enumerate(terms)]
        if not patches:
            steps.append(ops.scalar("copy", dst, flags))
    if terms and patches:
        bits = ops.as_bits(dst)
        nan = ops.constant(np.array(np.nan, dst.dtype).view(bits.dtype).item(), bits.dtype)
        steps.append(ops.vector("copy_where", bits, nan, ops.as_bits(flags)))
    return ops.sweep(box, steps, ops.slab(box, most))
