"""Choosing how to run a resize: by its period, in one pass, or an axis at a time."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from math import inf, prod

from nki_vision.families.resize.plan.assemble import assemble
from nki_vision.families.resize.plan.jobs import PassShare, PlannedJob
from nki_vision.families.resize.plan.modes import BoxRule, Nearest
from nki_vision.families.resize.plan.passes import best_pass
from nki_vision.families.resize.plan.periodic.sections import periodic_pass
from nki_vision.families.resize.plan.problem import Dtype, PassProblem, ResizeRequest
from nki_vision.families.resize.plan.search import allowance
from nki_vision.families.resize.plan.taps.cuts import places
from nki_vision.hardware import BFLOAT16, FLOAT16, FLOAT32, UINT8, Target
from nki_vision.planning.cache import cached_plans
from nki_vision.planning.estimate import launch_us
from nki_vision.planning.limits import SizeLimitError, check_instructions
from nki_vision.planning.patterns import ceil_div
from nki_vision.planning.plan import Plan
from nki_vision.planning.search import Search
from nki_vision.planning.transfers import is_static

# A whole axis's table at these limits takes about 10 s and 2 GiB to plan.
MAX_AXIS = 1 << 25
MAX_TAPS = 1 << 26
# Beside a periodic plan, whole tables are tried on this many taps for each floor by which it misses
# the floor, which is all that they could win; or, for a huge tensor, on one tap for each so many
# bytes, as only many rows or channels come to that.
_TAPS_FOR_A_FLOOR, _BYTES_FOR_A_TAP = 1 << 18, 256

# Under these sizes 16-bit arithmetic saves no time, so the result may as well be precise.
_FEWEST_ELEMENTS_FOR_16_BITS = 1 << 17
_FEWEST_OUTPUTS_FOR_16_BITS = 256
_SMALLEST_FLOAT16_WEIGHT = 2**-11  # the weights beside it would be subnormal
# Passes through scratch take at least this many times as long as their bytes alone.
_PASSES_OVER_BYTES = 1.2
_WIDEST_SUM = 512  # a longer one is split, so that its parts can fill more partitions
_TABLE_RUNS = 4 * 128  # a job may load a piece of each table, in a run for each partition

Schedule = list[list[PassShare]]  # for each core, its share of each pass


@cached_plans
def plan_resize(request: ResizeRequest, target: Target) -> Plan:
    problem, cores = _fastest(_without_tables(request, target), request)
    costs = [job.program.cost for shares in cores for share in shares for job in share.jobs]
    check_instructions(sum(cost.instructions for cost in costs))
    if not is_static(sum(cost.runs + _TABLE_RUNS for cost in costs)):
        problem, cores = _fastest(replace(_without_tables(request, target), static=False), request)
    return assemble(problem, cores, target)


def _without_tables(request: ResizeRequest, target: Target) -> PassProblem:
    view, rules, dtype, backward, guarded = request
    return PassProblem(
        view.outer,
        (),
        view.inner,
        src_dtype=dtype,
        dst_dtype=dtype,
        operand_dtype=FLOAT32,
        keeps_bits=dtype != UINT8 and isinstance(rules[0], Nearest),
        averages=isinstance(rules[0], BoxRule),
        backward=backward,
        guarded=guarded and dtype != UINT8,
        chip=target.chip,
        cores=target.cores,
        static=True,
    )


def _fastest(bare: PassProblem, request: ResizeRequest) -> tuple[PassProblem, Schedule]:
    """A way is searched only if those before it leave enough to gain."""
    search = Search[tuple[PassProblem, Schedule]](allowance(bare))
    target, least_us = Target(bare.chip, bare.cores), inf

    def offer(problem: PassProblem, cores: Schedule) -> float:
        ns = max(sum(share.estimate_ns for share in own) for own in cores)
        instructions = sum(share.instructions for own in cores for share in own)
        search.offer(ns, instructions, lambda: (problem, cores))
        return launch_us([ns])

    too_long = _too_long(request)
    wants_tables = too_long is None
    if periodic := periodic_pass(bare, request.rules):
        problem = periodic.shares[0].problem
        latency_us = offer(problem, [[share] for share in periodic.shares])
        excess = latency_us / target.floor_us(problem.nbytes) - 1
        affordable = excess * max(_TAPS_FOR_A_FLOOR, problem.nbytes / _BYTES_FOR_A_TAP)
        if periodic.binds or max(rule.out_len * rule.width for rule in request.rules) > affordable:
            wants_tables = False
    if wants_tables:
        problem = _with_tables(bare, request)
        steps = _axis_by_axis(problem)
        passes_us = _PASSES_OVER_BYTES * target.floor_us(sum(step.nbytes for step in steps))
        try:
            if shares := best_pass(problem):
                least_us = offer(problem, [[share] for share in shares])
            if not shares or (len(steps) > 1 and least_us > passes_us):
                for cores in _in_passes(problem):
                    offer(problem, cores)
        except SizeLimitError as error:
            too_long = error
    if best := search.best():
        return best.build()
    raise too_long or AssertionError(f"no method fits {request}")


def _too_long(request: ResizeRequest) -> SizeLimitError | None:
    for rule in request.rules:
        if max(rule.in_len, rule.out_len) > MAX_AXIS or rule.out_len * rule.width > MAX_TAPS:
            return SizeLimitError(
                f"an axis of {rule.in_len:,} inputs and {rule.out_len:,} outputs of about "
                f"{rule.width:,} taps each is past the limit of {MAX_AXIS:,} positions and "
                f"{MAX_TAPS:,} taps; cut the axis into pieces, or use a smaller size or window."
            )
    return None


def _with_tables(bare: PassProblem, request: ResizeRequest) -> PassProblem:
    """Unchanged axes at either end join the outer or the inner axis."""
    built = {}
    for rule in set(request.rules):
        taps = rule.taps() if bare.guarded else replace(rule.taps(), contrary=None)
        built[rule] = taps.transposed() if bare.backward else taps
    tables, outer, inner = [built[rule] for rule in request.rules], bare.outer, bare.inner
    while tables and tables[-1].is_identity:
        inner *= tables.pop().in_len
    while tables and tables[0].is_identity:
        outer *= tables.pop(0).in_len
    problem = replace(bare, outer=outer, tables=tuple(tables), inner=inner)
    return replace(problem, operand_dtype=_operand_dtype(problem))


def _operand_dtype(problem: PassProblem) -> Dtype:
    """Matmuls in 16 bits are four times as fast. uint8 is exact in float16."""
    if (
        problem.src_dtype == FLOAT32
        or problem.dst_size < _FEWEST_OUTPUTS_FOR_16_BITS
        or problem.src_size + problem.dst_size < _FEWEST_ELEMENTS_FOR_16_BITS
    ):
        return FLOAT32
    return _narrowest_operand(problem)


def _narrowest_operand(problem: PassProblem) -> Dtype:
    if problem.src_dtype in (BFLOAT16, FLOAT32):
        return problem.src_dtype
    weight = prod(min(float(abs(taps.weights).max()), 1) for taps in problem.tables)
    return FLOAT16 if weight >= _SMALLEST_FLOAT16_WEIGHT else FLOAT32


def _in_passes(problem: PassProblem) -> Iterator[Schedule]:
    cores: Schedule = [[] for _ in range(problem.cores)]
    for own, (part, src_base, dst_base) in zip(cores, _parts(problem)):
        # There may be only one, if a part reads just the rows that it copies.
        if not (steps := _axis_by_axis(part)):
            return
        for step in steps:
            if not (found := best_pass(step)):
                return
            src, dst = src_base if step is steps[0] else 0, dst_base if step is steps[-1] else 0
            jobs = [PlannedJob(program, src + a, dst + b) for program, a, b in found[0].jobs]
            own.append(replace(found[0], jobs=jobs))
    yield cores


def _parts(problem: PassProblem) -> Iterator[tuple[PassProblem, int, int]]:
    """Scratch is private, so each core takes a part of the outermost axis, at two offsets."""
    axis = problem.axes([problem.outer])[0 if problem.outer > 1 else 1]
    alone = replace(problem, cores=1)
    cut = axis.cut(ceil_div(axis.out_len, problem.cores), even=1 if axis.taps else 0)
    for src, dst, (kind,) in places([cut]):
        if axis.taps:
            yield replace(alone, tables=(cut.table(kind), *problem.tables[1:])), src, dst
        else:
            yield replace(alone, outer=cut.lengths[kind][1]), src, dst


def _axis_by_axis(problem: PassProblem) -> list[PassProblem]:
    """One pass for each axis, those that shrink first, with scratch in HBM between them."""
    lengths = [taps.in_len for taps in problem.tables]
    changed = [at for at in reversed(range(len(lengths))) if not problem.tables[at].is_identity]
    changed.sort(key=lambda at: problem.tables[at].out_len / problem.tables[at].in_len)
    steps = []
    for at, table in problem.in_range({at: problem.tables[at] for at in changed}).items():
        outer, inner = problem.outer * prod(lengths[:at]), prod(lengths[at + 1 :]) * problem.inner
        # A job holds four float32 tiles of a sum's terms, for up to 32 inner elements.
        widest = max(min(problem.job_bytes // (16 * min(inner, 32)), _WIDEST_SUM), 2)
        if problem.takes_means and problem.guarded and table.out_len == 1 and inner >= 32:
            widest *= 8  # A whole sum has no zeros, and so needs no guard.
        for taps in table.narrowed(widest, problem.takes_means):
            steps.append(replace(problem, outer=outer, tables=(taps,), inner=inner))
        lengths[at] = table.out_len
    # Scratch is as narrow as what lies between axes on chip, unless it holds parts of a sum.
    operand = problem.middle_dtype if len(steps) == len(changed) else FLOAT32
    scratch = problem.src_dtype if all(taps.is_copy for taps in problem.tables) else operand
    dtypes = pairwise([problem.src_dtype, *[scratch] * (len(steps) - 1), problem.dst_dtype])
    steps = [
        replace(step, src_dtype=src, dst_dtype=dst, operand_dtype=operand)
        for step, (src, dst) in zip(steps, dtypes)
    ]
    # The first pass, which is the largest if any shrinks, need not widen its input.
    if steps and (problem.averages or problem.operand_dtype != FLOAT32):
        steps[0] = replace(steps[0], operand_dtype=_narrowest_operand(steps[0]))
    return steps
