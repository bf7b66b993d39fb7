"""Choosing how to run a resize: in one pass or an axis at a time, and with which strategy."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np

from nki_vision.hardware import FLOAT32, LAUNCH_NS, UINT8, Target
from nki_vision.plan.common.cache import cached_plans
from nki_vision.plan.common.limits import SizeLimitError, check_instructions
from nki_vision.plan.common.plan import Plan, View
from nki_vision.plan.resize import gather
from nki_vision.plan.resize.assemble import Leg, assemble
from nki_vision.plan.resize.estimate import score
from nki_vision.plan.resize.matmul import folded
from nki_vision.plan.resize.matmul import tilings as matmul
from nki_vision.plan.resize.modes import Nearest, Rule
from nki_vision.plan.resize.periodic.planner import periodic_or
from nki_vision.plan.resize.problem import Problem
from nki_vision.plan.resize.sections import Pass
from nki_vision.plan.resize.strided import tilings as strided
from nki_vision.plan.resize.taps.table import Taps

MAX_AXIS = 1 << 25
MAX_TAPS = 1 << 26

# Building stops by a count of its work, not by the clock, so that every host gets the same plan.
_MOST_EFFORT = 6000
_PROGRAM_EFFORT = 60
_SHORTLIST_MARGIN = 1.25
_GOOD_ENOUGH = 1.7  # times the floor; passes through scratch move more than that


class Request(NamedTuple):
    """`view` is the forward operator's input, whose `outer` holds `items` items of a batch."""

    view: View
    items: int
    rules: tuple[Rule, ...]
    dtype: np.dtype[Any]
    backward: bool


def _check_axis(rule: Rule) -> None:
    if max(rule.in_len, rule.out_len) > MAX_AXIS or rule.out_len * rule.width > MAX_TAPS:
        raise SizeLimitError(
            f"an axis of {rule.in_len:,} inputs and {rule.out_len:,} outputs of about "
            f"{rule.width:,} taps each is past the limit of {MAX_AXIS:,} positions and "
            f"{MAX_TAPS:,} taps; cut the axis into pieces, or use a smaller size or window."
        )


def _problem(items: int, planes: int, tables: Sequence[Taps], inner: int, **rest: Any) -> Problem:
    """Unchanged axes at either end join the planes or the inner axis."""
    tables = list(tables)
    while tables and tables[-1].is_identity:
        inner *= tables.pop().in_len
    while tables and tables[0].is_identity:
        planes *= tables.pop(0).in_len
    return Problem(items, planes, tuple(tables), inner, **rest)


def _best_pass(problem: Problem) -> Pass | None:
    """Build the few candidates with the best rough price, and keep the best by the closer one."""
    found = gather.candidates(problem) + matmul.candidates(problem) + folded.candidates(problem)
    found += strided.candidates(problem, min((each.score for each in found), default=inf))
    found.sort(key=lambda each: each.score)
    if not found:
        return None
    check_instructions(found[0].instructions)
    shortlist = {
        each.score: each for each in found if each.score <= found[0].score * _SHORTLIST_MARGIN
    }
    built, effort = [], 0.0
    for each in shortlist.values():
        jobs = each.build()
        built.append(Pass(problem, jobs, each.taps_dtype))
        programs = {job.program for job in jobs}
        effort += 2 * len(jobs) + sum(_PROGRAM_EFFORT + each.cost.instructions for each in programs)
        if effort > _MOST_EFFORT:
            break
    return min(built, key=lambda each: score(each.estimate_ns, each.instructions))


def _axis_by_axis(problem: Problem) -> list[Pass] | None:
    """One pass for each axis, those that shrink first, with scratch in HBM between them."""
    lengths = [taps.in_len for taps in problem.tables]
    changed = [at for at in reversed(range(len(lengths))) if not problem.tables[at].is_identity]
    changed.sort(key=lambda at: problem.tables[at].out_len / problem.tables[at].in_len)
    copies = all(taps.is_copy for taps in problem.tables)
    scratch = problem.src_dtype if copies else FLOAT32
    problems = []
    for at in changed:
        inner = prod(lengths[at + 1 :]) * problem.inner
        widest = max(min(problem.job_bytes // (16 * min(inner, 32)), 512), 2)
        for taps in problem.tables[at].narrowed(widest):
            planes = problem.planes * prod(lengths[:at])
            problems.append(
                replace(
                    problem,
                    planes=planes,
                    tables=(taps,),
                    inner=inner,
                    src_dtype=scratch,
                    dst_dtype=scratch,
                    may_mix=problem.may_mix and not copies,
                )
            )
        lengths[at] = problem.tables[at].out_len
    if len(problems) < 2:
        return None
    problems[0] = replace(problems[0], src_dtype=problem.src_dtype)
    problems[-1] = replace(problems[-1], dst_dtype=problem.dst_dtype)
    passes = [_best_pass(each) for each in problems]
    return [each for each in passes if each] if all(passes) else None


def _shares(problem: Problem) -> list[Problem]:
    """A part of the batch, or else of the planes, for each core: their scratch is private."""
    alone = replace(problem, cores=1)
    if problem.cores == 1 or problem.outer == 1:
        return [alone]
    if problem.items > 1:
        return [replace(alone, items=(problem.items + extra) // 2) for extra in (1, 0)]
    return [replace(alone, planes=(problem.planes + extra) // 2) for extra in (1, 0)]


def _legs_ns(cores: list[list[Leg]]) -> float:
    return max(sum(leg.step.estimate_ns for leg in legs) for legs in cores)


def _in_passes(problem: Problem) -> list[list[Leg]] | None:
    cores: list[list[Leg]] = [[] for _ in range(problem.cores)]
    src_base = dst_base = 0
    for core, share in enumerate(_shares(problem)):
        passes = _axis_by_axis(share)
        if passes is None:
            return None
        cores[core] = [
            Leg(each, 0, src_base * (each is passes[0]), dst_base * (each is passes[-1]))
            for each in passes
        ]
        src_base, dst_base = share.src_size, share.dst_size
    return cores


@cached_plans
def plan_resize(request: Request, target: Target) -> Plan:
    return periodic_or(_plan_whole_axes, request, target)


def _plan_whole_axes(request: Request, target: Target) -> Plan:
    view, rules = request.view, request.rules
    for rule in rules:
        _check_axis(rule)
    built = {
        rule: rule.taps().transposed() if request.backward else rule.taps() for rule in set(rules)
    }
    problem = _problem(
        request.items,
        view.outer // request.items,
        [built[rule] for rule in rules],
        view.inner,
        src_dtype=request.dtype,
        dst_dtype=request.dtype,
        # Nearest must keep every bit, and keep a non-finite value to itself; uint8 has none.
        may_mix=request.dtype == UINT8 or not isinstance(rules[0], Nearest),
        chip=target.chip,
        cores=target.cores,
    )
    options = []
    if single := _best_pass(problem):
        options.append([[Leg(single, core, 0, 0)] for core in range(target.cores)])
    nbytes = (problem.src_size + problem.dst_size) * request.dtype.itemsize
    floor_ns = 1000 * target.floor_us(nbytes)
    if (not single or LAUNCH_NS + single.estimate_ns > _GOOD_ENOUGH * floor_ns) and (
        several := _in_passes(problem)
    ):
        options.append(several)
    best = min(options, key=_legs_ns)
    return assemble(problem, best, target, (LAUNCH_NS + _legs_ns(best)) / 1000)
