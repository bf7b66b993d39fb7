"""Choose whose pooling, resize and sampling calls are routed: a model's, or a block's."""

import difflib
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import torch
from torch import nn

from nki_vision.specification.arguments import flag
from nki_vision.torch.reports.calls import LOG, BlockReport, open_blocks
from nki_vision.torch.routing import subclasses
from nki_vision.torch.routing.router import EVERY_OPERATOR, Router, RoutingScope, active_router
from nki_vision.torch.routing.routes import FUNCTIONS
from nki_vision.torch.routing.subclasses import STOCK_LAYERS, ModelClasses, ModuleLog
from nki_vision.torch.tracing import context

Model = TypeVar("Model", bound=nn.Module)
Skip = str | Iterable[str]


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
    operators, skipped_layers = _parse_skip("accelerate", skip, layers)
    skipped = {id(module) for name in skipped_layers for module in layers[name].modules()}
    classes = vars(model)[LOG].classes if LOG in vars(model) else ModelClasses()
    for name, module in model.named_modules():
        if isinstance(module, torch.jit.ScriptModule):
            if not isinstance(layers[name.rpartition(".")[0]], torch.jit.ScriptModule):
                text = f"accelerate: {name} is TorchScript, and stays as it is"
                warnings.warn(text, stacklevel=2)
            continue
        may_pool = _may_pool(module, is_root=module is model)
        if may_pool or module is model or LOG in vars(module):
            log = vars(module).setdefault(LOG, ModuleLog(classes=classes))
            log.skip = (EVERY_OPERATOR,) if id(module) in skipped else operators
            log.assume_finite = assume_finite
            if may_pool:
                subclasses.route(module, log)
    return model


def restore(model: Model) -> Model:
    """Undo `accelerate` in place, and return the model. Its report is dropped."""
    _check_model("restore", model)
    for module in model.modules():
        subclasses.unroute(module)
    return model


@contextmanager
def accelerated(*, skip: Skip = (), assume_finite: bool = False) -> Iterator[BlockReport]:
    """Run the pooling, resize and sampling calls that this thread makes in a block on the kernels.

    Gives the block's report, a sequence of rows as from `report`. The operators that `skip` names
    are left to PyTorch, and `assume_finite` trades PyTorch's exact infinities and NaN for speed.
    An accelerated model keeps its own settings.
    """
    operators, _ = _parse_skip("accelerated", skip)
    flag("accelerated", "assume_finite", assume_finite)
    calls = BlockReport()
    with ExitStack() as stack, subclasses.everything_patched():
        router = active_router() or stack.enter_context(Router(RoutingScope()))
        stack.callback(setattr, router, "scope", router.scope)
        stack.callback(setattr, open_blocks, "logs", open_blocks.logs)
        depth = context.checkpoints()
        router.scope = RoutingScope(router.scope.log, operators, assume_finite, depth)
        open_blocks.logs += (calls,)
        yield calls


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


def _parse_skip(
    caller: str, skip: Skip, layers: Collection[str] = ()
) -> tuple[tuple[str, ...], list[str]]:
    """The operators and the layers that `skip` names. A name may be both."""
    names = list(skip) if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]
    operators = [name for name in FUNCTIONS if name != "select_and_scatter"]  # which none routes
    known = {*operators, *(f"{name}_with_indices" for name in operators if "max_pool" in name)}
    wanted = "an operator or a layer of the model" if layers else "an operator"
    for name in names:
        if not isinstance(name, str):
            raise TypeError(
                f"{caller}: skip holds a {type(name).__name__}, and must hold strings; give the "
                f"name of {wanted}, as a report shows it."
            )
        if name not in known and name not in layers:
            nearest = difflib.get_close_matches(name, [*known, *layers], n=1)
            guess = f"did you mean {nearest[0]!r}? " if nearest else "check its spelling. "
            raise ValueError(
                f"{caller}: skip names {name!r}, which is not {wanted}; {guess}"
                f"The operators are {', '.join(operators)}."
            )
    return tuple(sorted(known.intersection(names))), [name for name in names if name in layers]
