"""What keeps a tensor from the kernels, whatever the call."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.autograd import forward_ad

from nki_vision.torch.ops import stacks
from nki_vision.torch.tracing import private

DEVICES = ("cpu", "xla", "neuron", "meta")


def obstacle(tensors: Sequence[Tensor]) -> str | None:
    for tensor in tensors:
        device = tensor.device.type
        if device not in DEVICES:
            return f"the tensor is on {device}, not on Neuron or the CPU"
        if (reason := stacks.obstacle(device)) is not None:
            return reason
        if tensor.layout != torch.strided or tensor.is_nested:
            return "the tensor is not an ordinary dense one"
        if type(tensor) is not Tensor and hasattr(type(tensor), "__tensor_flatten__"):
            return f"the tensor is a {type(tensor).__name__}, which has its own operators"
    if private.transforms_are_active():
        return "the kernels do not run under torch.func transforms"
    if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        return "the kernels have no forward-mode derivative"
    return None
