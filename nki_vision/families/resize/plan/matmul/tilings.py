"""The tilings of one split of the axes into rows and columns.

A job takes a *band* of the rows and a *span* of the columns. In the method "matmul" both meet a
matmul. In "rows" only the rows do, and any taps on the columns are applied through strided views.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from math import ceil, inf, prod
from operator import itemgetter
from typing import Any, NamedTuple

from nki_vision.families.resize.plan.guard import GuardedProduct, planned_split, two_products
from nki_vision.families.resize.plan.jobs import (
    LoadedTile,
    PlannedJob,
    PlannedProgram,
    PlannedStage,
)
from nki_vision.families.resize.plan.matmul.bands import BandLayout, RowBand, RowBands
from nki_vision.families.resize.plan.matmul.boxes import Boxes
from nki_vision.families.resize.plan.matmul.products import BothSidesStage, RowsStage
from nki_vision.families.resize.plan.matmul.shapes import column_boxes, row_boxes
from nki_vision.families.resize.plan.problem import Dtype
from nki_vision.families.resize.plan.search import TapsLoad, TilingSearch
from nki_vision.families.resize.plan.strided.stages import StridedStages, Widening
from nki_vision.families.resize.plan.strided.steps import whole_words
from nki_vision.families.resize.plan.tables import MOST_TABLE_BYTES, TapsFormat
from nki_vision.families.resize.plan.taps.cuts import Cut, Kinds, TapAxis, box_dims, locate
from nki_vision.families.resize.plan.transfers import Transfers
from nki_vision.families.resize.plan.work import total
from nki_vision.hardware import FLOAT32, MATMUL_MOVING_MAX, PARTITIONS, UINT8
from nki_vision.planning.patterns import balanced, ceil_div
from nki_vision.planning.search import TOO_LARGE
from nki_vision.planning.transfers import price_ranges

# The choices of a search: a job's share of its room, its fewest boxes, and rows in a partition.
_ROOM_SHARES = (0.95, 0.7, 0.5, 0.35, 0.25, 0.17, 0.12, 0.08, 0.05, 0.03)
_FEWEST_BOXES = (1, 2, 3, 4, 8)
_DEPTHS = (1, 2, 3, 4, 8, 16)
_MOST_SLOTS = 64  # more make no run longer, and take long to price
_JOBS = 10  # a core's, to start from: with fewer, filling and draining the pipeline shows
_FEW_COLUMNS = 3  # boxes of columns that each box of rows is paired with
_MOST_ROWS_OF_A_BOX = 2048  # at the greatest depth; "matmul" takes only one bank's
_FEWEST_BYTES_TO_WIDEN = 1 << 19  # under that, DMA's saving is less than a further stage's wait


class _MatmulTiling(NamedTuple):
    """`columns` is None in the method "rows". An input is `loaded` as bytes, or as the operand."""

    rows: Boxes
    layout: BandLayout
    columns: Boxes | None
    spans: tuple[Cut, ...]
    loaded: Dtype


class Split:
    """The tilings of one split of the axes into rows and columns."""

    def __init__(
        self,
        search: TilingSearch,
        rows: Sequence[TapAxis],
        columns: Sequence[TapAxis],
        both_sides: bool,
    ) -> None:
        self.search, self.problem, self.axes = search, search.problem, columns
        self.rows = row_boxes(rows, MATMUL_MOVING_MAX if both_sides else _MOST_ROWS_OF_A_BOX)
        self.columns: Sequence[Boxes | None] = column_boxes(columns) if both_sides else [None]
        self.in_len, self.out_len = (
            prod(a.in_len for a in columns),
            prod(a.out_len for a in columns),
        )
        self.stages = StridedStages(self.problem)
        self._bands, self._scores = cache(RowBands), cache(self._score)
        self._least = cache(self._least_ns)
        problem = self.problem
        self.both = two_products(problem, [axis.taps for axis in rows if axis.taps])
        widens = problem.src_dtype == UINT8 and problem.src_size >= _FEWEST_BYTES_TO_WIDEN
        self._loaded = [problem.operand_dtype, UINT8] if widens else [problem.operand_dtype]
        self.options = self.columns, _ROOM_SHARES, _FEWEST_BOXES, _DEPTHS, _DEPTHS, self._loaded

    def _products(self, rows: Boxes, columns: Boxes | None) -> Sequence[GuardedProduct]:
        problem = self.problem
        if columns is not None:
            return self.both
        taps = TapsFormat(problem.operand_dtype, problem.signs if rows.has_zeros else 0)
        return [GuardedProduct(problem, taps)]

    def shapes(self) -> Iterator[tuple[float, Boxes, Boxes | None]]:
        """Each box of rows with the columns that suit it, and how good the two could be."""
        if not self.rows or not self.columns:
            return

        def promise(rows: Boxes, columns: Boxes | None) -> float:
            """The smallest job with long runs has to fill and drain the pipeline, and to fit."""
            times = self._least(rows, columns, self._loaded[-1])
            spans = prod(cut.blocks for cut in columns.cuts[:-1]) if columns else inf
            jobs = rows.count * spans
            nbytes = times[0] / jobs * self.problem.chip.bytes_per_ns / PARTITIONS
            crowding = max(2 * self.problem.overflow(nbytes), 1)
            return crowding * max(times) + min(times) / min(jobs / self.problem.cores, _JOBS)

        # The columns that are best for one box of rows are near the best for all.
        middle = self.columns[len(self.columns) // 2]
        some = min(self.rows, key=lambda rows: promise(rows, middle))
        few = sorted(self.columns, key=partial(promise, some))[:_FEW_COLUMNS]
        for rows in self.rows:
            columns = min(few, key=partial(promise, rows))
            yield promise(rows, columns), rows, columns

    def start(self, rows: Boxes, columns: Boxes | None) -> tuple[float, tuple[Any, ...]]:
        """A price for these boxes, and its arguments, which are likely to suit them."""
        problem, itemsize = self.problem, self.problem.operand_dtype.itemsize
        nbytes = problem.src_size * self._products(rows, columns)[0].element_bytes
        wanted = 1.5 * (nbytes + problem.dst_size * itemsize) / (PARTITIONS * problem.cores * _JOBS)
        share = min(_ROOM_SHARES[2:], key=lambda share: abs(share * problem.job_bytes - wanted))
        # The stationary operand of "matmul" is read at half speed if its rows are far apart.
        depth = _DEPTHS[-1] if columns is None else 8 // itemsize
        shares = [share, 4 * share] if problem.guarded and 4 * share < 1 else [share]
        starts = [(rows, columns, room, 1, _DEPTHS[-1], depth, self._loaded[-1]) for room in shares]
        return min(((self.price(*choices), choices) for choices in starts), key=itemgetter(0))

    def price(
        self,
        rows: Boxes,
        columns: Boxes | None,
        room_share: float,
        fewest_boxes: int,
        in_depth: int,
        out_depth: int,
        loaded: Dtype,
    ) -> float:
        priced = self._scores.cache_info().currsize
        if guess := self.search.bound(*self._least(rows, columns, loaded), priced):
            return guess
        problem, out_slots = self.problem, ceil_div(rows.longest, PARTITIONS)
        # What a box of rows takes for each column of its input and of its output.
        operand, room = problem.operand_dtype.itemsize, problem.job_bytes * room_share
        products = self._products(rows, columns)
        in_bytes: float = rows.parts * (products[0].element_bytes + (1 if loaded == UINT8 else 0))
        out_bytes: float = out_slots * problem.dst_dtype.itemsize
        if columns is not None:
            out_bytes += (
                rows.longest
                * products[1].element_bytes
                * columns.parts
                * columns.count
                / self.out_len
            )
        elif any(axis.taps for axis in self.axes):
            between = min(rows.parts, out_slots) * (operand + FLOAT32.itemsize)
            in_bytes, out_bytes = in_bytes + between / 2, out_bytes + between / 2
        fitting = int(room / (in_bytes * self.in_len + out_bytes * self.out_len))
        boxes = balanced(rows.count, max(min(fitting, _MOST_SLOTS // rows.parts), fewest_boxes))
        flat = columns is not None
        out_depth = min(out_depth, out_slots * (boxes if flat else 1))
        layout = BandLayout(boxes, flat, min(in_depth, rows.parts), out_depth)
        spans = self._spans(columns, boxes * in_bytes, boxes * out_bytes, room)
        return self._scores(_MatmulTiling(rows, layout, columns, spans, loaded))

    def _least_ns(self, rows: Boxes, columns: Boxes | None, loaded: Dtype) -> tuple[float, float]:
        """For DMA and for the engines, a lower bound."""
        problem, chip, slots = self.problem, self.problem.chip, rows.count * rows.parts
        out_slots, mean = rows.outputs / PARTITIONS, rows.outputs / rows.count
        first, second = self._products(rows, columns)[0], self.both[1]
        if columns is None:
            out_slots, length = rows.count * ceil(mean / PARTITIONS), min(self.in_len, self.out_len)
            copied = out_slots * length
            tensor_ns = first.ns(0, copied * rows.parts)
        else:
            parts, length = columns.count * columns.parts, self.in_len
            windows = parts / columns.sharing
            copied = second.planes * windows * rows.outputs + out_slots * self.out_len
            tensor_ns = windows * slots * first.ns(columns.reads / columns.parts, mean)
            tensor_ns += (
                parts * out_slots * second.ns(rows.outputs, columns.outputs / columns.count)
            )
        copy_ns = copied / (chip.scalar_ghz + (0 if chip.is_trn1 else chip.vector_ghz))
        if first.planes > 1:
            scalar_ns = copied / chip.scalar_ghz
            split = planned_split(first, 1, slots * length, scalar_ns).work
            copy_ns = max(copy_ns, (split.vector_ns + split.scalar_ns + scalar_ns) / 2)
        in_bytes = rows.parts * self.in_len * loaded.itemsize
        # A box that does not fit whole is loaded a row at a time.
        spans = ceil(in_bytes / problem.job_bytes)
        runs = 1 if spans == 1 else spans * rows.parts
        height = min(rows.reads, PARTITIONS)
        load_ns = price_ranges(chip, (height,), rows.count * runs, in_bytes // runs).ns
        out_bytes = int(out_slots * self.out_len) * problem.dst_dtype.itemsize
        store_ns = price_ranges(chip, (min(rows.outputs, PARTITIONS),), 1, out_bytes).ns
        widths = rows.table_width + (columns.table_width if columns else 0)
        table_ns = widths * first.format.column_bytes * PARTITIONS / chip.bytes_per_ns
        return load_ns + store_ns + table_ns, max(tensor_ns, copy_ns)

    def _spans(
        self, columns: Boxes | None, in_bytes: float, out_bytes: float, room: float
    ) -> tuple[Cut, ...]:
        """The widest that fit `room`, in whole boxes or periods. Leading axes give way first."""
        spans = [axis.cut(axis.out_len) for axis in self.axes]
        for at, axis in enumerate(self.axes):
            period = axis.taps.period if axis.taps and axis.taps.period < axis.out_len else 1
            unit = period if columns is None else columns.cuts[at].longest
            count = units = ceil_div(axis.out_len, unit)
            while count > 1:
                nbytes = prod(cut.window for cut in spans) * in_bytes
                nbytes += prod(cut.longest for cut in spans) * out_bytes
                if nbytes <= room:
                    break
                count = balanced(units, max(min(int(count * room / nbytes), count - 1), 1))
                spans[at] = axis.cut(count * unit, even=1 if axis.taps else 0)
            if axis.taps:  # To cut a later axis shortens DMA's runs, so only need justifies it.
                room = _ROOM_SHARES[0] * self.problem.job_bytes
        return tuple(spans)

    def _score(self, tiling: _MatmulTiling) -> float:
        problem, (rows, layout, columns, spans, *_) = self.problem, tiling
        taps_format = self._products(rows, columns)[0].format
        row_width = min(rows.table_width, layout.boxes * rows.parts * rows.longest)
        span_width = 0
        if columns is not None:
            span_width = min(
                columns.table_width, columns.parts * prod(cut.longest for cut in spans)
            )
        row_table, column_table, room = self._table_widths(tiling)
        table_bytes = (row_table + column_table) * taps_format.column_bytes * PARTITIONS
        if (overflow := max((row_width + span_width) / room, table_bytes / MOST_TABLE_BYTES)) > 1:
            return TOO_LARGE * overflow
        band = self._bands(rows).first(layout)
        kinds = tuple(cut.counts.index(max(cut.counts)) for cut in spans)
        program = self._program(tiling, band, kinds)
        # The last band and span may be short, and count for what they hold.
        bands = ceil_div(rows.count, layout.boxes)
        count = bands * prod(cut.blocks for cut in spans)
        held = sum(band.lengths) * prod(cut.lengths[kind][1] for cut, kind in zip(spans, kinds))
        program.cost = program.cost.scaled(problem.dst_size / (count * held))
        taps = TapsLoad(taps_format, row_width + span_width, self._taps_loaded(tiling, bands))
        method = "rows" if columns is None else "matmul"
        return self.search.add(method, [(count, program)], taps, partial(self._jobs, tiling))

    def _table_widths(self, tiling: _MatmulTiling) -> tuple[int, int, int]:
        """The columns of the matrices for the rows and for the columns, and the room for them."""
        columns = 0 if tiling.columns is None else tiling.columns.table_width
        room = (
            self.problem.table_bytes
            // self._products(tiling.rows, tiling.columns)[0].format.column_bytes
        )
        return tiling.rows.table_width, columns, room

    def _taps_loaded(self, tiling: _MatmulTiling, bands: int) -> float:
        """The larger table is walked once, and the other is loaded again with each part of it."""
        rows, columns, room = self._table_widths(tiling)
        planes = tiling.rows.cuts[0].blocks
        if rows + columns <= room:
            return rows / (self.problem.cores if planes == 1 and rows > room / 4 else 1) + columns
        if rows > room / 2:
            rows *= planes
        small, large = sorted((rows, columns))
        parts = bands if rows > columns else prod(cut.blocks for cut in tiling.spans)
        parts = min(parts, ceil_div(large, max(room - small, 1)))
        return (large + small * parts) / self.problem.cores

    def _jobs(self, tiling: _MatmulTiling) -> list[PlannedJob]:
        bands = list(self._bands(tiling.rows).every(tiling.layout))
        spans = list(zip(*(array.tolist() for array in locate(tiling.spans))))
        pairs = [(band, span) for band in bands for span in spans]
        rows, columns, room = self._table_widths(tiling)
        if columns > rows and rows + columns > room:
            pairs = [(band, span) for span in spans for band in bands]
        programs: dict[tuple[Any, ...], PlannedProgram] = {}
        jobs = []
        for (name, band, band_src, band_dst), (src, dst, kinds) in pairs:
            if (key := (name, *kinds)) not in programs:
                programs[key] = self._program(tiling, band, kinds)
            jobs.append(PlannedJob(programs[key], band_src + src, band_dst + dst))
        return jobs

    def _program(self, tiling: _MatmulTiling, band: RowBand, kinds: Kinds) -> PlannedProgram:
        problem, (rows, _, columns, spans, loaded) = self.problem, tiling
        in_box, out_box = box_dims(spans, kinds)
        loads = Transfers(problem, band.sources, in_box, loaded)
        stores = Transfers(problem, band.targets, out_box, problem.dst_dtype)
        length = whole_words(len(band.inputs) * loads.slot_len)
        tile = LoadedTile(max(len(slot.rows) for slot in band.inputs), length, loaded)
        stages: list[PlannedStage] = [Widening(problem, tile.length)] if loaded == UINT8 else []
        if columns is None:
            stages += self._rows_only(tiling, band, kinds)
        else:
            others = total(stage.work for stage in stages)
            stages.append(BothSidesStage(self.both, rows, band, columns, spans, kinds, others))
        return PlannedProgram(problem, tile, loads, stages, stores)

    def _rows_only(self, tiling: _MatmulTiling, band: RowBand, kinds: Kinds) -> list[PlannedStage]:
        """Strided stages come where there are fewer slots, if the matmul can take their sums."""
        problem, span = self.problem, list(zip(tiling.spans, kinds))
        side, middle, dtype = (
            self._products(tiling.rows, None)[0],
            problem.middle_dtype,
            problem.dst_dtype,
        )
        in_lens, out_lens = zip(*(cut.lengths[kind] for cut, kind in span))
        tables = {1 + at: cut.table(kind) for at, (cut, kind) in enumerate(span) if cut.axis.taps}
        columns_first = len(band.inputs) < len(band.outputs) and middle == problem.operand_dtype
        scale = 1.0
        if tables:  # The later of the two takes the earlier's gain.
            earlier = tiling.spans if columns_first else tiling.rows.cuts
            headroom = problem.headroom([cut.axis.taps for cut in earlier if cut.axis.taps])
            scale = 1 / headroom if columns_first else headroom
            side = side._replace(headroom=scale)
        if columns_first:
            before = self.stages.of((len(band.inputs), *in_lens), tables, middle, middle, scale)
            others = total(stage.work for stage in before)
            return [*before, RowsStage(side, tiling.rows, band, prod(out_lens), dtype, others)]
        after = self.stages.of((len(band.outputs), *in_lens), tables, middle, dtype, scale)
        others, dtype = total(stage.work for stage in after), middle if after else dtype
        return [RowsStage(side, tiling.rows, band, prod(in_lens), dtype, others), *after]
