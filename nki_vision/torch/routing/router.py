"""Send each call to the kernels or on to PyTorch, and record which.

The router is a `TorchFunctionMode`, which belongs to its thread and sees a function however it was
imported.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from nki_vision import runtime
from nki_vision.specification.arguments import ArgumentTypeError, ArgumentValueError
from nki_vision.torch.ops.requests import OpRequest
from nki_vision.torch.reports.calls import NO_MODULE, CallLog
from nki_vision.torch.routing.routes import ROUTES, full_name
from nki_vision.torch.tracing import context, private, symbols

EVERY_OPERATOR = "*"  # what a skipped layer skips
_RECOMPUTED = (
    "activation checkpointing runs this function again outside the model; "
    "checkpoint a module instead, or use accelerated() inside the function"
)
_ON_THE_HOST = (
    "the tensor is on the CPU of a Neuron host, where a launch would claim a core; "
    "move it to the device"
)
# Dynamo knows these as methods. Called as functions, as a mode is given them, it reads their Python
# source and fails.
_ONLY_AS_METHODS = ("unflatten", "dim_order", "resize", "resize_as")


class RoutingScope(NamedTuple):
    """How calls are routed in the module or block that is running.

    `skip` names operators. `checkpoints` is the depth of activation checkpointing at which the
    scope began.
    """

    log: CallLog = NO_MODULE
    skip: tuple[str, ...] = ()
    assume_finite: bool = False
    checkpoints: int = 0


class Router(TorchFunctionMode):
    """One router serves a whole call of a model, as each further mode slows every operation."""

    def __init__(self, scope: RoutingScope) -> None:
        super().__init__()
        self.scope, self.retired = scope, False

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if self.retired:
            return func(*args, **kwargs)
        if func is private.tag_activation_checkpoint:
            # Dynamo's form of `checkpoint`, whose function it traces with this mode set aside.
            return func(partial(_routed, self.scope, args[0]), *args[1:], **kwargs)
        name = full_name(func)
        # PyTorch's functions take their input first, under one of these names.
        input = args[0] if args else kwargs.get("input", kwargs.get("self", kwargs.get("theta")))
        if name is not None and isinstance(input, Tensor):
            why = "there is no kernel for this function"
            if name in ROUTES and "out" in kwargs:
                why = "the kernels take no out= argument"
            elif name in ROUTES:
                try:
                    request = ROUTES[name](*args, **kwargs)
                # PyTorch refuses it too, or takes it, as an fx proxy.
                except (ArgumentTypeError, ArgumentValueError):
                    why = "an argument has a type or a value that the kernels do not take"
                else:
                    return self.route(request, func, args, kwargs)
            return self.record(name.split(".")[1], input, func(*args, **kwargs), why)
        if torch.compiler.is_dynamo_compiling():
            for method in _ONLY_AS_METHODS:
                # A subclass's own method may be the caller.
                if func is getattr(Tensor, method) and type(args[0]) in (Tensor, nn.Parameter):
                    return getattr(args[0], method)(*args[1:], **kwargs)
        return func(*args, **kwargs)

    def route(self, request: OpRequest, stock: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """The result of `stock(*args, **kwargs)`, for which `request` stands."""
        reason = self.exclusion(request)
        if reason is None and request.tensors[0].device.type == "cpu" and _would_claim_a_core():
            reason = _ON_THE_HOST
        reason = reason or request.refusal()
        result = request.run(as_stock=True) if reason is None else stock(*args, **kwargs)
        return self.record(request.name, request.tensors[0], result, reason, request)

    def exclusion(self, request: OpRequest) -> str | None:
        """Apply the scope's settings. Gives any reason why they leave the call to PyTorch."""
        request.options["assume_finite"] = self.scope.assume_finite
        # A max-pool's name stands for its form with indices too.
        for name in (request.name, request.name.removesuffix("_with_indices"), EVERY_OPERATOR):
            if name in self.scope.skip:
                return "named in skip"
        if not torch.compiler.is_compiling() and context.checkpoints() > self.scope.checkpoints:
            return _RECOMPUTED
        return None

    def record(
        self, name: str, input: Tensor, result: Any, reason: str | None, request: Any = None
    ) -> Any:
        """Count a call, which has a `request` if it has a route, and pass on its result."""
        first = result[0] if isinstance(result, (tuple, list)) else result
        mode = None if request is None else request.options.get("mode")
        launches = () if request is None else request.verdict.launch_names
        call = name, mode, _shape(input), _shape(first), input.dtype, reason
        self.scope.log.add(call, launches)
        return result


def active_router() -> Any:
    """The innermost `Router` of this thread, or None."""
    for mode in reversed(private.function_modes()):
        if isinstance(mode, Router) and not mode.retired:
            return mode
    return None


def run_directly(request: OpRequest) -> Any:
    """Run a call of one of our own functions, or raise. Any report around it gets a row."""
    router = active_router()
    # The router has no use for the many reads of shapes below, and would slow each of them.
    unobserved = (
        router is not None
        and not torch.compiler.is_compiling()
        and len(private.function_modes()) == 1
        and all(type(tensor) is Tensor for tensor in request.tensors)
    )
    with private.torch_functions_disabled() if unobserved else nullcontext():
        request.insist()
        result = request.run()
        if router is None:
            return result
        return router.record(request.name, request.tensors[0], result, None, request)


def _shape(tensor: Any) -> tuple[int, ...] | None:
    if not isinstance(tensor, Tensor) or tensor.is_nested:
        return None
    shape = tensor.shape
    return tuple(map(int, shape)) if symbols.is_static(shape) else None


@torch.compiler.assume_constant_result
def _would_claim_a_core() -> bool:
    """An exported program may yet be moved to the device, and a profile launches nothing."""
    launches = not context.is_exporting() and not runtime.is_diverted()
    return launches and runtime.current_backend() == "device"


def _routed(scope: RoutingScope, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with Router(scope):
        return function(*args, **kwargs)


def _retire_routers() -> None:
    """A forked worker never leaves the blocks that were open, and must not claim a core."""
    while (router := active_router()) is not None:
        router.retired = True


# After a graph break Dynamo would compile it as a frame, and reuse that for another `func`.
private.compile_only_inlined(Router.__torch_function__)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_retire_routers)
