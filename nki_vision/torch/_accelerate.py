"""Route a model's pooling and resize calls to the kernels.

A module's `forward` runs inside a `TorchFunctionMode`, which belongs to its thread and ends with
the call. Forward hooks could not do this: they miss `model.forward(x)`, are skipped by a
KeyboardInterrupt, and are compiled as frames of their own.

Pickled models name `routed_forward`, `rebuild_accelerated` and `Log`, so those must not move.
"""

import inspect
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch._higher_order_ops.wrap import tag_activation_checkpoint

from nki_vision.torch import _autocast, _support
from nki_vision.torch._requests import Request
from nki_vision.torch._routes import ROUTES, UNROUTED
from nki_vision.torch._usage import LOG, Log, Recorder, active_recorder

Model = TypeVar("Model", bound=nn.Module)

_POOLING_AND_RESIZE = ("torch.nn.modules.pooling", "torch.nn.modules.upsampling")
_RECOMPUTED = (
    "activation checkpointing runs this function again outside the model; "
    "checkpoint a module instead, or call nki_vision.torch here"
)


def accelerate(model: Model) -> Model:
    """Run the pooling and resize calls of `model`, and of all its submodules, on the kernels.

    The model is changed in place and returned. A call that the kernels cannot take is left to
    PyTorch; `report(model)` lists both kinds.
    """
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TypeError(
            f"accelerate: model is a {type(model).__name__}, and must be a torch.nn.Module that "
            "runs as Python; pass the module itself, before any tracing or scripting."
        )
    for name, module in model.named_modules():
        if isinstance(module, torch.jit.ScriptModule):
            if not isinstance(model.get_submodule(name.rpartition(".")[0]), torch.jit.ScriptModule):
                warnings.warn(
                    f"accelerate: {name} is TorchScript, and stays as it is", stacklevel=2
                )
        elif LOG not in vars(module) and (module is model or _may_pool(module)):
            own_forward = vars(module).get("forward")
            vars(module).update({LOG: Log(), "forward": routed_forward(module, own_forward)})
            if isinstance(module, torch.fx.GraphModule):
                _accelerate_copies(type(module))
    return model


def _accelerate_copies(own_class: Any) -> None:
    """A `GraphModule` rebuilds its copies from its graph. Each one has a class to itself."""
    deepcopy, reduce = own_class.__deepcopy__, own_class.__reduce__

    def reduce_unrouted(module: nn.Module) -> tuple[Any, ...]:
        rebuild, (state, *rest) = reduce(module)
        state = {name: value for name, value in state.items() if name not in (LOG, "forward")}
        return rebuild_accelerated, (rebuild, state, *rest)

    own_class.__deepcopy__ = lambda module, memo: accelerate(deepcopy(module, memo))
    own_class.__reduce__ = reduce_unrouted


def rebuild_accelerated(rebuild: Callable[..., nn.Module], *args: Any) -> nn.Module:
    return accelerate(rebuild(*args))


def _may_pool(module: nn.Module) -> bool:
    """False for containers that cannot be called, and for stock layers such as `nn.Conv2d`."""
    if "forward" in vars(module):
        return True
    forward = type(module).forward
    home = getattr(forward, "__module__", None) or ""
    if home in _POOLING_AND_RESIZE or not home.startswith("torch.nn."):
        return True
    return forward is not nn.Module.forward and any(True for _ in module.children())


class Router(Recorder):
    """Sends each pooling or resize call to the kernels or on to PyTorch, and records which."""

    def __init__(self, key: str) -> None:
        super().__init__()
        self.key = key

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in ROUTES or func in UNROUTED:
            input = args[0] if args else kwargs.get("input")
            if isinstance(input, Tensor) and func in UNROUTED:
                self.record(UNROUTED[func], input, "there is no kernel for this function")
            elif isinstance(input, Tensor) and "out" in kwargs:
                self.record(func.__name__, input, "the kernels take no out= argument")
            elif isinstance(input, Tensor):
                request = ROUTES[func](*args, **kwargs)
                if self.accepts(request):
                    return request.operator(*_autocast.cast(request), *request.options)
        elif func is tag_activation_checkpoint:
            # Dynamo's form of `checkpoint`, whose function it traces with this mode set aside.
            args = partial(_routed, self.key, args[0]), *args[1:]
        return func(*args, **kwargs)

    def accepts(self, request: Request) -> bool:
        reason = _support.refusal(request)
        if reason is None and not torch.compiler.is_compiling():
            reason = _RECOMPUTED if _support.in_checkpointed_function(__name__) else None
        self.record(request.name, request.tensors[0], reason)
        return reason is None


def _routed(key: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with Router(key):
        return function(*args, **kwargs)


def _forward(module: nn.Module, own_forward: Any, /, *args: Any, **kwargs: Any) -> Any:
    key, forward = getattr(module, LOG).key, _original(module, own_forward)
    router = active_recorder()
    if router is None:
        with Router(key):
            return forward(*args, **kwargs)
    # One mode serves the whole call, as each further one would slow every operation in it.
    outer, router.key = router.key, key
    try:
        return forward(*args, **kwargs)
    finally:
        router.key = outer


def _original(module: nn.Module, own_forward: Any) -> Callable[..., Any]:
    return partial(type(module).forward, module) if own_forward is None else own_forward


class _RoutedForward(partial[Any]):
    """A `partial`, which Dynamo and `torch.export` accept as a `forward`."""

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(_original(*self.args))

    def __getattr__(self, name: str) -> Any:
        """Training libraries read these from a model's `forward`."""
        if name not in ("__code__", "__name__", "__qualname__", "__annotations__"):
            raise AttributeError(name)
        module, own_forward = self.args
        return getattr(own_forward or type(module).forward, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return routed_forward, self.args


def routed_forward(module: nn.Module, own_forward: Any) -> _RoutedForward:
    # Dynamo limits recompilations for each code object, so modules must not share one.
    code = _forward.__code__.replace(co_name=f"{type(module).__name__}.forward")
    return _RoutedForward(FunctionType(code, globals()), module, own_forward)
