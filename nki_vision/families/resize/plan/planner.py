"""Choosing how to run a resize: in one pass, or an axis at a time."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from nki_vision.cost import LAUNCH_NS
from nki_vision.families.resize.plan.assemble import assemble
from nki_vision.families.resize.plan.jobs import Job
from nki_vision.families.resize.plan.modes import Box, Nearest, Rule
from nki_vision.families.resize.plan.passes import Share, best_pass
from nki_vision.families.resize.plan.periodic.planner import periodic_or
from nki_vision.families.resize.plan.problem import Dtype, Problem
from nki_vision.hardware import BFLOAT16, FLOAT16, FLOAT32, UINT8, Target
from nki_vision.planning.cache import cached_plans
from nki_vision.planning.limits import SizeLimitError, check_instructions
from nki_vision.planning.patterns import ceil_div
from nki_vision.planning.plan import Plan, View
from nki_vision.planning.transfers import is_static

# A whole axis's table at these limits takes about 10 s and 2 GiB to plan.
MAX_AXIS = 1 << 25
MAX_TAPS = 1 << 26

# Under these sizes 16-bit arithmetic saves no time, or the largest result, which the tolerance is
# relative to, may be small by chance.
_FEWEST_ELEMENTS_FOR_16_BITS = 1 << 17
_FEWEST_OUTPUTS_FOR_16_BITS = 256
_SMALLEST_FLOAT16_WEIGHT = 2**-11  # the weights beside it would be subnormal
# Passes through scratch take at least this many times as long as their bytes alone.
_PASSES_OVER_BYTES = 1.2
_WIDEST_SUM = 512  # a longer one is split, so that its parts can fill more partitions
_TABLE_RUNS = 128  # a job may load a piece of each table, in a run for each partition


class Request(NamedTuple):
    """`view` is the forward operator's input, whose `outer` holds `items` items of a batch."""

    view: View
    items: int
    rules: tuple[Rule, ...]
    dtype: Dtype
    backward: bool


@cached_plans
def plan_resize(request: Request, target: Target) -> Plan:
    return periodic_or(_plan_whole_axes, request, target)


def _plan_whole_axes(request: Request, target: Target) -> Plan:
    problem = _problem(request, target)
    cores = _fastest(problem, target)
    jobs = [job for shares in cores for share in shares for job in share.jobs]
    check_instructions(sum(job.program.cost.instructions for job in jobs))
    if not is_static(sum(job.program.cost.runs + 2 * _TABLE_RUNS for job in jobs)):
        problem = replace(problem, static=False)
        cores = _fastest(problem, target)
    return assemble(problem, cores, target, _latency_us(cores))


def _problem(request: Request, target: Target) -> Problem:
    """Unchanged axes at either end join the planes or the inner axis."""
    view, items, rules, dtype, backward = request
    for rule in rules:
        if max(rule.in_len, rule.out_len) > MAX_AXIS or rule.out_len * rule.width > MAX_TAPS:
            raise SizeLimitError(
                f"an axis of {rule.in_len:,} inputs and {rule.out_len:,} outputs of about "
                f"{rule.width:,} taps each is past the limit of {MAX_AXIS:,} positions and "
                f"{MAX_TAPS:,} taps; cut the axis into pieces, or use a smaller size or window."
            )
    built = {rule: rule.taps().transposed() if backward else rule.taps() for rule in set(rules)}
    tables, planes, inner = [built[rule] for rule in rules], view.outer // items, view.inner
    while tables and tables[-1].is_identity:
        inner *= tables.pop().in_len
    while tables and tables[0].is_identity:
        planes *= tables.pop(0).in_len
    problem = Problem(
        items,
        planes,
        tuple(tables),
        inner,
        src_dtype=dtype,
        dst_dtype=dtype,
        operand_dtype=FLOAT32,
        # Nearest must keep every bit, and keep a non-finite value to itself; uint8 has none.
        may_mix=dtype == UINT8 or not isinstance(rules[0], Nearest),
        averages=isinstance(rules[0], Box),
        chip=target.chip,
        cores=target.cores,
    )
    return replace(problem, operand_dtype=_operand_dtype(problem))


def _operand_dtype(problem: Problem) -> Dtype:
    """Matmuls in 16 bits are four times as fast. uint8 is exact in float16."""
    if (
        problem.src_dtype == FLOAT32
        or problem.dst_size < _FEWEST_OUTPUTS_FOR_16_BITS
        or problem.src_size + problem.dst_size < _FEWEST_ELEMENTS_FOR_16_BITS
    ):
        return FLOAT32
    if problem.src_dtype == BFLOAT16:
        return BFLOAT16
    weight = prod(min(float(abs(taps.weights).max()), 1) for taps in problem.tables)
    return FLOAT16 if weight >= _SMALLEST_FLOAT16_WEIGHT else FLOAT32


def _fastest(problem: Problem, target: Target) -> list[list[Share]]:
    """For each core, its share of each pass."""
    options = [[[share] for share in single]] if (single := best_pass(problem)) else []
    steps = _axis_by_axis(problem)
    nbytes = sum(
        e.src_size * e.src_dtype.itemsize + e.dst_size * e.dst_dtype.itemsize for e in steps
    )
    if not options or (
        len(steps) > 1 and _latency_us(options[0]) > _PASSES_OVER_BYTES * target.floor_us(nbytes)
    ):
        options += _in_passes(problem)
    return min(options, key=_latency_us)


def _latency_us(cores: list[list[Share]]) -> float:
    return (LAUNCH_NS + max(sum(share.estimate_ns for share in own) for own in cores)) / 1000


def _in_passes(problem: Problem) -> Iterator[list[list[Share]]]:
    cores: list[list[Share]] = [[] for _ in range(problem.cores)]
    for own, (part, src_base, dst_base) in zip(cores, _parts(problem)):
        # There may be only one, if a part reads just the rows that it copies.
        if not (steps := _axis_by_axis(part)):
            return
        for step in steps:
            if not (found := best_pass(step)):
                return
            src, dst = src_base * (step is steps[0]), dst_base * (step is steps[-1])
            jobs = [Job(program, src + a, dst + b) for program, a, b in found[0].jobs]
            own.append(replace(found[0], jobs=jobs))
    yield cores


def _parts(problem: Problem) -> Iterator[tuple[Problem, int, int]]:
    """Scratch is private, so each core takes a part of the outermost axis, at two offsets."""
    at = 0 if problem.items > 1 else 1 if problem.planes > 1 else 2
    axis, alone = problem.axes([problem.items, problem.planes])[at], replace(problem, cores=1)
    cut = axis.cut(ceil_div(axis.out_len, problem.cores), even=int(axis.taps is not None))
    for src, dst, kind in zip(*(each.tolist() for each in cut.locate(np.arange(cut.blocks)))):
        if axis.taps:
            yield replace(alone, tables=(cut.table(kind), *problem.tables[1:])), src, dst
        else:
            yield replace(alone, **{("items", "planes")[at]: cut.lengths[kind][1]}), src, dst


def _axis_by_axis(problem: Problem) -> list[Problem]:
    """One pass for each axis, those that shrink first, with scratch in HBM between them."""
    lengths = [taps.in_len for taps in problem.tables]
    changed = [at for at in reversed(range(len(lengths))) if not problem.tables[at].is_identity]
    changed.sort(key=lambda at: problem.tables[at].out_len / problem.tables[at].in_len)
    steps = []
    for at in changed:
        planes, inner = problem.planes * prod(lengths[:at]), prod(lengths[at + 1 :]) * problem.inner
        # A job holds four float32 tiles of a sum's terms, for up to 32 inner elements.
        widest = max(min(problem.job_bytes // (16 * min(inner, 32)), _WIDEST_SUM), 2)
        for taps in problem.tables[at].narrowed(widest):
            steps.append(replace(problem, planes=planes, tables=(taps,), inner=inner))
        lengths[at] = problem.tables[at].out_len
    # Scratch is as narrow as what lies between axes on chip, unless it holds parts of a sum.
    operand = problem.operand_dtype if len(steps) == len(changed) else FLOAT32
    scratch = problem.src_dtype if all(taps.is_copy for taps in problem.tables) else operand
    dtypes = pairwise([problem.src_dtype, *[scratch] * (len(steps) - 1), problem.dst_dtype])
    steps = [
        replace(step, src_dtype=src, dst_dtype=dst, operand_dtype=operand)
        for step, (src, dst) in zip(steps, dtypes)
    ]
    if steps and _is_mean_of_16_bits(steps[0]):
        steps[0] = replace(steps[0], operand_dtype=problem.src_dtype)
    return steps


def _is_mean_of_16_bits(step: Problem) -> bool:
    """Such a pass need not widen its input: an output's one weight may round, but not its sum."""
    (taps,) = step.tables
    if step.src_dtype not in (BFLOAT16, FLOAT16) or not step.averages:
        return False
    weight = abs(taps.weights[taps.count > 0, :1])
    is_even = (taps.weights == taps.weights[:, :1]) | (taps.weights == 0)
    return bool(is_even.all()) and (
        step.src_dtype == BFLOAT16 or weight.min(initial=1) >= _SMALLEST_FLOAT16_WEIGHT
    )
