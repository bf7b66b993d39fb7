"""Ask which tracer or activation checkpoint the caller is under, and step out of it."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import FrameType
from typing import Any

import torch

from nki_vision.torch.tracing import private

# The end of the code name of a routed method. No function of a user's has a space in its name.
ROUTED = " (accelerated)"


@cache
def unobserved(function: Callable[..., Any], *args: Any) -> Any:
    """Call it once, in a new thread, which has none of the caller's modes, autocast and tracers."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *args).result()


@torch.compiler.assume_constant_result
def is_exporting() -> bool:
    """If the Dynamo of PyTorch 2.9 traced this, it would be true under `torch.compile` too."""
    return torch.compiler.is_exporting()


def checkpoints() -> int:
    """How many checkpoints are recording the caller, inside the nearest routed method.

    Only what is inside the checkpointed function runs again during backward. If the routing began
    outside it, that second pass would be PyTorch's, and so the first must be too.
    """
    count = 0
    frame: FrameType | None = sys._getframe()
    while frame is not None and not (name := frame.f_code.co_name).endswith(ROUTED):
        if name in ("forward", "checkpoint") and _is_recording(frame):
            count += 1
        frame = frame.f_back
    return count


def _is_recording(frame: FrameType) -> bool:
    code, home = frame.f_code, frame.f_globals.get("__name__")
    if code.co_name == "checkpoint":
        # It records through hooks on saved tensors, which a `no_grad` inside it leaves in place.
        return home == "torch.utils.checkpoint" and private.has_saved_tensor_hooks()
    # PyTorch, torch-xla and training libraries each have a reentrant `CheckpointFunction.forward`.
    where = f"{home}.{getattr(code, 'co_qualname', '')}"
    if code.co_varnames[:1] != ("ctx",) or "checkpoint" not in where.lower():
        return False
    # Without an edge in the autograd graph, as in inference, there will be no backward.
    return bool(getattr(frame.f_locals["ctx"], "next_functions", ()))
