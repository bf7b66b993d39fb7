"""The strides of PyTorch's own results, on which a model's `view` may depend.

They are contiguous unless the input's channels are innermost in memory. Then each function has a
rule for whether they stay there, which the tests compare with PyTorch itself.
"""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from nki_vision.torch.ops.tensors import is_channels_last
from nki_vision.torch.tracing import private


class Finished(NamedTuple):
    """A call that has run on the kernels. `image` has `rank` spatial axes."""

    image: Tensor
    results: tuple[Tensor, ...]
    rank: int
    options: Mapping[str, Any]


LayoutRule = Callable[[Finished], bool]


def in_a_batch(call: Finished) -> bool:
    return call.image.dim() == call.rank + 2


def avg_pool(call: Finished) -> bool:
    return in_a_batch(call) and call.rank < 3


def adaptive_avg_pool(call: Finished) -> bool:
    is_mean = all(statically_known_true(length == 1) for length in call.results[0].shape[2:])
    return avg_pool(call) or (in_a_batch(call) and is_mean)


def interpolate(call: Finished) -> bool:
    return adaptive_avg_pool(call) if call.options["mode"] == "area" else call.rank > 1


def max_pool(call: Finished) -> bool:
    if call.rank == 1 and len(call.results) == 1 and not torch.compiler.is_compiling():
        # Without a gradient, the CPU has a kernel of its own for it.
        return in_a_batch(call) and (call.results[0].requires_grad or not call.image.is_cpu)
    return in_a_batch(call) or call.rank == 3


def _has_channels_innermost(call: Finished) -> bool:
    """PyTorch pools a line as an image of one row, and asks only whether a lone volume is dense."""
    image, rank = call.image, call.rank
    if in_a_batch(call):
        return is_channels_last(image.unsqueeze(2) if rank == 1 else image, max(rank, 2))
    is_dense = image[None].is_contiguous(memory_format=torch.channels_last_3d)
    return is_dense and not image.is_contiguous()


def as_stock(call: Finished, keeps_layout: LayoutRule) -> tuple[Tensor, ...]:
    """The results, copied if PyTorch would have laid them out otherwise."""
    with private.jit_trace_paused() if torch.jit.is_tracing() else nullcontext():
        keeps, rank = keeps_layout(call), call.rank
        if keeps == (in_a_batch(call) and rank > 1):  # which is our own rule
            return call.results
        if not _has_channels_innermost(call):
            return call.results
    dense = torch.contiguous_format
    if not keeps:
        return tuple([result.clone(memory_format=dense) for result in call.results])
    stored = [result.movedim(-rank - 1, -1).clone(memory_format=dense) for result in call.results]
    return tuple([result.movedim(-1, -rank - 1) for result in stored])
