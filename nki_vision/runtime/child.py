"""Run a generator function in a fresh interpreter.

The SDK reads some settings only once in a process, a process keeps its NeuronCore until it exits,
and a fault in the Neuron runtime takes the process with it. This file is also the child's script,
and may be run by an interpreter that has no nki_vision, so it imports the standard library alone.
"""

import importlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

LOG_LINES = 30


def stream(
    function: Callable[..., Iterator[Any]],
    args: tuple[Any, ...],
    variables: Mapping[str, str],
    python: str | None = None,
) -> Iterator[Any]:
    """Yield what `function(*args)` yields in a child that has these environment variables too.

    Another `python` keeps its own packages, and can only run a function from a file beside this
    one. If the child fails, ChildProcessError holds the end of what it printed.
    """
    module = function.__module__.rpartition(".")[2] if python else function.__module__
    request = (None if python else sys.path, module, function.__name__, pickle.dumps(args))
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as log:
        pickle.dump(request, stdin, protocol=4)
        stdin.seek(0)
        command, env = [python or sys.executable, __file__], {**os.environ, **variables}
        with subprocess.Popen(
            command, env=env, stdin=stdin, stdout=subprocess.PIPE, stderr=log
        ) as process:
            assert process.stdout
            with suppress(EOFError, pickle.UnpicklingError):  # The exit status tells why it ended.
                while True:
                    yield pickle.load(process.stdout)
        if process.returncode:
            log.seek(0)
            tail = log.read().decode(errors="replace").splitlines()[-LOG_LINES:]
            raise ChildProcessError("\n".join([f"exit status {process.returncode}", *tail]))


def _serve() -> None:
    sys.tracebacklimit = 1  # so that the end of the log reaches back to an error's cause
    # The SDK prints to stdout, so that joins the log and the replies take a copy of the pipe.
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)
        path, module, name, args = pickle.load(sys.stdin.buffer)
        sys.path[:] = path or sys.path
        for reply in getattr(importlib.import_module(module), name)(*pickle.loads(args)):
            pickle.dump(reply, replies, protocol=4)
            replies.flush()


if __name__ == "__main__":
    _serve()
