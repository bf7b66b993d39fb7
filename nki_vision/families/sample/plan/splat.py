"""The gradient of small 2-D images by matmuls: whether it applies, and what it costs."""

from nki_vision import cost
from nki_vision.families.sample import records
from nki_vision.families.sample.plan.planned import Planned
from nki_vision.families.sample.plan.problem import SampleWork, StoredSpec
from nki_vision.families.sample.plan.tilings import moving
from nki_vision.hardware import FLOAT32, MATMUL_MOVING_MAX, MAX_FREE_STRIDE, PARTITIONS, PSUM_BANKS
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


def plan_splat(work: SampleWork) -> Planned | None:
    """None unless the weights are tents and an image's gradient fits PSUM."""
    problem, chip, size = work.problem, work.chip, work.size
    if problem.units != "grid" or problem.rank != 2 or problem.taps > 2:
        return None
    height, width = problem.shapes[0]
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

    def transfer(stored: StoredSpec, partitions: int, length: int, channels: int) -> Usage:
        """Of `length` positions from each of the images in each partition."""
        strides = stored.layout.strides
        itemsize = problem.itemsize if stored is problem.image else 4
        pairs = stored.layout.with_channels([[strides.position, length]], channels)
        return moving(chip, [[1, partitions]], [[strides.batch, images], *pairs], itemsize)

    stacks, tiles = ceil_div(size.batch, images), ceil_div(columns, run)
    partitions, rows = min(size.position, PARTITIONS), min(height, PARTITIONS)
    dma = transfer(problem.image, rows, width, size.channel).times(stacks * bands)
    for stored, channels in (problem.coordinates, 2), (problem.result, size.channel):
        dma = dma.plus(transfer(stored, partitions, run, channels), stacks * tiles)

    tensor_ns = patches * cost.matmul_cycles(FLOAT32, rows, row * bands / patches) / chip.tensor_ghz
    terms_cycles = row * cost.two_input_rate(chip, False)
    vector_ns = cost.compute_ns(chip, "vector", height + width + terms_cycles)
    scalar_ns = cost.compute_ns(chip, "scalar", height) + cost.compute_ns(chip, "scalar", width)
    scalar_ns += patches * cost.compute_ns(chip, "scalar", row * bands / patches) / columns
    column = Usage(tensor_ns=tensor_ns, vector_ns=vector_ns, scalar_ns=scalar_ns)
    instructions = size.batch * (patches + columns * (2 + patches + _GROUP_INSTRUCTIONS / group))
    if problem.guarded:  # Flags take two matmuls in bfloat16, at four times the rate.
        flags_ns = cost.compute_ns(chip, "vector", width + row)
        patterns_ns = cost.compute_ns(chip, "scalar", 2 * height)
        guard = Usage(0, tensor_ns / 2, flags_ns, patterns_ns, instructions=2 * patches + 4 / group)
        column = column.plus(guard)
    usage = dma.plus(column, size.batch * columns)
    usage = usage.plus(Usage(instructions=instructions + stacks * tiles * _TILE_INSTRUCTIONS))
    ns = overlapped_ns(usage.dma_ns, usage.compute_ns(chip), ramp_ns=0, exposed=0)
    splat = records.Splat(work.start, size, images, run, group)
    return Planned((), (splat,), ("splat",), ns, usage)
