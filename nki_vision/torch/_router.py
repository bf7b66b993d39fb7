"""Send each call to the kernels or on to PyTorch, and record which.

The router is a `TorchFunctionMode`, which belongs to its thread and sees a function however it was
imported.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from nki_vision.torch import _checkpoints, _private, _support
from nki_vision.torch._relatives import relative_name
from nki_vision.torch._requests import Request
from nki_vision.torch._routes import ROUTES
from nki_vision.torch._skip import is_skipped
from nki_vision.torch._usage import Recorder, Scope

_RECOMPUTED = (
    "activation checkpointing runs this function again outside the model; "
    "checkpoint a module instead, or use accelerated() inside the function"
)
# Dynamo knows these as methods. Called as functions, as a mode is given them, it reads their Python
# source and fails.
_ONLY_AS_METHODS = ("unflatten", "dim_order", "resize", "resize_as")


class Router(Recorder):
    """One router serves a whole call of a model, as each further mode slows every operation."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is _private.tag_activation_checkpoint:
            # Dynamo's form of `checkpoint`, whose function it traces with this mode set aside.
            return func(partial(_routed, self.scope, args[0]), *args[1:], **kwargs)
        if func in ROUTES and "out" not in kwargs:
            if _first_tensor(args, kwargs) is not None:
                return self.route(ROUTES[func](*args, **kwargs), func, args, kwargs)
        elif (name := relative_name(func)) is not None:
            input = _first_tensor(args, kwargs)
            if input is not None and func in ROUTES:
                self.record(name, input, "the kernels take no out= argument")
            elif input is not None:
                self.record(name, input, "there is no kernel for this function")
        elif torch.compiler.is_dynamo_compiling():
            for method in _ONLY_AS_METHODS:
                # A subclass's own method may be the caller.
                if func is getattr(Tensor, method) and type(args[0]) in (Tensor, nn.Parameter):
                    return getattr(args[0], method)(*args[1:], **kwargs)
        return func(*args, **kwargs)

    def route(self, request: Request, stock: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """The result of `stock(*args, **kwargs)`, for which `request` stands."""
        reason = self.exclusion(request) or _support.refusal(request)
        self.record(request.name, request.tensors[0], reason)
        if reason is not None:
            return stock(*args, **kwargs)
        return request.run_as_stock()

    def exclusion(self, request: Request) -> str | None:
        """Why a call is left to PyTorch here, even if the kernels can take it."""
        if is_skipped(request.name, self.scope.skip):
            return "named in skip"
        if not torch.compiler.is_compiling() and _checkpoints.depth() > self.scope.checkpoints:
            return _RECOMPUTED
        return None


def _first_tensor(args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor | None:
    """The input, which PyTorch's functions take first under one of these names."""
    input = args[0] if args else kwargs.get("input", kwargs.get("self", kwargs.get("theta")))
    return input if isinstance(input, Tensor) else None


def _routed(scope: Scope, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with Router(scope):
        return function(*args, **kwargs)
