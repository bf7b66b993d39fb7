"""Sizes and options, which under a tracer may be symbols or tensors."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from hashlib import sha256
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import (
    guard_or_false,
    guard_or_true,
    guard_scalar,
    has_static_value,
)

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


def resize_in_a_graph(input: Tensor, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The op's name and options for a scale factor, which a schema's `float[]` needs to be known.

    So the graph is made for one factor, unless that comes from `item()`. There PyTorch's own
    function breaks the graph, but Dynamo (2.13) loses such a float at a break under a router.
    """
    given = options["scale_factor"]
    factors = given if isinstance(given, list) else [given] * (input.dim() - 2)
    are_numbers = all(isinstance(factor, (int, float, *_SYMBOLS)) for factor in factors)
    if options["size"] is not None or not are_numbers:
        return "interpolate", options  # which refuses it
    # These two agree on whatever the tracer has an example of.
    if all(guard_or_true(factor % 2 == 0) == guard_or_false(factor % 2 == 0) for factor in factors):
        known = [guard_scalar(factor) for factor in factors]
        return "interpolate", {**options, "scale_factor": known}
    # Inductor miscompiles a size that is an expression in such a float, so each is read back.
    size = [
        (torch.scalar_tensor(factor, dtype=torch.float64) * length).long().item()
        for factor, length in zip(factors, input.shape[2:])
    ]
    for length in size:
        private.assume(length >= 1)
    return "interpolate_by_data", {**options, "size": size, "scale_factor": factors}


def traced_call(op: Any, types: Mapping[str, Any], args: Sequence[Any]) -> Any:
    """Call an op, whose schema is `types`, so that `torch.jit.trace` freezes none of its sizes.

    While it traces, a size that comes from a shape is a tensor, but a custom op would record the
    number. So the op is called from a line of TorchScript, which reads the tensors at every run.
    """
    tensors: list[Tensor] = []

    def source(value: Any, kind: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(source(entry, kind) for entry in value)}]"
        if isinstance(value, str) or (value is None and kind is not bool):
            return json.dumps(value) if value else repr(value)
        number = next((cast for cast in (float, bool, int) if cast.__name__ in str(kind)), int)
        if not isinstance(value, Tensor):
            return repr(number(value))
        tensors.append(value)
        text = f"tensors[{len(tensors) - 1}]"
        return text if kind is Tensor else f"{number.__name__}({text})"

    arguments = ", ".join(map(source, args, types.values()))
    if len(tensors) == list(types.values()).count(Tensor):
        return op(*args)
    return _scripted(f"torch.ops.{private.overloads_of(op)}({arguments})")(tensors)


@cache  # Never emptied, as a trace points at its functions without owning them.
def _scripted(call: str) -> Any:
    unit = torch.jit.CompilationUnit(f"def call(tensors: List[Tensor]):\n    return {call}\n")
    # `torch.jit.save` keeps a function only if it has a qualified name of its own.
    name = f"__torch__.nki_vision.call_{sha256(call.encode()).hexdigest()[:16]}"
    return private.function_from_graph(name, unit.call.graph)
