"""Count which calls run on the kernels and which are left to PyTorch, and report them."""

import sys
import threading
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from os.path import basename, dirname, join
from typing import Any, NamedTuple

import torch
from torch import nn

from nki_vision import runtime
from nki_vision.torch.ops import compiles
from nki_vision.torch.reports.table import EMPTY, table
from nki_vision.torch.tracing import private

LOG = "_nki_vision_log"  # the attribute of an accelerated module
MAX_LAUNCHES = 4096

_LIBRARIES = join(dirname(torch.__file__), ""), join(dirname(dirname(dirname(__file__))), "")
_lock = threading.Lock()
_WHY_EMPTY = """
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


class CallKind(NamedTuple):
    """Calls share a row if all of this is the same. `reason` says why PyTorch ran them."""

    operator: str
    mode: str | None
    shape: tuple[int, ...] | None
    result_shape: tuple[int, ...] | None
    dtype: torch.dtype
    reason: str | None
    caller: str | None

    def row(self, layer: str, calls: int) -> CallRow:
        ran_on = "pytorch" if self.reason else "nki_vision"
        row = CallRow(layer, self.operator, self.shape, self.dtype, calls, ran_on, self.reason)
        row.mode, row.result_shape, row.caller = self.mode, self.result_shape, self.caller
        return row


class CallLog:
    """The logs of one model share `warned`, so that it warns once."""

    max_rows = 64  # more than a module makes at one input size; bounds the log when sizes vary
    max_shapes = 16  # and more than one of its lines does

    def __init__(self, warned: threading.Event | None = None) -> None:
        self.counts: Counter[CallKind] = Counter()
        self.launch_names: set[str] = set()
        self.launches_by_line: defaultdict[Any, set[str]] = defaultdict(set)
        self.warned = warned or threading.Event()

    @torch.compiler.assume_constant_result
    def add(self, call: tuple[Any, ...], launch_names: tuple[str, ...]) -> bool:
        """Count a call here and in the open blocks. `call` is a `CallKind` without its `caller`.

        Dynamo runs this while it traces, so a graph holds no bookkeeping and no guard on the log.
        """
        file, line = _caller()
        kind = CallKind._make((*call, f"{basename(file)}:{line}"))
        logs = open_blocks.logs if self is NO_MODULE else (self, *open_blocks.logs)
        with _lock:
            grown = [count for log in logs if (count := log.count_call(kind, launch_names))]
        if grown and not any(log.warned.is_set() for log in logs):
            for log in logs:
                log.warned.set()
            text = (
                f"nki_vision: this line has called {kind.operator} with {grown[0]} different "
                "shapes, and a device compiles a launch for each, in "
                f"{runtime.compile_seconds(0):.0f} s or more. Pad or resize the inputs to a few "
                f'sizes, or leave them to PyTorch with skip="{kind.operator}". The report gives '
                "the total."
            )
            warnings.warn_explicit(text, UserWarning, file, line)
        return True

    def count_call(self, kind: CallKind, launch_names: Sequence[str]) -> int:
        """Returns how many different forward launches its line has made if too many, or 0."""
        of_the_line = self.launches_by_line[kind.operator, kind.caller]
        if launch_names and len(self.launch_names) < MAX_LAUNCHES:
            self.launch_names.update(launch_names)
            of_the_line.add(launch_names[0])
        if kind not in self.counts and len(self.counts) >= self.max_rows:
            reason = kind.reason and "this layer has too many kinds of call to list"
            kind = kind._replace(shape=None, result_shape=None, reason=reason, caller=None)
        self.counts[kind] += 1
        return len(of_the_line) if len(of_the_line) > self.max_shapes else 0


class _OpenBlocks(threading.local):
    """Kept out of the router, or Dynamo would compile a function anew for each block."""

    logs: tuple[CallLog, ...] = ()


open_blocks = _OpenBlocks()
# For the calls that a block makes outside every accelerated module. It keeps nothing itself.
NO_MODULE = CallLog()


def _caller() -> tuple[str, int]:
    """The innermost line outside PyTorch and us, in the code that Dynamo traces if it does."""
    for traced in reversed(private.traced_stack() if torch.compiler.is_compiling() else ()):
        if not traced.filename.startswith(_LIBRARIES):
            return traced.filename, traced.lineno or 0
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


class CallReport(tuple[CallRow, ...]):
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
            return EMPTY + _WHY_EMPTY
        total = f"distinct launches: {self.launches}, likely compile time: {self.compile_s:.0f} s"
        return f"{table(self)}\n{total}" if self.launches else table(self)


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
    modules = model.named_modules() if isinstance(model, nn.Module) else ()
    logs = [(name, vars(module)[LOG]) for name, module in modules if LOG in vars(module)]
    if isinstance(model, BlockReport):
        logs = [("", model)]
    if not logs:
        raise ValueError(
            f"report: this {type(model).__name__} is not accelerated, so it has no record; "
            "pass a model to nki_vision.torch.accelerate and run it first."
        )
    rows, launch_names = [], set()
    with _lock:
        for layer, log in logs:
            rows += [kind.row(layer, calls) for kind, calls in log.counts.items()]
            launch_names |= log.launch_names
            if reset:
                log.counts.clear()
                log.launch_names.clear()
    found = CallReport(rows)
    found.launch_names = frozenset(launch_names)
    return found
