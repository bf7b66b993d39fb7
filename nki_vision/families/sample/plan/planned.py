"""What a planner offers, and the score by which offers are judged."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from nki_vision.families.sample import records
from nki_vision.families.sample.plan.problem import SampleWork
from nki_vision.planning.estimate import Allowance, Usage, score
from nki_vision.planning.limits import MAX_INSTRUCTIONS
from nki_vision.planning.search import TOO_LARGE

# A table's elements are then counted in 31 bits, and the tensors keep most of the HBM.
MAX_SCRATCH_BYTES = 4 << 30
# A call may have this many instructions, and this many more for each column, unless a longer
# program is at least `_LONG_PROGRAM_PREMIUM` times as fast.
_FORWARD_INSTRUCTIONS, _BACKWARD_INSTRUCTIONS = (3000, 9), (6000, 16)
_LONG_PROGRAM_PREMIUM = 2.5


class Planned(NamedTuple):
    """What one core does, the names of its methods, and its cost."""

    jobs: tuple[records.SampleJob, ...] = ()
    splats: tuple[records.Splat, ...] = ()
    methods: tuple[str, ...] = ()
    ns: float = 0
    usage: Usage = Usage()
    scratch_bytes: int = 0

    def then(self, other: "Planned") -> "Planned":
        return Planned(
            self.jobs + other.jobs,
            self.splats + other.splats,
            self.methods + other.methods,
            self.ns + other.ns,
            self.usage.plus(other.usage),
            self.scratch_bytes + other.scratch_bytes,
        )


def score_of(work: SampleWork, cores: Sequence[Planned], premium: float = 1) -> float:
    """With a `premium`, an offer must win by that factor. One that is past the work's share of a
    launch's limits loses to all that are less so."""
    problem, instructions = work.problem, sum(core.usage.instructions for core in cores)
    share = prod(vars(work.size).values()) / prod(vars(problem.size).values())
    scratch_bytes = max(core.scratch_bytes for core in cores)
    excess = max(scratch_bytes / MAX_SCRATCH_BYTES, instructions / (share * MAX_INSTRUCTIONS))
    ns = TOO_LARGE * excess if excess > 1 else max(core.ns for core in cores)
    columns = work._replace(size=problem.size).columns * len(problem.levels) * problem.sweeps
    fixed, per_column = _FORWARD_INSTRUCTIONS if work.is_forward else _BACKWARD_INSTRUCTIONS
    if problem.rois:  # Its windows are wide, and its columns few.
        per_column *= 2
    allowance = Allowance(share * (fixed + per_column * columns), _LONG_PROGRAM_PREMIUM)
    return score(ns * premium, instructions, allowance)
