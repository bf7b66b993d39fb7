"""Choosing the method and tiling of one pass."""

from nki_vision.families.resize.plan import segments
from nki_vision.families.resize.plan.jobs import PassShare
from nki_vision.families.resize.plan.matmul import splits as matmul
from nki_vision.families.resize.plan.problem import PassProblem
from nki_vision.families.resize.plan.search import TilingSearch, shares_score
from nki_vision.families.resize.plan.strided import tilings as strided
from nki_vision.planning.limits import check_instructions

_SHORTLIST_MARGIN = 1.2  # rough prices are seldom further off than this
# Building stops by a count of its work, not by the clock, so that every host gets the same plan.
# The count is in jobs, of which this many take about 50 ms.
_MOST_EFFORT = 4000
_PROGRAM_EFFORT = 20


def best_pass(problem: PassProblem) -> list[PassShare] | None:
    """Build the few tilings with the best rough price, and keep the best by the closer one."""
    search = TilingSearch(problem)
    # The likelier winner goes first, as its price spares the others most of their search.
    for method in (strided, matmul) if problem.only_adds else (matmul, strided):
        method.add_tilings(search)
    segments.add_tilings(search)
    by_score = {candidate.score: candidate for candidate in search.ranked()}
    if not by_score:
        return None
    check_instructions(by_score[search.least].instructions)
    built, effort = [], 0
    for candidate in by_score.values():
        if effort > _MOST_EFFORT or candidate.score > search.least * _SHORTLIST_MARGIN:
            break
        built.append(candidate.build())
        programs = [job.program for share in built[-1] for job in share.jobs]
        effort += len(programs) + _PROGRAM_EFFORT * len(set(programs))
    return min(built, key=shares_score)
