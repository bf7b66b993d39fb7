"""Laying a stretch's segments on partitions: the tilings, their prices and their transfers."""

from collections.abc import Iterator
from math import sqrt
from typing import NamedTuple

from nki_vision import cost
from nki_vision.families.resize import periodic_records as records
from nki_vision.families.resize.plan.periodic.patterns import Blend
from nki_vision.families.resize.plan.periodic.problem import NS_PER_INSTRUCTION, Method, Segment
from nki_vision.hardware import PARTITIONS
from nki_vision.planning.patterns import balanced, ceil_div
from nki_vision.planning.records import transfers
from nki_vision.planning.transfers import Traffic, price_pieces

_SEGMENTS = (128, 64, 32, 16, 8, 4, 2, 1)  # of one row in a tile
_TILES_ON_CHIP = 3  # one loading, one computing and one storing
_CHAIN_NS = 900  # from a block's arrival, through its transpose and product, to its result
_GAPS = 1.1  # Transfers to different ranges of partitions leave gaps in each other's engines.


class Stages(NamedTuple):
    load: float
    compute: float
    store: float


class Price(NamedTuple):
    """One core's time in each stage, and that of the `first` part of a tile, which none hides."""

    total: Stages
    first: Stages
    instructions: float
    runs: float

    @property
    def ns(self) -> float:
        total, first = self.total, self.first
        slowest = max(whole - part for whole, part in zip(total, first))
        pipeline = cost.DMA_LATENCY_NS + _CHAIN_NS + sum(first) + slowest
        return cost.DMA_LATENCY_NS + max(total.load + total.store, pipeline)

    @property
    def score(self) -> float:
        """What the planner minimises. Near a tie, DMA and compute get in each other's way."""
        friction = min(self.total.compute, self.total.load + self.total.store) / 20
        return self.ns + friction + NS_PER_INSTRUCTION * self.instructions


class _Side(NamedTuple):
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

    def times(self, inner: int) -> "_Side":
        """From positions to elements."""
        row_stride, start, pitch, length, overlap = (inner * each for each in self[:-1])
        used = range(inner * self.used.start, inner * self.used.stop)
        return _Side(row_stride, start, pitch, length, overlap, used)


class Tiling:
    """Tiles of `rows` by `segments` of `periods` each, which `cores` share."""

    def __init__(
        self, method: Method, periods: int, rows: int, segments: int, apart: bool, cores: int
    ) -> None:
        problem, stretch = method.problem, method.stretch
        self.method, self._rows, self.cores = method, rows, cores
        self._group = problem.planes if method.mixes and not apart else problem.rows
        (outputs, inputs), inner = stretch.period, problem.inner
        whole, rest = divmod(stretch.length, periods * outputs)
        self._count, self._has_short = whole + (rest > 0), rest > 0
        self._segments = min(segments, self._count)
        self.segment = Segment(periods, rows * self._segments, apart)
        back = periods - ceil_div(rest, outputs)
        window, length = method.window_of(periods), periods * outputs
        left = problem.sources - method.start - (whole * periods - back) * inputs
        loaded, stored = range(max(min(window, left), 0)), range(length)[back * outputs :][:rest]
        src = _Side(problem.sources, method.start, periods * inputs, window, back * inputs, loaded)
        dst = _Side(problem.results, stretch.start, length, length, back * outputs, stored)
        self.src, self.dst, self._shifts = src.times(inner), dst.times(inner), None
        if isinstance(stretch.pattern, Blend):
            outs = src if problem.backward else dst
            self._shifts = outs._replace(row_stride=0, used=range(outs.used.stop))
        self._work = method.work(self.segment)
        elements = sum(each.length for each in (self.src, self.dst, self._shifts) if each)
        self.nbytes = self._work.nbytes + elements * problem.dtype.itemsize
        self._row_tiles = problem.rows // self._group * ceil_div(self._group, rows)
        self._tiles = self._row_tiles * ceil_div(self._count, self._segments)

    def _parts(self, side: _Side) -> int:
        """Into how many transfers to cut a segment, so that the next stage can start early.

        Each costs a run more in every partition, and shortens the wait by its share of the time.
        """
        problem = self.method.problem
        if not self.method.streams or self.segment.apart or self._shifts:
            return 1
        held = min(self.segment.partitions, cost.DMA_ENGINE_PARTITIONS)
        tile_ns = held * side.length * problem.dtype.itemsize / problem.chip.dma_engine_bytes_per_ns
        best_ns = sqrt(held * cost.DMA_RUN_NS * tile_ns * ceil_div(self._tiles, self.cores))
        issue_ns = min(self._rows, self._segments) * cost.DMA_STATIC_ISSUE_NS
        return max(int(tile_ns / max(best_ns, 2 * issue_ns)), 1)

    def _traffic(self, side: _Side) -> tuple[Traffic, float]:
        """All its transfers, and the time of the first part."""
        problem, parts = self.method.problem, self._parts(side)
        (pieces, count), itemsize = sorted((self._rows, self._segments)), problem.dtype.itemsize
        part = price_pieces(problem.chip, pieces, count, 1, side.length * itemsize // parts)
        part = part._replace(ns=part.ns * (_GAPS if pieces > 1 else 1))
        total = Traffic().plus(part, self._tiles * parts)
        if self._has_short and self._rows <= self._segments:
            # Each goes to another engine, so together they take as long as one.
            short = price_pieces(problem.chip, pieces, 1, 1, len(side.used) * itemsize // pieces)
            total = total.plus(short, self._row_tiles)
        return total, part.ns

    def price(self) -> Price:
        problem, table = self.method.problem, self.method.table
        (loads, first_load), (stores, first_store) = map(self._traffic, (self.src, self.dst))
        if self._shifts:
            shifts, first_shifts = self._traffic(self._shifts)
            loads, first_load = loads.plus(shifts), first_load + first_shifts
        table_ns = table.size and price_pieces(problem.chip, 1, len(table), 1, table[0].nbytes).ns
        tiles, compute = ceil_div(self._tiles, self.cores), self._work.ns
        share, parts = tiles / self._tiles, max(map(self._parts, (self.src, self.dst)))
        return Price(
            Stages(table_ns + share * loads.ns, tiles * compute, share * stores.ns),
            Stages(table_ns + first_load, compute / parts, first_store),
            self._tiles * self._work.instructions + loads.transfers + stores.transfers,
            loads.runs + stores.runs + len(table) * problem.cores,
        )

    def tiles(self) -> Iterator[records.Tile]:
        layouts: dict[tuple[int, int, bool], records.Layout] = {}
        for group in range(0, self.method.problem.rows, self._group):
            for row in range(group, group + self._group, self._rows):
                for first in range(0, self._count, self._segments):
                    count = min(self._segments, self._count - first)
                    short = self._has_short and first + count == self._count
                    shape = min(self._rows, group + self._group - row), count, short
                    if shape not in layouts:
                        layouts[shape] = self._layout(*shape)
                    bases = (
                        row * side.row_stride + side.start + first * side.pitch if side else 0
                        for side in (self.src, self._shifts, self.dst)
                    )
                    yield records.Tile(layouts[shape], *bases)

    def _layout(self, rows: int, count: int, short: bool) -> records.Layout:
        def load(side: _Side) -> records.Load:
            filled = side.used.stop if short else side.length
            return records.Load(side.length, filled, self._transfers(side, rows, count, short))

        shifts = load(self._shifts) if self._shifts else None
        return records.Layout(rows * count, load(self.src), shifts, load(self.dst).transfers)

    def _transfers(
        self, side: _Side, rows: int, count: int, short: bool
    ) -> tuple[transfers.Transfer, ...]:
        """One for each row or for each segment, whichever are fewer, and part by part."""
        whole, last = count - short, (count - 1) * side.pitch - side.overlap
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
        found = [(each, part) for part in parts for each in ranges]
        if short and rows > count:
            low, high = side.used.start, side.used.stop
            found += [(shorts[0], range(max(at.start, low), min(at.stop, high))) for at in parts]
            found.sort(key=lambda each: each[1].stop)
        elif short:  # One partition's segment is not worth cutting; its load is needed at once.
            extra = [(each, side.used) for each in shorts]
            found = found + extra if side is self.dst else extra + found
        return tuple(_transfer(*each, part) for each, part in found if part)


def _transfer(first: int, count: int, stride: int, offset: int, part: range) -> transfers.Transfer:
    run = ((1, len(part)),)
    return transfers.Transfer(first, count, stride, offset + part.start, run, part.start, run)


def tilings(method: Method, cores: int) -> Iterator[Tiling]:
    """Those that fit, for a stretch that `cores` share."""
    problem, stretch = method.problem, method.stretch
    shapes = set()
    for segments in {min(each, stretch.periods) for each in _SEGMENTS}:
        room = PARTITIONS // segments
        if segments < stretch.periods and 2 * problem.rows <= room:
            continue  # Twice the segments would fit.
        rows = balanced(problem.rows, room)
        apart = method.mixes and problem.planes % rows > 0
        shapes.add((rows, segments, apart))
        if apart:
            shapes.add((balanced(problem.planes, room), segments, False))
    for shape in sorted(shapes):
        yield from _lengths(method, *shape, cores)


def _lengths(method: Method, rows: int, segments: int, apart: bool, cores: int) -> Iterator[Tiling]:
    """Tilings of one shape, with segments of a few lengths."""
    stretch, inner = method.stretch, method.problem.inner
    room = method.problem.chip.sbuf_bytes - method.table[:1].nbytes
    spare = method.longest // inner - max(method.window, stretch.period.outputs)
    most = min(1 + spare // max(stretch.period), stretch.length // stretch.period.outputs)

    def tiling(tiles: int) -> Tiling:
        """With about so many tiles along a row."""
        periods = min(ceil_div(stretch.periods, segments * tiles), most)
        return Tiling(method, periods, rows, segments, apart, cores)

    if (least := tiling(stretch.periods)).nbytes > room:
        return
    yield least
    tiles = ceil_div(stretch.periods, segments * most)
    longest = tiling(tiles)
    if longest.nbytes <= room and tiles * method.problem.rows <= cores * rows:
        yield longest  # A core's only tile may fill SBUF.
    # Where a halo takes most of a tile's share of SBUF, it gets a share of the rest.
    share = max(room / _TILES_ON_CHIP - least.nbytes, min(room - least.nbytes, least.nbytes) / 2, 1)
    tiles = max(tiles, int(tiles * (longest.nbytes - least.nbytes) / share) + 1)
    for count in {tiles, tiles + 1, 2 * tiles, 4 * tiles}:
        if segments * count < stretch.periods and (each := tiling(count)).nbytes <= room:
            yield each
