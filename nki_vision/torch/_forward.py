"""The `forward` that an accelerated module is given, which runs its own inside a router.

Forward hooks could not do this: they miss `model.forward(x)`, are skipped by a KeyboardInterrupt,
and are compiled as frames of their own.
"""

import inspect
import weakref
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

from torch import nn

from nki_vision.torch._checkpoints import ROUTED_FORWARD
from nki_vision.torch._fusions import FUSIONS, is_fused
from nki_vision.torch._router import Router
from nki_vision.torch._usage import LOG, active_recorder


class _Owner:
    """The module of a `forward` that lies in that module's own attributes.

    A strong reference would make a cycle, and keep the weights until a garbage collection. A weak
    one alone would break `make_model().forward(x)`. So this keeps the module's attributes, and the
    module's death takes the `forward` out of them.
    """

    def __init__(self, module: nn.Module, own_forward: Any) -> None:
        attributes = vars(module)
        self.reference = weakref.ref(module, lambda _: attributes.pop("forward", None))
        self.kind, self.attributes = type(module), attributes
        self.own_forward = own_forward
        self.fused_as = self.kind.__name__ if own_forward is None and is_fused(self.kind) else None

    def module(self) -> nn.Module:
        module = self.reference()
        if module is None:
            module = object.__new__(self.kind)
            object.__setattr__(module, "__dict__", self.attributes)
        return module

    def original(self, module: nn.Module) -> Callable[..., Any]:
        if self.own_forward is None:
            return partial(type(module).forward, module)
        return self.own_forward


class RoutedForward(partial[Any]):
    """A `partial`, which Dynamo and `torch.export` accept as a `forward`."""

    @property
    def own_forward(self) -> Any:
        """What the module's attributes held under this name before, if anything."""
        return self.args[0].own_forward

    @property
    def __signature__(self) -> inspect.Signature:
        (owner,) = self.args
        return inspect.signature(owner.original(owner.module()))

    def __getattr__(self, name: str) -> Any:
        """Training libraries read these from a model's `forward`."""
        if name not in ("__code__", "__name__", "__qualname__", "__annotations__"):
            raise AttributeError(name)
        return getattr(self.own_forward or type(self.args[0].module()).forward, name)

    def __reduce__(self) -> tuple[Any, ...]:
        from nki_vision.torch._accelerate import routed_forward

        return routed_forward, (self.args[0].module(), self.own_forward)


def make_forward(module: nn.Module, own_forward: Any) -> RoutedForward:
    # Dynamo limits recompilations for each code object, so modules must not share one.
    code = _forward.__code__.replace(co_name=type(module).__name__ + ROUTED_FORWARD)
    return RoutedForward(FunctionType(code, globals()), _Owner(module, own_forward))


def _forward(owner: _Owner, /, *args: Any, **kwargs: Any) -> Any:
    module = owner.module()
    forward, log = owner.original(module), getattr(module, LOG, None)
    if log is None:
        # The module has been restored, and someone's wrapper still calls this.
        return forward(*args, **kwargs)
    if owner.fused_as is not None:
        forward = partial(run_fused, owner.fused_as, forward)
    router = active_recorder()
    if router is None:
        with Router(log.scope):
            return forward(*args, **kwargs)
    outer, router.scope = router.scope, log.scope
    try:
        return forward(*args, **kwargs)
    finally:
        router.scope = outer


def run_fused(name: str, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Route the whole `forward` of a module of the class `name`. A router must be active."""
    return active_recorder().route(FUSIONS[name].request(*args, **kwargs), forward, args, kwargs)
