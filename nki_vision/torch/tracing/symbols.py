"""Sizes and options, which under a tracer may be symbols or tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_static_value

from nki_vision.specification.arguments import plain
from nki_vision.torch.tracing import private

_SCALARS = (int, bool, type(None), float, str)
_SYMBOLS = (torch.SymInt, torch.SymFloat)


def plain_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """In Python's own types, with lists for sequences. `torch.jit.trace` must keep its tensors."""
    return {name: _plain(value) for name, value in options.items()}


def _plain(value: Any) -> Any:
    if type(value) in _SCALARS or isinstance(value, _SYMBOLS):
        return value
    if isinstance(value, (list, tuple)):
        return [_plain(entry) for entry in value]
    if isinstance(value, Tensor) and torch.jit.is_tracing():
        return value if value.dim() == 0 else _plain(value.unbind()) if len(value) > 1 else value[0]
    if isinstance(value, Tensor):
        return value.item() if value.numel() == 1 else value.tolist()
    return value.tolist() if isinstance(value, np.ndarray) else plain(value)


def example(value: Any) -> Any:
    """`value` at the sizes that a trace is being run on. See `has_example`."""
    if isinstance(value, (list, tuple)):
        return tuple([entry if type(entry) is int else example(entry) for entry in value])
    return private.example_of(value) if isinstance(value, _SYMBOLS) else value


def has_example(value: Any) -> bool:
    """False if a size depends on a trace's data. Such a call is checked when it runs."""
    if isinstance(value, (list, tuple)):
        return all(type(entry) is int or has_example(entry) for entry in value)
    return not isinstance(value, _SYMBOLS) or private.example_of(value) is not None


def is_static(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        # To Dynamo, the type of a symbolic size is int.
        if not torch.compiler.is_dynamo_compiling() and set(map(type, value)) <= {int}:
            return True
        return all(is_static(entry) for entry in value)
    if isinstance(value, (int, float, *_SYMBOLS)):
        return has_static_value(value)
    return not isinstance(value, Tensor)
