"""Let PyTorch's attention layers take the same path under a router as without one.

They leave their fused inference path if any `TorchFunctionMode` is active, and `TransformerEncoder`
then gives other values than 0 at padded positions. So while a router runs eagerly, each has a copy
of its `forward` to which routers are invisible.
"""

from collections.abc import Callable
from functools import cache, update_wrapper
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import nn

from nki_vision.torch.routing.patches import AttributePatch, Patches
from nki_vision.torch.routing.router import Router
from nki_vision.torch.tracing import private


def _has_torch_function(tensors: Any) -> bool:
    modes = private.function_modes()
    if modes and isinstance(modes[-1], Router):
        with private.innermost_mode_paused():
            return _has_torch_function(tensors)
    return torch.overrides.has_torch_function(tensors)


def _with_changes(module: ModuleType, **changes: Any) -> ModuleType:
    changed = ModuleType(module.__name__)
    vars(changed).update(changes, __getattr__=lambda name: getattr(module, name))
    return changed


private.script_as_builtin(_has_torch_function, "aten::has_torch_function")
_overrides = _with_changes(torch.overrides, has_torch_function=_has_torch_function)
_torch = _with_changes(torch, overrides=_overrides)


@cache  # Dynamo compiles again for each new function.
def _blind_to_routers(forward: Any) -> Callable[..., Any]:
    if not isinstance(forward, FunctionType) or forward.__globals__.get("torch") is not torch:
        return forward  # Someone else has replaced it.
    names = forward.__globals__ | {"torch": _torch}
    copy = FunctionType(forward.__code__, names, None, forward.__defaults__, forward.__closure__)
    copy.__kwdefaults__ = forward.__kwdefaults__
    return update_wrapper(copy, forward)


FAST_PATHS = Patches(
    AttributePatch(layer, "forward", _blind_to_routers)
    for layer in (nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.MultiheadAttention)
)
