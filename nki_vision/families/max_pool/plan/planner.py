"""From a pooling problem to a launch: each core's groups, and the tensors that they move."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from nki_vision.cost import LAUNCH_NS
from nki_vision.families.max_pool import records
from nki_vision.families.max_pool.plan.groups import GroupWriter, peak_bytes
from nki_vision.families.max_pool.plan.passes import Kind, MaxMethod
from nki_vision.families.max_pool.plan.schedules import MaxPoolProblem, Schedule, schedules_for
from nki_vision.families.max_pool.plan.search import Timing
from nki_vision.families.max_pool.plan.stages import check_spans, stages_for
from nki_vision.hardware import BFLOAT16, FLOAT32, INT32, MAX_KERNEL_INT, UINT8, Target, TensorSpec
from nki_vision.planning.cache import cached_plans
from nki_vision.planning.limits import SizeLimitError, check_instructions
from nki_vision.planning.patterns import ceil_div
from nki_vision.planning.plan import Plan, View
from nki_vision.planning.transfers import is_static, run_length
from nki_vision.planning.window import Window

# Each kind's kernel, and the names of its inputs and its results.
_KERNELS = {
    Kind.VALUES: ("max_pool", ("x",), ("y",)),
    Kind.INDICES: ("max_pool_with_indices", ("x",), ("y", "index_y")),
    Kind.GRADIENT: ("max_pool_backward", ("x", "dy"), ("dx",)),
    Kind.RECORD: ("max_pool_with_winners", ("x",), ("y", "winners")),
    Kind.REPLAY: ("max_pool_replay", ("winners", "dy"), ("dx",)),
}
_MOST_WINNER_BYTES = 8  # for each output, as PyTorch's indices take
_SURE_GAIN = 0.97  # A smaller gain is within the estimates' error, and not worth that memory.
# bfloat16 gradients are added in bfloat16 where each sum has few terms, and so few windows meet in
# all that it counts them exactly; and only in a tensor with enough outputs to gain by it.
_FEW_TERMS, _MOST_BFLOAT16_TERMS, _FEWEST_BFLOAT16_OUTPUTS = 3, 256, 2**14
# The estimate of memory is close, so a tiling that overflows is seldom made twice.
_SBUF_RETREAT = 0.85


@cached_plans
def plan_max_pool(
    kind: Kind,
    windows: tuple[Window, ...],
    dtype: np.dtype[Any],
    view: View,
    target: Target,
    assume_finite: bool,
) -> Plan:
    """The launch that pools `view` with one window for each spatial axis, or its gradient.

    RECORD and REPLAY go together, and only where `winner_bytes` is not 0.
    """
    for window in windows:
        check_spans(window)
    chip, searched = target.chip, Kind.RECORD if kind is Kind.REPLAY else kind
    sum_dtype = _sum_dtype(windows, dtype, view)
    while True:
        method = MaxMethod(searched, chip, dtype, sum_dtype, searched, assume_finite)
        schedules = schedules_for(MaxPoolProblem(method, view, windows, target.cores))
        if not schedules:
            sizes = tuple(window.size for window in windows)
            raise SizeLimitError(
                f"a window of {sizes} over {view.spatial} fits neither SBUF nor, in several "
                "passes, HBM; use a smaller window or less padding, or split the batch over "
                "several calls."
            )
        timings = [_timings(kind, schedule) for schedule in schedules]
        check_instructions(sum(each.instructions for some in timings for each in some))
        writer, shares = _shares(searched, schedules, target.cores)
        if all(peak_bytes(group) <= target.chip.sbuf_bytes for s in shares for _, group in s):
            break
        chip = replace(chip, sbuf_bytes=int(chip.sbuf_bytes * _SBUF_RETREAT))

    x = TensorSpec((view.outer * prod(view.spatial) * view.inner, 1), dtype)
    y = TensorSpec((_outputs(windows, view), 1), dtype)
    specs = {"x": x, "dx": x, "y": y, "dy": y, "index_y": y._replace(dtype=INT32)}
    if searched is Kind.RECORD:
        specs["winners"] = TensorSpec((writer.tensors["winners"].size, 1), UINT8)
        shares = [[each for each in share if each[0] is kind] for share in shares]
    groups = [tuple(group for _, group in share) for share in shares]
    moved = [{move.tensor for g in some for move in g.loads + g.stores} for some in groups]
    scratch = [[writer.tensors[n] for n in sorted(names - {*specs, "origins"})] for names in moved]
    kernel, inputs, results = _KERNELS[kind]
    origins = np.array(writer.origins, INT32).reshape(-1, 1) if writer.origins else None
    return Plan(
        kernel=f"max_pool.kernel.{kernel}",
        target=target,
        inputs=tuple(specs[name] for name in inputs),
        outputs=tuple(specs[name] for name in results),
        tables=(origins,) if kind is Kind.INDICES else (),
        program=records.MaxPoolProgram(
            results=tuple(
                records.FlatBuffer(n, specs[n].size, specs[n].dtype.name) for n in results
            ),
            shares=tuple(map(records.CoreShare, map(tuple, scratch), groups)),
            static=is_static(sum(_dma_runs(group) for some in groups for group in some)),
        ),
        strategy="+".join(dict.fromkeys(each.job.method.name for each in timings[0])),
        estimate_us=(LAUNCH_NS + max(sum(each.ns for each in some) for some in timings)) / 1000,
        unread=tuple(at for at, name in enumerate(inputs) if name not in set().union(*moved)),
    )


@lru_cache(maxsize=4096)
def winner_bytes(
    windows: tuple[Window, ...],
    dtype: np.dtype[Any],
    view: View,
    target: Target,
    assume_finite: bool,
) -> int:
    """The size of what RECORD saves for REPLAY, or 0 if a training step should not use them."""
    try:
        plans = {
            kind: plan_max_pool(kind, windows, dtype, view, target, assume_finite)
            for kind in (Kind.RECORD, Kind.REPLAY, Kind.VALUES, Kind.GRADIENT)
        }
    except SizeLimitError:
        return 0
    _, winners = plans[Kind.RECORD].outputs
    saving_us = plans[Kind.RECORD].estimate_us + plans[Kind.REPLAY].estimate_us
    plain_us = plans[Kind.VALUES].estimate_us + plans[Kind.GRADIENT].estimate_us
    most = min(_MOST_WINNER_BYTES * _outputs(windows, view), MAX_KERNEL_INT)
    return winners.size if saving_us < _SURE_GAIN * plain_us and winners.size <= most else 0


def _shares(
    kind: Kind, schedules: Sequence[Schedule], cores: int
) -> tuple[GroupWriter, list[list[tuple[Kind, records.BlockGroup]]]]:
    """Each core's groups: those that pool by depth, and then those that scatter in reverse."""
    writer, written = GroupWriter(), []
    for first_core, schedule in enumerate(schedules):
        for depth, tiling in enumerate(schedule):
            winners = "winners" if kind is Kind.RECORD else f"winners{first_core}.{depth}"
            for each, core, group in writer.groups(tiling, winners):
                turn = 2 * len(schedule) - depth if each.scatters else depth
                written.append((turn, first_core + core, each, group))
    written.sort(key=lambda entry: entry[0])
    return writer, [[(k, g) for _, at, k, g in written if at == core] for core in range(cores)]


def _dma_runs(group: records.BlockGroup) -> int:
    runs = 0
    for each in (each for move in group.loads + group.stores for each in move.transfers):
        elements = each.partitions * prod(count for _, count in each.hbm_pattern)
        runs += elements // run_length(each.hbm_pattern, each.sbuf_pattern)
    return runs * (group.end_row - group.first_row)


def _outputs(windows: Sequence[Window], view: View) -> int:
    return view.outer * prod(window.out_len for window in windows) * view.inner


def _sum_dtype(windows: Sequence[Window], dtype: np.dtype[Any], view: View) -> np.dtype[Any]:
    terms = prod(min(w.out_len, ceil_div((w.size - 1) * w.dilation + 1, w.stride)) for w in windows)
    is_large = _outputs(windows, view) >= _FEWEST_BFLOAT16_OUTPUTS
    stages = [stage for window in windows for stage in stages_for(window, reduces=False)]
    are_short = all(stage.is_paired or stage.terms <= _FEW_TERMS for stage in stages)
    rounds_early = dtype == BFLOAT16 and terms <= _MOST_BFLOAT16_TERMS and are_short and is_large
    return dtype if terms == 1 or rounds_early else FLOAT32


def _timings(kind: Kind, schedule: Schedule) -> list[Timing]:
    """The passes of one launch. RECORD's and REPLAY's are each a part of their schedule."""
    timings = [timing for tiling in schedule for timing in tiling.timings]
    if kind in (Kind.RECORD, Kind.REPLAY):
        return [each for each in timings if each.job.method.kind is kind]
    return timings
