"""Decide whether the kernels can take a request, in eager mode and while it is being traced."""

import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import has_static_value

from nki_vision import runtime
from nki_vision.torch import _stacks
from nki_vision.torch._operator import OPERATORS, Operator, check_dtype, has_examples
from nki_vision.torch._requests import Request

DEVICES = ("cpu", "xla", "neuron", "meta")


def check(request: Request) -> None:
    """Raise the error that says why the kernels cannot take the request."""
    obstacle = _obstacle(request.tensors)
    if obstacle is not None:
        raise NotImplementedError(f"{request.name}: {obstacle}; use PyTorch's own function.")
    # These tracers cannot follow the checks; the op makes them itself.
    if not _is_tracing() and has_examples(_arguments(request)):
        check_dtype(request.name, request.tensors[0].dtype)
        request.operator.check(_arguments(request))


def refusal(request: Request) -> str | None:
    """Why the kernels cannot take the request, and its gradient if that is needed."""
    input = request.tensors[0]
    obstacle = _obstacle(request.tensors) or _dtype_refusal(request.name, input.dtype)
    if obstacle is not None:
        return obstacle
    backward = input.requires_grad and torch.is_grad_enabled()
    if not _is_tracing():
        return _plan_refusal(request.operator, _arguments(request), backward)
    layout = tuple(input.shape), input.stride()
    if not is_static((layout, request.options)):
        # A graph for many shapes cannot fall back for some; the op raises if one is too large.
        return None
    return _traced_refusal(request.operator.name, layout, input.dtype, request.options, backward)


def is_static(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return all(is_static(each) for each in value)
    if isinstance(value, (int, float, torch.SymInt)):
        return has_static_value(value)
    return not isinstance(value, Tensor)


def _is_tracing() -> bool:
    return torch.compiler.is_dynamo_compiling() or torch.jit.is_tracing()


def in_checkpointed_function(stop_at: str) -> bool:
    """Whether `checkpoint` is running the caller, with no frame of module `stop_at` in between.

    Such a function is run again during backward, when no accelerated `forward` surrounds it.
    """
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module, name = frame.f_globals.get("__name__"), frame.f_code.co_name
        if module == stop_at and name.endswith(".forward"):
            return False
        if module == "torch.utils.checkpoint":
            # The reentrant kind makes its first pass in `forward`, without gradients.
            return name == "forward" or torch.is_grad_enabled()
        frame = frame.f_back
    return False


def _arguments(request: Request) -> tuple[Any, ...]:
    return *request.tensors, *request.options


def _obstacle(tensors: Sequence[Tensor]) -> str | None:
    for tensor in tensors:
        if tensor.device.type not in DEVICES:
            return f"the tensor is on {tensor.device.type}, not on Neuron or the CPU"
        if (obstacle := _stacks.obstacle(tensor.device.type)) is not None:
            return obstacle
        if tensor.layout != torch.strided or tensor.is_nested:
            return "the tensor is not an ordinary dense one"
        if hasattr(type(tensor), "__tensor_flatten__"):
            return f"the tensor is a {type(tensor).__name__}, which has its own operators"
    if torch._C._are_functorch_transforms_active():
        return "the kernels do not run under torch.func transforms"
    if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        return "the kernels have no forward-mode derivative"
    return None


@torch.compiler.assume_constant_result
def _dtype_refusal(name: str, dtype: torch.dtype) -> str | None:
    try:
        check_dtype(name, dtype)
    except TypeError as error:
        return _reason(error)
    return None


@torch.compiler.assume_constant_result
def _traced_refusal(
    name: str, layout: Any, dtype: torch.dtype, options: Sequence[Any], backward: bool
) -> str | None:
    input = torch.empty_strided(*layout, dtype=dtype, device="meta")
    return _plan_refusal(OPERATORS[name], (input, *options), backward)


def _plan_refusal(operator: Operator, args: Sequence[Any], backward: bool) -> str | None:
    if not has_examples(args):
        return None
    try:
        calls = operator.calls(args, backward)
    except (TypeError, ValueError) as error:
        return _reason(error)
    # Only a size limit is a reason to fall back; a wrong setting or a fault in a planner is not.
    target, channels_last = runtime.current_target(), operator.result(*args)[1]
    try:
        for call in calls:
            if not call.is_empty:
                call.plan(channels_last, target)
    except ValueError as error:
        return _reason(error)
    return None


def _reason(error: Exception) -> str:
    """The message, without the operator's name in front."""
    return str(error).split(": ", 1)[-1].rstrip(".")
