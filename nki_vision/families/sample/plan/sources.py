"""Where a job can gather its windows from."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from nki_vision import cost
from nki_vision.families.sample import records
from nki_vision.families.sample.plan import tables
from nki_vision.families.sample.plan.problem import SampleProblem, is_planar, pixels_of
from nki_vision.hardware import INDIRECT_ROW_DIMS_MAX, MAX_FREE_COUNT, PARTITIONS, Chip
from nki_vision.planning import transfers
from nki_vision.planning.estimate import Usage
from nki_vision.planning.patterns import Pattern, merged_pairs, packed_strides

# A table's elements are then counted in 31 bits, and the tensors keep most of the HBM.
MAX_SCRATCH_BYTES = 4 << 30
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
    sources: tuple[records.Source | None, ...]
    tables: tuple[Usage, ...]
    in_rows: bool
    depth: int = PARTITIONS
    sbuf_bytes: int = 0
    scratch_bytes: int = 0

    @property
    def gathered(self) -> list[records.Source]:
        return list(filter(None, self.sources))

    @property
    def on_chip(self) -> bool:
        return any(source.on_chip for source in self.gathered)

    def without(self, levels: tuple[int, ...]) -> "Gathering":
        """With None for the sources of those levels, which go by matmuls."""
        sources = tuple(None if at in levels else source for at, source in enumerate(self.sources))
        tables = tuple(table for at, table in enumerate(self.tables) if at not in levels)
        return (self if any(sources) else NO_GATHERING)._replace(sources=sources, tables=tables)


NO_GATHERING = Gathering("", (), (), in_rows=True)


def gatherings(problem: SampleProblem, box: records.IndexBox, chip: Chip) -> Iterator[Gathering]:
    levels, planar = problem.levels, is_planar(problem.image.layout)
    single = problem.window == 1
    direct = tuple(_source(level, level.layout) for level in levels)
    yield Gathering("direct", direct, (), in_rows=single and not planar)
    for name, held, helps in ("channels-last", 0, planar), ("windows", problem.rank, not single):
        gathering = _from_tables(name, problem, box, held, chip) if helps else None
        if gathering is not None and gathering.scratch_bytes < MAX_SCRATCH_BYTES:
            yield gathering
    if _fits_on_chip(problem, box.size.channel, chip):
        yield _on_chip(problem, box, chip)


def _fits_on_chip(problem: SampleProblem, channels: int, chip: Chip) -> bool:
    room = min(MAX_FREE_COUNT, _IMAGE_SHARE * chip.sbuf_bytes / problem.itemsize)
    return problem.units == "grid" and pixels_of(problem.levels[0]) * channels <= room


def fits_by_channel(problem: SampleProblem, box: records.IndexBox, chip: Chip) -> bool:
    """Whether a pass for each channel would let a few planes be gathered on chip."""
    channels = box.size.channel
    if channels > _PASSES_MAX or not is_planar(problem.image.layout):
        return False
    return _fits_on_chip(problem, 1, chip) and not _fits_on_chip(problem, channels, chip)


def _on_chip(problem: SampleProblem, box: records.IndexBox, chip: Chip) -> Gathering:
    pixels, channels = pixels_of(problem.levels[0]), box.size.channel
    nbytes = pixels * channels * problem.itemsize
    strides = records.Index(pixels * channels, channels, 0, 1)
    if is_planar(problem.image.layout):
        strides = records.Index(pixels * channels, 1, 0, pixels)
    layout = records.IndexLayout(strides, records.Index(0, 0, 0, box.start.channel))
    source = _source(problem.levels[0], layout, on_chip=True)
    depth = min(int(_IMAGES_SHARE * chip.sbuf_bytes) // nbytes, box.size.batch // PARTITIONS)
    depth = max(1, depth)
    return Gathering("on-chip", (source,), (), True, depth, depth * nbytes)


def _source(
    level: records.Level,
    layout: records.IndexLayout,
    table: records.ScratchTable | None = None,
    on_chip: bool = False,
) -> records.Source:
    windows = [axis.window for axis in level.axes]
    strides = [axis.stride * layout.strides.position for axis in level.axes]
    if table is not None and len(table.lines) * table.width > 1:
        strides = [stride * table.tiling.box.size.channel for stride in packed_strides(windows)]
    return records.Source(table, on_chip, layout, tuple(zip(strides, windows)))


def _from_tables(
    name: str, problem: SampleProblem, box: records.IndexBox, held: int, chip: Chip
) -> Gathering:
    sources, buildings, scratch_bytes = [], [], 0
    for level in problem.levels:
        table, building = tables.window_table(problem, level, problem.images_of(box), held, chip)
        sources.append(_source(level, table.layout, table))
        buildings.append(building)
        scratch_bytes += prod(table.shape) * problem.itemsize
    in_rows = held > 0 or problem.window == 1
    return Gathering(name, tuple(sources), tuple(buildings), in_rows, scratch_bytes=scratch_bytes)


def gather_ns(problem: SampleProblem, source: records.Source, channels: int, chip: Chip) -> float:
    """For one column, on DMA or, on chip, on GpSimd."""
    in_channels = ((source.layout.strides.channel, channels),)
    pattern = (
        in_channels + source.window if is_planar(source.layout) else source.window + in_channels
    )
    if source.on_chip:
        return cost.GATHER_CYCLES * prod(count for _, count in pattern) / chip.gpsimd_ghz
    pieces = prod(count for _, count in merged_pairs(pattern)[:-INDIRECT_ROW_DIMS_MAX])
    engine_ns = indirect_engine_ns(pattern, problem.itemsize, chip)
    return max(pieces * cost.DMA_INDIRECT_ISSUE_NS, engine_ns)


def indirect_engine_ns(pattern: Pattern, itemsize: int, chip: Chip) -> float:
    elements = prod(count for _, count in pattern)
    run = transfers.run_length(pattern, ((1, elements),))
    return cost.dma_engine_ns(chip, PARTITIONS * elements // run, run * itemsize, PARTITIONS)
