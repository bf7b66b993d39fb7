"""The stages that resize rows on the Tensor engine: their matmuls, and what those cost."""

from collections.abc import Iterator, Sequence
from itertools import chain, groupby, product
from math import prod
from typing import Any

from nki_vision import cost
from nki_vision.families.resize import records
from nki_vision.families.resize.plan.dims import box, pattern
from nki_vision.families.resize.plan.guard import GuardedProduct
from nki_vision.families.resize.plan.jobs import PlannedStage, StageWork, total
from nki_vision.families.resize.plan.matmul.bands import RowBand, Slot
from nki_vision.families.resize.plan.matmul.boxes import BoxGrid
from nki_vision.families.resize.plan.problem import Dtype, PassProblem
from nki_vision.families.resize.plan.tables import Numbering
from nki_vision.families.resize.plan.taps.cuts import Cut, Kinds, TapAxis, box_dims, places
from nki_vision.hardware import MATMUL_MOVING_MAX
from nki_vision.planning.patterns import Pattern, balanced, ceil_div, packed_strides

_RowParts = list[tuple[int, int, int]]  # for each term, its matrix, height and input slot


def widening(problem: PassProblem, length: int) -> PlannedStage:
    """DMA can widen bytes too, but at the price of the wider dtype."""
    chip, dtype = problem.chip, problem.operand_dtype
    times = [cost.compute_ns(chip, engine, length / 2) for engine in ("vector", "scalar")]
    serial_ns = max(times) + cost.result_ns(chip, "vector")
    work = StageWork(0, times[0], times[1], serial_ns, 2, length * dtype.itemsize)
    return PlannedStage("widen", length, dtype, work, lambda number: None)


def _slot_banks(slots: Sequence[Slot], width: int, terms: int) -> Iterator[tuple[int, list[Slot]]]:
    """The first's number, and the slots that share a PSUM bank. Several `terms` need their own."""
    most, first = MATMUL_MOVING_MAX // width if terms == 1 else 1, 0
    for _, group in groupby(slots, key=lambda slot: len(slot.rows)):
        alike = list(group)
        yield from ((first + at, alike[at : at + most]) for at in range(0, len(alike), most))
        first += len(alike)


def _row_parts(
    band: RowBand, at: int, outs: range, side: GuardedProduct, number: Numbering
) -> _RowParts:
    """The terms of some output rows of the band's box `at`."""
    own = {index: slot.rows for index, slot in enumerate(band.inputs) if slot.box == at}
    matrices = band.boxes.matrices(band.kinds[at], list(own.values()), outs, side)
    return [(number(matrix), len(own[slot]), slot) for slot, matrix in zip(own, matrices)]


def rows_stage(
    side: GuardedProduct, band: RowBand, slot_len: int, dtype: Dtype, others: StageWork
) -> PlannedStage:
    """Resizes the rows of slots of `slot_len` columns, with the taps stationary."""
    length, terms = len(band.outputs) * slot_len, band.boxes.parts * side.matmuls
    chunk = balanced(slot_len, MATMUL_MOVING_MAX)
    chunks, banks = ceil_div(slot_len, chunk), list(_slot_banks(band.outputs, chunk, terms))
    sums, height = len(band.outputs) * chunks, len(band.outputs[0].rows)
    tensor_ns = sums * band.boxes.parts * side.ns(height, slot_len / chunks)
    matmuls = StageWork(tensor_ns, instructions=sums * terms, nbytes=length * dtype.itemsize)
    tiles = 1, len(band.inputs) * slot_len
    work, products = side.shared_out(matmuls, chunks * len(banks), length, tiles, others)

    def record(number: Numbering) -> Any:
        found = []
        for first, slots in banks:
            parts = [_row_parts(band, slot.box, slot.rows, side, number) for slot in slots]
            for start in range(0, slot_len, chunk):
                width = min(chunk, slot_len - start)
                own = tuple(
                    records.ProductTerm(matrix, rows, slot * slot_len + start, 1, width)
                    for matrix, rows, slot in chain(*parts)
                )
                dst = first * slot_len + start, ((slot_len, len(slots)), (1, width))
                found.append(records.SumBank(len(slots[0].rows), own, *dst))
        return products(tuple(found), 1.0)

    return PlannedStage("rows", length, dtype, work, record)


class BothSidesStage(PlannedStage):
    """Resizes the rows of a band, and then one span of the columns, in boxes like `columns`."""

    def __init__(
        self,
        products: Sequence[GuardedProduct],
        band: RowBand,
        columns: BoxGrid,
        span: Sequence[tuple[Cut, int]],
        others: StageWork,
    ) -> None:
        self._products, self._band, self._columns, self._span = products, band, columns, span
        (first, second), rows = products, band.boxes
        in_lens, out_lens = zip(*(cut.lengths[kind] for cut, kind in span))
        self._src_len, self._dst_len = prod(in_lens), prod(out_lens)
        length, dst_dtype = len(band.outputs) * self._dst_len, first.problem.dst_dtype
        accumulates = rows.parts > 1 or first.matmuls > first.planes
        self._per_bank = 1 if accumulates else MATMUL_MOVING_MAX // rows.longest
        terms = columns.parts * second.matmuls
        self._banks = list(_slot_banks(band.outputs, columns.longest, terms))

        chip, dtype, cuts = first.problem.chip, first.format.dtype, columns.cuts
        inputs = box([cut.window for cut in cuts], packed_strides(in_lens))
        outputs = box([cut.longest for cut in cuts], packed_strides(out_lens))
        boxes = prod(ceil_div(out_len, cut.longest) for out_len, cut in zip(out_lens, cuts))
        parts, all_rows, slots = boxes * columns.parts, sum(band.lengths), len(band.inputs)
        packing, tiles, stride = StageWork(), (1, slots * self._src_len), inputs[-1].stride
        if len(inputs) > 1:
            packed = slots * columns.reads
            rate = cost.copy_rate(chip, dtype, in_sbuf=True, packed=stride == 1)
            ns = cost.compute_ns(chip, "vector", packed * rate, stride * dtype.itemsize)
            packing = StageWork(0, ns, 0, 0, 1, packed * dtype.itemsize).times(boxes)
            tiles, stride = (boxes, packed), 1
        first_ns = first.ns(columns.reads / columns.parts, all_rows / len(band.lengths), stride)
        second_ns = sum(
            len(bank) * second.ns(len(bank[0].rows), self._dst_len / boxes, bank[0].rows.step)
            for _, bank in self._banks
        )
        matmuls = StageWork(
            parts * (slots * first_ns + second_ns),
            instructions=parts * slots * first.matmuls + boxes * len(band.outputs) * terms,
            nbytes=length * dst_dtype.itemsize + parts * all_rows * second.element_bytes,
        )
        banks = second.planes * parts * ceil_div(len(band.lengths), self._per_bank)
        banks += boxes * len(self._banks)
        slowdown = cost.stride_factor(outputs[-1].stride * dst_dtype.itemsize)
        elements = second.planes * parts * all_rows + length * slowdown
        matmuls = total([matmuls, packing])
        work, self._written = first.shared_out(matmuls, banks, elements, tiles, others)
        super().__init__("matmul", length, dst_dtype, work, self._record)

    def _record(self, number: Numbering) -> Any:
        """The span, as it lies in a slot, is cut as if it were the whole of the columns."""
        band, (first, second), windows = self._band, self._products, []
        sums = [_row_parts(band, at, range(n), first, number) for at, n in enumerate(band.lengths)]
        axes = TapAxis.packed([cut.table(kind) for cut, kind in self._span], in_hbm=False)
        boxes = BoxGrid(
            [axis.cut(c.longest, c.window) for axis, c in zip(axes, self._columns.cuts)]
        )
        inputs = box([cut.window for cut in boxes.cuts], [axis.src_stride for axis in axes])
        for src, sharing in groupby(places(boxes.cuts), key=lambda place: place[0]):
            packing: Pattern = ()
            row_banks = self._row_banks(sums, boxes, src, inputs[0].stride, self._src_len)
            if len(inputs) > 1:
                packing = (self._src_len, len(band.inputs)), *pattern(inputs)
                row_banks = self._row_banks(sums, boxes, 0, 1, boxes.reads)
            banks = chain(*(self._column_banks(boxes, *place[1:], number) for place in sharing))
            length = boxes.parts * sum(band.lengths)
            windows.append(records.ColumnWindow(src, packing, length, (*row_banks,), (*banks,)))
        return self._written(tuple(windows), first.headroom * second.headroom)

    def _row_banks(
        self, sums: list[_RowParts], boxes: BoxGrid, src: int, step: int, slot_len: int
    ) -> Iterator[Any]:
        """Each part of the columns from `src` on, `step` apart, becomes [columns, output rows]."""
        lengths, done = self._band.lengths, 0
        for ins, first in product(boxes.input_parts, range(0, len(sums), self._per_bank)):
            offset, width = src + ins.start * step, sum(lengths[first : first + self._per_bank])
            terms = tuple(
                records.ProductTerm(matrix, rows, offset + slot * slot_len, step, lengths[at])
                for at in range(len(sums))[first : first + self._per_bank]
                for matrix, rows, slot in sums[at]
            )
            yield records.SumBank(len(ins), terms, done, ((1, width),))
            done += width

    def _column_banks(
        self, boxes: BoxGrid, dst: int, kinds: Kinds, number: Numbering
    ) -> Iterator[Any]:
        """[a box's inputs, parts, output rows] becomes [output rows, slots, the box's outputs]."""
        outputs, parts = box_dims(boxes.cuts, kinds)[1], boxes.input_parts
        width, all_rows = prod(dim.length for dim in outputs), sum(self._band.lengths)
        matrices = list(map(number, boxes.matrices(kinds, parts, range(width), self._products[1])))
        for first, slots in self._banks:
            terms = tuple(
                records.ProductTerm(matrix, len(ins), at * all_rows + outs.start, outs.step, width)
                for outs in (slot.rows for slot in slots)
                for at, (ins, matrix) in enumerate(zip(parts, matrices))
            )
            view = (self._dst_len, len(slots)), *pattern(outputs)
            yield records.SumBank(len(slots[0].rows), terms, first * self._dst_len + dst, view)
