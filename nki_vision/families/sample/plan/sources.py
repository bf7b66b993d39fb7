"""Where a job can gather its windows from."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from nki_vision import cost
from nki_vision.families.sample import records, tiles
from nki_vision.families.sample.plan.planned import MAX_SCRATCH_BYTES
from nki_vision.families.sample.plan.problem import SampleWork
from nki_vision.families.sample.plan.tables import table_of, tiled
from nki_vision.families.sample.plan.tilings import moving, moving_values
from nki_vision.hardware import INDIRECT_ROW_DIMS_MAX, MAX_FREE_COUNT, PARTITIONS, Chip
from nki_vision.planning import transfers
from nki_vision.planning.estimate import Usage
from nki_vision.planning.patterns import Pattern, merged_pairs

# An image that each partition copies may take this share of SBUF. The rest suffices for its tiles.
_IMAGE_SHARE = 0.7
# Several images take only this much, so that the next ones can load meanwhile.
_IMAGES_SHARE = 0.2
# A bilinear pass on chip takes up to a fifth of the time of a pass by DMA.
_PASSES_MAX = 4


class Gathering(NamedTuple):
    """A source for each level, and the cost of their tables.

    `in_rows` says that no gather runs past one row of its base. On chip, a partition may hold up
    to `depth` images, which take `sbuf_bytes`.
    """

    name: str
    sources: tuple[records.Source, ...]
    tables: tuple[Usage, ...]
    in_rows: bool
    depth: int = PARTITIONS
    sbuf_bytes: int = 0
    scratch_bytes: int = 0

    @property
    def on_chip(self) -> bool:
        return self.name == "on-chip"

    def without_last(self, levels: int) -> "Gathering":
        kept = len(self.sources) - levels
        shorter = self._replace(sources=self.sources[:kept], tables=self.tables[:kept])
        return shorter if kept else NO_GATHERING


NO_GATHERING = Gathering("", (), (), in_rows=True)


def gatherings(work: SampleWork) -> Iterator[Gathering]:
    problem = work.problem
    planar, single = problem.image.layout.is_planar(), problem.window == 1
    direct = tuple(_in_image(level, level.layout) for level in problem.levels)
    yield Gathering("direct", direct, (), in_rows=single and not planar)
    for name, held, helps in ("channels-last", 0, planar), ("windows", problem.rank, not single):
        if helps:
            sources, tables = zip(*(_in_table(work, level, held) for level in problem.levels))
            nbytes = sum(prod(source.table.shape) for source in sources) * problem.itemsize
            if nbytes < MAX_SCRATCH_BYTES:
                yield Gathering(name, sources, tables, held > 0 or single, scratch_bytes=nbytes)
    if _fits_on_chip(work, work.size.channel):
        yield _on_chip(work, problem.levels[0])


def _on_chip(work: SampleWork, level: records.Level) -> Gathering:
    elements, room = level.pixels * work.size.channel, int(_IMAGES_SHARE * work.chip.sbuf_bytes)
    strides = tiles.Index(elements, work.size.channel, 1, 1)
    if level.layout.is_planar():
        strides = tiles.Index(elements, 1, 1, level.pixels)
    layout = tiles.IndexLayout(strides, tiles.Index(0, 0, 0, work.start.channel))
    source, nbytes = _in_image(level, layout), elements * work.problem.itemsize
    depth = max(1, min(room // nbytes, work.size.batch // PARTITIONS))
    return Gathering("on-chip", (source,), (), True, depth, depth * nbytes)


def _fits_on_chip(work: SampleWork, channels: int) -> bool:
    room = min(MAX_FREE_COUNT, _IMAGE_SHARE * work.chip.sbuf_bytes / work.problem.itemsize)
    return work.problem.units == "grid" and work.problem.levels[0].pixels * channels <= room


def fits_by_channel(work: SampleWork) -> bool:
    """Whether a pass for each channel would let a few planes be gathered on chip."""
    few_planes = work.size.channel <= _PASSES_MAX and work.problem.image.layout.is_planar()
    return few_planes and _fits_on_chip(work, 1) and not _fits_on_chip(work, work.size.channel)


def _in_image(level: records.Level, layout: tiles.IndexLayout) -> records.Source:
    window = tuple((axis.stride * layout.strides.position, axis.window) for axis in level.axes)
    return records.Source(None, layout, window)


def _in_table(work: SampleWork, level: records.Level, held: int) -> tuple[records.Source, Usage]:
    """With no axis `held`, the table is the image with its channels last."""
    chip, itemsize = work.chip, work.problem.itemsize
    table = table_of(work, level, held, is_summed=False)
    lines, pixels = len(table.lines), len(table.lines) * table.width

    def copying(tile: tiles.BoxTile) -> Usage:
        channels, partitions = tile.tiling.channels, tile.partition_pairs(table.layout)
        line = moving_values(chip, tile, level.layout, channels, itemsize, table.width - 1)
        rows = moving(chip, partitions, table.row_pairs(tile, 0, lines, channels), itemsize)
        return rows.plus(line.plus(Usage(instructions=1)), lines)

    table, usage = tiled(work, table, lambda block: block * pixels * itemsize, copying, pixels == 1)
    window = ((table.channels, pixels),) if held else _in_image(level, table.layout).window
    return records.Source(table, table.layout, window), usage


def gather_ns(work: SampleWork, source: records.Source, job: records.SampleJob) -> float:
    """For one column, on DMA or, on chip, on GpSimd."""
    pattern = merged_pairs(source.layout.with_channels(list(source.window), job.tiling.channels))
    if job.on_chip:
        return cost.GATHER_CYCLES * prod(count for _, count in pattern) / work.chip.gpsimd_ghz
    pieces = prod(count for _, count in pattern[:-INDIRECT_ROW_DIMS_MAX])
    engine_ns = indirect_engine_ns(pattern, work.problem.itemsize, work.chip)
    return max(pieces * cost.DMA_INDIRECT_ISSUE_NS, engine_ns)


def indirect_engine_ns(pattern: Pattern, itemsize: int, chip: Chip) -> float:
    elements = prod(count for _, count in pattern)
    run = transfers.run_length(pattern, ((1, elements),))
    return cost.dma_engine_ns(chip, PARTITIONS * elements // run, run * itemsize, PARTITIONS)
