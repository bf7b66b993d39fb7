"""Which tables a job adds the image's gradient to.

A row that holds a whole window needs one scatter-add for a column, and the largest table.
"""

from math import prod
from typing import NamedTuple

from nki_vision import cost
from nki_vision.families.sample import records
from nki_vision.families.sample.plan import tables
from nki_vision.families.sample.plan.problem import SampleProblem
from nki_vision.families.sample.plan.sources import MAX_SCRATCH_BYTES, Gathering, indirect_engine_ns
from nki_vision.hardware import PARTITIONS, Chip
from nki_vision.planning.estimate import Usage
from nki_vision.planning.patterns import ceil_div


class Scattering(NamedTuple):
    """An accumulator for each level, and the cost of their tables.

    `column` is the cost of the scatter-adds for one column of every level.
    """

    accumulators: tuple[records.Accumulator | None, ...] = ()
    tables: Usage = Usage()
    column: Usage = Usage()

    @property
    def scratch_bytes(self) -> int:
        return sum(map(_scratch_bytes, filter(None, self.accumulators)))


def _scratch_bytes(accumulator: records.Accumulator) -> int:
    return 4 * accumulator.copies * prod(accumulator.table.shape)


class Accumulators:
    """The accumulators that each level could have. Planning them once serves every gathering."""

    def __init__(self, problem: SampleProblem, box: records.IndexBox, chip: Chip) -> None:
        self.chip = chip
        size = box.size
        samples = size.batch * size.position * size.head * problem.points * problem.sweeps
        self.columns = ceil_div(samples, PARTITIONS)
        self.channels = size.channel
        self.options = [
            [
                option
                for held in range(problem.rank + 1)
                for option in tables.accumulators(
                    problem, level, problem.images_of(box), held, chip
                )
            ]
            for level in problem.levels
        ]

    def best(self, channels: int, gathering: Gathering, dense: tuple[int, ...]) -> Scattering:
        """For blocks of `channels`. If no tables fit the scratch that is left, the smallest.

        The `dense` levels get none.
        """
        scratch = MAX_SCRATCH_BYTES - gathering.scratch_bytes
        alternates = bool(gathering.gathered) and not gathering.on_chip
        chosen = Scattering()
        columns = self.columns * ceil_div(self.channels, channels)
        least = [min(_scratch_bytes(option) for option, _ in options) for options in self.options]
        for at, options in enumerate(self.options):
            if at in dense:
                chosen = chosen._replace(accumulators=(*chosen.accumulators, None))
                continue
            room = max(least[at], scratch - chosen.scratch_bytes - sum(least[at + 1 :]))
            priced = [
                (accumulator, fixed, self._column(accumulator, channels, alternates))
                for accumulator, fixed in options
                if _scratch_bytes(accumulator) <= room
            ]
            accumulator, fixed, column = min(
                priced, key=lambda option: option[1].plus(option[2], columns).dma_ns
            )
            chosen = Scattering(
                (*chosen.accumulators, accumulator),
                chosen.tables.plus(fixed),
                chosen.column.plus(column),
            )
        return chosen

    def _column(self, accumulator: records.Accumulator, channels: int, alternates: bool) -> Usage:
        table, pieces = accumulator.table, prod(count for _, count in accumulator.pieces)
        pattern = (self.channels, len(table.lines) * table.width), (1, channels)
        # Each byte is read and written.
        ns = pieces * max(cost.DMA_COMPUTE_ISSUE_NS, indirect_engine_ns(pattern, 2 * 4, self.chip))
        if accumulator.copies == 1:  # Each waits for the one before, unless a gather is between.
            ns += (pieces - 1 if alternates else pieces) * cost.DMA_LATENCY_NS
        return Usage(ns, instructions=pieces)
