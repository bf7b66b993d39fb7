"""From a pooling problem to a launch: each core's groups, and the tensors that they move."""

from dataclasses import replace
from functools import lru_cache
from itertools import chain
from math import prod
from typing import NamedTuple

import numpy as np

from nki_vision.families.max_pool import records
from nki_vision.families.max_pool.plan.cuts import PassDim
from nki_vision.families.max_pool.plan.groups import LaunchMemory, groups_of
from nki_vision.families.max_pool.plan.passes import DType, Kind, MaxPass, SourceOf
from nki_vision.families.max_pool.plan.schedules import schedules_for
from nki_vision.families.max_pool.plan.stages import MaxStage, check_spans, stages_for
from nki_vision.hardware import BFLOAT16, FLOAT32, INT32, MAX_KERNEL_INT, UINT8, Target, TensorSpec
from nki_vision.planning.cache import cached_plans
from nki_vision.planning.estimate import launch_us
from nki_vision.planning.limits import SizeLimitError, check_instructions
from nki_vision.planning.patterns import ceil_div, packed_strides
from nki_vision.planning.plan import Plan, View
from nki_vision.planning.transfers import is_static, run_length
from nki_vision.planning.window import Window

_MOST_WINNER_BYTES = 8  # for each output, as PyTorch's indices take
_SURE_GAIN = 0.98  # A smaller gain is within the estimates' error, and not worth that memory.
# bfloat16 gradients are added in bfloat16 where each sum has few terms, and so few windows meet in
# all that it counts them exactly; and only in a tensor with enough outputs to gain by it.
_FEW_TERMS, _MOST_BFLOAT16_TERMS, _FEWEST_BFLOAT16_OUTPUTS = 3, 256, 2**14
# The estimate of memory is close, so a tiling that overflows is seldom made twice.
_SBUF_RETREAT = 0.85


class PoolCall(NamedTuple):
    """A pool of `view` with one window for each spatial axis, or its gradient.

    With `source_of`, an index is that function of the winner's flat position. It must be a sum of
    one term for each axis, which is 0 at the axis's start.
    """

    windows: tuple[Window, ...]
    dtype: DType
    view: View
    target: Target
    assume_finite: bool
    source_of: SourceOf | None = None

    @property
    def outputs(self) -> int:
        return self.view.outer * prod(window.out_len for window in self.windows) * self.view.inner

    @property
    def sum_dtype(self) -> DType:
        stages = [stage for window in self.windows for stage in stages_for(window, reduces=False)]
        spans = [(w, (w.size - 1) * w.dilation + 1) for w in self.windows]
        terms = prod(min(w.out_len, ceil_div(span, w.stride)) for w, span in spans)
        are_short = all(stage.is_paired or stage.terms <= _FEW_TERMS for stage in stages)
        is_safe = self.dtype == BFLOAT16 and are_short and terms <= _MOST_BFLOAT16_TERMS
        rounds_early = is_safe and self.outputs >= _FEWEST_BFLOAT16_OUTPUTS
        return self.dtype if terms == 1 or rounds_early else FLOAT32

    def as_one_pass(self, kind: Kind, reduces: bool) -> MaxPass:
        outer, spatial, inner = self.view
        chains = [stages_for(window, reduces) for window in self.windows]
        if not any(chains):
            chains[-1] = (MaxStage.copying(spatial[-1]),)
        strides = packed_strides(spatial) if kind is Kind.INDICES else [0] * len(spatial)
        dims = PassDim(outer, ()), *map(PassDim, spatial, chains, strides), PassDim(inner, ())
        arithmetic = self.dtype, self.sum_dtype, self.assume_finite, reduces
        return MaxPass(kind, kind, dims, self.target.chip, self.target.cores, *arithmetic)


@cached_plans
def plan_max_pool(kind: Kind, call: PoolCall) -> Plan:
    """RECORD and REPLAY go together, and only where `winner_bytes` is not 0."""
    for window in call.windows:
        check_spans(window)
    target, goal = call.target, Kind.RECORD if kind is Kind.REPLAY else kind
    variants = (False, True) if kind is Kind.VALUES else (False,)
    chip, wholes = target.chip, [call.as_one_pass(goal, reduces) for reduces in variants]
    while True:
        schedules = schedules_for([whole._replace(chip=chip) for whole in wholes])
        if not schedules:
            raise SizeLimitError(
                f"a window of {tuple(window.size for window in call.windows)} over "
                f"{call.view.spatial} fits neither SBUF nor, in several passes, HBM; use a smaller "
                "window or less padding, or split the batch over several calls."
            )
        launched = [[tiled for tiled in some if tiled.job.runs_in(kind)] for some in schedules]
        check_instructions(sum(tiled.instructions for tiled in chain(*launched)))
        memory = LaunchMemory(call.source_of)
        shares: list[list[records.BlockGroup]] = [[] for _ in range(target.cores)]
        # RECORD and REPLAY each write both, so as to agree on the tiles and on where masks lie.
        for first_core, schedule in enumerate(schedules):
            for tiled in schedule:
                for core, group in groups_of(tiled, memory):
                    if tiled.job.runs_in(kind):
                        shares[first_core + core].append(group)
        if memory.sbuf_bytes <= target.chip.sbuf_bytes:
            break
        chip = replace(chip, sbuf_bytes=int(chip.sbuf_bytes * _SBUF_RETREAT))

    x, y = (TensorSpec((size, 1), call.dtype) for size in (wholes[0].in_size, call.outputs))
    specs = {"x": x, "dx": x, "y": y, "dy": y, "index_y": y._replace(dtype=INT32)}
    winners = memory.tensors.get("winners")
    specs["winners"] = TensorSpec((winners.size if winners else 0, 1), UINT8)
    moved = {move.tensor for group in chain(*shares) for move in group.loads + group.stores}
    table = np.concatenate([[], *memory.positions.values()]).astype(INT32).reshape(-1, 1)
    return Plan(
        kernel=f"max_pool.kernel.{kind.kernel}",
        target=target,
        inputs=tuple(specs[name] for name in kind.reads),
        outputs=tuple(specs[name] for name in kind.writes),
        tables=(table if table.size else None,) if kind is Kind.INDICES else (),
        program=records.MaxPoolProgram(
            tuple(records.FlatBuffer(n, specs[n].size, specs[n].dtype.name) for n in kind.writes),
            tuple(memory.tensors[name] for name in sorted(moved - {*specs, "positions"})),
            tuple(map(tuple, shares)),
            static=is_static(sum(map(_dma_runs, chain(*shares)))),
        ),
        strategy="+".join(dict.fromkeys(tiled.job.method for tiled in launched[0])),
        estimate_us=launch_us(sum(tiled.ns for tiled in some) for some in launched),
        unread=tuple(at for at, name in enumerate(kind.reads) if name not in moved),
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


def _dma_runs(group: records.BlockGroup) -> int:
    runs = group.width * sum(op.engine == "dma" for sweep in group.sweeps for op in sweep.ops)
    for transfer in chain(*(move.transfers for move in group.loads + group.stores)):
        elements = transfer.partitions * prod(count for _, count in transfer.hbm_pattern)
        runs += elements // run_length(transfer.hbm_pattern, transfer.sbuf_pattern)
    return runs * (group.end_row - group.first_row)
