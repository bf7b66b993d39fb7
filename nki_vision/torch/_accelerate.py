"""Route a model's pooling, resize and sampling calls to the kernels, and undo that.

Pickled models name `routed_forward`, `rebuild_accelerated` and `refuse_scripting`, so those must
not move.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, TypeVar

import torch
from torch import nn

from nki_vision.torch import _skip
from nki_vision.torch._forward import RoutedForward, make_forward
from nki_vision.torch._relatives import STOCK_LAYERS
from nki_vision.torch._usage import LOG, Log

Model = TypeVar("Model", bound=nn.Module)

# `torch.jit.script` calls this method first, on each module that has it.
_BEFORE_SCRIPTING = "__prepare_scriptable__"


def accelerate(model: Model, *, skip: _skip.Skip = ()) -> Model:
    """Run the pooling, resize and sampling calls of `model` and its submodules on the kernels.

    The model is changed in place and returned. A call that the kernels cannot take is left to
    PyTorch; `report(model)` lists both kinds. So are the operators and layers that `skip` names, as
    the report spells them; a layer includes its submodules. A second call replaces `skip`.
    """
    _check_model("accelerate", model)
    layers = dict(model.named_modules(remove_duplicate=False))
    operators, skipped_layers = _skip.parse("accelerate", skip, layers)
    skipped = {id(module) for name in skipped_layers for module in layers[name].modules()}
    for name, module in model.named_modules():
        if isinstance(module, torch.jit.ScriptModule):
            if not isinstance(layers[name.rpartition(".")[0]], torch.jit.ScriptModule):
                warnings.warn(
                    f"accelerate: {name} is TorchScript, and stays as it is", stacklevel=2
                )
        elif id(module) in skipped:
            _route(module, (_skip.EVERY_OPERATOR,))
        elif module is model or LOG in vars(module) or _may_pool(module):
            _route(module, operators)
    return model


def restore(model: Model) -> Model:
    """Undo `accelerate` in place, and return the model. Its report is dropped."""
    _check_model("restore", model)
    for module in model.modules():
        attributes = vars(module)
        if attributes.pop(LOG, None) is not None and isinstance(module, torch.fx.GraphModule):
            del type(module).__deepcopy__, type(module).__reduce__
        if attributes.get(_BEFORE_SCRIPTING) is refuse_scripting:
            del attributes[_BEFORE_SCRIPTING]
        forward = attributes.get("forward")
        # Any other is a wrapper that someone put around ours, which does nothing without its log.
        if isinstance(forward, RoutedForward):
            del attributes["forward"]
            if forward.own_forward is not None:
                attributes["forward"] = forward.own_forward
    return model


def _check_model(caller: str, model: Any) -> None:
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TypeError(
            f"{caller}: model is a {type(model).__name__}, and must be a torch.nn.Module that "
            "runs as Python; pass the module itself, before any tracing or scripting."
        )


def _may_pool(module: nn.Module) -> bool:
    """False for containers that cannot be called, and for stock layers such as `nn.Conv2d`."""
    if "forward" in vars(module):
        return True
    forward = type(module).forward
    home = getattr(forward, "__module__", None) or ""
    if home in STOCK_LAYERS or not home.startswith("torch.nn."):
        return True
    return forward is not nn.Module.forward and any(True for _ in module.children())


def _route(module: Model, skip: tuple[str, ...]) -> Model:
    attributes = vars(module)
    if LOG in attributes:
        attributes[LOG].scope = attributes[LOG].scope._replace(skip=skip)
        return module
    forward = routed_forward(module, attributes.get("forward"))
    attributes.update({LOG: Log(skip), "forward": forward})
    if isinstance(module, torch.fx.GraphModule):
        _route_copies(type(module))
    return module


def routed_forward(module: nn.Module, own_forward: Any) -> RoutedForward:
    vars(module)[_BEFORE_SCRIPTING] = refuse_scripting
    return make_forward(module, own_forward)


def refuse_scripting() -> NoReturn:
    raise TypeError(
        "torch.jit.script: this model is accelerated, and TorchScript cannot route calls to the "
        "kernels; script nki_vision.torch.restore(model), or keep the kernels with "
        "torch.jit.trace, torch.export or torch.compile."
    )


def _route_copies(own_class: Any) -> None:
    """A `GraphModule` rebuilds its copies from its graph. Each one has a class to itself."""
    deepcopy, reduce = own_class.__deepcopy__, own_class.__reduce__

    def deepcopy_routed(module: nn.Module, memo: Any) -> nn.Module:
        return _route(deepcopy(module, memo), vars(module)[LOG].scope.skip)

    def reduce_unrouted(module: nn.Module) -> tuple[Any, ...]:
        rebuild, (state, *rest) = reduce(module)
        ours = LOG, "forward", _BEFORE_SCRIPTING
        state = {name: value for name, value in state.items() if name not in ours}
        skip = vars(module)[LOG].scope.skip
        return partial(rebuild_accelerated, skip=skip), (rebuild, state, *rest)

    own_class.__deepcopy__, own_class.__reduce__ = deepcopy_routed, reduce_unrouted


def rebuild_accelerated(
    rebuild: Callable[..., nn.Module], *args: Any, skip: tuple[str, ...] = ()
) -> nn.Module:
    return _route(rebuild(*args), skip)
