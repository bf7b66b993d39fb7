"""Find the calls that activation checkpointing will make again during backward.

Only what is inside the checkpointed function runs again. If the routing began outside it, the
second pass would be PyTorch's, and so the first must be too.
"""

import sys
from types import FrameType

from nki_vision.torch.tracing import private

# The end of the code name of a routed method. No function of a user's has a space in its name.
ROUTED = " (accelerated)"


def depth() -> int:
    """How many checkpoints are recording the caller, inside the nearest routed method."""
    count = 0
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        name = frame.f_code.co_name
        if name == "forward":
            count += _is_reentrant(frame)
        elif name == "checkpoint":
            count += _is_non_reentrant(frame)
        elif name.endswith(ROUTED):
            break
        frame = frame.f_back
    return count


def _is_reentrant(frame: FrameType) -> bool:
    """PyTorch, torch-xla and training libraries each have a `CheckpointFunction.forward`."""
    code = frame.f_code
    where = f"{frame.f_globals.get('__name__')}.{getattr(code, 'co_qualname', '')}"
    if code.co_varnames[:1] != ("ctx",) or "checkpoint" not in where.lower():
        return False
    # Without an edge in the autograd graph, as in inference, there will be no backward.
    return bool(getattr(frame.f_locals["ctx"], "next_functions", ()))


def _is_non_reentrant(frame: FrameType) -> bool:
    """It records through hooks on saved tensors, which a `no_grad` inside it leaves in place."""
    return (
        frame.f_globals.get("__name__") == "torch.utils.checkpoint"
        and private.has_saved_tensor_hooks()
    )
