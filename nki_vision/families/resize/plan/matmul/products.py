"""The stages that run on the Tensor engine: their matmuls, and what those cost."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from math import prod
from typing import Any

from nki_vision import cost
from nki_vision.families.resize import records
from nki_vision.families.resize.plan.dims import SINGLE, box, pattern
from nki_vision.families.resize.plan.estimate import Work
from nki_vision.families.resize.plan.matmul.bands import Band, Slot
from nki_vision.families.resize.plan.matmul.boxes import Boxes
from nki_vision.families.resize.plan.problem import Dtype, Problem
from nki_vision.families.resize.plan.tables import Numbering
from nki_vision.families.resize.plan.taps.cuts import Axis, Cut, Kinds, locate
from nki_vision.hardware import MATMUL_MOVING_MAX, PARTITIONS, PSUM_BANKS, Chip
from nki_vision.planning.patterns import balanced, ceil_div, packed_strides


def matmul_ns(problem: Problem, stationary: float, moving: float, stride: int = 1) -> float:
    dtype = problem.operand_dtype
    cycles = cost.matmul_cycles(dtype, stationary, moving)
    return cost.compute_ns(problem.chip, "tensor", cycles, stride * dtype.itemsize)


def through_psum(
    chip: Chip, matmuls: Work, banks: float, elements: float, others: Work
) -> tuple[Work, float]:
    """`matmuls` with the copies that empty their `banks`, and the share of those that Vector makes.

    It evens out the two engines, counting the job's `others`. On trn1 they cannot both read PSUM.
    """
    vector_ns, scalar_ns = (
        banks * cost.compute_ns(chip, engine, elements / banks) for engine in ("vector", "scalar")
    )
    behind = scalar_ns + others.scalar_ns - others.vector_ns - matmuls.vector_ns
    share = 0 if chip.is_trn1 or banks < 2 else min(max(behind / (vector_ns + scalar_ns), 0), 1)
    times = matmuls.tensor_ns, matmuls.vector_ns + share * vector_ns, (1 - share) * scalar_ns
    # The engines overlap but for about one bank's work.
    serial_ns = max(times) + (sum(times) - max(times)) / min(banks, PSUM_BANKS)
    serial_ns += cost.result_ns(chip, "tensor") + cost.result_ns(chip, "scalar")
    return Work(*times, serial_ns, matmuls.instructions + banks, matmuls.nbytes), round(share, 2)


def _slot_banks(slots: Sequence[Slot], width: int, terms: int) -> Iterator[range]:
    """Output slots that share a PSUM bank. A sum of several `terms` must have one to itself."""
    most, first = MATMUL_MOVING_MAX // width if terms == 1 else 1, 0
    for _, alike in groupby(slots, key=lambda slot: len(slot.rows)):
        end = first + len(list(alike))
        yield from (range(at, min(at + most, end)) for at in range(first, end, most))
        first = end


def _row_parts(rows: Boxes, band: Band, at: int, outs: range, number: Numbering) -> tuple[Any, ...]:
    """The terms of some output rows of the band's box `at`."""
    own = [(slot, each.rows) for slot, each in enumerate(band.inputs) if each.box == at]
    matrices = rows.matrices(band.kinds[at], [ins for _, ins in own], outs)
    return tuple(
        records.RowPart(slot, len(ins), number(matrix))
        for (slot, ins), matrix in zip(own, matrices)
    )


class RowsOnly:
    """Resizes the rows of slots of `slot_len` columns, with the taps stationary."""

    def __init__(
        self, problem: Problem, rows: Boxes, band: Band, slot_len: int, dtype: Dtype, others: Work
    ) -> None:
        self._rows, self._band, self._slot_len, self._dtype = rows, band, slot_len, dtype
        self.length = len(band.outputs) * slot_len
        self._chunk = balanced(slot_len, MATMUL_MOVING_MAX)
        self._banks = list(_slot_banks(band.outputs, self._chunk, rows.parts))
        chunks, height = ceil_div(slot_len, self._chunk), len(band.outputs[0].rows)
        count = len(band.outputs) * chunks * rows.parts
        tensor_ns = count * matmul_ns(problem, height, slot_len / chunks)
        matmuls = Work(tensor_ns, instructions=count, nbytes=self.length * dtype.itemsize)
        banks = chunks * len(self._banks)
        self.work, self._share = through_psum(problem.chip, matmuls, banks, self.length, others)

    def record(self, number: Numbering) -> Any:
        band, banks = self._band, []
        for bank in self._banks:
            slots = band.outputs[bank.start : bank.stop]
            sums = tuple(
                _row_parts(self._rows, band, each.box, each.rows, number) for each in slots
            )
            banks.append(records.SlotBank(bank.start, len(slots[0].rows), sums))
        work = records.Rows(self._slot_len, self._chunk, tuple(banks), self._share)
        return records.Stage("rows", self.length, self._dtype.name, work)


class BothSides:
    """Resizes the rows of a band, and then one span of the columns, in boxes like `columns`."""

    def __init__(
        self,
        problem: Problem,
        rows: Boxes,
        band: Band,
        columns: Boxes,
        spans: Sequence[Cut],
        kinds: Kinds,
        others: Work,
    ) -> None:
        self._rows, self._band, self._columns = rows, band, columns
        self._span, self._dtype = list(zip(spans, kinds)), problem.dst_dtype
        in_lens, out_lens = zip(*(cut.lengths[kind] for cut, kind in self._span))
        self._src_len, self._dst_len = prod(in_lens), prod(out_lens)
        self.length = len(band.outputs) * self._dst_len
        self._per_bank = MATMUL_MOVING_MAX // rows.longest if rows.parts == 1 else 1
        self._banks = list(_slot_banks(band.outputs, columns.longest, columns.parts))

        chip, itemsize, cuts = problem.chip, problem.operand_dtype.itemsize, columns.cuts
        inputs = box([cut.window for cut in cuts], packed_strides(in_lens)) or [SINGLE]
        outputs = box([cut.longest for cut in cuts], packed_strides(out_lens)) or [SINGLE]
        boxes = prod(ceil_div(length, cut.longest) for length, cut in zip(out_lens, cuts))
        parts, all_rows, slots = boxes * columns.parts, sum(band.lengths), len(band.inputs)
        packed = slots * columns.reads * (len(inputs) > 1)
        part_len, stride = columns.reads / columns.parts, 1 if packed else inputs[-1].stride
        first_ns = slots * matmul_ns(problem, part_len, all_rows / len(band.lengths), stride)
        second_ns = sum(
            len(bank) * matmul_ns(problem, len(each), self._dst_len / boxes, each.step)
            for bank in self._banks
            for each in [band.outputs[bank.start].rows]
        )
        rate = cost.copy_rate(
            chip, problem.operand_dtype, in_sbuf=True, packed=inputs[-1].stride == 1
        )
        packing_ns = cost.compute_ns(chip, "vector", packed * rate, inputs[-1].stride * itemsize)
        matmuls = Work(
            parts * (first_ns + second_ns),
            boxes * packing_ns * bool(packed),
            instructions=parts * (slots + len(band.outputs)) + boxes * bool(packed),
            nbytes=self.length * self._dtype.itemsize
            + (parts * all_rows + boxes * packed) * itemsize,
        )
        banks = parts * ceil_div(len(band.lengths), self._per_bank) + boxes * len(self._banks)
        slowdown = cost.stride_factor(outputs[-1].stride * self._dtype.itemsize)
        elements = parts * all_rows + self.length * slowdown
        self.work, self._share = through_psum(chip, matmuls, banks, elements, others)

    def record(self, number: Numbering) -> Any:
        band, kernel = self._band, records
        starts, row_banks, slot_banks = [0, *accumulate(band.lengths)], [], []
        sums = [
            kernel.RowSum(length, _row_parts(self._rows, band, at, range(length), number))
            for at, length in enumerate(band.lengths)
        ]
        for first in range(0, len(sums), self._per_bank):
            own = tuple(sums[first : first + self._per_bank])
            row_banks.append(kernel.RowBank(starts[first], sum(each.length for each in own), own))
        for bank in self._banks:
            slots = band.outputs[bank.start : bank.stop]
            rows = (kernel.RowRange(each.rows.start, each.rows.step) for each in slots)
            slot_banks.append(kernel.SlotBank(bank.start, len(slots[0].rows), tuple(rows)))
        sizes = len(band.inputs), self._src_len, self._dst_len, starts[-1]
        boxes = tuple(self._boxes(number))
        work = kernel.BothSides(*sizes, tuple(row_banks), boxes, tuple(slot_banks), self._share)
        return kernel.Stage("matmul", self.length, self._dtype.name, work)

    def _boxes(self, number: Numbering) -> Iterator[Any]:
        """The span, as it lies in a slot, is cut as if it were the whole of the columns."""
        axes = Axis.packed([cut.table(kind) for cut, kind in self._span], in_hbm=False)
        boxes = Boxes([axis.cut(e.longest, e.window) for axis, e in zip(axes, self._columns.cuts)])
        inputs = box([cut.window for cut in boxes.cuts], [axis.src_stride for axis in axes])
        step = balanced(boxes.reads, PARTITIONS)
        parts = [range(at, min(at + step, boxes.reads)) for at in range(0, boxes.reads, step)]
        for src, dst, kinds in zip(*(each.tolist() for each in locate(boxes.cuts))):
            lengths = [cut.lengths[kind][1] for cut, kind in zip(boxes.cuts, kinds)]
            outputs = box(lengths, [axis.dst_stride for axis in axes])
            matrices = boxes.matrices(tuple(kinds), parts, range(prod(lengths)))
            terms = tuple(
                records.ColumnPart(ins.start, len(ins), number(matrix))
                for ins, matrix in zip(parts, matrices)
            )
            src_pattern = pattern(inputs or [SINGLE])
            yield records.ColumnBox(src, src_pattern, terms, prod(lengths), dst, pattern(outputs))
