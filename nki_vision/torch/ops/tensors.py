"""Which tensors the kernels take, and in what layout."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import statically_known_true

from nki_vision.hardware import BFLOAT16, FLOAT16, FLOAT32, INT32, UINT8
from nki_vision.specification.arguments import ArgumentTypeError, ArgumentValueError
from nki_vision.specification.call import CACHED_CALLS
from nki_vision.torch.ops import stacks
from nki_vision.torch.tracing import private

FLOATS = (torch.float32, torch.bfloat16, torch.float16)
DTYPES: dict[torch.dtype, np.dtype[Any]] = {
    torch.float32: FLOAT32,
    torch.bfloat16: BFLOAT16,
    torch.float16: FLOAT16,
    torch.uint8: UINT8,
    torch.int32: INT32,
}
_answers: dict[Hashable, Any] = {}


def remembered(key: Hashable, tensors: Sequence[Tensor], options: Any, make: Callable) -> Any:
    """`make()`, which depends on the tensors' shapes, strides, dtypes and devices, but not data."""
    if any(type(x) not in (Tensor, torch.nn.Parameter) for x in tensors):
        return make()  # A tracer's tensor, whose sizes may be symbolic.
    # As keys, 2.0 would equal 2 and True would equal 1, but the checks tell them apart.
    key = key, repr(options), *[(x.shape, x.stride(), x.dtype, x.device) for x in tensors]
    answer = _answers.get(key)
    if answer is None:
        if len(_answers) >= 2 * CACHED_CALLS:  # A call has a verdict, and an op's check.
            _answers.clear()
        answer = _answers[key] = make()
    return answer


def check_is_tensor(function: str, name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise ArgumentTypeError(
            f"{function}: {name} is a {type(value).__name__}, and must be a torch.Tensor; convert "
            "it with torch.as_tensor, or use nki_vision itself for NumPy arrays."
        )


def check_tensors(function: str, tensors: Sequence[Tensor]) -> None:
    for tensor in tensors:
        if tensor.dtype not in DTYPES:
            raise ArgumentTypeError(f"{function}: {_dtype_obstacle(tensor.dtype)}.")
        if tensor.device != tensors[0].device:
            raise ArgumentValueError(
                f"{function}: the tensors are on {tensors[0].device} and {tensor.device}; move "
                "them to one device."
            )


@torch.compiler.assume_constant_result
def _dtype_obstacle(dtype: torch.dtype) -> str:
    return (
        f"a tensor has dtype {dtype}, and the kernels take float32, bfloat16, float16 and uint8; "
        "cast it to float32 first"
    )


def obstacle(tensors: Sequence[Tensor]) -> str | None:
    """What keeps the tensors from the kernels, whatever the call."""
    for tensor in tensors:
        if tensor.dtype not in DTYPES:
            return _dtype_obstacle(tensor.dtype)
        if reason := stacks.obstacle(tensor.device.type):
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


def is_channels_last(image: Tensor, rank: int) -> bool:
    """Whether PyTorch would lay out a result of this batch of images channels-last."""
    if rank < 2 or image.dim() != rank + 2:
        return False
    if statically_known_true(image.stride(1) > image.stride(-1)):  # Quick, and the usual case.
        return False
    return private.suggest_memory_format(image) != torch.contiguous_format
