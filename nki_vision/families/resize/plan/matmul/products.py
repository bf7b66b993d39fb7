"""The stages that run on the Tensor engine: their matmuls, and what those cost."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from math import prod
from typing import Any

from nki_vision import cost
from nki_vision.families.resize import records
from nki_vision.families.resize.plan.dims import SINGLE, box, pattern
from nki_vision.families.resize.plan.guard import GuardedProduct, planned_split
from nki_vision.families.resize.plan.matmul.bands import RowBand, Slot
from nki_vision.families.resize.plan.matmul.boxes import Boxes
from nki_vision.families.resize.plan.problem import Dtype
from nki_vision.families.resize.plan.tables import Numbering
from nki_vision.families.resize.plan.taps.cuts import Cut, Kinds, TapAxis, locate
from nki_vision.families.resize.plan.work import StageWork, total
from nki_vision.hardware import MATMUL_MOVING_MAX, PARTITIONS, PSUM_BANKS
from nki_vision.planning.patterns import balanced, ceil_div, packed_strides


def _shared_out(
    side: GuardedProduct,
    matmuls: StageWork,
    banks: float,
    elements: float,
    split: tuple[int, int],
    others: StageWork,
) -> tuple[StageWork, float, Any]:
    """`matmuls` with the copies that empty their `banks`, and the guard's `split` of some tiles.

    Gives also Vector's share of the copies and the guard's record, which even out the two engines,
    counting the job's `others`. On trn1 they cannot both read PSUM.
    """
    chip = side.problem.chip
    vector_ns, scalar_ns = (
        banks * cost.compute_ns(chip, engine, elements / banks) for engine in ("vector", "scalar")
    )
    lead = scalar_ns + others.scalar_ns - others.vector_ns - matmuls.vector_ns
    guard = planned_split(side, *split, lead)
    lead += guard.work.scalar_ns - guard.work.vector_ns
    share = 0 if chip.is_trn1 or banks < 2 else min(max(lead / (vector_ns + scalar_ns), 0), 1)
    times = matmuls.tensor_ns, matmuls.vector_ns + share * vector_ns, (1 - share) * scalar_ns
    # The engines overlap but for about one bank's work.
    serial_ns = max(times) + (sum(times) - max(times)) / min(banks, PSUM_BANKS)
    serial_ns += cost.result_ns(chip, "tensor") + cost.result_ns(chip, "scalar")
    work = StageWork(*times, serial_ns, matmuls.instructions + banks, matmuls.nbytes)
    return total([guard.work, work]), round(share, 2), guard.record


def _slot_banks(slots: Sequence[Slot], width: int, terms: int) -> Iterator[range]:
    """Output slots that share a PSUM bank. A sum of several `terms` must have one to itself."""
    most, first = MATMUL_MOVING_MAX // width if terms == 1 else 1, 0
    for _, alike in groupby(slots, key=lambda slot: len(slot.rows)):
        end = first + len(list(alike))
        yield from (range(at, min(at + most, end)) for at in range(first, end, most))
        first = end


def _row_parts(
    rows: Boxes, band: RowBand, at: int, outs: range, side: GuardedProduct, number: Numbering
) -> tuple[Any, ...]:
    """The terms of some output rows of the band's box `at`."""
    own = [(index, slot.rows) for index, slot in enumerate(band.inputs) if slot.box == at]
    matrices = rows.matrices(band.kinds[at], [ins for _, ins in own], outs, side)
    return tuple(
        records.RowPart(slot, len(ins), number(matrix))
        for (slot, ins), matrix in zip(own, matrices)
    )


class RowsStage:
    """Resizes the rows of slots of `slot_len` columns, with the taps stationary."""

    def __init__(
        self,
        side: GuardedProduct,
        rows: Boxes,
        band: RowBand,
        slot_len: int,
        dtype: Dtype,
        others: StageWork,
    ) -> None:
        self._rows, self._band, self._slot_len, self._dtype = rows, band, slot_len, dtype
        self._side, self.length = side, len(band.outputs) * slot_len
        terms = rows.parts * side.matmuls
        self._chunk = balanced(slot_len, MATMUL_MOVING_MAX)
        self._banks = list(_slot_banks(band.outputs, self._chunk, terms))
        chunks, height = ceil_div(slot_len, self._chunk), len(band.outputs[0].rows)
        sums = len(band.outputs) * chunks
        tensor_ns = sums * rows.parts * side.ns(height, slot_len / chunks)
        matmuls = StageWork(
            tensor_ns, instructions=sums * terms, nbytes=self.length * dtype.itemsize
        )
        banks, split = chunks * len(self._banks), (1, len(band.inputs) * slot_len)
        self.work, *self._shares = _shared_out(side, matmuls, banks, self.length, split, others)

    def record(self, number: Numbering) -> Any:
        band, banks = self._band, []
        for bank in self._banks:
            slots = band.outputs[bank.start : bank.stop]
            sums = tuple(
                _row_parts(self._rows, band, slot.box, slot.rows, self._side, number)
                for slot in slots
            )
            banks.append(records.SlotBank(bank.start, len(slots[0].rows), sums))
        work = records.RowProducts(self._slot_len, self._chunk, tuple(banks), *self._shares)
        return records.ResizeStage("rows", self.length, self._dtype.name, work)


class BothSidesStage:
    """Resizes the rows of a band, and then one span of the columns, in boxes like `columns`."""

    def __init__(
        self,
        products: Sequence[GuardedProduct],
        rows: Boxes,
        band: RowBand,
        columns: Boxes,
        spans: Sequence[Cut],
        kinds: Kinds,
        others: StageWork,
    ) -> None:
        self._products, self._rows, self._band, self._columns = products, rows, band, columns
        first, second = products
        self._span, self._dtype = list(zip(spans, kinds)), first.problem.dst_dtype
        in_lens, out_lens = zip(*(cut.lengths[kind] for cut, kind in self._span))
        self._src_len, self._dst_len = prod(in_lens), prod(out_lens)
        self.length = len(band.outputs) * self._dst_len
        accumulates = rows.parts > 1 or first.matmuls > second.planes
        self._per_bank = 1 if accumulates else MATMUL_MOVING_MAX // rows.longest
        self._banks = list(
            _slot_banks(band.outputs, columns.longest, columns.parts * second.matmuls)
        )

        chip, dtype, cuts = first.problem.chip, first.format.dtype, columns.cuts
        inputs = box([cut.window for cut in cuts], packed_strides(in_lens)) or [SINGLE]
        outputs = box([cut.longest for cut in cuts], packed_strides(out_lens)) or [SINGLE]
        boxes = prod(ceil_div(length, cut.longest) for length, cut in zip(out_lens, cuts))
        windows = ceil_div(boxes, columns.sharing)
        parts, all_rows, slots = windows * columns.parts, sum(band.lengths), len(band.inputs)
        packing, split, stride = StageWork(), (1, slots * self._src_len), inputs[-1].stride
        if len(inputs) > 1:
            packed = slots * columns.reads
            rate = cost.copy_rate(chip, dtype, in_sbuf=True, packed=stride == 1)
            ns = cost.compute_ns(chip, "vector", packed * rate, stride * dtype.itemsize)
            packing = StageWork(0, ns, 0, 0, 1, packed * dtype.itemsize).times(windows)
            split, stride = (windows, packed), 1
        tensor_ns = (
            parts
            * slots
            * first.ns(columns.reads / columns.parts, all_rows / len(band.lengths), stride)
        )
        for bank in self._banks:
            outs = band.outputs[bank.start].rows
            tensor_ns += (
                boxes
                * columns.parts
                * len(bank)
                * second.ns(len(outs), self._dst_len / boxes, outs.step)
            )
        between = parts * all_rows
        matmuls = StageWork(
            tensor_ns,
            instructions=parts * slots * first.matmuls
            + boxes * columns.parts * len(band.outputs) * second.matmuls,
            nbytes=self.length * self._dtype.itemsize + between * second.element_bytes,
        )
        banks = second.planes * parts * ceil_div(len(band.lengths), self._per_bank)
        banks += boxes * len(self._banks)
        slowdown = cost.stride_factor(outputs[-1].stride * self._dtype.itemsize)
        elements, work = second.planes * between + self.length * slowdown, total([matmuls, packing])
        self.work, *self._shares = _shared_out(first, work, banks, elements, split, others)

    def record(self, number: Numbering) -> Any:
        band, kernel, (first_side, second) = self._band, records, self._products
        starts, row_banks, slot_banks = [0, *accumulate(band.lengths)], [], []
        sums = [
            kernel.RowSum(
                length, _row_parts(self._rows, band, at, range(length), first_side, number)
            )
            for at, length in enumerate(band.lengths)
        ]
        for first in range(0, len(sums), self._per_bank):
            own = tuple(sums[first : first + self._per_bank])
            row_banks.append(kernel.RowBank(starts[first], sum(row.length for row in own), own))
        for bank in self._banks:
            slots = band.outputs[bank.start : bank.stop]
            rows = (kernel.RowRange(slot.rows.start, slot.rows.step) for slot in slots)
            slot_banks.append(kernel.SlotBank(bank.start, len(slots[0].rows), tuple(rows)))
        sizes = len(band.inputs), self._src_len, self._dst_len, starts[-1]
        boxes = tuple(self._boxes(number))
        work = kernel.TwoProducts(
            *sizes,
            tuple(row_banks),
            boxes,
            tuple(slot_banks),
            first_side.headroom * second.headroom,
            *self._shares,
        )
        return kernel.ResizeStage("matmul", self.length, self._dtype.name, work)

    def _boxes(self, number: Numbering) -> Iterator[Any]:
        """The span, as it lies in a slot, is cut as if it were the whole of the columns."""
        axes = TapAxis.packed([cut.table(kind) for cut, kind in self._span], in_hbm=False)
        boxes = Boxes([axis.cut(c.longest, c.window) for axis, c in zip(axes, self._columns.cuts)])
        inputs = box([cut.window for cut in boxes.cuts], [axis.src_stride for axis in axes])
        step = balanced(boxes.reads, PARTITIONS)
        parts = [range(at, min(at + step, boxes.reads)) for at in range(0, boxes.reads, step)]
        for src, dst, kinds in zip(*(array.tolist() for array in locate(boxes.cuts))):
            lengths = [cut.lengths[kind][1] for cut, kind in zip(boxes.cuts, kinds)]
            outputs = box(lengths, [axis.dst_stride for axis in axes])
            matrices = boxes.matrices(tuple(kinds), parts, range(prod(lengths)), self._products[1])
            terms = tuple(
                records.ColumnPart(ins.start, len(ins), number(matrix))
                for ins, matrix in zip(parts, matrices)
            )
            src_pattern = pattern(inputs or [SINGLE])
            yield records.ColumnBox(src, src_pattern, terms, prod(lengths), dst, pattern(outputs))
