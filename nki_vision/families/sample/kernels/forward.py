"""The forward pass of one job."""

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.dense.forward import start_samplers
from nki_vision.families.sample.kernels.gather import start_gathering
from nki_vision.families.sample.kernels.preparation import Preparer
from nki_vision.families.sample.kernels.tiles import part_of, spans
from nki_vision.families.sample.kernels.transfers import Stored
from nki_vision.kernels.arithmetic import cast, filled, nans


def forward(result: Stored, image_hbm: nl.NkiTensor, preparer: Preparer) -> None:
    """A later sweep adds to the totals of each part, and the last one stores them.

    The levels take turns at each group, so that one's matmuls overlap with another's gathers.
    """
    program, job = preparer.program, preparer.job
    gatherer = start_gathering(image_hbm, program, job)
    samplers = start_samplers(image_hbm, program, job)
    gathered_levels = program.levels[: len(job.sources)]
    dtype = image_hbm.dtype if len(program.levels) * program.sweeps == 1 else nl.float32
    totals: list = []
    for at in range(preparer.sweeps):
        samples, earlier, totals = preparer.sweep(at), totals, []
        tile = samples.tile
        for sampler in samplers:
            sampler.start_tile(preparer.samples, at, program.filter)
        attention_sb = samples.usable_attention(nans(tile.partitions, samples.unusable.shape[1]))
        if not program.attends_apart:
            samples.scale_weights(attention_sb, gathered_levels)
        zero_sb = filled(tile.partitions, 1, 0.0, nl.float32)
        for block in job.tiling.channel_blocks():
            for run in spans(0, tile.run, job.part):
                part, sums = part_of(tile, run), []
                for _ in program.levels:
                    sums.append(nl.ndarray((part.partitions, part.items * block.size), dtype))
                for items in spans(0, part.items, job.group):
                    pairs = part.item_pairs(result.layout, items.size, block.size)
                    for sampler in samplers:
                        sampler.sample(samples.group(sampler.level, run, items, block))
                    for level in gathered_levels:
                        group, attention = samples.group(level, run, items, block), None
                        gathered = gatherer.gather(group)
                        if program.guarded:
                            gathered.clear_misses(zero_sb)
                        if len(group.windows.mixed) > 0:
                            gathered.spoil_mixed()
                        if program.attends_apart:
                            attention = cast(group.attention(attention_sb, 1), nl.float32)
                        weights, sums_sb = group.windows.scaled, sums[level.number]
                        gathered.sum_pixels(sums_sb, pairs, items.start, weights, attention)
                    for sampler in samplers:
                        group = samples.group(sampler.level, run, items, block)
                        sampler.attend(sums[sampler.level.number], attention_sb, group)
                if samples.sweep > 0:
                    sums.append(earlier[len(totals)])
                for sums_sb in sums[1:]:
                    nisa.tensor_tensor(sums[0], sums[0], sums_sb, nl.add)
                totals.append(sums[0])
                if samples.sweep == program.sweeps - 1:
                    result.store_values(part, block, sums[0])
