"""Writing the chosen passes out as the tables and records that the kernel walks."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nki_vision.families.resize import records
from nki_vision.families.resize.plan.jobs import PassShare, PlannedJob, PlannedProgram
from nki_vision.families.resize.plan.problem import PassProblem
from nki_vision.families.resize.plan.tables import PackedTable, TapsFormat
from nki_vision.hardware import BFLOAT16, INT32, MAX_KERNEL_INT, PARTITIONS, Target, TensorSpec
from nki_vision.planning.estimate import launch_us
from nki_vision.planning.limits import SizeLimitError
from nki_vision.planning.plan import Plan
from nki_vision.planning.transfers import split

# A table is loaded as its jobs need it, but in pieces that outlast the issue of a transfer.
_FEWEST_TABLE_BYTES = 1024
# Up to this width a section has its own copy of each matrix, which takes fewer transfers.
_MOST_COLUMNS_WITH_COPIES = 1 << 15


class _MatrixPlaces(NamedTuple):
    """Where a program's matrices lie in one table, and how far the table then reached."""

    starts: tuple[int, ...]
    end: int


class _Residents:
    """The jobs of a section, whose matrices fit on chip together. Pairs are of indices and taps."""

    def __init__(self, share: PassShare) -> None:
        self.formats, self.tables = (TapsFormat(INT32), share.taps), (PackedTable(), PackedTable())
        self.columns: dict[PlannedProgram, list[_MatrixPlaces]] = {}
        self.jobs: list[PlannedJob] = []

    def nbytes(self, widths: Sequence[int]) -> int:
        return sum(width * form.column_bytes for width, form in zip(widths, self.formats))

    def has_room(self, program: PlannedProgram, room: int) -> bool:
        if program in self.columns:
            return True
        widths = list(map(PackedTable.width_with, self.tables, program.written.matrices))
        return self.nbytes(widths) <= room or widths == [table.width for table in self.tables]

    def add(self, job: PlannedJob) -> None:
        if job.program not in self.columns:
            self.columns[job.program] = [
                _MatrixPlaces(tuple(map(table.column_of, matrices)), table.width)
                for table, matrices in zip(self.tables, job.program.written.matrices)
            ]
        self.jobs.append(job)


def _sections(share: PassShare) -> list[_Residents]:
    sections: list[_Residents] = []
    for job in share.jobs:
        if not sections or not sections[-1].has_room(job.program, share.problem.table_bytes):
            sections.append(_Residents(share))
        sections[-1].add(job)
    return sections


class _LaunchTable:
    """The indices of all sections, or their taps, as they lie in HBM."""

    def __init__(self, sections: Sequence[_Residents], which: int) -> None:
        self._which, self._packed = which, PackedTable()
        self._formats = [one.formats[which] for one in sections if one.tables[which].width]
        copies = sum(one.tables[which].width for one in sections) <= _MOST_COLUMNS_WITH_COPIES
        self._sources: dict[_Residents, np.ndarray] = {}  # for each column on chip, that in HBM
        for section in sections:
            owner = section if copies else section.formats[which]
            self._sources[section] = sources = np.arange(section.tables[which].width)
            for start, matrix in section.tables[which].placed.values():
                column = self._packed.column_of(matrix._replace(key=(owner, matrix.key)))
                sources[start : start + matrix.width] += column - start

    def contents(self) -> list[np.ndarray]:
        """The values, in the widest of the sections' dtypes, and then any tables of signs."""
        if not self._formats:
            return []
        dtypes = [max((form.dtype for form in self._formats), key=lambda dtype: dtype.itemsize)]
        dtypes += [BFLOAT16] * max(form.signs for form in self._formats)
        tables = [np.zeros((PARTITIONS, self._packed.width), dtype) for dtype in dtypes]
        for start, matrix in self._packed.placed.values():
            for table, values in zip(tables, matrix.make()):
                table[: len(values), start : start + matrix.width] = values
        return tables

    def loads(self, section: _Residents) -> Iterator[tuple[Any, ...]]:
        """For each job, the transfers of the columns that it is the first to need."""
        sources, done = self._sources[section], 0
        fewest = _FEWEST_TABLE_BYTES // section.formats[self._which].dtype.itemsize
        for job in section.jobs:
            transfers: list[Any] = []
            if (end := section.columns[job.program][self._which].end) > done:
                wanted = sources[done : max(end, done + fewest)]
                for run in np.split(wanted, np.flatnonzero(np.diff(wanted) != 1) + 1):
                    grid, columns = ((self._packed.width, PARTITIONS),), ((1, len(run)),)
                    transfers += split(grid, run[0], columns, done, columns)
                    done += len(run)
            yield tuple(transfers)


def assemble(problem: PassProblem, cores: list[list[PassShare]], target: Target) -> Plan:
    sections = {share: _sections(share) for shares in cores for share in shares}
    every_section = [section for own in sections.values() for section in own]
    indices, taps = _LaunchTable(every_section, 0), _LaunchTable(every_section, 1)
    programs: dict[PlannedProgram, int] = {}

    def section_record(section: _Residents) -> Any:
        jobs = tuple(
            records.ResizeJob(
                programs.setdefault(job.program, len(programs)),
                job.src_base,
                job.dst_base,
                *loads,
                *(columns.starts for columns in section.columns[job.program]),
            )
            for job, *loads in zip(section.jobs, indices.loads(section), taps.loads(section))
        )
        widths, (dtype, signs) = [table.width for table in section.tables], section.formats[1]
        jobs_bytes = 2 * max(program.nbytes for program in section.columns)
        lead = 1 if section.nbytes(widths) + jobs_bytes <= target.chip.sbuf_bytes else 0
        return records.TableSection(*widths, dtype.name, signs, lead, jobs)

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
    written = tuple(program.written.record for program in programs)
    return Plan(
        kernel="resize.kernel.resize",
        target=target,
        inputs=(TensorSpec((problem.src_size, 1), problem.src_dtype),),
        outputs=(TensorSpec((problem.dst_size, 1), problem.dst_dtype),),
        tables=(*_padded(indices.contents(), 1), *_padded(taps.contents(), 3)),
        program=records.Resize(problem.dst_size, problem.static, written, passes),
        strategy="+".join(share.method for share in cores[0]),
        estimate_us=launch_us(sum(share.estimate_ns for share in own) for own in cores),
    )


def _padded(tables: list[np.ndarray], count: int) -> list[np.ndarray | None]:
    return [*tables, *[None] * (count - len(tables))]
