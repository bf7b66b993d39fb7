"""The second derivatives of max-pool, made of PyTorch's functions and our indices."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nki_vision.families.max_pool.xla_windows import xla_windows

Ops = Mapping[str, Any]
Grads = tuple[Tensor, Tensor]


def _at_winners(pool: Any, values: Tensor, input: Tensor, rank: int, *window: Any) -> Tensor:
    """For each window of `input`, the element of `values` where `pool` finds its maximum."""
    _, indices = pool(input.detach(), rank, *window)
    # Of PyTorch's ways to flatten, only `reshape` passes under `is_grads_batched`.
    planes = values.reshape(*values.shape[:-rank], prod(input.shape[-rank:]))
    return planes.gather(-1, indices.flatten(-rank)).reshape(indices.shape)


def of_max_pool_backward(ops: Ops, grad: Tensor, options: dict[str, Any]) -> Grads:
    input = options.pop("input")
    picked = _at_winners(ops["max_pool_with_indices"], grad, input, *options.values())
    if max(options["dilation"]) > 1:
        # A dilated window can lie wholly in padding, and then has no winner.
        exact = options | {"assume_finite": False}
        empty = ops["max_pool"](torch.zeros_like(input), *exact.values()).isinf()
        picked = picked.masked_fill(empty, 0)
    return torch.zeros_like(input), picked


def of_adaptive_max_pool_backward(ops: Ops, grad: Tensor, options: dict[str, Any]) -> Grads:
    input, pool = options.pop("input"), ops["adaptive_max_pool_with_indices"]
    return torch.zeros_like(input), _at_winners(pool, grad, input, *options.values())


def _last_axis_first(low: Sequence[int], high: Sequence[int]) -> list[int]:
    return [side for pair in zip(low[::-1], high[::-1]) for side in pair]


def of_select_and_scatter(ops: Ops, grad: Tensor, options: dict[str, Any]) -> Grads:
    """Max-pool cannot pad unevenly, so the padding is made here. It is not finite."""
    operand = options.pop("operand")
    rank, sizes, strides, low, high, named, _ = options.values()
    if named is not None:
        windows = xla_windows("select_and_scatter", operand.shape[-rank:], sizes, strides, named)
        low, high = [window.low for window in windows], [window.high for window in windows]
    padded = F.pad(operand, _last_axis_first(low, high), value=-torch.inf)
    # Padding wins only at the start of a window that is all -inf. There it must stand for the
    # window's first real position, or for nothing if the window has none.
    near = [min(side, size - 1) for side, size in zip(low, sizes)]
    far = [side - part for side, part in zip(low, near)]
    spread = F.pad(grad, _last_axis_first(near, [0] * rank), mode="replicate")
    spread = F.pad(spread, _last_axis_first(far, high))
    window = sizes, strides, [0] * rank, [1] * rank, False
    picked = _at_winners(ops["max_pool_with_indices"], spread, padded, rank, *window)
    return torch.zeros_like(operand), picked
