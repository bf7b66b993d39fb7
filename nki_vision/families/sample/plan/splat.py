"""The gradient of small 2-D images by matmuls: whether it applies, and what it costs."""

from nki_vision import cost
from nki_vision.families.sample import records
from nki_vision.families.sample.plan.planned import Planned
from nki_vision.families.sample.plan.problem import SampleProblem, StoredSpec, is_planar
from nki_vision.hardware import (
    FLOAT32,
    MATMUL_MOVING_MAX,
    MAX_FREE_STRIDE,
    PARTITIONS,
    PSUM_BANKS,
    Chip,
)
from nki_vision.planning import transfers
from nki_vision.planning.estimate import Usage, overlapped_ns
from nki_vision.planning.patterns import balanced, ceil_div

# Shares of SBUF for a group's tents, a tile's samples, and its images' gradients. Two of each fit.
_GROUP_SHARE, _SAMPLES_SHARE, _RESULT_SHARE = 1 / 8, 1 / 8, 1 / 5
# A tile's 30 instructions are negligible beside this many columns, and the first overlaps nothing.
_TILE_COLUMNS, _TILE_INSTRUCTIONS = 64, 30
# Four instructions serve a group, and Tensor waits until they are done.
_GROUP_COLUMNS, _GROUP_INSTRUCTIONS = 8, 3
# What a column's coordinates take while their positions are worked out.
_POSITION_BYTES = 64


def plan_splat(problem: SampleProblem, box: records.IndexBox, chip: Chip) -> Planned | None:
    """None unless the weights are tents and an image's gradient fits PSUM."""
    if problem.units != "grid" or problem.rank != 2 or problem.taps > 2:
        return None
    height, width = (axis.size for axis in problem.levels[0].axes)
    size = box.size
    row, bands = width * size.channel, ceil_div(height, PARTITIONS)
    patches = bands * ceil_div(row, MATMUL_MOVING_MAX)
    column_bytes = (8 if problem.guarded else 4) * (height + width + row)
    group = min(_GROUP_COLUMNS, int(_GROUP_SHARE * chip.sbuf_bytes) // column_bytes)
    run = int(_SAMPLES_SHARE * chip.sbuf_bytes) // (_POSITION_BYTES + 12 * size.channel)
    run = min(run, _TILE_COLUMNS)
    images = int(_RESULT_SHARE * chip.sbuf_bytes) // (bands * row * problem.itemsize)
    if patches > PSUM_BANKS or min(group, run, images) < 1:
        return None
    columns = ceil_div(size.position, PARTITIONS)
    images = balanced(size.batch, max(1, min(images, run // columns, MAX_FREE_STRIDE // row)))
    run = balanced(columns, run)

    stacks, tiles = ceil_div(size.batch, images), ceil_div(columns, run)
    partitions = min(size.position, PARTITIONS)
    dma = Usage()
    for operand, channels in ((problem.coordinates, 2), (problem.result, size.channel)):
        dma = dma.plus(_moving(chip, operand, partitions, images, run, channels, 4), stacks * tiles)
    rows = min(height, PARTITIONS)
    stores = _moving(chip, problem.image, rows, images, width, size.channel, problem.itemsize)
    dma = dma.plus(stores, stacks * bands)

    tensor_ns = patches * cost.matmul_cycles(FLOAT32, rows, row * bands / patches) / chip.tensor_ghz
    vector_ns = cost.compute_ns(
        chip, "vector", height + width + row * cost.two_input_rate(chip, False)
    )
    scalar_ns = cost.compute_ns(chip, "scalar", height) + cost.compute_ns(chip, "scalar", width)
    scalar_ns += patches * cost.compute_ns(chip, "scalar", row * bands / patches) / columns
    column = Usage(tensor_ns=tensor_ns, vector_ns=vector_ns, scalar_ns=scalar_ns)
    instructions = size.batch * (patches + columns * (2 + patches + _GROUP_INSTRUCTIONS / group))
    if problem.guarded:  # Flags take two matmuls in bfloat16, at four times the rate.
        flags_ns = cost.compute_ns(chip, "vector", width + row)
        patterns_ns = cost.compute_ns(chip, "scalar", 2 * height)
        column = column.plus(
            Usage(0, tensor_ns / 2, flags_ns, patterns_ns, instructions=2 * patches + 4 / group)
        )
    usage = dma.plus(column, size.batch * columns)
    usage = usage.plus(Usage(instructions=instructions + stacks * tiles * _TILE_INSTRUCTIONS))
    ns = overlapped_ns(usage.dma_ns, usage.compute_ns(chip), ramp_ns=0, exposed=0)
    return Planned((), (records.Splat(box, images, run, group),), frozenset({"splat"}), ns, usage)


def _moving(
    chip: Chip,
    operand: StoredSpec,
    partitions: int,
    images: int,
    length: int,
    channels: int,
    itemsize: int,
) -> Usage:
    """A transfer of `length` positions from each of `images` images in each partition."""
    run = channels
    if is_planar(operand.layout):
        run = length
    elif channels == operand.layout.strides.position:
        run = length * channels
    traffic = transfers.price(chip, ((1, partitions),), images * length * channels, run, itemsize)
    return Usage(traffic.ns, instructions=traffic.transfers, runs=traffic.runs)
