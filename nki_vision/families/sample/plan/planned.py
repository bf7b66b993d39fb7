"""What a planner offers to the search, and the terms on which the search judges it."""

from collections.abc import Iterable, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

from nki_vision.families.sample import records
from nki_vision.families.sample.plan.problem import SampleProblem, SampleWork
from nki_vision.families.sample.plan.sources import MAX_SCRATCH_BYTES
from nki_vision.hardware import PARTITIONS
from nki_vision.planning.estimate import Allowance, Usage
from nki_vision.planning.limits import MAX_INSTRUCTIONS
from nki_vision.planning.search import TOO_LARGE, Search

# A call may have this many instructions, and this many more for each column, unless a longer
# program is at least `_LONG_PROGRAM_PREMIUM` times as fast.
_FORWARD_INSTRUCTIONS, _BACKWARD_INSTRUCTIONS = (3000, 9), (6000, 16)
_LONG_PROGRAM_PREMIUM = 2.5


class Planned(NamedTuple):
    """What one core does, the names of its methods, and its cost."""

    jobs: tuple[records.SampleJob, ...] = ()
    splats: tuple[records.Splat, ...] = ()
    methods: frozenset[str] = frozenset()
    ns: float = 0
    usage: Usage = Usage()
    scratch_bytes: int = 0

    def then(self, other: "Planned") -> "Planned":
        return Planned(
            self.jobs + other.jobs,
            self.splats + other.splats,
            self.methods | other.methods,
            self.ns + other.ns,
            self.usage.plus(other.usage),
            self.scratch_bytes + other.scratch_bytes,
        )


class Offer(NamedTuple):
    """What each of some cores would do. With a `premium`, it must win by that factor."""

    cores: Sequence[Planned]
    premium: float = 1


def best_offer(problem: SampleProblem, work: SampleWork, offers: Iterable[Offer]) -> int:
    """Its position. One that is past a launch's limits loses to all that are less so."""
    share = prod(vars(work.box.size).values()) / prod(vars(problem.size).values())
    search = Search[int](_allowance(problem, work, share))
    for at, (cores, premium) in enumerate(offers):
        instructions = sum(core.usage.instructions for core in cores)
        scratch_bytes = max(core.scratch_bytes for core in cores)
        excess = max(scratch_bytes / MAX_SCRATCH_BYTES, instructions / (share * MAX_INSTRUCTIONS))
        ns = TOO_LARGE * excess if excess > 1 else max(core.ns for core in cores)
        search.offer(ns, instructions, partial(int, at), premium)
    return search.ranked()[0].build()


def _allowance(problem: SampleProblem, work: SampleWork, share: float) -> Allowance:
    """That `share` of the call's instructions."""
    size = problem.size
    samples = size.batch * size.position * size.head * len(problem.levels) * problem.points
    samples *= problem.sweeps
    fixed, per_column = _FORWARD_INSTRUCTIONS if work.is_forward else _BACKWARD_INSTRUCTIONS
    if problem.rois:  # Its windows are wide, and its columns few.
        per_column *= 2
    return Allowance(share * (fixed + per_column * samples / PARTITIONS), _LONG_PROGRAM_PREMIUM)
