"""Autograd for every op, from its specification."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from nki_vision import runtime
from nki_vision.specification.operator import OPERATORS, Opaque
from nki_vision.torch.ops import pool_derivatives, sample_derivatives
from nki_vision.torch.tracing import private

Grads = tuple[Tensor | None, ...]


class OpGradient:
    """That of `op`, which is one of `ops`. Tensors and options are passed on by name."""

    def __init__(self, op: Any, ops: Mapping[str, Any]) -> None:
        self.op, self.ops = op, ops
        operator = op.operator
        # An op that reads opaque results cannot be differentiated, so `create_graph` takes the
        # gradient of the operator that this one stands in for.
        usual = [other for other in OPERATORS.values() if other.in_training is operator]
        self.fastest = OPERATORS.get(operator.gradient or "")
        self.differentiable = usual[0].backward if usual else self.fastest
        readers = filter(None, (self.fastest, self.differentiable))
        read = {name for reader in readers for name in reader.inputs}
        if op.name in SECOND_DERIVATIVES:
            read = set(SECOND_DERIVATIVES[op.name].reads)
        self.saves = [name for name in (*operator.inputs, *operator.results) if name in read]
        self.opaque = [name for name, role in operator.results.items() if isinstance(role, Opaque)]

    def kernel(self) -> Callable[..., Any]:
        """What the dispatcher calls for autograd, with its keys and the op's arguments."""
        op, count = self.op.op, len(self.op.operator.inputs)

        def forward(ctx: Any, *args: Any) -> Any:
            *inputs, keys = args
            output = private.below_autograd(op, keys, inputs)
            self.setup_context(ctx, inputs, output)
            return output

        methods = {"forward": staticmethod(forward), "backward": staticmethod(self.backward)}
        function: Any = type(f"nki_vision_{self.op.name}", (torch.autograd.Function,), methods)

        def kernel(keys: Any, *args: Any) -> Any:
            if torch.is_grad_enabled() and any(x.requires_grad for x in args[:count]):
                return function.apply(*args, keys)
            return private.below_autograd(op, keys, args)

        return kernel

    def setup_context(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        operator, count = self.op.operator, len(self.op.operator.inputs)
        tensors = *inputs[:count], *(output if isinstance(output, tuple) else [output])
        named = dict(zip((*operator.inputs, *operator.results), tensors))
        ctx.save_for_backward(*[named[name] for name in self.saves])
        ctx.mark_non_differentiable(*[named[name] for name in self.opaque])
        ctx.set_materialize_grads(False)
        ctx.target = self.opaque and runtime.current_target()
        ctx.options = self.op.schema.options_by_name(inputs)
        if self.fastest and self.fastest.image == "input_shape" != operator.image:
            channels_last = self.op.channels_last(named | ctx.options)
            ctx.options.update(input_shape=inputs[0].shape, channels_last=channels_last)

    def backward(self, ctx: Any, *grads: Tensor | None) -> Grads:
        found = self._of_inputs(ctx, grads) if any(grad is not None for grad in grads) else ()
        needed = [grad if needs else None for grad, needs in zip(found, ctx.needs_input_grad)]
        return *needed, *[None] * (len(ctx.needs_input_grad) - len(needed))

    def _of_inputs(self, ctx: Any, grads: Grads) -> Grads:
        known = ctx.options | dict(zip(self.saves, ctx.saved_tensors))
        if self.op.name in SECOND_DERIVATIVES:
            return SECOND_DERIVATIVES[self.op.name].formula(self.ops, *grads, known)
        # Opaque results are of use only to a plan for the chip that made them.
        is_stale = self.opaque and ctx.target != runtime.current_target()
        operator = self.differentiable if torch.is_grad_enabled() or is_stale else self.fastest
        if operator is None:
            raise NotImplementedError(
                f"{self.op.name}: the kernels cannot differentiate this gradient; for a second "
                "derivative use PyTorch's own function, as with accelerate(model, skip=...)."
            )
        op, mask = self.ops[operator.name], list(ctx.needs_input_grad[: len(operator.results)])
        if sum(mask) > 1 and not torch.compiler.is_compiling():
            # `autograd.grad` may ask for fewer gradients than the tensors require.
            nodes = zip(mask, ctx.next_functions)
            mask = [needs and private.backward_reaches(node) for needs, (node, _) in nodes]
        known["output_mask"] = mask

        def gradients(grad: Any) -> Any:
            found = op(*[known.get(name, grad) for name in op.schema.types])
            return found if isinstance(found, tuple) else (found,)

        # A later layer's forward-mode tangent comes back on its gradient, in which ours are linear.
        grad, tangent = forward_ad.unpack_dual(grads[0])
        if tangent is None:
            found = gradients(grads[0])
        else:
            found = map(forward_ad.make_dual, gradients(grad), gradients(tangent))
        return tuple([grad if wanted else None for grad, wanted in zip(found, mask)])


class SecondDerivative(NamedTuple):
    """`formula(ops, a gradient for each result, the options and the tensors that it `reads`)`."""

    formula: Callable[..., Grads]
    reads: tuple[str, ...]


# These have no kernel of their own, and are made of PyTorch's functions and our other ops.
SECOND_DERIVATIVES = {
    "max_pool_backward": SecondDerivative(pool_derivatives.of_max_pool_backward, ("input",)),
    "adaptive_max_pool_backward": SecondDerivative(
        pool_derivatives.of_adaptive_max_pool_backward, ("input",)
    ),
    "select_and_scatter": SecondDerivative(pool_derivatives.of_select_and_scatter, ("operand",)),
    "grid_sample_backward": SecondDerivative(
        sample_derivatives.of_grid_sample_backward, ("grad_output", "input", "grid")
    ),
    "ms_deform_attn_backward": SecondDerivative(
        sample_derivatives.of_ms_deform_attn_backward,
        ("grad_output", "value", "sampling_locations", "attention_weights"),
    ),
}
