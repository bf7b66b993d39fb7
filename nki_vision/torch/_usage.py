"""The record of which calls ran on the kernels, and which were left to PyTorch."""

import itertools
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from nki_vision.torch import _private
from nki_vision.torch._requests import Request
from nki_vision.torch._table import Table
from nki_vision.torch._tensors import is_static

LOG = "_nki_vision_log"
MAX_ROWS = 64  # more than a module makes at one input size; bounds the log when sizes vary
MAX_BLOCK_ROWS = 1024  # a block's log takes the calls of a whole model


class Usage(NamedTuple):
    """Calls of one kind from one module's `forward`. `reason` says why PyTorch ran them."""

    layer: str
    operator: str
    shape: tuple[int, ...] | None
    dtype: torch.dtype
    calls: int
    ran_on: str
    reason: str | None


class Scope(NamedTuple):
    """How calls are routed in the module or block that is running, in values that Dynamo takes.

    `key` names the module's log, if there is a module. `skip` names operators. `checkpoints` is the
    depth of activation checkpointing at which the scope began.
    """

    key: str = ""
    skip: tuple[str, ...] = ()
    checkpoints: int = 0


class Log:
    """The counts of one module or block. Pickled models name this class."""

    max_rows = MAX_ROWS

    def __init__(self, skip: tuple[str, ...] = ()) -> None:
        self.counts: Counter[tuple[Any, ...]] = Counter()
        self.scope = Scope(str(next(_serials)), skip)
        _logs[self.scope.key] = self

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has made no calls yet."""
        return Log, (self.scope.skip,)

    def add(self, name: str, shape: Any, dtype: torch.dtype, reason: str | None) -> None:
        kind = name, shape, dtype, reason
        with _lock:
            if kind not in self.counts and len(self.counts) >= self.max_rows:
                kind = name, None, dtype, reason and "this layer has too many kinds of call to list"
            self.counts[kind] += 1

    def rows(self, layer: str, reset: bool = False) -> list[Usage]:
        with _lock:
            counts = list(self.counts.items())
            if reset:
                self.counts.clear()
        return [
            Usage(layer, name, shape, dtype, calls, "pytorch" if reason else "nki_vision", reason)
            for (name, shape, dtype, reason), calls in counts
        ]


class BlockReport(Sequence[Usage]):
    """The calls that an `accelerated()` block has made so far. It prints as a table."""

    def __init__(self) -> None:
        self._log = Log()
        self._log.max_rows = MAX_BLOCK_ROWS

    def __getitem__(self, index: Any) -> Any:
        return report(self)[index]

    def __iter__(self) -> Iterator[Usage]:
        return iter(report(self))

    def __len__(self) -> int:
        return len(self._log.counts)

    def __eq__(self, other: object) -> bool:
        return report(self) == other

    def __repr__(self) -> str:
        return repr(report(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy holds the rows so far."""
        return Table, (tuple(self),)


class _OpenBlocks(threading.local):
    """Kept out of `Scope`, or Dynamo would compile a function anew for each block."""

    logs: tuple[Log, ...] = ()


_lock = threading.Lock()
_serials = itertools.count()
_logs: WeakValueDictionary[str, Log] = WeakValueDictionary()
_blocks = _OpenBlocks()


@contextmanager
def block_report() -> Iterator[BlockReport]:
    """Count this thread's calls in a report of their own, as well as in their modules' logs."""
    calls, outer = BlockReport(), _blocks.logs
    _blocks.logs = *outer, calls._log
    try:
        yield calls
    finally:
        _blocks.logs = outer


class Recorder(TorchFunctionMode):
    """A mode that counts calls in the logs of the module and the blocks that are running."""

    def __init__(self, scope: Scope) -> None:
        super().__init__()
        self.scope = scope

    def record(self, name: str, input: Tensor, reason: str | None) -> None:
        shape = tuple(input.shape) if not input.is_nested else None
        _count(self.scope.key, name, shape if is_static(shape) else None, input.dtype, reason)

    def run_direct(self, request: Request) -> Any:
        """Run a call that the model makes to `nki_vision.torch` itself."""
        self.record(request.name, request.tensors[0], None)
        return request.run()


def active_recorder() -> Any:
    """The innermost `Recorder` of this thread, or None."""
    for mode in reversed(_private.function_modes()):
        if isinstance(mode, Recorder):
            return mode
    return None


@torch.compiler.assume_constant_result
def _count(key: str, name: str, shape: Any, dtype: torch.dtype, reason: str | None) -> bool:
    """Dynamo runs this while it traces, so a compiled graph holds no bookkeeping."""
    shape = shape and tuple(map(int, shape))
    for log in (_logs.get(key), *_blocks.logs):
        if log is not None:
            log.add(name, shape, dtype, reason)
    return True


def report(model: nn.Module | BlockReport, *, reset: bool = False) -> Table[Usage]:
    """The calls that an accelerated model or an `accelerated()` block has made, and where each ran.

    Returns a tuple of named tuples, which prints as a table. `reset` starts the counts afresh.
    """
    if isinstance(model, BlockReport):
        return Table(model._log.rows("", reset))
    modules = model.named_modules() if isinstance(model, nn.Module) else ()
    logs = [(name, vars(each)[LOG]) for name, each in modules if LOG in vars(each)]
    if not logs:
        raise ValueError(
            f"report: this {type(model).__name__} is not accelerated, so it has no record; "
            "pass a model to nki_vision.torch.accelerate and run it first."
        )
    return Table(row for layer, log in logs for row in log.rows(layer, reset))
