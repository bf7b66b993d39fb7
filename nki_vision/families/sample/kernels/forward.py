"""The forward pass of one job."""

import nki.language as nl

from nki_vision.families.sample.kernels.arithmetic import filled, nans, pairwise
from nki_vision.families.sample.kernels.gather import Gatherer, start_gathering
from nki_vision.families.sample.kernels.records import SampleJob, SampleProgram
from nki_vision.families.sample.kernels.samples import (
    Samples,
    SampleTensors,
    attended_weights,
    groups_of,
    next_samples,
    prepare,
)
from nki_vision.families.sample.kernels.sums import (
    add_each_pixel,
    clear_misses,
    spoil_mixed,
    sum_pixels,
)
from nki_vision.families.sample.kernels.tiles import (
    channel_blocks,
    item_pairs,
    part_of,
    spans,
    tiles_of,
)
from nki_vision.families.sample.kernels.transfers import Stored, store_values


def forward(
    result_hbm: nl.NkiTensor, operands: SampleTensors, program: SampleProgram, job: SampleJob
) -> None:
    """The first tile is prepared while the tables are built."""
    tiles = tiles_of(job.tiling, program.static)
    prepared = [prepare(tiles[0], 0, operands, program, job)]
    gatherer = start_gathering(operands.image, program, job)
    result, totals = Stored(result_hbm, program.result), []
    for at in range(len(tiles) * program.sweeps):
        samples = next_samples(prepared, tiles, at, operands, program, job)
        totals = _sample_tile(result, samples, totals, program, gatherer)


def _sample_tile(
    result: Stored, samples: Samples, earlier: list, program: SampleProgram, gatherer: Gatherer
) -> list:
    """Returns each part's totals. A later sweep adds to those, and the last one stores them."""
    tile, job, levels = samples.tile, gatherer.job, program.levels
    weights = attended_weights(samples, program, nans(tile.partitions, samples.unusable.shape[1]))
    dtype = result.hbm.dtype if len(levels) * program.sweeps == 1 else nl.float32
    zero_sb, totals = filled(tile.partitions, 1, 0.0, nl.float32), []
    for block in channel_blocks(job.tiling):
        for run in spans(0, tile.run, job.part):
            part = part_of(tile, run)
            total_sb = earlier[len(totals)] if samples.sweep > 0 else None
            for level in range(len(levels)):
                sums_sb = nl.ndarray((part.partitions, part.items * block.size), dtype)
                windows, planar = samples.windows[level], gatherer.is_planar(level)
                for group in groups_of(tile, run, block, level, program, job):
                    windows_sb = gatherer.gather(samples, level, group)
                    if program.guarded:
                        clear_misses(windows_sb, windows.misses, zero_sb, planar, group)
                    if len(windows.mixed) > 0:
                        spoil_mixed(windows_sb, windows.mixed, planar, group)
                    result_pairs = item_pairs(part, result.layout, group.items.size, block.size)
                    if job.by_pixel:
                        add_each_pixel(sums_sb, result_pairs, windows_sb, weights[level], group)
                    else:
                        sum_pixels(sums_sb, result_pairs, windows_sb, weights[level], planar, group)
                total_sb = sums_sb if total_sb == None else pairwise(total_sb, nl.add, sums_sb)
            totals.append(total_sb)
            if samples.sweep == program.sweeps - 1:
                store_values(part, result, block, total_sb)
    return totals
