"""One row for each operator that PyTorch code can call, with how PyTorch's own one behaves."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from nki_vision.ops.adaptive_avg_pool import ADAPTIVE_AVG_POOL
from nki_vision.ops.avg_pool import AVG_POOL
from nki_vision.ops.grid_sample import GRID_SAMPLE
from nki_vision.ops.interpolate import INTERPOLATE
from nki_vision.ops.max_pool import MAX_POOL, SELECT_AND_SCATTER
from nki_vision.ops.ms_deform_attn import MS_DEFORM_ATTN
from nki_vision.ops.specification import Operator


class Finished(NamedTuple):
    """A call that has run, on an input whose channels are innermost in memory."""

    results: tuple[Tensor, ...]
    rank: int
    batched: bool
    mode: str | None


def _max_pool_keeps(call: Finished) -> bool:
    if call.rank == 1 and len(call.results) == 1 and not torch.compiler.is_compiling():
        # Without a gradient, the CPU has a kernel of its own for it.
        return call.batched and (call.results[0].requires_grad or not call.results[0].is_cpu)
    return call.batched or call.rank == 3


def _adaptive_keeps(call: Finished) -> bool:
    is_mean = all(statically_known_true(each == 1) for each in call.results[0].shape[2:])
    return call.batched and (call.rank < 3 or is_mean)


class Row(NamedTuple):
    operator: Operator
    # The sizes for a tiny call of PyTorch's function, which shows what autocast does with it.
    probe: Mapping[str, Any]
    # Whether that function leaves the channels innermost. If not, its result is contiguous.
    keeps_layout: Callable[[Finished], bool] = lambda call: call.batched


CATALOGUE = (
    Row(
        INTERPOLATE,
        {"scale_factor": 2.0},
        lambda call: _adaptive_keeps(call) if call.mode == "area" else call.rank > 1,
    ),
    Row(MAX_POOL, {"kernel_size": 1}, _max_pool_keeps),
    Row(AVG_POOL, {"kernel_size": 1}, lambda call: call.batched and call.rank < 3),
    Row(ADAPTIVE_AVG_POOL, {"output_size": 2}, _adaptive_keeps),
    Row(SELECT_AND_SCATTER, {}),
    Row(GRID_SAMPLE, {"align_corners": False}, lambda call: False),
    Row(MS_DEFORM_ATTN, {}),
)
ROWS = {row.operator.name: row for row in CATALOGUE}
