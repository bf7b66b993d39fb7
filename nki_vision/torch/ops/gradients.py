"""Autograd for every op, from its specification. Importing this module registers it."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from nki_vision import runtime
from nki_vision.specification.operator import OPERATORS, Opaque
from nki_vision.torch.ops.custom_ops import LIBRARY, OPS, CustomOp
from nki_vision.torch.ops.schemas import as_tuple
from nki_vision.torch.ops.second_derivatives import SECOND_DERIVATIVES, Grads
from nki_vision.torch.tracing import private


def _register(op: CustomOp) -> None:
    """Tensors and options are passed on to the gradient by name."""
    operator, formula = op.operator, SECOND_DERIVATIVES.get(op.name)
    fastest = OPERATORS.get(operator.gradient or "")
    # An op that reads opaque results cannot be differentiated, so `create_graph` takes the gradient
    # of the operator that this one stands in for.
    usual = (other.backward for other in OPERATORS.values() if other.in_training is operator)
    differentiable = next(usual, fastest)
    read = [name for reader in (fastest, differentiable) if reader for name in reader.inputs]
    read += inspect.signature(formula).parameters if formula else []
    saves = [name for name in (*operator.inputs, *operator.results) if name in read]
    opaque = [name for name, role in operator.results.items() if isinstance(role, Opaque)]

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.options = op.schema.by_name(inputs)
        tensors = {name: ctx.options.pop(name) for name in operator.inputs}
        tensors.update(zip(operator.results, as_tuple(output)))
        ctx.save_for_backward(*[tensors[name] for name in saves])
        ctx.mark_non_differentiable(*[tensors[name] for name in opaque])
        ctx.set_materialize_grads(False)
        ctx.target = opaque and runtime.current_target()
        if fastest and fastest.image == "input_shape" != operator.image:
            channels_last = op.channels_last(inputs, ctx.options)
            ctx.options.update(input_shape=inputs[0].shape, channels_last=channels_last)

    def backward(ctx: Any, *grads: Tensor | None) -> Grads:
        known = ctx.options | dict(zip(saves, ctx.saved_tensors))
        # Opaque results are of use only to a plan for the chip that made them.
        is_stale = opaque and ctx.target != runtime.current_target()
        gradient = differentiable if torch.is_grad_enabled() or is_stale else fastest
        if all(grad is None for grad in grads):
            found: Grads = ()
        elif formula is not None:
            found = formula(grads, **known)
        elif gradient is not None:
            found = _gradients(OPS[gradient.name], ctx, grads[0], known)
        else:
            raise NotImplementedError(
                f"{op.name}: the kernels cannot differentiate this gradient; for a second "
                "derivative use PyTorch's own function, as with accelerate(model, skip=...)."
            )
        needed = [grad if needs else None for grad, needs in zip(found, ctx.needs_input_grad)]
        return *needed, *[None] * (len(ctx.needs_input_grad) - len(needed))

    def forward(ctx: Any, *args: Any) -> Any:
        *inputs, keys = args
        output = private.below_autograd(op.op, keys, inputs)
        setup_context(ctx, inputs, output)
        return output

    def kernel(keys: Any, *args: Any) -> Any:
        if torch.is_grad_enabled() and any(x.requires_grad for x in args[: len(operator.inputs)]):
            return node.apply(*args, keys)
        return private.below_autograd(op.op, keys, args)

    # As `torch.library.register_autograd` would do it, which reads the schema anew at every call.
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    node: Any = type(f"nki_vision_{op.name}", (torch.autograd.Function,), methods)
    LIBRARY.impl(op.op, kernel, "Autograd", with_keyset=True)
    if op.neuron_op is not None:
        op.neuron_op.register_autograd(backward, setup_context=setup_context)


def _gradients(op: CustomOp, ctx: Any, grad_output: Any, known: dict[str, Any]) -> Grads:
    """Those that backward needs, from the gradient's own `op`."""
    mask = list(ctx.needs_input_grad[: len(op.operator.results)])
    if sum(mask) > 1 and not torch.compiler.is_compiling():
        # `autograd.grad` may ask for fewer gradients than the tensors require.
        nodes = zip(mask, ctx.next_functions)
        mask = [needs and private.backward_reaches(node) for needs, (node, _) in nodes]
    known["output_mask"] = mask

    def of(grad: Tensor) -> Any:
        return as_tuple(op(*[known.get(name, grad) for name in op.schema.types]))

    # A later layer's forward-mode tangent comes back on its gradient, in which ours are linear.
    grad, tangent = forward_ad.unpack_dual(grad_output)
    found = of(grad_output) if tangent is None else map(forward_ad.make_dual, of(grad), of(tangent))
    return tuple([grad if wanted else None for grad, wanted in zip(found, mask)])


for _op in OPS.values():
    _register(_op)
