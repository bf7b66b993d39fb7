"""Autograd for every op, from its specification."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from nki_vision import runtime
from nki_vision.specification.operator import Opaque
from nki_vision.torch import _pooling, _private, _sampling

if TYPE_CHECKING:
    from nki_vision.torch._operator import Op

Ops = Mapping[str, "Op"]
Grads = tuple[Tensor | None, ...]


class Gradient:
    """Tensors and options are passed on to the gradient's op by name."""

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

    def register(self, library: torch.library.Library) -> None:
        """For the plain op this is what `custom_op` would do, in half its 40 µs a call."""
        op, count = self.op, len(self.op.operator.inputs)
        if op.neuron_op is not None:
            op.neuron_op.register_autograd(self.backward, setup_context=self.setup_context)

        def forward(ctx: Any, *args: Any) -> Any:
            *inputs, keys = args
            output = _private.below_autograd(op.op, keys, *inputs)
            self.setup_context(ctx, inputs, output)
            return output

        def backward(ctx: Any, *grads: Tensor | None) -> Grads:
            return *self.backward(ctx, *grads), None

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        function: Any = type(f"nki_vision_{op.name}", (torch.autograd.Function,), methods)

        def kernel(keys: Any, *args: Any) -> Any:
            if torch.is_grad_enabled() and any(each.requires_grad for each in args[:count]):
                return function.apply(*args, keys)
            return _private.below_autograd(op.op, keys, *args)

        library.impl(op.name, kernel, "Autograd", with_keyset=True)

    def setup_context(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        operator, count = self.op.operator, len(self.op.operator.inputs)
        tensors = *inputs[:count], *(output if isinstance(output, tuple) else [output])
        named = dict(zip((*operator.inputs, *operator.results), tensors))
        ctx.save_for_backward(*[named[name] for name in self.saves])
        ctx.mark_non_differentiable(*[named[name] for name in self.opaque])
        ctx.set_materialize_grads(False)
        ctx.target = self.opaque and runtime.current_target()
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
        # Opaque results are of use only to a plan for the chip that made them.
        is_stale = self.opaque and ctx.target != runtime.current_target()
        op = self.differentiable if torch.is_grad_enabled() or is_stale else self.fastest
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

        def gradients(grad: Any) -> Any:
            found = op(*[known.get(name, grad) for name in op.schema.types])
            return found if isinstance(found, tuple) else (found,)

        # A later layer's forward-mode tangent comes back on its gradient, in which ours are linear.
        grad, tangent = forward_ad.unpack_dual(grads[0])
        if tangent is None:
            found = gradients(grads[0])
        else:
            found = map(forward_ad.make_dual, gradients(grad), gradients(tangent))
        return tuple([each if wanted else None for each, wanted in zip(found, mask)])


class SecondDerivative(NamedTuple):
    """`formula(ops, a gradient for each result, the options and the tensors that it `reads`)`."""

    formula: Callable[..., Grads]
    reads: tuple[str, ...]


# These have no kernel of their own, and are made of PyTorch's functions and our other ops.
SECOND_DERIVATIVES = {
    "max_pool_backward": SecondDerivative(_pooling.of_max_pool_backward, ("input",)),
    "select_and_scatter": SecondDerivative(_pooling.of_select_and_scatter, ("operand",)),
    "grid_sample_backward": SecondDerivative(
        _sampling.of_grid_sample_backward, ("grad_output", "input", "grid")
    ),
    "ms_deform_attn_backward": SecondDerivative(
        _sampling.of_ms_deform_attn_backward,
        ("grad_output", "value", "sampling_locations", "attention_weights"),
    ),
}
