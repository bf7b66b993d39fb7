"""Tilings for the Tensor engine. The axes are split into rows, on partitions, and free columns."""

from collections.abc import Sequence
from functools import partial
from math import ceil, prod
from typing import Any, NamedTuple

from nki_vision.hardware import (
    DMA_LATENCY_NS,
    DMA_MIN_NS,
    PARTITIONS,
    Chip,
)
from nki_vision.plan.common.patterns import balanced, ceil_div
from nki_vision.plan.resize.dims import Dim, merged
from nki_vision.plan.resize.estimate import Traffic, job_cost, rough_price, table_ns
from nki_vision.plan.resize.jobs import Candidate, Job, Program, index_blocks
from nki_vision.plan.resize.matmul.bands import Band, bands
from nki_vision.plan.resize.matmul.boxes import Boxes, column_boxes
from nki_vision.plan.resize.matmul.engines import Dtypes, Engines, Size, dtype_choices
from nki_vision.plan.resize.matmul.products import Numbering, both_sides, rows_only
from nki_vision.plan.resize.matmul.spans import Span, Spans, widest_runs
from nki_vision.plan.resize.matmul.splits import splits
from nki_vision.plan.resize.moves import Mover, transfer_ns
from nki_vision.plan.resize.problem import Problem
from nki_vision.plan.resize.search import TOO_LARGE, Point, descend, ladder
from nki_vision.plan.resize.taps.cuts import Axis

_BOXES_IN_A_BAND = ladder(64)
_ROOM_SHARES = (0.9, 0.5, 0.25, 0.12, 0.06, 0.03)
_IDENTITY_BLOCK = 16
_LONG_AXIS = 8192


class _Tiling(NamedTuple):
    rows: Boxes
    columns: Boxes | None
    spans: Spans
    boxes: int
    across_planes: bool

    @property
    def flat(self) -> bool:
        return self.columns is not None and not self.across_planes


class _Split:
    """The tilings of one split of the axes into rows and columns."""

    def __init__(
        self, problem: Problem, dtypes: Dtypes, rows: list[Boxes], columns: Sequence[Axis]
    ) -> None:
        self.problem, self.dtypes, self.dtype, self.rows = problem, dtypes, dtypes.operand, rows
        self.found: list[Candidate] = []
        self.columns: Sequence[Boxes | None] = [None]
        if any(axis.taps for axis in columns):
            self.columns = column_boxes(columns)
        else:
            self._untouched = [columns[0].cut(1), columns[1].cut(_IDENTITY_BLOCK)]
        self._spans: dict[tuple[int, tuple[int, ...]], Spans] = {}
        self._prices: dict[_Tiling, float] = {}

    def search(self) -> list[Candidate]:
        if self.rows and self.columns:
            sizes = (len(self.rows), len(self.columns), len(_BOXES_IN_A_BAND), len(_ROOM_SHARES), 2)
            fullest = [_fullest(self.rows), _fullest(self.columns)]
            descend(
                sizes, [(*fullest, 0, 0, 0), (*fullest, 3, 0, 0), (*fullest, 3, 0, 1)], self._price
            )
        return self.found

    def _price(self, point: Point) -> float:
        rows, columns = self.rows[point[0]], self.columns[point[1]]
        boxes = balanced(rows.count, _BOXES_IN_A_BAND[point[2]])
        slots, tiles = boxes * rows.parts, boxes * ceil_div(rows.longest, PARTITIONS)
        in_bytes = slots * self.dtypes.input_bytes
        out_bytes = tiles * self.problem.dst_dtype.itemsize
        scratch = 0
        if columns is not None:
            scratch = columns.parts * boxes * rows.longest + slots * columns.reads * (
                len(columns.in_box) > 1
            )
        room = (self.problem.job_bytes - scratch * self.dtype.itemsize) * _ROOM_SHARES[point[3]]
        cuts = self._untouched if columns is None else columns.cuts
        key = point[1], widest_runs(cuts, in_bytes, out_bytes, room)
        if key not in self._spans:
            self._spans[key] = Spans(cuts, key[1])
        tiling = _Tiling(rows, columns, self._spans[key], boxes, bool(point[4]))
        if tiling not in self._prices:
            spans = tiling.spans
            nbytes = (
                spans.in_len * in_bytes + spans.out_len * out_bytes + scratch * self.dtype.itemsize
            )
            overflow = max(
                self.problem.overflow(
                    nbytes, max(slots * spans.in_len, tiles * spans.out_len, scratch)
                ),
                self._job_table_bytes(tiling) / self.problem.table_bytes,
            )
            self._prices[tiling] = TOO_LARGE * overflow if overflow > 1 else self._add(tiling)
        return self._prices[tiling]

    def _job_table_bytes(self, tiling: _Tiling) -> int:
        rows, columns = tiling.rows, tiling.columns
        width = min(rows.table_width, tiling.boxes * rows.parts * rows.longest)
        if columns is not None:
            width += tiling.spans.kinds * columns.parts * columns.longest
        return width * self.dtype.itemsize

    def _add(self, tiling: _Tiling) -> float:
        rows, columns, spans, boxes, across_planes = tiling
        problem, band_count = self.problem, ceil_div(rows.count, boxes)
        pieces = rows.count / band_count
        length = pieces * rows.mean
        tiles = ceil(length / PARTITIONS) if tiling.flat else pieces * rows.mean_tiles
        planes = rows.cuts[0].blocks * rows.cuts[1].blocks
        places = ceil(boxes / planes) if across_planes else min(boxes, rows.count // planes)
        gathers = rows.sparse or len(rows.in_box) > 1 + (rows.parts == 1)
        scatters = len(rows.out_box) > 1
        loads = places * rows.parts
        stores = tiles * places / boxes
        if tiling.flat:
            stores = tiles if scatters else 1 + (length % tiles != 0)
        chip, out_bytes = problem.chip, problem.dst_dtype.itemsize
        load = _traffic(
            chip,
            loads,
            pieces * rows.parts,
            rows.height,
            spans.in_box,
            self.dtypes.loaded.itemsize,
            gathers,
        )
        store = _traffic(
            chip, stores, tiles, ceil(length / tiles), spans.out_box, out_bytes, scatters
        )
        size = Size(pieces, length, tiles, spans.blocks, spans.in_len, spans.out_len)
        cost = job_cost(chip, load, Engines(problem, self.dtypes, rows, columns).price(size), store)
        cost = cost._replace(
            load=cost.load * spans.block_share,
            compute=cost.compute * spans.block_share,
            store=cost.store * spans.out_share,
        )
        start_ns = table_ns(problem.chip, self._table_traffic(tiling, band_count))
        if gathers:
            start_ns += DMA_MIN_NS + DMA_LATENCY_NS
        rough = rough_price(start_ns, [(band_count * spans.count, cost)], problem.cores)
        self.found.append(Candidate(*rough, self.dtype, partial(self._jobs, tiling)))
        return self.found[-1].score

    def _table_bytes(self, tiling: _Tiling) -> tuple[int, int]:
        columns = 0 if tiling.columns is None else tiling.columns.table_width
        return tiling.rows.table_width * self.dtype.itemsize, columns * self.dtype.itemsize

    def _table_traffic(self, tiling: _Tiling, band_count: int) -> float:
        """The larger table is walked once, and the other is loaded again with each part of it."""
        (rows, columns), room = self._table_bytes(tiling), self.problem.table_bytes
        if rows + columns <= room:
            return rows + columns
        if rows > room / 2 and not tiling.across_planes:
            rows *= tiling.rows.cuts[0].blocks * tiling.rows.cuts[1].blocks
        large, small, turns = (
            (rows, columns, band_count) if rows > columns else (columns, rows, tiling.spans.count)
        )
        return (
            large + small * (ceil(large / (room - small)) if small < 0.8 * room else turns)
        ) / self.problem.cores

    def _jobs(self, tiling: _Tiling) -> list[Job]:
        all_bands = list(bands(tiling.rows, tiling.boxes, tiling.across_planes, tiling.flat))
        numbers: dict[Span, int] = {}
        spans = [(numbers.setdefault(span, len(numbers)), *bases) for span, *bases in tiling.spans]
        distinct = list(numbers)
        row_bytes, column_bytes = self._table_bytes(tiling)
        if column_bytes > row_bytes and row_bytes + column_bytes > self.problem.table_bytes:
            pairs = [(band, span) for span in spans for band in all_bands]
        else:
            pairs = [(band, span) for band in all_bands for span in spans]
        programs: dict[tuple[Band, int], Program] = {}
        jobs = []
        for (band, row_src, row_dst), (span, src, dst) in pairs:
            if (band, span) not in programs:
                programs[band, span] = self._program(tiling, band, distinct[span])
            jobs.append(Job(programs[band, span], row_src + src, row_dst + dst))
        return jobs

    def _program(self, tiling: _Tiling, band: Band, span: Span) -> Program:
        chip, number, mover = self.problem.chip, Numbering(), Mover(self.problem.chip)
        in_lens, out_lens, blocks = zip(*span)
        in_box, out_box = tiling.spans.boxes(in_lens, out_lens)
        in_len, out_len = prod(in_lens), prod(out_lens)
        loads, load = mover.moves(band.sources, in_box, in_len, self.dtypes.loaded.itemsize)
        targets = [tile.offsets for tile in band.tiles]
        stores, store = mover.moves(targets, out_box, out_len, self.problem.dst_dtype.itemsize)
        work: tuple[Any, ...]
        if tiling.columns is None:
            method, work = "rows", rows_only(band, in_len, number)
        else:
            method, work = "matmul", both_sides(chip, band, tiling.columns, span, number)
        size = Size(
            len(band.pieces), band.length, len(targets), prod(map(len, blocks)), in_len, out_len
        )
        compute = Engines(self.problem, self.dtypes, tiling.rows, tiling.columns).price(size)
        cost = job_cost(chip, load, compute, store)
        shape = tiling.rows.height, len(band.sources) * in_len
        return Program(
            method,
            shape,
            self.dtypes.loaded,
            loads,
            work,
            stores,
            index_blocks(mover.columns),
            tuple(number.blocks),
            cost,
        )


def _traffic(
    chip: Chip,
    moves: float,
    slots: float,
    height: int,
    dims: list[Dim],
    itemsize: int,
    indirect: bool,
) -> Traffic:
    """About `moves` transfers that carry `slots` slots between them."""
    bundled = ceil(slots / max(moves, 1))
    each_ns = transfer_ns(chip, height, merged([Dim(bundled, 0, 0), *dims]), itemsize, indirect)
    return Traffic(slots / bundled * each_ns, slots / bundled)


def _fullest(options: Sequence[Boxes | None]) -> int:
    """A place to start: the option that needs the fewest parts."""
    parts = [
        0 if each is None else each.count * each.parts + each.table_width / 1e6 for each in options
    ]
    return parts.index(min(parts))


def candidates(problem: Problem) -> list[Candidate]:
    # A block of taps is 128 high, so on a long axis the tables would outweigh thin data.
    longest = max((max(taps.in_len, taps.out_len) for taps in problem.tables), default=0)
    is_thin = longest > _LONG_AXIS and longest * 16 > problem.src_size + problem.dst_size
    if not problem.may_mix or not problem.tables or is_thin:
        return []
    choices = dtype_choices(problem)
    return [
        each
        for rows, columns in splits(problem)
        for dtypes in choices
        for each in _Split(problem, dtypes, rows, columns).search()
    ]
