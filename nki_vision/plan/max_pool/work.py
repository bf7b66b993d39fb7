"""What a partition computes on one block: its stages' sweeps, and the buffers that they use.

The block's input is the buffer "x" and its output "y". A buffer's gradient has "d" before its name,
and its indices "index_".
"""

from collections.abc import Iterable, Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from nki_vision.hardware import BFLOAT16, INT32, PARTITIONS
from nki_vision.plan.common.patterns import Pattern, ceil_div, packed_strides
from nki_vision.plan.common.records import max_pool as records
from nki_vision.plan.max_pool import reductions
from nki_vision.plan.max_pool.comparisons import Network, Node, SharedPair, parts_of
from nki_vision.plan.max_pool.cuts import Block
from nki_vision.plan.max_pool.gradients import scatter_gradient
from nki_vision.plan.max_pool.maxima import Masks, find
from nki_vision.plan.max_pool.passes import Kind, Method
from nki_vision.plan.max_pool.stages import Stage
from nki_vision.plan.max_pool.sweeps import DType, Frame, Sweep, operands

# A mask and a share are in use while Scalar prepares the next two masks.
SLOTS = 4


class Step(NamedTuple):
    """A stage in a block: `[rows, in_len, inner]` in `source` becomes `result`.

    Rows of halo only help to find later winners, so gradients go to `owned_rows` alone.
    """

    axis: int
    stage: Stage
    source: str
    result: str
    rows: int
    inner: int
    owned_rows: range


class Sweeps(NamedTuple):
    """A block's sweeps, and the elements in its buffers of values and of masks."""

    finding: list[Sweep]
    scattering: list[Sweep]
    sizes: dict[str, int]
    mask_sizes: dict[str, int]


def _steps(blocks: Sequence[Block], order: Sequence[int]) -> Iterator[Step]:
    lengths, source = [block.in_len for block in blocks], "x"
    stages = [(axis, stage) for axis in order for stage in blocks[axis].stages]
    for at, (axis, stage) in enumerate(stages, 1):
        before = list(zip(blocks, packed_strides(lengths[:axis])))
        first = sum(block.halo * stride for block, stride in before)
        owned = range(first, first + 1 + sum((each.in_owned - 1) * step for each, step in before))
        result = "y" if at == len(stages) else f"max{at}"
        rows, inner = prod(lengths[:axis]), prod(lengths[axis + 1 :])
        yield Step(axis, stage, source, result, rows, inner, owned)
        lengths[axis], source = stage.out_len, result


def sweeps_for(
    method: Method,
    blocks: Sequence[Block],
    order: Sequence[int],
    dy_dtype: DType,
    ends: bool = True,
) -> Sweeps:
    """For a block with these extents, whose axes are pooled in this order.

    If they are all of a gradient's stages, it `ends` there, and needs no maxima from the last.
    """
    sweeps = Sweeps([], [], {"x": prod(block.in_len for block in blocks)}, {})
    steps = list(_steps(blocks, order))
    if method.reduces:
        _reduce(method, steps, prod(block.in_len for block in blocks[: order[-1]]), sweeps)
        return sweeps
    for step in steps:
        network = Network(method, step.stage, step.source, step.result, step.inner == 1)
        lengths = {name: len(is_real) for name, is_real in network.is_real.items()}
        sweeps.sizes.update({name: step.rows * n * step.inner for name, n in lengths.items()})
        frame = Frame(0, step.rows, step.inner, lengths)
        masks = _masks(method, step, network, sweeps) if method.kind.has_masks else {}
        if method.kind is not Kind.REPLAY:
            keeps_result = not (method.kind is Kind.GRADIENT and step.result == "y" and ends)
            for layer in network.layers:
                # Edges reach over the whole buffer. They would keep the middle from following the
                # load if they came first, and the store from following the middle if last.
                for node in sorted(layer, key=lambda node: node.length, reverse=step.source == "x"):
                    sweeps.finding.append(find(method, frame, node, masks, keeps_result))
        if method.kind.scatters:
            frame = frame._replace(first_row=step.owned_rows.start, rows=len(step.owned_rows))
            dtype = dy_dtype if step.result == "y" else method.sum_dtype
            sweeps.scattering[:0] = scatter_gradient(method, frame, network, masks, dtype)
    return sweeps._replace(finding=[sweep for sweep in sweeps.finding if sweep.instructions])


def _masks(method: Method, step: Step, network: Network, sweeps: Sweeps) -> dict[Node, Masks]:
    """Give each node that compares its room in the axis's buffer of masks."""
    name, masks = f"masks{step.axis}", {}
    for node in (node for layer in network.layers for node in layer):
        for part in parts_of(node):
            count = len(part.sources) - 1 + (isinstance(node, SharedPair) and part == node.left)
            if count > 0:
                masks[part] = Masks(name, method.mask_dtype, sweeps.mask_sizes.get(name, 0), count)
                end = masks[part].start + step.rows * part.length * step.inner * count
                sweeps.mask_sizes[name] = end + end % 2  # Pairs of bytes start at even addresses.
    return masks


def _reduce(method: Method, steps: Sequence[Step], lead: int, sweeps: Sweeps) -> None:
    for step, following in zip(steps, [*steps[1:], None]):
        source = step.source
        if source == "x" and step.inner > 1:
            source, pixels = "transposed", step.rows * step.stage.in_len // lead
            sweeps.sizes[source] = sweeps.sizes["x"]
            sweeps.finding.append(
                reductions.transpose(method, "x", source, lead, pixels, step.inner)
            )
        rest = step.rows * step.inner // lead
        ends_axis = following is None or following.axis != step.axis
        sweeps.sizes[step.result] = lead * rest * step.stage.out_len
        sweeps.finding.extend(
            reductions.reduce(method, step.stage, source, step.result, lead, rest, ends_axis)
        )


def buffers_of(method: Method, sweeps: Sweeps, dy_dtype: DType) -> dict[str, records.Buffer]:
    """Those that the sweeps use."""
    shapes = {name: (size, method.mask_dtype) for name, size in sweeps.mask_sizes.items()}
    for name, size in sweeps.sizes.items():
        shapes[name], shapes[f"index_{name}"] = (size, method.dtype), (size, INT32)
        shapes[f"d{name}"] = size, dy_dtype if name == "y" else method.sum_dtype
    used = {each.name for sweep in sweeps.finding + sweeps.scattering for each in operands(sweep)}
    return {
        name: records.Buffer(name, size, dtype.name)
        for name, (size, dtype) in shapes.items()
        if name in used
    }


def work_of(
    sweeps: Sequence[Sweep], buffers: Iterable[records.Buffer], positions: Pattern
) -> records.Work:
    instructions = [each for sweep in sweeps for each in sweep.instructions]
    temporaries = [
        prod(sweep.chunk) * np.dtype(each.dtype).itemsize
        for sweep in sweeps
        for each in operands(sweep)
        if each.memory == "sbuf"
    ]
    return records.Work(
        buffers=tuple(buffers),
        sweeps=tuple(sweeps),
        slots=SLOTS if temporaries else 0,
        slot_words=ceil_div(max(temporaries, default=0), 4),
        uses_ones=any(each.op.startswith("is_") for each in instructions),
        uses_identity=any(each.engine == "tensor" for each in instructions),
        positions=positions,
    )


def peak_bytes(group: records.Group) -> int:
    """The most SBUF that a group holds at once. A buffer lives from its first use to its last."""
    work = group.work
    uses = [
        {move.buffer for move in group.loads},
        *({each.name for each in operands(sweep)} for sweep in work.sweeps),
        {move.buffer for move in group.stores},
    ]
    live = np.zeros(len(uses), int)
    for buffer in work.buffers:
        used = [at for at, names in enumerate(uses) if buffer.name in names]
        live[used[0] : used[-1] + 1] += buffer.size * np.dtype(buffer.dtype).itemsize
    words = work.slots * work.slot_words + work.uses_ones
    words += prod(count for _, count in work.positions) if work.positions else 0
    return int(live.max()) + 4 * words + work.uses_identity * PARTITIONS * BFLOAT16.itemsize
