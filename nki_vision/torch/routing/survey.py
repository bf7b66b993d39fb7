"""Run a model once on PyTorch, and list what a step of it would launch if it were accelerated."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nki_vision.hardware import Target
from nki_vision.runtime import host
from nki_vision.specification.operator import Image
from nki_vision.torch.ops.requests import OpRequest
from nki_vision.torch.reports.costs import LayerCosts, LayerStep, priced
from nki_vision.torch.routing.blocks import patched_classes
from nki_vision.torch.routing.router import Router, RoutingScope
from nki_vision.torch.tracing import checkpoints, private

COPY = "copy"


class _NotedCall(NamedTuple):
    """`reached` gives None once no gradient can arrive at the call's result."""

    forward: list[LayerStep]
    backward: list[LayerStep]
    reached: Callable[[], Any]


class _OpenLayer(NamedTuple):
    name: str
    checkpointed: bool
    outer_scope: RoutingScope


class _GraphMarker:
    """Lives as long as a node of the autograd graph."""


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
                stack.enter_context(mode.following(name, module))
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        with torch.set_grad_enabled(backward), patched_classes(), mode:
            outputs = torch.func.functional_call(model, buffers, args, kwargs)
    # The outputs, of whatever type, keep alive the part of the graph that backward would walk.
    calls = [call.forward + (call.backward if call.reached() else []) for call in mode.calls]
    del outputs
    return LayerCosts(priced([step for steps in calls for step in steps], mode.target))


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
        self.calls: list[_NotedCall] = []

    @contextmanager
    def following(self, name: str, module: nn.Module) -> Iterator[None]:
        def enter(*_: Any) -> None:
            depth = checkpoints.depth()
            self.layers.append(
                _OpenLayer(name, depth > 0 or self.layers[-1].checkpointed, self.scope)
            )
            self.scope = self.scope._replace(checkpoints=depth)

        def leave(*_: Any) -> None:
            self.scope = self.layers.pop().outer_scope

        with (
            module.register_forward_pre_hook(enter),
            module.register_forward_hook(leave, always_call=True),
        ):
            yield

    def record(self, *call: Any) -> None:
        """A survey is no part of any report."""

    def route(self, request: OpRequest, stock: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        request.options["assume_finite"] = self.scope.assume_finite
        if self.exclusion(request) or request.refusal(self.target):
            return stock(*args, **kwargs)
        # Neither the calls inside a fused module nor a router around this one are to be seen.
        with private.torch_functions_disabled():
            return self._noted(request, stock(*args, **kwargs))

    def run_direct(self, request: OpRequest) -> Any:
        return self._noted(request, request.run())

    def _noted(self, request: OpRequest, found: Any) -> Any:
        """Note a call, and return its results with a marker on their place in the graph."""
        result, *rest = found if isinstance(found, tuple) else (found,)
        recomputed = self.backward and self.layers[-1].checkpointed
        if recomputed and not torch.is_grad_enabled():
            # A reentrant checkpoint has no graph before backward, so every gradient is assumed.
            tensors = [x.detach().requires_grad_(x.is_floating_point()) for x in request.tensors]
            with torch.enable_grad():
                forward, backward = self._steps(replace(request, tensors=tensors), result)
            self.calls.append(_NotedCall(forward, forward + backward, lambda: True))
            return found
        forward, backward = self._steps(request, result)
        marker = _GraphMarker()
        if result.requires_grad:
            # An in-place operation on a view would replace its node.
            result = result.clone()
            result.grad_fn.metadata["nki_vision"] = marker
        again = forward if recomputed else []
        self.calls.append(_NotedCall(forward, again + backward, weakref.ref(marker)))
        return (result, *rest) if isinstance(found, tuple) else result

    def _steps(self, request: OpRequest, result: Tensor) -> tuple[list[LayerStep], list[LayerStep]]:
        """Those of forward, and those of backward."""
        layer, dtypes = self.layers[-1].name, request.dtypes()
        shape, channels_last = tuple(request.tensors[0].shape), request.channels_last()
        copies, roles = {}, request.op.operator.inputs.items()
        for (name, role), x, dtype in zip(roles, request.tensors, dtypes):
            stored = x.movedim(1, -1) if channels_last and isinstance(role, Image) else x
            if not stored.is_contiguous():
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
