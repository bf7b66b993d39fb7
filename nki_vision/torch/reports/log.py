"""Count the calls of a module or a block as they are made."""

import sys
import threading
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from os.path import basename, dirname, join
from typing import Any, NamedTuple

import torch

from nki_vision import runtime
from nki_vision.torch.tracing import private

LOG = "_nki_vision_log"  # the attribute of an accelerated module
MAX_LAUNCHES = 4096

_LIBRARIES = join(dirname(torch.__file__), ""), join(dirname(dirname(dirname(__file__))), "")
lock = threading.Lock()


class CallKind(NamedTuple):
    """Calls share a row if all of this is the same. `reason` says why PyTorch ran them."""

    operator: str
    mode: str | None
    shape: tuple[int, ...] | None
    result_shape: tuple[int, ...] | None
    dtype: torch.dtype
    reason: str | None
    caller: str | None


class CallLog:
    """The logs of one model share `warned`, so that it warns once."""

    max_rows = 64  # more than a module makes at one input size; bounds the log when sizes vary
    max_shapes = 16  # and more than one of its lines does

    def __init__(self, warned: threading.Event) -> None:
        self.counts: Counter[CallKind] = Counter()
        self.launch_names: set[str] = set()
        self.launches_by_line: defaultdict[Any, set[str]] = defaultdict(set)
        self.warned = warned

    @torch.compiler.assume_constant_result
    def add(self, call: tuple[Any, ...], launch_names: tuple[str, ...]) -> bool:
        """Count a call here and in the open blocks. `call` is a `CallKind` without its `caller`.

        Dynamo runs this while it traces, so a graph holds no bookkeeping and no guard on the log.
        """
        file, line = _caller()
        kind = _kind(call, file, line)
        logs = _blocks.logs if self is NO_MODULE else (self, *_blocks.logs)
        with lock:
            grown = [count for log in logs if (count := log.count_call(kind, launch_names))]
        if grown and not any(log.warned.is_set() for log in logs):
            for log in logs:
                log.warned.set()
            warnings.warn_explicit(_growth(kind.operator, grown[0]), UserWarning, file, line)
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


_blocks = _OpenBlocks()
# For the calls that a block makes outside every accelerated module. It keeps nothing itself.
NO_MODULE = CallLog(threading.Event())


@contextmanager
def counting_in(log: CallLog) -> Iterator[None]:
    """Count this thread's calls in `log`, as well as in their modules' logs."""
    outer = _blocks.logs
    _blocks.logs = *outer, log
    try:
        yield
    finally:
        _blocks.logs = outer


@lru_cache(maxsize=MAX_LAUNCHES)
def _kind(call: tuple[Any, ...], file: str, line: int) -> CallKind:
    return CallKind._make((*call, f"{basename(file)}:{line}"))


def _caller() -> tuple[str, int]:
    """The innermost line outside PyTorch and us, in the code that Dynamo traces if it does."""
    for traced in reversed(private.traced_stack() if torch.compiler.is_compiling() else ()):
        if not traced.filename.startswith(_LIBRARIES):
            return traced.filename, traced.lineno or 0
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def _growth(operator: str, shapes: int) -> str:
    return (
        f"nki_vision: this line has called {operator} with {shapes} different shapes, and a device "
        f"compiles a launch for each, in {runtime.compile_seconds(0):.0f} s or more. Pad or resize "
        f'the inputs to a few sizes, or leave them to PyTorch with skip="{operator}". The report '
        "gives the total."
    )
