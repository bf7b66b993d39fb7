"""Sizes that `torch.jit.trace` must not freeze.

While it traces, a size that comes from a shape is a tensor. PyTorch's own functions keep that link,
but a custom op would record the number. So the op is called from a line of TorchScript, which reads
the tensors each time that it runs.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from hashlib import sha256
from typing import Any

import torch
from torch import Tensor

from nki_vision.torch.tracing import private


def traced_call(op: Any, types: Mapping[str, Any], args: Sequence[Any]) -> Any:
    """`types` is the schema. What is not a tensor is written into the script, as a literal."""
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
