"""What a plan exercises: its methods, the kernels' functions, and how many tiles."""

import ast
import sys
from typing import NamedTuple

from nki_vision import runtime
from nki_vision.emulator.isa import dma
from nki_vision.emulator.machine.names import SHARED_HBM
from nki_vision.planning.records import kernel_files

ADD_A_CALL = "add a call that reaches these to METHOD_CALLS in nki_vision/bench/real_calls.py"


class Reach(NamedTuple):
    """`tiles` counts those from which one result is stored, by all cores."""

    functions: set
    tiles: int


def methods(calls, target):
    plans = [plan for call in calls for plan in call.plans(target)]
    return {(plan.kernel.partition(".")[0], m) for plan in plans for m in plan.strategy.split("+")}


def kernel_functions():
    """The public functions of every kernel but the probes, as (file, name)."""
    return {
        (str(path), node.name)
        for path in kernel_files()
        for node in ast.parse(path.read_text("utf-8")).body
        if isinstance(node, ast.FunctionDef) and node.name[0] != "_" and path.stem != "probes"
    }


def reach(plan):
    functions, stored, loads, dma_copy = set(), {}, [0], dma.dma_copy.__wrapped__.__code__

    def on_call(frame, event, argument):
        code = frame.f_code
        functions.add((code.co_filename, code.co_name))
        if code is dma_copy:
            dst, src = frame.f_locals["dst"], frame.f_locals["src"]
            loads[0] += dst.buffer.on_chip
            if dst.buffer is SHARED_HBM:  # A buffer holds a new tile once more has been loaded.
                stored.setdefault(dst.storage, set()).add((src.storage, loads[0]))

    previous = sys.gettrace()
    sys.settrace(on_call)
    try:
        runtime.price(plan)
    finally:
        sys.settrace(previous)
    return Reach(functions, max(map(len, stored.values())))
