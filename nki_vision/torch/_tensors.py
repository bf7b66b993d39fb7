"""Tensors as the operators see them: shapes that may be symbolic, dtypes and layouts."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_static_value

from nki_vision.hardware import INT32
from nki_vision.ops.arguments import ArgumentTypeError, ArgumentValueError
from nki_vision.torch import _private
from nki_vision.torch._launch import DTYPES

SYMBOLS = (torch.SymInt, torch.SymFloat)
# The kernels count in int32, and PyTorch's indices are int64.
RESULT_DTYPES = {ours: theirs for theirs, ours in DTYPES.items()} | {INT32: torch.int64}


@torch.compiler.assume_constant_result
def dtype_refusal(dtype: torch.dtype) -> str:
    return (
        f"a tensor has dtype {dtype}, and the kernels take float32, bfloat16, float16 and uint8; "
        "cast it to float32 first"
    )


def check(op: str, tensors: Sequence[Tensor]) -> None:
    for tensor in tensors:
        if tensor.dtype not in DTYPES:
            raise ArgumentTypeError(f"{op}: {dtype_refusal(tensor.dtype)}.")
        if tensor is not tensors[0] and tensor.device != tensors[0].device:
            raise ArgumentValueError(
                f"{op}: the tensors are on {tensors[0].device} and {tensor.device}; move them to "
                "one device."
            )


def example(value: Any) -> Any:
    """`value` at the sizes that a trace is being run on. See `has_example`."""
    if isinstance(value, (list, tuple)):
        return tuple([each if type(each) is int else example(each) for each in value])
    return _private.example_of(value) if isinstance(value, SYMBOLS) else value


def has_example(value: Any) -> bool:
    """False if a size depends on a trace's data. Such a call is checked when it runs."""
    if isinstance(value, (list, tuple)):
        return all(type(each) is int or has_example(each) for each in value)
    return not isinstance(value, SYMBOLS) or _private.example_of(value) is not None


def is_static(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return all(is_static(each) for each in value)
    if isinstance(value, (int, float, *SYMBOLS)):
        return has_static_value(value)
    return not isinstance(value, Tensor)


def is_channels_last(image: Tensor, rank: int) -> bool:
    """Whether PyTorch would lay out a result of this batch of images channels-last."""
    if rank < 2 or image.dim() != rank + 2:
        return False
    return _private.suggest_memory_format(image) != torch.contiguous_format


def memory_format(axes: int, channels_last: bool) -> torch.memory_format:
    if not channels_last:
        return torch.contiguous_format
    return torch.channels_last if axes == 4 else torch.channels_last_3d
