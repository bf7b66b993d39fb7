"""Decide whether the kernels can take a request, in eager mode and while it is being traced."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.autograd import forward_ad

from nki_vision.hardware import Target
from nki_vision.torch import _private, _stacks
from nki_vision.torch._launch import DTYPES
from nki_vision.torch._requests import Request
from nki_vision.torch._tensors import dtype_refusal

DEVICES = ("cpu", "xla", "neuron", "meta")


def check(request: Request) -> None:
    """Raise the error that says why the kernels cannot take the request."""
    obstacle = _obstacle(request.tensors)
    if obstacle is not None:
        raise NotImplementedError(f"{request.name}: {obstacle}; use PyTorch's own function.")
    # Under Dynamo the op's fake names a wrong argument, and a launch names a size limit.
    if request.judge().refusal and not torch.compiler.is_dynamo_compiling():
        request.check()


def refusal(request: Request, target: Target | None = None) -> str | None:
    """Why the kernels cannot take the request, and its gradient if that is needed.

    A graph for many shapes cannot fall back for some; its op raises if one is too large.
    """
    for tensor in request.tensors:
        if tensor.dtype not in DTYPES:
            return dtype_refusal(tensor.dtype)
    return _obstacle(request.tensors) or request.judge(target).refusal


def _obstacle(tensors: Sequence[Tensor]) -> str | None:
    for tensor in tensors:
        device = tensor.device.type
        if device not in DEVICES:
            return f"the tensor is on {device}, not on Neuron or the CPU"
        if (obstacle := _stacks.obstacle(device)) is not None:
            return obstacle
        if tensor.layout != torch.strided or tensor.is_nested:
            return "the tensor is not an ordinary dense one"
        if type(tensor) is not Tensor and hasattr(type(tensor), "__tensor_flatten__"):
            return f"the tensor is a {type(tensor).__name__}, which has its own operators"
    if _private.transforms_are_active():
        return "the kernels do not run under torch.func transforms"
    if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        return "the kernels have no forward-mode derivative"
    return None
