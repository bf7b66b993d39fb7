"""Writing the chosen passes out as the tables and records that the kernel walks."""

from collections import Counter
from collections.abc import Iterable
from itertools import accumulate, chain
from typing import Any

import numpy as np

from nki_vision.families.resize import records
from nki_vision.families.resize.plan.jobs import PassShare, PlannedJob, PlannedProgram
from nki_vision.families.resize.plan.problem import PassProblem
from nki_vision.families.resize.plan.tables import INDICES, TableFormat, TapMatrix
from nki_vision.hardware import BFLOAT16, FLOAT32, MAX_KERNEL_INT, PARTITIONS, Target, TensorSpec
from nki_vision.planning.estimate import launch_us
from nki_vision.planning.limits import SizeLimitError
from nki_vision.planning.plan import Plan
from nki_vision.planning.transfers import split

# A table is loaded as its jobs need it, but in pieces that outlast the issue of a transfer.
_FEWEST_TABLE_BYTES = 1024

_Piece = list[TapMatrix]


def _width(matrices: Iterable[TapMatrix]) -> int:
    return sum(matrix.width for matrix in matrices)


class _Residents:
    """Jobs whose matrices fit on chip together, where they lie in the order of their first use.

    A program's first job loads the `pieces` that it opened, one for each format at most.
    """

    def __init__(self) -> None:
        self.jobs: list[PlannedJob] = []
        self.columns: dict[TapMatrix, int] = {}
        self.widths = Counter[TableFormat]()
        self.pieces: dict[PlannedProgram, dict[TableFormat, _Piece]] = {}
        self._open: dict[TableFormat, _Piece] = {}

    def lacks(self, program: PlannedProgram) -> list[TapMatrix]:
        matrices = () if program in self.pieces else program.matrices
        return [matrix for matrix in matrices if matrix not in self.columns]

    def has_room(self, program: PlannedProgram, room: int) -> bool:
        """The indices may take `room` bytes, and so may the taps."""
        added = Counter[TableFormat]()
        for matrix in self.lacks(program):
            added[matrix.format] += matrix.width
        return all((self.widths[form] + added[form]) * form.column_bytes <= room for form in added)

    def add(self, job: PlannedJob) -> None:
        new, own = self.lacks(job.program), self.pieces.setdefault(job.program, {})
        for matrix in new:
            form = matrix.format
            open_bytes = _width(self._open.get(form, ())) * form.dtype.itemsize
            if form not in own and not 0 < open_bytes < _FEWEST_TABLE_BYTES:
                own[form] = self._open[form] = []
            self._open[form].append(matrix)
            self.columns[matrix] = self.widths[form]
            self.widths[form] += matrix.width
        self.jobs.append(job)


def _sections(share: PassShare) -> list[_Residents]:
    sections: list[_Residents] = []
    for job in share.jobs:
        if not sections or not sections[-1].has_room(job.program, share.problem.table_bytes):
            sections.append(_Residents())
        sections[-1].add(job)
    return sections


class _LaunchTable:
    """The indices of all sections, or their taps, as they lie in HBM: each distinct piece once."""

    def __init__(self, pieces: Iterable[_Piece]) -> None:
        distinct = dict.fromkeys(map(tuple, pieces))
        *starts, self._width = accumulate(map(_width, distinct), initial=0)
        self._starts = dict(zip(distinct, starts))

    def contents(self, count: int) -> list[np.ndarray | None]:
        """The values in their widest dtype, any tables of signs, and None up to `count` in all."""
        if not (formats := [piece[0].format for piece in self._starts]):
            return [None] * count
        dtypes = [max((form.dtype for form in formats), key=lambda dtype: dtype.itemsize)]
        dtypes += [BFLOAT16] * max(form.signs for form in formats)
        tables, start = [np.zeros((PARTITIONS, self._width), dtype) for dtype in dtypes], 0
        for matrix in chain(*self._starts):
            for table, values in zip(tables, matrix.make()):
                table[: len(values), start : start + matrix.width] = values
            start += matrix.width
        return [*tables, *[None] * (count - len(tables))]

    def loads(self, piece: _Piece | None, section: _Residents) -> tuple[Any, ...]:
        if piece is None:
            return ()
        grid, run = ((self._width, PARTITIONS),), ((1, _width(piece)),)
        return split(grid, self._starts[tuple(piece)], run, section.columns[piece[0]], run)


def assemble(problem: PassProblem, cores: list[list[PassShare]], target: Target) -> Plan:
    programs = dict.fromkeys(job.program for share in chain(*cores) for job in share.jobs)
    for program in programs:
        program.write()
    numbers = {program: number for number, program in enumerate(programs)}
    sections = {share: _sections(share) for share in chain(*cores)}
    owned = [own for section in chain(*sections.values()) for own in section.pieces.values()]
    pieces = [piece for own in owned for piece in own.values()]
    indices = _LaunchTable(piece for piece in pieces if piece[0].format == INDICES)
    taps = _LaunchTable(piece for piece in pieces if piece[0].format != INDICES)

    def section_record(section: _Residents) -> Any:
        form = next((form for form in section.widths if form != INDICES), TableFormat(FLOAT32))
        unloaded, jobs = dict(section.pieces), []
        columns = {one: tuple(map(section.columns.get, one.matrices)) for one in unloaded}
        for program, *bases in section.jobs:
            own = unloaded.pop(program, {})
            loads = indices.loads(own.get(INDICES), section), taps.loads(own.get(form), section)
            jobs.append(records.ResizeJob(numbers[program], *bases, *loads, columns[program]))
        jobs_bytes = 2 * max(program.nbytes for program in section.pieces)
        tables_bytes = sum(width * kind.column_bytes for kind, width in section.widths.items())
        lead = 1 if tables_bytes + jobs_bytes <= target.chip.sbuf_bytes else 0
        widths = section.widths[INDICES], section.widths[form]
        return records.TableSection(*widths, form.dtype.name, form.signs, lead, tuple(jobs))

    def pass_record(share: PassShare, is_last: bool) -> Any:
        size = 0 if is_last else share.problem.dst_size
        if size > MAX_KERNEL_INT:
            raise SizeLimitError(
                f"a pass between axes has {size:,} elements, and a kernel addresses at most "
                f"{MAX_KERNEL_INT:,}; split the batch or the channels over several calls."
            )
        dtype = share.problem.dst_dtype.name
        return records.ResizePass(size, dtype, tuple(map(section_record, sections[share])))

    passes = tuple(tuple(pass_record(share, share is own[-1]) for share in own) for own in cores)
    written = tuple(program.record for program in programs)
    return Plan(
        kernel="resize.kernel.resize",
        target=target,
        inputs=(TensorSpec((problem.src_size, 1), problem.src_dtype),),
        outputs=(TensorSpec((problem.dst_size, 1), problem.dst_dtype),),
        tables=(*indices.contents(1), *taps.contents(3)),
        program=records.Resize(problem.dst_size, problem.static, written, passes),
        strategy="+".join(share.method for share in cores[0]),
        estimate_us=launch_us(sum(share.estimate_ns for share in own) for own in cores),
    )
