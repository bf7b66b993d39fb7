"""Writing the chosen passes out as the tables and records that the kernel walks."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nki_vision.families.resize import records
from nki_vision.families.resize.plan.jobs import Job, Program
from nki_vision.families.resize.plan.passes import Share
from nki_vision.families.resize.plan.problem import Problem
from nki_vision.families.resize.plan.tables import PackedTable
from nki_vision.hardware import INT32, MAX_KERNEL_INT, PARTITIONS, Target, TensorSpec
from nki_vision.planning.limits import SizeLimitError
from nki_vision.planning.plan import Plan
from nki_vision.planning.transfers import split

# A table is loaded as its jobs need it, but in pieces that outlast the issue of a transfer.
_FEWEST_TABLE_BYTES = 1024


class _Placed(NamedTuple):
    """Where a program's matrices lie in one table, and how far the table then reached."""

    columns: tuple[int, ...]
    end: int


class _Section:
    """Jobs whose matrices fit on chip together. Pairs are of indices and of taps."""

    def __init__(self, share: Share) -> None:
        self.tables = PackedTable(INT32), PackedTable(share.taps_dtype)
        self.placed: dict[Program, list[_Placed]] = {}
        self.jobs: list[Job] = []

    def has_room(self, program: Program, room: int) -> bool:
        if program in self.placed:
            return True
        indices, taps = self.tables
        written = program.written
        return indices.nbytes_with(written.indices) + taps.nbytes_with(written.taps) <= room

    def add(self, job: Job) -> None:
        if job.program not in self.placed:
            written = job.program.written
            self.placed[job.program] = [
                _Placed(tuple(map(table.column_of, matrices)), table.width)
                for table, matrices in zip(self.tables, (written.indices, written.taps))
            ]
        self.jobs.append(job)


def _sections(share: Share) -> list[_Section]:
    sections: list[_Section] = []
    for job in share.jobs:
        if not sections or not sections[-1].has_room(job.program, share.problem.table_bytes):
            sections.append(_Section(share))
        sections[-1].add(job)
    return sections


class _Table:
    """One of the launch's two tables: that of each section, side by side, in the widest dtype."""

    def __init__(self, sections: Sequence[_Section], which: int) -> None:
        self._which, parts = which, [section.tables[which] for section in sections]
        *starts, self._width = np.cumsum([0, *(part.width for part in parts)]).tolist()
        self._starts = dict(zip(sections, starts))
        used = [part.contents() for part in parts if part.width]
        self.contents = np.concatenate(used, axis=1) if used else None

    def loads(self, section: _Section) -> Iterator[tuple[Any, ...]]:
        """For each job, the transfers of the columns that it is the first to need."""
        table, done = section.tables[self._which], 0
        for job in section.jobs:
            end = section.placed[job.program][self._which].end
            if end <= done:
                yield ()
                continue
            end = min(max(end, done + _FEWEST_TABLE_BYTES // table.dtype.itemsize), table.width)
            columns, start = ((1, end - done),), self._starts[section] + done
            yield split(((self._width, PARTITIONS),), start, columns, done, columns)
            done = end


def assemble(
    problem: Problem, cores: list[list[Share]], target: Target, estimate_us: float
) -> Plan:
    sections = {share: _sections(share) for shares in cores for share in shares}
    every_section = [section for each in sections.values() for section in each]
    indices, taps = _Table(every_section, 0), _Table(every_section, 1)
    programs: dict[Program, int] = {}

    def section_record(section: _Section) -> Any:
        jobs = tuple(
            records.Job(
                programs.setdefault(job.program, len(programs)),
                job.src_base,
                job.dst_base,
                *loads,
                *(placed.columns for placed in section.placed[job.program]),
            )
            for job, *loads in zip(section.jobs, indices.loads(section), taps.loads(section))
        )
        own_indices, own_taps = section.tables
        return records.Section(own_indices.width, own_taps.width, own_taps.dtype.name, jobs)

    def pass_record(share: Share, is_last: bool) -> Any:
        size = 0 if is_last else share.problem.dst_size
        if size > MAX_KERNEL_INT:
            raise SizeLimitError(
                f"a pass between axes has {size:,} elements, and a kernel addresses at most "
                f"{MAX_KERNEL_INT:,}; split the batch or the channels over several calls."
            )
        dtype = share.problem.dst_dtype.name
        return records.Pass(size, dtype, tuple(map(section_record, sections[share])))

    passes = tuple(tuple(pass_record(each, each is own[-1]) for each in own) for own in cores)
    written = tuple(program.written.record for program in programs)
    return Plan(
        kernel="resize.kernel.resize",
        target=target,
        inputs=(TensorSpec((problem.src_size, 1), problem.src_dtype),),
        outputs=(TensorSpec((problem.dst_size, 1), problem.dst_dtype),),
        tables=(indices.contents, taps.contents),
        program=records.Resize(problem.dst_size, problem.static, written, passes),
        strategy="+".join(share.method for share in cores[0]),
        estimate_us=estimate_us,
    )
