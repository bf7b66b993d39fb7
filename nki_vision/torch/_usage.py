"""The record of which calls ran on the kernels, and which were left to PyTorch."""

import itertools
import threading
from collections import Counter
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from nki_vision.torch._requests import Request
from nki_vision.torch._support import is_static
from nki_vision.torch._table import Table

LOG = "_nki_vision_log"
MAX_ROWS = 64

_lock = threading.Lock()
_serials = itertools.count()
_logs: WeakValueDictionary[str, "Log"] = WeakValueDictionary()


class Usage(NamedTuple):
    """Calls of one kind from one module's `forward`. `reason` says why PyTorch ran them."""

    layer: str
    operator: str
    shape: tuple[int, ...] | None
    dtype: torch.dtype
    calls: int
    ran_on: str
    reason: str | None


class Log:
    """One module's counts. Dynamo can pass on `key`, a string, where it cannot pass the log."""

    def __init__(self) -> None:
        self.counts: Counter[tuple[Any, ...]] = Counter()
        self.key = str(next(_serials))
        _logs[self.key] = self

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has made no calls yet."""
        return Log, ()


class Recorder(TorchFunctionMode):
    """A mode that counts calls in the log of the module that is running."""

    key = ""

    def record(self, name: str, input: Tensor, reason: str | None) -> None:
        shape = tuple(input.shape) if not input.is_nested else None
        _count(self.key, name, shape if is_static(shape) else None, input.dtype, reason)

    def record_direct(self, request: Request) -> None:
        """Note a call that the model makes to `nki_vision.torch` itself."""
        self.record(request.name, request.tensors[0], None)


def active_recorder() -> Recorder | None:
    for mode in reversed(_get_current_function_mode_stack()):
        if isinstance(mode, Recorder):
            return mode
    return None


@torch.compiler.assume_constant_result
def _count(key: str, name: str, shape: Any, dtype: torch.dtype, reason: str | None) -> bool:
    """Dynamo runs this while it traces, so a compiled graph holds no bookkeeping."""
    row = name, shape and tuple(map(int, shape)), dtype, reason
    with _lock:
        counts = _logs[key].counts
        if row not in counts and len(counts) >= MAX_ROWS:
            row = name, None, dtype, reason and "this layer has too many kinds of call to list"
        counts[row] += 1
    return True


def report(model: nn.Module, *, reset: bool = False) -> Table[Usage]:
    """The pooling and resize calls that an accelerated model has made, and where each ran.

    Returns a tuple of named tuples, which prints as a table. `reset` starts the counts afresh.
    """
    logs = [(name, vars(each)[LOG]) for name, each in model.named_modules() if LOG in vars(each)]
    if not logs:
        raise ValueError(
            f"report: this {type(model).__name__} is not accelerated, so it has no record; "
            "pass it to nki_vision.torch.accelerate and run it first."
        )
    rows = []
    with _lock:
        for layer, log in logs:
            for (name, shape, dtype, reason), calls in log.counts.items():
                ran_on = "nki_vision" if reason is None else "pytorch"
                rows.append(Usage(layer, name, shape, dtype, calls, ran_on, reason))
            if reset:
                log.counts.clear()
    return Table(rows)
