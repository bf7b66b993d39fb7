"""Route a model's pooling, resize and sampling calls to the kernels, and undo that."""

import warnings
from typing import Any, TypeVar

import torch
from torch import nn

from nki_vision.specification.arguments import flag
from nki_vision.torch.reports.log import LOG
from nki_vision.torch.routing.relatives import STOCK_LAYERS
from nki_vision.torch.routing.skip import EVERY_OPERATOR, Skip, parse_skip
from nki_vision.torch.routing.subclasses import ModelClasses, ModuleLog, route, unroute

Model = TypeVar("Model", bound=nn.Module)


def accelerate(model: Model, *, skip: Skip = (), assume_finite: bool = False) -> Model:
    """Run the pooling, resize and sampling calls of `model` and its submodules on the kernels.

    The model is changed in place and returned. A call that the kernels cannot take is left to
    PyTorch; `report(model)` lists both kinds. So are the operators and layers that `skip` names, as
    the report spells them; a layer includes its submodules. `assume_finite` trades PyTorch's exact
    infinities and NaN for speed. A second call replaces both settings.
    """
    _check_model("accelerate", model)
    flag("accelerate", "assume_finite", assume_finite)
    layers = dict(model.named_modules(remove_duplicate=False))
    operators, skipped_layers = parse_skip("accelerate", skip, layers)
    skipped = {id(module) for name in skipped_layers for module in layers[name].modules()}
    classes = vars(model)[LOG].classes if LOG in vars(model) else ModelClasses()
    for name, module in model.named_modules():
        if isinstance(module, torch.jit.ScriptModule):
            if not isinstance(layers[name.rpartition(".")[0]], torch.jit.ScriptModule):
                warnings.warn(
                    f"accelerate: {name} is TorchScript, and stays as it is", stacklevel=2
                )
            continue
        may_pool = _may_pool(module, is_root=module is model)
        if may_pool or module is model or LOG in vars(module):
            log = vars(module).setdefault(LOG, ModuleLog(classes=classes))
            log.skip = (EVERY_OPERATOR,) if id(module) in skipped else operators
            log.assume_finite = assume_finite
            if may_pool:
                route(module, log)
    return model


def restore(model: Model) -> Model:
    """Undo `accelerate` in place, and return the model. Its report is dropped."""
    _check_model("restore", model)
    for module in model.modules():
        unroute(module)
    return model


def _check_model(caller: str, model: Any) -> None:
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TypeError(
            f"{caller}: model is a {type(model).__name__}, and must be a torch.nn.Module that "
            "runs as Python; pass the module itself, before any tracing or scripting."
        )


def _may_pool(module: nn.Module, is_root: bool) -> bool:
    """PyTorch's other layers keep their class, by which quantisation looks them up.

    A stock container at the root is routed for what may be added to it, and for its hooks.
    """
    forward = type(module).forward
    home = getattr(forward, "__module__", None) or ""
    if "forward" in vars(module) or home in STOCK_LAYERS:
        return True
    if not home.startswith(("torch.nn.", "torch.ao.")):
        return True
    return is_root and forward is not nn.Module.forward and any(True for _ in module.children())
