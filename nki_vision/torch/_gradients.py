"""Autograd for every op, from its specification, and the second derivatives of max-pool."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from nki_vision.ops.specification import Opaque
from nki_vision.ops.xla_windows import xla_windows
from nki_vision.torch import _private, _sampling

if TYPE_CHECKING:
    from nki_vision.torch._operator import Op

Ops = Mapping[str, "Op"]
Grads = tuple[Tensor | None, ...]


class Gradient:
    """The two callbacks of `register_autograd`. Tensors and options are passed on by name."""

    def __init__(self, op: "Op", ops: Ops) -> None:
        self.op, self.ops = op, ops
        operator = op.operator
        # An op that reads opaque results cannot be differentiated, so `create_graph` takes the
        # gradient of the operator that this one stands in for.
        usual = [each.operator for each in ops.values() if each.operator.in_training is operator]
        self.fastest = ops.get(operator.gradient or "")
        self.differentiable = ops[usual[0].backward.name] if usual else self.fastest
        readers = filter(None, (self.fastest, self.differentiable))
        read = {name for each in readers for name in each.operator.inputs}
        if op.name in SECOND_DERIVATIVES:
            read = set(SECOND_DERIVATIVES[op.name].reads)
        self.saves = [name for name in (*operator.inputs, *operator.results) if name in read]
        self.opaque = [name for name, role in operator.results.items() if isinstance(role, Opaque)]

    def setup_context(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        operator, count = self.op.operator, len(self.op.operator.inputs)
        tensors = *inputs[:count], *(output if isinstance(output, tuple) else [output])
        named = dict(zip((*operator.inputs, *operator.results), tensors))
        ctx.save_for_backward(*[named[name] for name in self.saves])
        ctx.mark_non_differentiable(*[named[name] for name in self.opaque])
        ctx.set_materialize_grads(False)
        ctx.options = dict(zip(list(self.op.schema.types)[count:], inputs[count:]))
        if self.fastest and self.fastest.operator.image == "input_shape" != operator.image:
            channels_last = self.op.channels_last(named | ctx.options)
            ctx.options.update(input_shape=inputs[0].shape, channels_last=channels_last)

    def backward(self, ctx: Any, *grads: Tensor | None) -> Grads:
        found = self._of_inputs(ctx, grads) if any(each is not None for each in grads) else ()
        needed = [each if needs else None for each, needs in zip(found, ctx.needs_input_grad)]
        return *needed, *[None] * (len(self.op.schema.types) - len(needed))

    def _of_inputs(self, ctx: Any, grads: Grads) -> Grads:
        known = ctx.options | dict(zip(self.saves, ctx.saved_tensors))
        if self.op.name in SECOND_DERIVATIVES:
            return SECOND_DERIVATIVES[self.op.name].formula(self.ops, *grads, known)
        op = self.differentiable if torch.is_grad_enabled() else self.fastest
        if op is None:
            raise NotImplementedError(
                f"{self.op.name}: the kernels cannot differentiate this gradient; for a second "
                "derivative use PyTorch's own function, as with accelerate(model, skip=...)."
            )
        mask = list(ctx.needs_input_grad[: len(self.op.operator.inputs)])
        if sum(mask) > 1 and not torch.compiler.is_compiling():
            # `autograd.grad` may ask for fewer gradients than the tensors require.
            nodes = zip(mask, ctx.next_functions)
            mask = [needs and _private.backward_reaches(node) for needs, (node, _) in nodes]
        known["output_mask"] = mask
        found = op(*[known.get(name, grads[0]) for name in op.schema.types])
        if not isinstance(found, tuple):
            return (found,)
        return tuple([each if wanted else None for each, wanted in zip(found, mask)])


def _at_winners(ops: Ops, values: Tensor, input: Tensor, rank: int, *window: Any) -> Tensor:
    """For each window of `input`, the element of `values` where its maximum lies."""
    _, indices = ops["max_pool_with_indices"](input.detach(), rank, *window)
    # Of PyTorch's ways to flatten, only `reshape` passes under `is_grads_batched`.
    planes = values.reshape(*values.shape[:-rank], prod(input.shape[-rank:]))
    return planes.gather(-1, indices.flatten(-rank)).reshape(indices.shape)


def _of_max_pool_backward(ops: Ops, grad: Tensor, options: dict[str, Any]) -> Grads:
    input = options.pop("input")
    picked = _at_winners(ops, grad, input, *options.values())
    if max(options["dilation"]) > 1:
        # A dilated window can lie wholly in padding, and then has no winner.
        empty = ops["max_pool"](torch.zeros_like(input), *options.values()).isinf()
        picked = picked.masked_fill(empty, 0)
    return torch.zeros_like(input), picked


def _last_axis_first(low: Sequence[int], high: Sequence[int]) -> list[int]:
    return [side for pair in zip(low[::-1], high[::-1]) for side in pair]


def _of_select_and_scatter(ops: Ops, grad: Tensor, options: dict[str, Any]) -> Grads:
    """Max-pool cannot pad unevenly, so the padding is made here."""
    operand = options.pop("operand")
    rank, sizes, strides, low, high, named = options.values()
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
    picked = _at_winners(ops, spread, padded, rank, sizes, strides, [0] * rank, [1] * rank, False)
    return torch.zeros_like(operand), picked


class SecondDerivative(NamedTuple):
    """`formula(ops, a gradient for each result, the options and the tensors that it `reads`)`."""

    formula: Callable[..., Grads]
    reads: tuple[str, ...]


# These have no kernel of their own, and are made of PyTorch's functions and our other ops.
SECOND_DERIVATIVES = {
    "max_pool_backward": SecondDerivative(_of_max_pool_backward, ("input",)),
    "select_and_scatter": SecondDerivative(_of_select_and_scatter, ("operand",)),
    "grid_sample_backward": SecondDerivative(
        _sampling.of_grid_sample_backward, ("grad_output", "input", "grid")
    ),
    "ms_deform_attn_backward": SecondDerivative(
        _sampling.of_ms_deform_attn_backward,
        ("grad_output", "value", "sampling_locations", "attention_weights"),
    ),
}
