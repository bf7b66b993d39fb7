"""The forward pass of one job."""

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.dense.forward import start_samplers
from nki_vision.families.sample.kernels.gather import Gatherer, start_gathering
from nki_vision.families.sample.kernels.records import SampleJob, SampleProgram
from nki_vision.families.sample.kernels.samples import (
    ColumnGroup,
    Samples,
    SampleTensors,
    group_of,
    next_samples,
    prepare,
    scaled_weights,
    usable_attention,
)
from nki_vision.families.sample.kernels.sums import clear_misses, spoil_mixed, sum_windows
from nki_vision.families.sample.kernels.tiles import (
    channel_blocks,
    item_pairs,
    part_of,
    spans,
    tiles_of,
)
from nki_vision.families.sample.kernels.transfers import Stored, store_values
from nki_vision.kernels.arithmetic import cast, filled, nans
from nki_vision.kernels.views import view


def forward(
    result_hbm: nl.NkiTensor, operands: SampleTensors, program: SampleProgram, job: SampleJob
) -> None:
    """The first tile is prepared while the tables are built."""
    tiles = tiles_of(job.tiling, program.static)
    prepared = [prepare(tiles, [], operands, program, job)]
    gatherer = start_gathering(operands.image, program, job)
    samplers = start_samplers(operands.image.dtype, program, job)
    result = Stored(result_hbm, program.result)
    totals: list = []
    for at in range(len(tiles) * program.sweeps):
        samples = next_samples(prepared, tiles, at, operands, program, job)
        for sampler in samplers:
            sampler.start_tile(operands.image, prepared, at, job)
        totals = _sample_tile(result, samples, totals, program, gatherer, samplers)


def _sample_tile(
    result: Stored,
    samples: Samples,
    earlier: list,
    program: SampleProgram,
    gatherer: Gatherer,
    samplers: list,
) -> list:
    """Returns each part's totals. A later sweep adds to those, and the last one stores them.

    The levels take turns at each group, so that one's matmuls overlap with another's gathers.
    """
    tile, job, levels = samples.tile, gatherer.job, len(program.levels)
    attention_sb = usable_attention(samples, nans(tile.partitions, samples.unusable.shape[1]))
    weights = (
        [] if program.attends_apart else scaled_weights(samples, program, attention_sb, job.sources)
    )
    dtype = result.hbm.dtype if levels * program.sweeps == 1 else nl.float32
    zero_sb = filled(tile.partitions, 1, 0.0, nl.float32)
    totals: list = []
    for block in channel_blocks(job.tiling):
        for run in spans(0, tile.run, job.part):
            part, sums = part_of(tile, run), []
            for _ in range(levels):
                sums.append(nl.ndarray((part.partitions, part.items * block.size), dtype))
            for items in spans(0, part.items, job.group):
                pairs = item_pairs(part, result.layout, items.size, block.size)
                for sampler in samplers:
                    sampler.sample(group_of(tile, run, items, block, sampler.level, program))
                for level in range(levels):
                    if job.sources[level] == None:
                        continue
                    group = group_of(tile, run, items, block, level, program)
                    windows_sb = _taps(samples, program, gatherer, zero_sb, level, group)
                    if program.attends_apart:
                        factors = samples.windows[level].weights
                        attention = _attention(attention_sb, program, level, group)
                    else:
                        factors, attention = weights[level], None
                    sums_sb, planar = sums[level], gatherer.is_planar(level)
                    sum_windows(
                        sums_sb, pairs, windows_sb, factors, attention, planar, job.by_pixel, group
                    )
                for sampler in samplers:
                    group = group_of(tile, run, items, block, sampler.level, program)
                    sampler.attend(sums[sampler.level], attention_sb, group)
            if samples.sweep > 0:
                sums.append(earlier[len(totals)])
            for sums_sb in sums[1:]:
                nisa.tensor_tensor(sums[0], sums[0], sums_sb, nl.add)
            totals.append(sums[0])
            if samples.sweep == program.sweeps - 1:
                store_values(part, result, block, sums[0])
    return totals


def _attention(
    attention_sb: nl.NkiTensor, program: SampleProgram, level: int, group: ColumnGroup
) -> nl.NkiTensor:
    """A tile with that of each of the group's columns."""
    points, levels = program.points, len(program.levels)
    pairs = [[levels * points, group.items.size], [1, points]]
    return cast(
        view(attention_sb, pairs, levels * group.columns.start + level * points), nl.float32
    )


def _taps(
    samples: Samples,
    program: SampleProgram,
    gatherer: Gatherer,
    zero_sb: nl.NkiTensor,
    level: int,
    group: ColumnGroup,
) -> nl.NkiTensor:
    """The group's windows, ready to be weighed."""
    windows, planar = samples.windows[level], gatherer.is_planar(level)
    windows_sb = gatherer.gather(samples, level, group)
    if program.guarded:
        clear_misses(windows_sb, windows.misses, zero_sb, planar, group)
    if len(windows.mixed) > 0:
        spoil_mixed(windows_sb, windows.mixed, planar, group)
    return windows_sb
