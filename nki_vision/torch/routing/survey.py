"""Run a model once on PyTorch, and list what a step of it would launch if it were accelerated."""

import weakref
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nki_vision.hardware import Target
from nki_vision.runtime import host
from nki_vision.torch.ops.requests import OpRequest
from nki_vision.torch.ops.schemas import as_returned, as_tuple
from nki_vision.torch.reports.costs import LayerCosts, LayerStep, priced
from nki_vision.torch.routing.router import Router, RoutingScope
from nki_vision.torch.routing.subclasses import everything_patched
from nki_vision.torch.tracing import context, private

COPY = "copy"


class _OpenLayer(NamedTuple):
    name: str
    checkpointed: bool
    outer_scope: RoutingScope


def profile_layers(
    model: nn.Module,
    /,
    *args: Any,
    target: str = "trn1",
    cores: int | None = None,
    backward: bool = False,
    **kwargs: Any,
) -> LayerCosts:
    """Modelled latency against floor for each launch of `model(*args, **kwargs)`, in order.

    The model need not be accelerated. It runs once, and its buffers, its report and the CPU's
    random state are left as they were. `backward` adds the gradients that a backward pass from its
    outputs would launch. `cores` defaults to what `nki_vision.profile` takes. Returns a tuple of
    named tuples, which prints as a table and has a `total`.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"profile_layers: model is a {type(model).__name__}, and must be a torch.nn.Module; "
            "call it from a module's forward."
        )
    mode = _Survey(_target(target, cores), backward)
    with ExitStack() as stack, torch.random.fork_rng(devices=[]):
        for name, module in model.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):
                stack.enter_context(module.register_forward_pre_hook(partial(mode.enter, name)))
                stack.enter_context(module.register_forward_hook(mode.leave, always_call=True))
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        with torch.set_grad_enabled(backward), everything_patched(), mode:
            outputs = torch.func.functional_call(model, buffers, args, kwargs)
    # The outputs, of whatever type, keep alive the part of the graph that backward would walk.
    steps = [step for part in mode.parts for step in part() or ()]
    del outputs
    return LayerCosts(priced(steps, mode.target))


def _target(name: str, cores: int | None) -> Target:
    chip = host.chip_named(name, "target")
    if cores is None:
        return host.target_for(chip)
    allowed = range(1, chip.max_cores + 1)
    if type(cores) is not int or cores not in allowed:
        raise ValueError(
            f"profile_layers: cores={cores!r}, and a launch on {name} runs on "
            f"{' or '.join(map(str, allowed))}; pass that, or leave cores out."
        )
    return Target(chip, cores)


class _Survey(Router):
    def __init__(self, target: Target, backward: bool) -> None:
        super().__init__(RoutingScope())
        self.target, self.backward = target, backward
        self.layers = [_OpenLayer("", False, self.scope)]
        # Each gives some steps; those of a gradient give None once backward cannot reach them.
        self.parts: list[Callable[[], Any]] = []

    def enter(self, name: str, *_: Any) -> None:
        depth = context.checkpoints()
        self.layers.append(_OpenLayer(name, depth > 0 or self.layers[-1].checkpointed, self.scope))
        self.scope = self.scope._replace(checkpoints=depth)

    def leave(self, *_: Any) -> None:
        self.scope = self.layers.pop().outer_scope

    def route(self, request: OpRequest, stock: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if self.exclusion(request) or request.refusal(self.target):
            return stock(*args, **kwargs)
        # Neither the calls inside a fused module nor a router around this one are to be seen.
        with private.torch_functions_disabled():
            return self._noted(request, stock(*args, **kwargs))

    def record(
        self, name: str, input: Tensor, result: Any, reason: str | None, request: Any = None
    ) -> Any:
        """A survey is no part of any report. Only our own functions come with a request."""
        return result if request is None else self._noted(request, result)

    def _noted(self, request: OpRequest, found: Any) -> Any:
        """Note a call. The steps of its gradient live as long as its result's node in the graph."""
        result, *rest = as_tuple(found)
        recomputed = self.backward and self.layers[-1].checkpointed
        if recomputed and not torch.is_grad_enabled():
            # A reentrant checkpoint has no graph before backward, so every gradient is assumed.
            tensors = [x.detach().requires_grad_(x.is_floating_point()) for x in request.tensors]
            with torch.enable_grad():
                forward, backward = self._steps(replace(request, tensors=tensors), result)
            self.parts.append(lambda: forward + forward + backward)
            return found
        forward, backward = self._steps(request, result)
        self.parts.append(lambda: forward)
        if result.requires_grad:
            result = result.clone()  # An in-place operation on a view would replace its node.
            later = deque(forward + backward if recomputed else backward)
            result.grad_fn.metadata["nki_vision"] = later
            self.parts.append(weakref.ref(later))
        return as_returned([result, *rest])

    def _steps(self, request: OpRequest, result: Tensor) -> tuple[list[LayerStep], list[LayerStep]]:
        """Those of forward, and those of backward."""
        layer, op, dtypes = self.layers[-1].name, request.op, request.dtypes()
        shape, channels_last = tuple(request.tensors[0].shape), request.channels_last()
        copies, stored = {}, op.stored(request.tensors, channels_last)
        for name, x, view, dtype in zip(op.operator.inputs, request.tensors, stored, dtypes):
            if not view.is_contiguous():
                copies[name] = LayerStep(layer, COPY, tuple(x.shape), dtype, None)
        forward: list[LayerStep] = []
        backward: list[LayerStep] = []
        for steps, call in zip((forward, backward), request.calls(self.target)):
            for step, plan in zip(call.steps, call.plans(channels_last, self.target)):
                steps += [copies[name] for name in plan.read(step.reads) if name in copies]
                steps.append(LayerStep(layer, call.given.op, shape, dtypes[0], plan))
            steps *= 1 + len(request.further_tensors)
        as_launched = result.movedim(1, -1) if channels_last else result
        if forward and not request.finish and not as_launched.is_contiguous():
            # The result is given the strides that PyTorch's own has.
            forward.append(LayerStep(layer, COPY, tuple(result.shape), result.dtype, None))
        return forward, backward
