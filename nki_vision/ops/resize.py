"""What interpolate and average pooling share: a rule for each axis becomes a call."""

from collections.abc import Sequence

from nki_vision.hardware import Target, TensorSpec
from nki_vision.ops.arguments import FLOATS, check_dtype, check_gradient
from nki_vision.ops.call import Call, Dims
from nki_vision.plan.common.plan import Plan, View
from nki_vision.plan.resize.modes import Rule
from nki_vision.plan.resize.planner import Request, plan_resize


def resize_call(
    op: str, dims: Dims, rules: Sequence[Rule], operand: TensorSpec, backward: bool
) -> Call:
    """`operand` is the input or, if `backward`, the gradient of the output."""
    x = TensorSpec(dims.shape, operand.dtype)
    y = TensorSpec(dims.resized([rule.out_len for rule in rules]).shape, operand.dtype)
    if backward:
        check_dtype(op, "grad_output", operand.dtype, FLOATS)
        check_gradient(op, "grad_output", operand, y)

    def planner(view: View, target: Target) -> Plan:
        return plan_resize(
            Request(view, dims.batch or 1, tuple(rules), operand.dtype, backward), target
        )

    return Call(op, dims, (operand,), (x if backward else y,), planner)
