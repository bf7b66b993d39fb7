"""The names that pickles hold. This module never moves, and none of its names is taken away.

A new pickle names only this module and `nki_vision.torch`. Those of version 0.1 name the modules
at the end of this file.
"""

import sys
from collections.abc import Iterable
from typing import Any

from torch import nn

from nki_vision.torch.reports.calls import LOG, CallReport, CallRow
from nki_vision.torch.reports.costs import LayerCost, LayerCosts
from nki_vision.torch.routing import subclasses
from nki_vision.torch.routing.subclasses import ModelClasses, ModuleLog, rebuilt, routed_hook

Costs, Log, Table, Usage = LayerCosts, ModuleLog, CallReport, CallRow
refuse_scripting = None


def publish(values: Iterable[Any], module: str = "nki_vision.torch") -> None:
    """Have new pickles find functions and classes in `module`, and old ones here."""
    for value in values:
        value.__module__ = module
        globals()[value.__name__] = value


def routed_forward(module: nn.Module, own_forward: Any) -> Any:
    """Version 0.1 stored this call as a module's `forward`. Route it once it has its attributes."""
    stock: Any = type(module)

    def set_state(module: nn.Module, state: dict[str, Any]) -> None:
        object.__setattr__(module, "__class__", stock)
        state.pop("__prepare_scriptable__", None)
        if own_forward is None:
            del state["forward"]
        module.__setstate__(state)
        if LOG in state:
            subclasses.route(module, state[LOG])

    bases, methods = (subclasses.Accelerated, stock), {"__setstate__": set_state}
    object.__setattr__(module, "__class__", type(stock)(stock.__name__, bases, methods))
    return own_forward


def rebuild_accelerated(rebuild: Any, *args: Any, skip: tuple[str, ...] = ()) -> nn.Module:
    """How version 0.1 stored a `GraphModule`."""
    return rebuilt(ModuleLog(skip), rebuild, *args)


publish((CallReport, CallRow, LayerCost, LayerCosts, ModelClasses, ModuleLog), __name__)
publish((rebuilt, routed_hook), __name__)
for _name in ("_accelerate", "_block", "_functional", "_latency", "_modules", "_table", "_usage"):
    sys.modules[f"nki_vision.torch.{_name}"] = sys.modules[__name__]
