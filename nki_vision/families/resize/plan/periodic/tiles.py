"""Laying a stretch's segments on partitions: the tilings, their prices and their transfers."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from math import sqrt
from typing import Any, NamedTuple

from nki_vision import cost
from nki_vision.families.resize.plan.jobs import LoadedTile, PlannedJob, PlannedProgram
from nki_vision.families.resize.plan.periodic.problem import SegmentMethod
from nki_vision.families.resize.plan.search import TapsLoad
from nki_vision.families.resize.plan.tables import Numbering
from nki_vision.planning.patterns import balanced, ceil_div
from nki_vision.planning.pipeline import JobCost
from nki_vision.planning.records import transfers
from nki_vision.planning.transfers import Traffic, price_pieces

_SEGMENTS = (128, 64, 32, 16, 8, 4, 2, 1)  # of one row in a tile
_TILES_ON_CHIP = 3  # one loading, one computing and one storing
_CHAIN_NS = 900  # from a block's arrival, through its transpose and product, to its result
_GAPS = 1.1  # Transfers to different ranges of partitions leave gaps in each other's engines.


@dataclass
class _PlainTransfers:
    traffic: Traffic
    transfers: tuple[transfers.Transfer, ...]
    is_indirect: bool = False

    def records(self, number: Numbering) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        return self.transfers, ()


class _SegmentPlaces(NamedTuple):
    """Where the segments of a tensor lie, in elements.

    A row's short last segment is moved back by `overlap`, to end within a period of the stretch's
    end. Only its elements in `used` are transferred.
    """

    row_stride: int
    start: int
    pitch: int
    length: int
    overlap: int
    used: range

    def times(self, inner: int) -> "_SegmentPlaces":
        """From positions to elements."""
        row_stride, start, pitch, length, overlap = (inner * count for count in self[:-1])
        used = range(inner * self.used.start, inner * self.used.stop)
        return _SegmentPlaces(row_stride, start, pitch, length, overlap, used)


class StretchTiling:
    """Tiles of `rows` by `segments` of `periods` each, which `cores` share."""

    def __init__(
        self, method: SegmentMethod, periods: int, rows: int, segments: int, cores: int
    ) -> None:
        problem, stretch = method.problem, method.stretch
        self.method, self._rows, self._periods, self._cores = method, rows, periods, cores
        (outputs, inputs), inner = stretch.period, problem.inner
        whole, rest = divmod(stretch.length, periods * outputs)
        self._count, self._has_short = ceil_div(stretch.length, periods * outputs), rest > 0
        self._segments = min(segments, self._count)
        back = periods - ceil_div(rest, outputs)
        window, length = method.window_of(periods), periods * outputs
        left = problem.sources - method.start - (whole * periods - back) * inputs
        loaded, stored = range(max(min(window, left), 0)), range(length)[back * outputs :][:rest]
        src = _SegmentPlaces(
            problem.sources, method.start, periods * inputs, window, back * inputs, loaded
        )
        dst = _SegmentPlaces(problem.results, stretch.start, length, length, back * outputs, stored)
        self.src, self.dst = src.times(inner), dst.times(inner)
        self._stage = method.stage(periods, rows * self._segments)
        self.nbytes = self._stage.work.nbytes + self.src.length * problem.src_dtype.itemsize
        self._along = ceil_div(self._count, self._segments)
        self.tiles = ceil_div(problem.outer, rows) * self._along
        self.parts = max(self._parts(self.src), self._parts(self.dst))

    def _parts(self, side: _SegmentPlaces) -> int:
        """Into how many transfers to cut a segment, so that the next stage can start early.

        Each costs a run more in every partition, and shortens the wait by its share of the time.
        """
        problem = self.method.problem
        if not self.method.streams:
            return 1
        held = min(self._rows * self._segments, cost.DMA_ENGINE_PARTITIONS)
        nbytes = held * side.length * problem.src_dtype.itemsize
        tile_ns = nbytes / problem.chip.dma_engine_bytes_per_ns
        best_ns = sqrt(held * cost.DMA_RUN_NS * tile_ns * ceil_div(self.tiles, self._cores))
        issue_ns = min(self._rows, self._segments) * cost.DMA_STATIC_ISSUE_NS
        return max(int(tile_ns / max(best_ns, 2 * issue_ns)), 1)

    def _traffic(self, side: _SegmentPlaces) -> Traffic:
        """A tile's transfers, in the mean."""
        problem, parts = self.method.problem, self._parts(side)
        (pieces, count), itemsize = sorted((self._rows, self._segments)), problem.src_dtype.itemsize
        part = price_pieces(problem.chip, pieces, count, 1, side.length * itemsize // parts)
        total = Traffic().plus(part._replace(ns=part.ns * (_GAPS if pieces > 1 else 1)), parts)
        if self._has_short and self._rows <= self._segments:
            # Each goes to another engine, so together they take as long as one.
            short = price_pieces(problem.chip, pieces, 1, 1, len(side.used) * itemsize // pieces)
            total = total.plus(short, 1 / self._along)
        return total

    @cached_property
    def part_cost(self) -> JobCost:
        """The parts of a tile follow each other as jobs do."""
        loads, stores, work = self._traffic(self.src), self._traffic(self.dst), self._stage.work
        instructions = loads.transfers + work.instructions + stores.transfers
        amounts = loads.ns, work.busiest_ns, 0, stores.ns, instructions, loads.runs + stores.runs, 0
        return JobCost(*(amount / self.parts for amount in amounts))._replace(drain=_CHAIN_NS)

    @property
    def instructions(self) -> float:
        return self.tiles * self.parts * self.part_cost.instructions

    @property
    def table_ns(self) -> float:
        problem = self.method.problem
        return TapsLoad(problem.product.format, self.method.columns).time(problem).first_ns

    def jobs(self) -> Iterator[PlannedJob]:
        outer, program = self.method.problem.outer, cache(self._program)
        for row in range(0, outer, self._rows):
            for first in range(0, self._count, self._segments):
                count = min(self._segments, self._count - first)
                short = self._has_short and first + count == self._count
                sides = self.src, self.dst
                bases = (row * side.row_stride + side.start + first * side.pitch for side in sides)
                yield PlannedJob(program(min(self._rows, outer - row), count, short), *bases)

    def _program(self, rows: int, count: int, short: bool) -> PlannedProgram:
        problem, src = self.method.problem, self.src
        loads, stores = (
            _PlainTransfers(self._traffic(side), self._transfers(side, rows, count, short))
            for side in (src, self.dst)
        )
        spare = src.length - src.used.stop if short else 0
        tile = LoadedTile(rows * count, src.length, problem.src_dtype, spare)
        stage = self.method.stage(self._periods, rows * count)
        return PlannedProgram(problem, tile, loads, [stage], stores)

    def _transfers(
        self, side: _SegmentPlaces, rows: int, count: int, short: bool
    ) -> tuple[transfers.Transfer, ...]:
        """One for each row or for each segment, whichever are fewer, and part by part."""
        whole, last = count - 1 if short else count, (count - 1) * side.pitch - side.overlap
        # The first partition, the partitions, and their stride and offset in HBM.
        if rows <= count:
            firsts = [(row * count, row * side.row_stride) for row in range(rows)]
            ranges = [(first, whole, side.pitch, at) for first, at in firsts if whole]
            shorts = [(first + whole, 1, side.pitch, at + last) for first, at in firsts]
        else:
            ranges = [(at * rows, rows, side.row_stride, at * side.pitch) for at in range(whole)]
            shorts = [(whole * rows, rows, side.row_stride, last)]
        part = ceil_div(side.length, self._parts(side))
        parts = [range(side.length)[at : at + part] for at in range(0, side.length, part)]
        found = [(where, part) for part in parts for where in ranges]
        if short and rows > count:
            low, high = side.used.start, side.used.stop
            found += [(shorts[0], range(max(at.start, low), min(at.stop, high))) for at in parts]
            found.sort(key=lambda pair: pair[1].stop)
        elif short:  # One partition's segment is not worth cutting; its load is needed at once.
            extra = [(where, side.used) for where in shorts]
            found = found + extra if side is self.dst else extra + found
        return tuple(_transfer(*where, part) for where, part in found if part)


def _transfer(first: int, count: int, stride: int, offset: int, part: range) -> transfers.Transfer:
    run = ((1, len(part)),)
    return transfers.Transfer(first, count, stride, offset + part.start, run, part.start, run)


def tilings(method: SegmentMethod, cores: int) -> list[StretchTiling]:
    """Those that fit, for a stretch that `cores` share. Wide windows leave partitions unused."""
    outer, periods = method.problem.outer, method.stretch.periods
    found: list[StretchTiling] = []
    for partitions in _SEGMENTS:
        for segments in sorted(
            {min(count, periods, partitions) for count in _SEGMENTS}, reverse=True
        ):
            room = partitions // segments
            if segments == periods or 2 * outer > room:  # Otherwise twice the segments would fit.
                # Full tiles leave a short last one, but their transfers share no DMA engine.
                for rows in sorted({balanced(outer, room), min(outer, room)}):
                    found += _lengths(method, rows, segments, cores)
        if found:
            break
    return found


def _lengths(
    method: SegmentMethod, rows: int, segments: int, cores: int
) -> Iterator[StretchTiling]:
    """Tilings of one shape, with segments of a few lengths."""
    stretch, inner = method.stretch, method.problem.inner
    room = (
        method.problem.chip.sbuf_bytes - method.columns * method.problem.product.format.column_bytes
    )
    spare = method.longest // inner - max(method.window, stretch.period.outputs)
    most = min(1 + spare // max(stretch.period), stretch.length // stretch.period.outputs)

    def tiling(tiles: int) -> StretchTiling:
        """With about so many tiles along a row."""
        periods = min(ceil_div(stretch.periods, segments * tiles), most)
        return StretchTiling(method, periods, rows, segments, cores)

    if (least := tiling(stretch.periods)).nbytes > room:
        return
    yield least
    tiles = ceil_div(stretch.periods, segments * most)
    longest = tiling(tiles)
    if longest.nbytes <= room and tiles * method.problem.outer <= cores * rows:
        yield longest  # A core's only tile may fill SBUF.
    # Where a halo takes most of a tile's share of SBUF, it gets a share of the rest.
    share = max(room / _TILES_ON_CHIP - least.nbytes, min(room - least.nbytes, least.nbytes) / 2, 1)
    tiles = max(tiles, int(tiles * (longest.nbytes - least.nbytes) / share) + 1)
    for count in {tiles, tiles + 1, 2 * tiles, 4 * tiles}:
        if segments * count < stretch.periods and (shorter := tiling(count)).nbytes <= room:
            yield shorter
