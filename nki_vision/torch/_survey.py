"""Run a model once on PyTorch, and list what a step of it would launch if it were accelerated."""

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nki_vision.hardware import Target
from nki_vision.planning.plan import Plan
from nki_vision.torch import _checkpoints, _private, _support
from nki_vision.torch._block import fused_classes
from nki_vision.torch._requests import Request
from nki_vision.torch._router import Router
from nki_vision.torch._usage import Scope

COPY = "copy"


class Step(NamedTuple):
    """A launch of `plan`, or if there is none, a copy of a tensor into another layout."""

    layer: str
    operator: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    plan: Plan | None


class _Call(NamedTuple):
    """`reached` gives None once no gradient can arrive at the call's result."""

    forward: list[Step]
    backward: list[Step]
    reached: Callable[[], Any]


class _Layer(NamedTuple):
    name: str
    checkpointed: bool
    outer_scope: Scope


class _Marker:
    """Lives as long as a node of the autograd graph."""


def survey(
    model: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], target: Target, backward: bool
) -> list[Step]:
    """The steps of each call in turn. The model's buffers and report stay as they were."""
    mode = _Survey(target, backward)
    with ExitStack() as stack, torch.random.fork_rng(devices=[]):
        for name, module in model.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):
                stack.enter_context(mode.following(name, module))
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        with torch.set_grad_enabled(backward), fused_classes(), mode:
            outputs = torch.func.functional_call(model, buffers, tuple(args), dict(kwargs))
    # The outputs, of whatever type, keep alive the part of the graph that backward would walk.
    calls = [call.forward + (call.backward if call.reached() else []) for call in mode.calls]
    del outputs
    return [step for steps in calls for step in steps]


class _Survey(Router):
    def __init__(self, target: Target, backward: bool) -> None:
        super().__init__(Scope())
        self.target, self.backward = target, backward
        self.layers = [_Layer("", False, self.scope)]
        self.calls: list[_Call] = []

    @contextmanager
    def following(self, name: str, module: nn.Module) -> Iterator[None]:
        def enter(*_: Any) -> None:
            depth = _checkpoints.depth()
            self.layers.append(_Layer(name, depth > 0 or self.layers[-1].checkpointed, self.scope))
            self.scope = self.scope._replace(checkpoints=depth)

        def leave(*_: Any) -> None:
            self.scope = self.layers.pop().outer_scope

        with (
            module.register_forward_pre_hook(enter),
            module.register_forward_hook(leave, always_call=True),
        ):
            yield

    def record(self, name: str, input: Tensor, reason: str | None) -> None:
        """A survey is no part of any report."""

    def route(self, request: Request, stock: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if self.exclusion(request) or _support.refusal(request, self.target):
            return stock(*args, **kwargs)
        # Neither the calls inside a fused module nor a router around this one are to be seen.
        with _private.torch_functions_disabled():
            return self._noted(request, stock(*args, **kwargs))

    def run_direct(self, request: Request) -> Any:
        return self._noted(request, request.run())

    def _noted(self, request: Request, found: Any) -> Any:
        """Note a call, and return its results with a marker on their place in the graph."""
        result, *rest = found if isinstance(found, tuple) else (found,)
        recomputed = self.backward and self.layers[-1].checkpointed
        if recomputed and not torch.is_grad_enabled():
            # A reentrant checkpoint has no graph before backward, so every gradient is assumed.
            tensors = [x.detach().requires_grad_(x.is_floating_point()) for x in request.tensors]
            with torch.enable_grad():
                forward, backward = self._steps(replace(request, tensors=tensors), result)
            self.calls.append(_Call(forward, forward + backward, lambda: True))
            return found
        forward, backward = self._steps(request, result)
        marker = _Marker()
        if result.requires_grad:
            # An in-place operation on a view would replace its node.
            result = result.clone()
            result.grad_fn.metadata["nki_vision"] = marker
        again = forward if recomputed else []
        self.calls.append(_Call(forward, again + backward, weakref.ref(marker)))
        return (result, *rest) if isinstance(found, tuple) else result

    def _steps(self, request: Request, result: Tensor) -> tuple[list[Step], list[Step]]:
        """Those of forward, and those of backward."""
        layer, dtypes = self.layers[-1].name, request.dtypes()
        cast = {id(tensor): dtype for tensor, dtype in zip(request.tensors, dtypes)}
        shape = tuple(request.tensors[0].shape)
        forward: list[Step] = []
        backward: list[Step] = []
        for steps, launch in zip((forward, backward), request.launches(self.target)):
            steps += [Step(layer, COPY, tuple(x.shape), cast[id(x)], None) for x in launch.copied]
            steps.append(Step(layer, launch.call.given.op, shape, dtypes[0], launch.plan))
        as_launched = result.movedim(1, -1) if request.channels_last() else result
        if forward and not as_launched.is_contiguous():
            # The result is given the strides that PyTorch's own has.
            forward.append(Step(layer, COPY, tuple(result.shape), result.dtype, None))
        return forward, backward
