"""The tilings that one shape of box for the rows, and one for the columns, allow.

A job takes a *band* of the rows and a *span* of the columns. In the method "matmul" both meet a
matmul. In "rows" only the rows do, and any taps on the columns are applied through strided views.
"""

from collections.abc import Sequence
from functools import cache, partial
from itertools import product
from math import ceil, prod

from nki_vision.families.resize.plan.guard import GuardedProduct, two_products
from nki_vision.families.resize.plan.jobs import PlannedJob, PlannedProgram, PlannedStage, total
from nki_vision.families.resize.plan.matmul.bands import BandLayout, RowBand, RowBands
from nki_vision.families.resize.plan.matmul.boxes import BoxGrid
from nki_vision.families.resize.plan.matmul.products import BothSidesStage, rows_stage, widening
from nki_vision.families.resize.plan.problem import Dtype
from nki_vision.families.resize.plan.search import TilingSearch
from nki_vision.families.resize.plan.strided.stages import StridedStages
from nki_vision.families.resize.plan.strided.steps import whole_words
from nki_vision.families.resize.plan.tables import MOST_TABLE_BYTES, TableFormat
from nki_vision.families.resize.plan.taps.cuts import Cut, Kinds, TapAxis, box_dims, places
from nki_vision.families.resize.plan.transfers import Transfers
from nki_vision.hardware import FLOAT32, PARTITIONS, UINT8
from nki_vision.planning.patterns import balanced, ceil_div
from nki_vision.planning.search import TOO_LARGE
from nki_vision.planning.transfers import price_ranges

ROOM_SHARES = (0.95, 0.7, 0.5, 0.35, 0.25, 0.17, 0.12, 0.08, 0.05, 0.03)  # that a job may take
_MOST_SLOTS = 64  # more make no run longer, and take long to price

_Spans = tuple[Cut, ...]


class AxisSplit:
    """One split of the axes into rows and `columns`, and how many of its tilings are `priced`."""

    def __init__(
        self, search: TilingSearch, rows: Sequence[TapAxis], columns: Sequence[TapAxis]
    ) -> None:
        self.search, self.columns, self.priced = search, columns, 0
        self.in_len = prod(axis.in_len for axis in columns)
        self.out_len = prod(axis.out_len for axis in columns)
        self.stages, self.bands = StridedStages(search.problem), cache(RowBands)
        self.products = two_products(search.problem, [axis.taps for axis in rows if axis.taps])
        self.pair = cache(partial(BoxPair, self))


class BoxPair:
    """`columns` is None in the method "rows". An input is `loaded` as bytes, or as the operand."""

    def __init__(self, split: AxisSplit, rows: BoxGrid, columns: BoxGrid | None) -> None:
        self.split, self.rows, self.columns = split, rows, columns
        problem = self.problem = split.search.problem
        self.first, self._second = split.products
        if columns is None:
            taps = TableFormat(problem.operand_dtype, problem.signs if rows.has_zeros else 0)
            growth = rows.longest / rows.reads
            self.first = GuardedProduct(problem, taps).stacking(rows.reads, growth)
        # The widths of all matrices for the rows and for the columns, and the room for them.
        self._widths = rows.table_width, columns.table_width if columns else 0
        self._room = problem.table_bytes // self.first.format.column_bytes
        self.least_ns, self._scores = cache(self._least_ns), cache(self._score)

    def price(
        self, room_share: float, fewest_boxes: int, in_depth: int, out_depth: int, loaded: Dtype
    ) -> float:
        split, rows, columns, problem = self.split, self.rows, self.columns, self.problem
        if guess := split.search.bound(*self.least_ns(loaded), split.priced):
            return guess
        room, out_slots = problem.job_bytes * room_share, ceil_div(rows.longest, PARTITIONS)
        # What a box of rows takes for each column of its input and of its output.
        in_bytes: float = rows.parts * (self.first.element_bytes + (1 if loaded == UINT8 else 0))
        out_bytes: float = out_slots * problem.dst_dtype.itemsize
        if columns is not None:
            between = rows.longest * self._second.element_bytes
            out_bytes += between * columns.parts * columns.count / split.out_len
        elif any(axis.taps for axis in split.columns):
            element_bytes = problem.operand_dtype.itemsize + FLOAT32.itemsize
            between = min(rows.parts, out_slots) * element_bytes
            in_bytes, out_bytes = in_bytes + between / 2, out_bytes + between / 2
        fitting = int(room / (in_bytes * split.in_len + out_bytes * split.out_len))
        boxes = balanced(rows.count, max(min(fitting, _MOST_SLOTS // rows.parts), fewest_boxes))
        flat = columns is not None
        out_depth = min(out_depth, out_slots * (boxes if flat else 1))
        layout = BandLayout(boxes, flat, min(in_depth, rows.parts), out_depth)
        return self._scores(layout, self._spans(boxes * in_bytes, boxes * out_bytes, room), loaded)

    def _least_ns(self, loaded: Dtype) -> tuple[float, float]:
        """For DMA and for the engines, a lower bound."""
        rows, columns, first, second = self.rows, self.columns, self.first, self._second
        problem, chip, slots = self.problem, self.problem.chip, rows.count * rows.parts
        in_len, out_len = self.split.in_len, self.split.out_len
        out_slots, mean = rows.outputs / PARTITIONS, rows.outputs / rows.count
        if columns is None:
            out_slots, length = rows.count * ceil(mean / PARTITIONS), min(in_len, out_len)
            copied = out_slots * length
            tensor_ns = first.ns(0, copied * rows.parts)
        else:
            parts, length = columns.count * columns.parts, in_len
            width = columns.outputs / columns.count
            copied = second.planes * parts * rows.outputs + out_slots * out_len
            tensor_ns = parts * slots * first.ns(columns.reads / columns.parts, mean)
            tensor_ns += parts * out_slots * second.ns(rows.outputs, width)
        copy_ns = copied / (chip.scalar_ghz + (0 if chip.is_trn1 else chip.vector_ghz))
        if first.planes > 1:
            scalar_ns = copied / chip.scalar_ghz
            guard, _ = first.split(1, slots * length, scalar_ns)
            copy_ns = max(copy_ns, (guard.vector_ns + guard.scalar_ns + scalar_ns) / 2)
        in_bytes = rows.parts * in_len * loaded.itemsize
        # A box that does not fit whole is loaded a row at a time.
        spans = ceil(in_bytes / problem.job_bytes)
        runs = 1 if spans == 1 else spans * rows.parts
        load = price_ranges(
            chip, (min(rows.reads, PARTITIONS),), rows.count * runs, in_bytes // runs
        )
        out_bytes = int(out_slots * out_len) * problem.dst_dtype.itemsize
        store = price_ranges(chip, (min(rows.outputs, PARTITIONS),), 1, out_bytes)
        table_ns = sum(self._widths) * first.format.column_bytes * PARTITIONS / chip.bytes_per_ns
        return load.dma_ns + store.dma_ns + table_ns, max(tensor_ns, copy_ns)

    def _spans(self, in_bytes: float, out_bytes: float, room: float) -> _Spans:
        """The widest that fit `room`, in whole boxes or periods. Leading axes give way first."""
        spans = [axis.cut(axis.out_len) for axis in self.split.columns]
        for at, axis in enumerate(self.split.columns):
            period = axis.taps.period if axis.taps and axis.taps.period < axis.out_len else 1
            unit = period if self.columns is None else self.columns.cuts[at].longest
            count = units = ceil_div(axis.out_len, unit)
            while count > 1:
                nbytes = prod(cut.window for cut in spans) * in_bytes
                nbytes += prod(cut.longest for cut in spans) * out_bytes
                if nbytes <= room:
                    break
                count = balanced(units, max(min(int(count * room / nbytes), count - 1), 1))
                spans[at] = axis.cut(count * unit, even=1 if axis.taps else 0)
            if axis.taps:  # To cut a later axis shortens DMA's runs, so only need justifies it.
                room = ROOM_SHARES[0] * self.problem.job_bytes
        return tuple(spans)

    def _score(self, layout: BandLayout, spans: _Spans, loaded: Dtype) -> float:
        problem, rows, columns, taps = self.problem, self.rows, self.columns, self.first.format
        self.split.priced += 1
        width = min(rows.table_width, layout.boxes * rows.parts * rows.longest)  # of a job's taps
        if columns is not None:
            width += min(columns.table_width, columns.parts * prod(cut.longest for cut in spans))
        table_bytes = sum(self._widths) * taps.column_bytes * PARTITIONS
        if (overflow := max(width / self._room, table_bytes / MOST_TABLE_BYTES)) > 1:
            return TOO_LARGE * overflow
        band = self.split.bands(rows).first(layout)
        kinds = tuple(cut.counts.index(max(cut.counts)) for cut in spans)
        program = self._program(band, spans, kinds, loaded)
        # The last band and span may be short, and count for what they hold.
        bands, span_count = ceil_div(rows.count, layout.boxes), prod(cut.blocks for cut in spans)
        held = sum(band.lengths) * prod(cut.lengths[kind][1] for cut, kind in zip(spans, kinds))
        program.cost = program.cost.scaled(problem.dst_size / (bands * span_count * held))
        tables = taps.time(problem.chip, width, self._taps_loaded(bands, span_count))
        method, build = "matmul" if columns else "rows", partial(self._jobs, layout, spans, loaded)
        return self.split.search.add(method, [(bands * span_count, program)], tables, build)

    def _taps_loaded(self, bands: int, spans: int) -> float:
        """The larger table is walked once, and the other is loaded again with each part of it."""
        (rows, columns), room, planes = self._widths, self._room, self.rows.cuts[0].blocks
        if rows + columns <= room:
            return rows / (self.problem.cores if planes == 1 and rows > room / 4 else 1) + columns
        if rows > room / 2:
            rows *= planes
        small, large = sorted((rows, columns))
        parts = min(bands if rows > columns else spans, ceil_div(large, max(room - small, 1)))
        return (large + small * parts) / self.problem.cores

    def _jobs(self, layout: BandLayout, spans: _Spans, loaded: Dtype) -> list[PlannedJob]:
        bands, (rows, columns) = list(self.split.bands(self.rows).every(layout)), self._widths
        pairs = list(product(bands, places(spans)))
        if columns > rows and rows + columns > self._room:
            pairs = [(band, span) for span in places(spans) for band in bands]
        programs: dict[tuple[bytes, Kinds], PlannedProgram] = {}
        jobs = []
        for (name, band, band_src, band_dst), (src, dst, kinds) in pairs:
            if (name, kinds) not in programs:
                programs[name, kinds] = self._program(band, spans, kinds, loaded)
            jobs.append(PlannedJob(programs[name, kinds], band_src + src, band_dst + dst))
        return jobs

    def _program(self, band: RowBand, spans: _Spans, kinds: Kinds, loaded: Dtype) -> PlannedProgram:
        problem, span = self.problem, list(zip(spans, kinds))
        in_box, out_box = box_dims(spans, kinds)
        loads = Transfers(problem, band.sources, in_box, loaded)
        stores = Transfers(problem, band.targets, out_box, problem.dst_dtype)
        length = whole_words(len(band.inputs) * loads.slot_len)
        stages = [widening(problem, length)] if loaded == UINT8 else []
        if self.columns is None:
            stages += self._rows_only(band, span)
        else:
            others = total(stage.work for stage in stages)
            stages.append(BothSidesStage(self.split.products, band, self.columns, span, others))
        partitions = max(len(slot.rows) for slot in band.inputs)
        return PlannedProgram(problem, (partitions, length), loads, stages, stores)

    def _rows_only(self, band: RowBand, span: list[tuple[Cut, int]]) -> list[PlannedStage]:
        """Strided stages come where there are fewer slots, if the matmul can take their sums."""
        problem, strided = self.problem, self.split.stages.of
        middle, dtype = problem.middle_dtype, problem.dst_dtype
        in_lens, out_lens = zip(*(cut.lengths[kind] for cut, kind in span))
        tables = {1 + at: cut.table(kind) for at, (cut, kind) in enumerate(span) if cut.axis.taps}
        # The later of the two takes the earlier's gain.
        if len(band.inputs) < len(band.outputs) and middle == problem.operand_dtype:
            scale = 1 / problem.headroom([axis.taps for axis in self.split.columns if axis.taps])
            before = strided((len(band.inputs), *in_lens), tables, middle, middle, scale)
            side = self.first._replace(headroom=scale)
            others = total(stage.work for stage in before)
            return [*before, rows_stage(side, band, prod(out_lens), dtype, others)]
        row_tables = [cut.axis.taps for cut in self.rows.cuts if cut.axis.taps]
        scale = problem.headroom(row_tables) if tables else 1
        after = strided((len(band.outputs), *in_lens), tables, middle, dtype, scale)
        side, others = self.first._replace(headroom=scale), total(stage.work for stage in after)
        return [rows_stage(side, band, prod(in_lens), middle if after else dtype, others), *after]
