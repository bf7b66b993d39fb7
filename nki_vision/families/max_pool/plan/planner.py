"""From a pooling problem to a launch: each core's groups, and the tensors that they move."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from math import prod
from typing import NamedTuple

import numpy as np

from nki_vision.families.max_pool import records
from nki_vision.families.max_pool.plan.groups import TilingWriter, peak_bytes
from nki_vision.families.max_pool.plan.passes import Kind, MaxMethod
from nki_vision.families.max_pool.plan.schedules import MaxPoolProblem, Schedule, schedules_for
from nki_vision.families.max_pool.plan.search import Timing
from nki_vision.families.max_pool.plan.stages import check_spans, stages_for
from nki_vision.families.max_pool.plan.sweeps import DType, FlatBuffer
from nki_vision.hardware import BFLOAT16, FLOAT32, INT32, MAX_KERNEL_INT, UINT8, Target, TensorSpec
from nki_vision.planning.cache import cached_plans
from nki_vision.planning.estimate import launch_us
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
_SURE_GAIN = 0.98  # A smaller gain is within the estimates' error, and not worth that memory.
# bfloat16 gradients are added in bfloat16 where each sum has few terms, and so few windows meet in
# all that it counts them exactly; and only in a tensor with enough outputs to gain by it.
_FEW_TERMS, _MOST_BFLOAT16_TERMS, _FEWEST_BFLOAT16_OUTPUTS = 3, 256, 2**14
# The estimate of memory is close, so a tiling that overflows is seldom made twice.
_SBUF_RETREAT = 0.85


class PoolCall(NamedTuple):
    """A pool of `view` with one window for each spatial axis, or its gradient."""

    windows: tuple[Window, ...]
    dtype: DType
    view: View
    target: Target
    assume_finite: bool

    @property
    def outputs(self) -> int:
        return self.view.outer * prod(window.out_len for window in self.windows) * self.view.inner

    @property
    def sum_dtype(self) -> DType:
        stages = [stage for window in self.windows for stage in stages_for(window, reduces=False)]
        spans = [(w.size - 1) * w.dilation + 1 for w in self.windows]
        terms = prod(
            min(w.out_len, ceil_div(span, w.stride)) for w, span in zip(self.windows, spans)
        )
        are_short = all(stage.is_paired or stage.terms <= _FEW_TERMS for stage in stages)
        is_safe = self.dtype == BFLOAT16 and are_short and terms <= _MOST_BFLOAT16_TERMS
        rounds_early = is_safe and self.outputs >= _FEWEST_BFLOAT16_OUTPUTS
        return self.dtype if terms == 1 or rounds_early else FLOAT32


@cached_plans
def plan_max_pool(kind: Kind, call: PoolCall) -> Plan:
    """RECORD and REPLAY go together, and only where `winner_bytes` is not 0."""
    windows, dtype, view, target, assume_finite = call
    for window in windows:
        check_spans(window)
    chip, searched = target.chip, Kind.RECORD if kind is Kind.REPLAY else kind
    while True:
        method = MaxMethod(searched, chip, dtype, call.sum_dtype, searched, assume_finite)
        schedules = schedules_for(MaxPoolProblem(method, view, windows, target.cores))
        if not schedules:
            sizes = tuple(window.size for window in windows)
            raise SizeLimitError(
                f"a window of {sizes} over {view.spatial} fits neither SBUF nor, in several "
                "passes, HBM; use a smaller window or less padding, or split the batch over "
                "several calls."
            )
        timings = [_timings(kind, schedule) for schedule in schedules]
        check_instructions(sum(timing.instructions for some in timings for timing in some))
        writer, shares = _shares(searched, schedules, target.cores)
        if all(peak_bytes(group) <= target.chip.sbuf_bytes for s in shares for _, group in s):
            break
        chip = replace(chip, sbuf_bytes=int(chip.sbuf_bytes * _SBUF_RETREAT))

    x = TensorSpec((view.outer * prod(view.spatial) * view.inner, 1), dtype)
    y = TensorSpec((call.outputs, 1), dtype)
    specs = {"x": x, "dx": x, "y": y, "dy": y, "index_y": y._replace(dtype=INT32)}
    if searched is Kind.RECORD:
        specs["winners"] = TensorSpec((writer.tensors["winners"].size, 1), UINT8)
        shares = [[entry for entry in share if entry[0] is kind] for share in shares]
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
            results=tuple(FlatBuffer(n, specs[n].size, specs[n].dtype.name) for n in results),
            shares=tuple(map(records.CoreShare, map(tuple, scratch), groups)),
            static=is_static(sum(_dma_runs(group) for some in groups for group in some)),
        ),
        strategy="+".join(dict.fromkeys(timing.job.method.name for timing in timings[0])),
        estimate_us=launch_us(sum(timing.ns for timing in some) for some in timings),
        unread=tuple(at for at, name in enumerate(inputs) if name not in set().union(*moved)),
    )


@lru_cache(maxsize=4096)
def winner_bytes(call: PoolCall) -> int:
    """The size of what RECORD saves for REPLAY, or 0 if a training step should not use them."""
    try:
        saving = [plan_max_pool(kind, call) for kind in (Kind.RECORD, Kind.REPLAY)]
        plain = [plan_max_pool(kind, call) for kind in (Kind.VALUES, Kind.GRADIENT)]
    except SizeLimitError:
        return 0
    _, winners = saving[0].outputs
    saving_us, plain_us = (sum(plan.estimate_us for plan in step) for step in (saving, plain))
    most = min(_MOST_WINNER_BYTES * call.outputs, MAX_KERNEL_INT)
    return winners.size if saving_us < _SURE_GAIN * plain_us and winners.size <= most else 0


def _shares(
    kind: Kind, schedules: Sequence[Schedule], cores: int
) -> tuple[TilingWriter, list[list[tuple[Kind, records.BlockGroup]]]]:
    """Each core's groups: those that pool by depth, and then those that scatter in reverse."""
    writer, written = TilingWriter(), []
    for first_core, schedule in enumerate(schedules):
        for depth, tiling in enumerate(schedule):
            winners = "winners" if kind is Kind.RECORD else f"winners{first_core}.{depth}"
            for written_kind, core, group in writer.groups(tiling, winners):
                turn = 2 * len(schedule) - depth if written_kind.scatters else depth
                written.append((turn, first_core + core, written_kind, group))
    written.sort(key=lambda entry: entry[0])
    return writer, [[(k, g) for _, at, k, g in written if at == core] for core in range(cores)]


def _dma_runs(group: records.BlockGroup) -> int:
    runs = group.width * sum(op.engine == "dma" for sweep in group.sweeps for op in sweep.ops)
    for transfer in chain(*(move.transfers for move in group.loads + group.stores)):
        elements = transfer.partitions * prod(count for _, count in transfer.hbm_pattern)
        runs += elements // run_length(transfer.hbm_pattern, transfer.sbuf_pattern)
    return runs * (group.end_row - group.first_row)


def _timings(kind: Kind, schedule: Schedule) -> list[Timing]:
    """The passes of one launch. RECORD's and REPLAY's are each a part of their schedule."""
    timings = [timing for tiling in schedule for timing in tiling.timings]
    if kind in (Kind.RECORD, Kind.REPLAY):
        return [timing for timing in timings if timing.job.method.kind is kind]
    return timings
