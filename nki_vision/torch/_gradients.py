"""Gradients of the operators, and of their gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nki_vision.ops.call import Call
from nki_vision.ops.xla_windows import xla_windows
from nki_vision.torch import _operators as operators
from nki_vision.torch._operator import Operator

Grads = tuple[Tensor | None, ...]


def _pair(forward: Operator, adjoint: Operator) -> None:
    """A linear operator and its adjoint are each other's gradient, and save no tensor."""

    def save_layout(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        ctx.shape, ctx.options = inputs[0].shape, inputs[1:]
        ctx.channels_last = forward.result(*inputs)[1]

    def apply_adjoint(ctx: Any, grad: Tensor) -> Grads:
        grad_input = adjoint(grad, ctx.shape, ctx.channels_last, *ctx.options)
        return grad_input, *(None for _ in ctx.options)

    def save_options(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        ctx.options = inputs[3:]

    def apply_forward(ctx: Any, grad: Tensor) -> Grads:
        return forward(grad, *ctx.options), None, None, *(None for _ in ctx.options)

    def describe_backward(call: Call, *options: Any) -> Call:
        return adjoint.describe(call.results[0], call.operands[0].shape, False, *options)

    forward.register_autograd(save_layout, apply_adjoint)
    adjoint.register_autograd(save_options, apply_forward)
    forward.describe_backward = describe_backward


def _save_input(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.options = [each for each in inputs if not isinstance(each, Tensor)]


def _max_pool_backward(ctx: Any, grad: Tensor, *_: Tensor) -> Grads:
    grad_input = operators.max_pool_backward(*ctx.saved_tensors, grad, *ctx.options)
    return grad_input, *(None for _ in ctx.options)


def _describe_max_pool_backward(call: Call, *options: Any) -> Call:
    return operators.max_pool_backward.describe(call.operands[0], call.results[0], *options)


def _at_winners(values: Tensor, input: Tensor, rank: int, *window: Any) -> Tensor:
    """For each window of `input`, the element of `values` where its maximum lies."""
    _, indices = operators.max_pool_with_indices(input.detach(), rank, *window)
    picked = values.flatten(-rank).gather(-1, indices.flatten(-rank))
    return picked.view_as(indices)


def _max_pool_double_backward(ctx: Any, grad: Tensor) -> Grads:
    (input,) = ctx.saved_tensors
    picked = _at_winners(grad, input, *ctx.options)
    *_, dilation, _ = ctx.options
    if max(dilation) > 1:
        # A dilated window can lie wholly in padding, and then has no winner.
        empty = operators.max_pool(torch.zeros_like(input), *ctx.options).isinf()
        picked = picked.masked_fill(empty, 0)
    return torch.zeros_like(input), picked, *(None for _ in ctx.options)


def _last_axis_first(low: Sequence[int], high: Sequence[int]) -> list[int]:
    return [side for pair in zip(low[::-1], high[::-1]) for side in pair]


def _select_and_scatter_backward(ctx: Any, grad: Tensor) -> Grads:
    """Max-pool cannot pad unevenly, so the padding is made here."""
    (operand,) = ctx.saved_tensors
    rank, sizes, strides, low, high, named = ctx.options
    if named is not None:
        windows = xla_windows("select_and_scatter", operand.shape[-rank:], sizes, strides, named)
        low, high = [each.low for each in windows], [each.high for each in windows]
    padded = F.pad(operand, _last_axis_first(low, high), value=-torch.inf)
    # Padding wins only at the start of a window that is all -inf. There it must stand for the
    # window's first real position, or for nothing if the window has none.
    near = [min(side, size - 1) for side, size in zip(low, sizes)]
    far = [side - part for side, part in zip(low, near)]
    spread = F.pad(grad, _last_axis_first(near, [0] * rank), mode="replicate")
    spread = F.pad(spread, _last_axis_first(far, high))
    picked = _at_winners(spread, padded, rank, sizes, strides, [0] * rank, [1] * rank, False)
    return torch.zeros_like(operand), picked, *(None for _ in ctx.options)


_pair(operators.interpolate, operators.interpolate_backward)
_pair(operators.avg_pool, operators.avg_pool_backward)
_pair(operators.adaptive_avg_pool, operators.adaptive_avg_pool_backward)
for _pool in (operators.max_pool, operators.max_pool_with_indices):
    _pool.register_autograd(_save_input, _max_pool_backward)
    _pool.describe_backward = _describe_max_pool_backward
operators.max_pool_backward.register_autograd(_save_input, _max_pool_double_backward)
operators.select_and_scatter.register_autograd(_save_input, _select_and_scatter_backward)
