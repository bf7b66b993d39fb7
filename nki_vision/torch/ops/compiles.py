"""A name for each distinct launch, which a compiled graph can hold, and what compiling it takes."""

from collections.abc import Callable, Collection
from functools import cache, partial

from nki_vision import runtime
from nki_vision.hardware import Target
from nki_vision.specification.call import CACHED_CALLS, Call

# These hold calls and not plans, whose tables would outlive the plan cache.
_instructions: dict[str, Callable[[], int]] = {}


def launch_names(call: Call, channels_last: bool, target: Target) -> list[str]:
    """Plan the call. Launches of one name share a binary."""
    plans = call.plans(channels_last, target)
    names = [f"{hash((plan.kernel, plan.launch.digest, plan.inputs, target)):x}" for plan in plans]
    for step, name in enumerate(names):
        if name not in _instructions and len(_instructions) < CACHED_CALLS:
            _instructions[name] = cache(partial(_count, call, step, channels_last, target))
    return names


def _count(call: Call, step: int, channels_last: bool, target: Target) -> int:
    return runtime.price(call.plans(channels_last, target)[step]).instructions


def compile_seconds(names: Collection[str]) -> float:
    """Once the process has seen thousands of launches, a further one counts as a small one."""
    instructions = sum(_instructions[name]() for name in names if name in _instructions)
    return runtime.compile_seconds(instructions, len(names))
