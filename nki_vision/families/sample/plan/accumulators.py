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
from nki_vision.families.sample.plan.tilings import SampleCost
from nki_vision.hardware import PARTITIONS, Chip
from nki_vision.planning.patterns import ceil_div


class Scattering(NamedTuple):
    """An accumulator for each level, and the cost of their tables.

    `column` is the cost of the scatter-adds for one column of every level.
    """

    accumulators: tuple[records.Accumulator, ...] = ()
    tables: SampleCost = SampleCost()
    column: SampleCost = SampleCost()


class Accumulators:
    """The accumulators that each level could have. Planning them once serves every gathering."""

    def __init__(self, problem: SampleProblem, box: records.IndexBox, chip: Chip) -> None:
        self.chip = chip
        size = box.size
        self.columns = ceil_div(size.batch * size.position * size.head * problem.points, PARTITIONS)
        self.channels = size.channel
        self.options = [
            [
                option
                for held in range(problem.rank + 1)
                for option in tables.accumulators(problem, level, box, held, chip)
            ]
            for level in problem.levels
        ]

    def best(self, channels: int, gathering: Gathering) -> Scattering:
        """For blocks of `channels`. If no tables fit the scratch that is left, the smallest."""
        scratch = MAX_SCRATCH_BYTES - gathering.tables.scratch
        alternates = bool(gathering.sources) and not gathering.on_chip
        chosen = Scattering()
        columns = self.columns * ceil_div(self.channels, channels)
        least = [min(each.scratch for _, each in options) for options in self.options]
        for at, options in enumerate(self.options):
            room = max(least[at], scratch - chosen.tables.scratch - sum(least[at + 1 :]))
            priced = [
                (accumulator, fixed, self._column(accumulator, channels, alternates))
                for accumulator, fixed in options
                if fixed.scratch <= room
            ]
            accumulator, fixed, column = min(
                priced, key=lambda each: each[1].ns + columns * each[2].ns
            )
            chosen = Scattering(
                (*chosen.accumulators, accumulator),
                chosen.tables.plus(fixed),
                chosen.column.plus(column),
            )
        return chosen

    def _column(
        self, accumulator: records.Accumulator, channels: int, alternates: bool
    ) -> SampleCost:
        table, pieces = accumulator.table, prod(count for _, count in accumulator.pieces)
        pattern = (self.channels, len(table.lines) * table.width), (1, channels)
        # Each byte is read and written.
        ns = pieces * max(cost.DMA_COMPUTE_ISSUE_NS, indirect_engine_ns(pattern, 2 * 4, self.chip))
        if accumulator.copies == 1:  # Each waits for the one before, unless a gather is between.
            ns += (pieces - alternates) * cost.DMA_LATENCY_NS
        return SampleCost(ns, pieces)
