"""Writing the chosen passes out as the tables and tuples that `kernels.resize` walks."""

from typing import Any, NamedTuple

import numpy as np

from nki_vision.hardware import INT32, MAX_KERNEL_INT, Target, TensorSpec
from nki_vision.plan.common.limits import SizeLimitError, check_instructions
from nki_vision.plan.common.plan import Plan
from nki_vision.plan.resize.jobs import Program
from nki_vision.plan.resize.problem import Problem
from nki_vision.plan.resize.sections import Pass, Section, Shelf


class Leg(NamedTuple):
    """What one core does in one pass: the sections of `hand`, moved by the two offsets."""

    step: Pass
    hand: int
    src_base: int
    dst_base: int


class _Table:
    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._dtype = dtype
        self._parts: list[np.ndarray] = []
        self._width = 0

    def add(self, shelf: Shelf) -> tuple[int, int]:
        """The first column and the width of the shelf."""
        self._parts.append(shelf.contents())
        self._width += shelf.width
        return self._width - shelf.width, shelf.width

    def contents(self) -> np.ndarray | None:
        if not self._width:
            return None
        return np.concatenate(self._parts, axis=1)


class _Writer:
    def __init__(self, taps_dtype: np.dtype[Any]) -> None:
        self.indices, self.taps = _Table(INT32), _Table(taps_dtype)
        self.programs: dict[Program, int] = {}

    def leg(self, leg: Leg, is_last: bool) -> tuple[Any, ...]:
        problem = leg.step.problem
        if problem.dst_size > MAX_KERNEL_INT:
            raise SizeLimitError(
                f"a pass between axes has {problem.dst_size:,} elements, and a kernel addresses "
                f"at most {MAX_KERNEL_INT:,}; split the batch or the channels over several calls."
            )
        sections = tuple(self._section(each, leg) for each in leg.step.cores[leg.hand])
        return 0 if is_last else problem.dst_size, problem.dst_dtype.name, sections

    def _section(self, section: Section, leg: Leg) -> tuple[Any, ...]:
        jobs = tuple(
            (
                self.programs.setdefault(program, len(self.programs)),
                src_base + leg.src_base,
                dst_base + leg.dst_base,
                *section.columns[program],
            )
            for program, src_base, dst_base in section.jobs
        )
        return self.indices.add(section.indices), self.taps.add(section.taps), jobs


def assemble(problem: Problem, cores: list[list[Leg]], target: Target, estimate_us: float) -> Plan:
    check_instructions(
        sum(step.instructions for step in {leg.step for legs in cores for leg in legs})
    )
    writer = _Writer(cores[0][0].step.taps_dtype)
    passes = tuple(tuple(writer.leg(leg, leg is legs[-1]) for leg in legs) for legs in cores)
    programs = [
        (p.method, p.shape, p.dtype.name, p.loads, p.work, p.stores) for p in writer.programs
    ]
    return Plan(
        kernel="resize.kernel.resize",
        target=target,
        inputs=(TensorSpec((problem.src_size, 1), problem.src_dtype),),
        outputs=(TensorSpec((problem.dst_size, 1), problem.dst_dtype),),
        tables=(writer.indices.contents(), writer.taps.contents()),
        program=(problem.dst_size, programs, passes),
        strategy="+".join(leg.step.method for leg in cores[0]),
        estimate_us=estimate_us,
    )
