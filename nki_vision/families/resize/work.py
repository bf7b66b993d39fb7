"""What interpolate and average pooling share: a rule for each axis becomes a launch."""

from collections.abc import Sequence

from nki_vision.families.resize.plan.modes import Rule
from nki_vision.families.resize.plan.planner import plan_resize
from nki_vision.families.resize.plan.problem import ResizeRequest
from nki_vision.hardware import Target
from nki_vision.planning.plan import Plan
from nki_vision.specification.arguments import Given
from nki_vision.specification.operator import Work


def resize(given: Given, rules: Sequence[Rule], changes_nothing: bool) -> Work:

    def plan(channels_last: bool, target: Target) -> Plan:
        view, guarded = given.view(channels_last), not given.assume_finite
        request = ResizeRequest(view, tuple(rules), given.dtype, given.adjoint, guarded)
        return plan_resize(request, target)

    return Work(plan, next(iter(given.tensors)) if changes_nothing else None)
