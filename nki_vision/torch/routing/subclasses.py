"""The class that an accelerated module is given: a subclass of its own, whose calls are routed.

Its methods are ordinary ones and are told their module, so copies, replicas and other libraries'
wrappers need nothing of us. Forward hooks would miss `model.forward(x)`, and a `forward` on the
instance would go on pointing at the module that it was made for.
"""

import inspect
import threading
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from copy import deepcopy
from functools import partial, update_wrapper
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize

from nki_vision.torch.reports.calls import LOG, CallLog
from nki_vision.torch.routing import fusions
from nki_vision.torch.routing.fast_paths import FAST_PATHS
from nki_vision.torch.routing.patches import Patches
from nki_vision.torch.routing.router import Router, RoutingScope, active_router
from nki_vision.torch.tracing.context import ROUTED

# The homes of the stock layers that pool or resize.
STOCK_LAYERS = [f"torch.nn.modules.{home}" for home in ("pooling", "upsampling", "pixelshuffle")]


class ModelClasses:
    """The subclasses of one model. A deep copy has its own.

    Dynamo keeps graphs with a function's code. So the repeated blocks of a model share theirs, and
    each model is traced, which is when a compiled call enters its report.
    """

    def __init__(self) -> None:
        self.by_stock: dict[type, type] = {}
        self.warned = threading.Event()

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelClasses, ()


class ModuleLog(CallLog):
    """All that an accelerated module holds of ours. A deep copy has made no calls yet."""

    def __init__(
        self,
        skip: tuple[str, ...] = (),
        assume_finite: bool = False,
        classes: ModelClasses | None = None,
    ) -> None:
        self.skip, self.assume_finite, self.classes = skip, assume_finite, classes or ModelClasses()
        self.patches = Patches()  # which apply for as long as it lives
        super().__init__(self.classes.warned)

    def __reduce__(self) -> tuple[Any, ...]:
        return ModuleLog, (self.skip, self.assume_finite, self.classes)


class Accelerated:
    """The first base of each subclass. A module that has no log behaves as a stock one."""

    def __init_subclass__(cls, **options: Any) -> None:
        """The stock class is not told, as it may register its subclasses or ask things of them."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, _routed_own(self, value) if name == "forward" else value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        reduced: Any = super().__reduce_ex__(protocol)
        rebuild, args, *rest = reduced
        ours, stock = type(self), _stock_class(type(self))
        parts = [stock if part is ours else part for part in (rebuild, *args)]
        return rebuilt, (vars(self).get(LOG), *parts), *rest

    def __prepare_scriptable__(self: Any) -> nn.Module:
        if LOG not in vars(self):
            return unroute(self)
        raise TypeError(
            "torch.jit.script: this model is accelerated, and TorchScript cannot route calls to "
            "the kernels; script nki_vision.torch.restore(model), or keep the kernels with "
            "torch.jit.trace, torch.export or torch.compile."
        )


class AcceleratedGraph(Accelerated):
    """A `GraphModule` builds its copies from its graph, and writes its methods into its class."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return _stock_class(cls).__new__(_stock_class(cls))

    def __copy__(self: Any) -> nn.Module:
        return rebuilt(vars(self).get(LOG), super().__copy__)  # type: ignore[misc]

    def __deepcopy__(self: Any, memo: Any) -> nn.Module:
        log = deepcopy(vars(self).get(LOG), memo)
        return rebuilt(log, super().__deepcopy__, memo)  # type: ignore[misc]

    def recompile(self: Any) -> Any:
        ours, self.__class__ = type(self), _stock_class(type(self))
        try:
            return self.recompile()
        finally:
            self.__class__ = ours


class EqualToStock(type):
    """Quantisation, FLOP counters and attribution look PyTorch's pooling layers up by their type.

    Not for other classes: FSDP keeps a subclass of each in such a table, and would drop ours.
    """

    def __eq__(cls, other: object) -> bool:
        return isinstance(other, type) and _stock_class(cls) is _stock_class(other)

    def __hash__(cls) -> int:
        return type.__hash__(_stock_class(cls))


def route(module: nn.Module, log: ModuleLog) -> nn.Module:
    vars(module)[LOG] = log
    kind = type(module)
    if not log.patches and (needed := Patches(fusions.patches_for(_stock_class(kind)))):
        needed.apply()
        log.patches = needed
        weakref.finalize(log, needed.withdraw)
    if not isinstance(module, Accelerated):
        if parametrize.is_parametrized(module):
            # That class is the module's own, and must stay outermost to be removed again.
            kind = type(kind.__name__, (_subclass(kind.__bases__[0], log.classes),), {**vars(kind)})
        else:
            kind = _subclass(kind, log.classes)
        object.__setattr__(module, "__class__", kind)
    if "forward" in vars(module):
        vars(module)["forward"] = _routed_own(module, module.forward)
    return module


def unroute(module: nn.Module) -> nn.Module:
    """What others have since wrapped around ours stays, and does nothing without the log."""
    vars(module).pop(LOG, None)
    object.__setattr__(module, "__class__", _stock_class(type(module)))
    own: Any = vars(module).get("forward")
    if isinstance(own, partial) and own.func is routed_hook:
        vars(module)["forward"] = own.args[1]
    elif _is_routed(own) and getattr(own, "__self__", None) is module:
        vars(module)["forward"] = MethodType(own.__wrapped__, module)
    return module


def everything_patched() -> Patches:
    """Patches for every class of module that exists, as a block cannot know which will run."""
    needed, kinds = Patches(FAST_PATHS), nn.Module.__subclasses__()
    for kind in kinds:
        if not issubclass(kind, Accelerated):
            kinds += kind.__subclasses__()
            if isinstance(vars(kind).get("forward"), FunctionType):
                needed += fusions.patches_for(kind, with_forward=True)
    return needed


def rebuilt(log: ModuleLog | None, rebuild: Callable[..., nn.Module], *args: Any) -> nn.Module:
    """A copy of a module, to which its attributes may be yet to come."""
    module = rebuild(*args)
    return module if log is None else route(module, log)


def _stock_class(kind: type) -> Any:
    is_ours = kind.__bases__[:1] in ((Accelerated,), (AcceleratedGraph,))
    return kind.__bases__[1] if is_ours else kind


def _subclass(stock: Any, classes: ModelClasses) -> type:
    if stock not in classes.by_stock:
        names = {name: getattr(stock, name) for name in ("__module__", "__qualname__", "__doc__")}
        # A static or class method, or a property, is not told its module. `__call__` routes it.
        if isinstance(inspect.getattr_static(stock, "forward"), FunctionType):
            names["forward"] = _routed(stock, "forward", fusions.fused_forward(stock))
        names["__call__"] = _routed(stock, "__call__")
        first = AcceleratedGraph if issubclass(stock, torch.fx.GraphModule) else Accelerated
        metaclass = EqualToStock if stock.__module__ in STOCK_LAYERS else type(stock)
        classes.by_stock[stock] = metaclass(stock.__name__, (first, stock), names)
    return classes.by_stock[stock]


def _routed(stock: type, name: str, function: Any = None) -> Callable[..., Any]:
    """The method that runs `function` inside a router; or if there is none, the stock method."""

    def method(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        log = getattr(module, LOG, None)
        if log is None:
            return (function or getattr(stock, name))(module, *args, **kwargs)
        router, scope = active_router(), RoutingScope(log, log.skip, log.assume_finite)
        if router is None:
            # The stock method is looked up inside, as a fast path may have replaced it.
            is_traced = torch.compiler.is_dynamo_compiling()
            with nullcontext() if is_traced else FAST_PATHS, Router(scope):
                return (function or getattr(stock, name))(module, *args, **kwargs)
        outer, router.scope = router.scope, scope
        try:
            return (function or getattr(stock, name))(module, *args, **kwargs)
        finally:
            router.scope = outer

    # Dynamo limits the recompilations of each code object, so classes must not share one.
    code = method.__code__.replace(co_name=f"{stock.__name__}.{name}{ROUTED}")
    own = FunctionType(code, globals(), closure=method.__closure__)
    return update_wrapper(own, function or getattr(stock, name))


def _is_routed(method: Any) -> bool:
    return getattr(getattr(method, "__code__", None), "co_name", "").endswith(ROUTED)


def _routed_own(module: Any, forward: Any) -> Any:
    """A `forward` that another library binds to the module hides ours, so it is routed too."""
    if isinstance(forward, MethodType) and forward.__self__ is module and not _is_routed(forward):
        return MethodType(_routed(type(module), "forward", forward.__func__), module)
    is_hook = isinstance(forward, partial) and forward.args and forward.args[0] is module
    if is_hook and forward.func is not routed_hook:
        return update_wrapper(partial(routed_hook, module, forward), forward)
    return forward


@partial(_routed, nn.Module, "forward")
def routed_hook(module: nn.Module, hook: Any, /, *args: Any, **kwargs: Any) -> Any:
    return hook(*args, **kwargs)
