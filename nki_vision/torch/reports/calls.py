"""The report of which calls ran on the kernels, and which were left to PyTorch."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from nki_vision.torch.ops import compiles
from nki_vision.torch.reports.log import LOG, CallKind, CallLog, lock
from nki_vision.torch.reports.table import RowTable

_EMPTY = """(no pooling, resize or sampling calls)
A model counts the calls that are made while its own or a submodule's forward runs. It has none if
a trainer ran a copy or built a new model, or if the calls lie in another method, such as
training_step: put the run inside `with nki_vision.torch.accelerated() as calls:`. A block counts
only its own thread's calls, and compiled code counts only when it is traced."""


class _Counted(NamedTuple):
    layer: str
    operator: str
    shape: tuple[int, ...] | None
    dtype: torch.dtype
    calls: int
    ran_on: str
    reason: str | None


class CallRow(_Counted):
    """Calls of one kind from one module. It unpacks into seven values; the rest are attributes."""

    columns = "layer operator mode shape result_shape dtype calls ran_on caller reason".split()  # noqa: SIM905
    mode: str | None = None
    result_shape: tuple[int, ...] | None = None
    caller: str | None = None


class CallReport(RowTable[CallRow]):
    """Rows, which print with the number of distinct launches that they and their gradients need."""

    launch_names: frozenset[str] = frozenset()

    @property
    def launches(self) -> int:
        return len(self.launch_names)

    @property
    def compile_s(self) -> float:
        """The likely time to compile them on a device."""
        return vars(self).get("compile_s") or compiles.compile_seconds(self.launch_names)

    def __getstate__(self) -> dict[str, Any]:
        return {"launch_names": self.launch_names, "compile_s": self.compile_s}

    def __repr__(self) -> str:
        if not self:
            return _EMPTY
        total = f"distinct launches: {self.launches}, likely compile time: {self.compile_s:.0f} s"
        return f"{super().__repr__()}\n{total}" if self.launches else super().__repr__()


class BlockReport(CallLog, Sequence[CallRow]):
    """The calls that an `accelerated()` block has made so far. It prints as a table."""

    # A block takes the calls of a whole model.
    max_rows, max_shapes = 1024, 32

    def __getitem__(self, index: Any) -> Any:
        return report(self)[index]

    def __iter__(self) -> Iterator[CallRow]:
        return iter(report(self))

    def __len__(self) -> int:
        return len(self.counts)

    def __eq__(self, other: object) -> bool:
        return report(self) == other

    def __repr__(self) -> str:
        return repr(report(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy holds the rows so far."""
        rows = report(self)
        return CallReport, (tuple(rows),), rows.__getstate__()


def report(model: nn.Module | BlockReport, *, reset: bool = False) -> CallReport:
    """The calls that an accelerated model or an `accelerated()` block has made, and where each ran.

    Returns a tuple of named tuples, which prints as a table. `reset` starts the counts afresh.
    """
    if isinstance(model, BlockReport):
        return _report([("", model)], reset)
    modules = model.named_modules() if isinstance(model, nn.Module) else ()
    logs = [(name, vars(module)[LOG]) for name, module in modules if LOG in vars(module)]
    if not logs:
        raise ValueError(
            f"report: this {type(model).__name__} is not accelerated, so it has no record; "
            "pass a model to nki_vision.torch.accelerate and run it first."
        )
    return _report(logs, reset)


def _report(logs: Iterable[tuple[str, CallLog]], reset: bool) -> CallReport:
    rows, launch_names = [], set()
    with lock:
        for layer, log in logs:
            rows += [_row(layer, kind, calls) for kind, calls in log.counts.items()]
            launch_names |= log.launch_names
            if reset:
                log.counts.clear()
                log.launch_names.clear()
    table = CallReport(rows)
    table.launch_names = frozenset(launch_names)
    return table


def _row(layer: str, kind: CallKind, calls: int) -> CallRow:
    ran_on = "pytorch" if kind.reason else "nki_vision"
    row = CallRow(layer, kind.operator, kind.shape, kind.dtype, calls, ran_on, kind.reason)
    row.mode, row.result_shape, row.caller = kind.mode, kind.result_shape, kind.caller
    return row
