"""How long the compiler is likely to take over a launch."""

import warnings
from weakref import WeakSet

from nki_vision.planning.plan import Plan
from nki_vision.runtime.backends import price

# Reported for lone kernels on trn1 with SDK 2.32: `docs/neuron-notes.md` in foxl-ai/kiln.
START_SECONDS = 2.0
INSTRUCTION_SECONDS = 0.35e-3
LONG_INSTRUCTIONS = 100_000  # over half a minute, which looks like a hang
# All five engines of a core together cannot run more, at 64 cycles or more for each instruction.
MOST_INSTRUCTIONS_PER_US = 110

_checked: WeakSet[Plan] = WeakSet()


def compile_seconds(instructions: int, launches: int = 1) -> float:
    """The likely time to compile different launches, which have `instructions` in all."""
    return launches * START_SECONDS + instructions * INSTRUCTION_SECONDS


def warn_if_long(plan: Plan) -> None:
    """Warn, once for each plan, before a compile of more than `LONG_INSTRUCTIONS`."""
    if plan in _checked:
        return
    _checked.add(plan)
    # Most launches are too brief to hold that many. Counting the rest is far faster than compiling.
    if plan.estimate_us * plan.target.cores * MOST_INSTRUCTIONS_PER_US <= LONG_INSTRUCTIONS:
        return
    instructions = price(plan).instructions
    if instructions > LONG_INSTRUCTIONS:
        warnings.warn(
            f"nki_vision: this launch of {plan.kernel} has {instructions:,} instructions, and is "
            f"likely to take {compile_seconds(instructions):.0f} s to compile. To shorten that, "
            "split the batch or the channels over several calls of one shape, which under PyTorch "
            "share one compile.",
            stacklevel=1,
        )
