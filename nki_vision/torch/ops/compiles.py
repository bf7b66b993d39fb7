"""A name for each distinct launch, which a compiled graph can hold, and what compiling it takes."""

from collections.abc import Collection, Iterable
from functools import cache

from nki_vision import runtime
from nki_vision.hardware import Target
from nki_vision.specification.call import CACHED_CALLS, Call

# These hold calls and not plans, whose tables would outlive the plan cache.
_launches: dict[str, tuple[Call, int, bool, Target]] = {}


def launch_names(calls: Iterable[Call], channels_last: bool, target: Target) -> tuple[str, ...]:
    """Plan the calls. Launches of one name share a binary."""
    names = []
    for call in calls:
        for step, plan in enumerate(call.plans(channels_last, target)):
            names.append(f"{hash((plan.kernel, plan.launch.digest, plan.inputs, target)):x}")
            if len(_launches) < CACHED_CALLS:
                _launches.setdefault(names[-1], (call, step, channels_last, target))
    return tuple(names)


@cache
def _instructions(name: str) -> int:
    call, step, channels_last, target = _launches[name]
    return runtime.price(call.plans(channels_last, target)[step]).instructions


def compile_seconds(names: Collection[str]) -> float:
    """Once the process has seen thousands of launches, a further one counts as a small one."""
    instructions = sum(_instructions(name) for name in names if name in _launches)
    return runtime.compile_seconds(instructions, len(names))
