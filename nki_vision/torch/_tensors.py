"""Arguments as the operators see them: sizes that may be symbolic, dtypes and layouts."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_static_value, statically_known_true

from nki_vision.hardware import INT32
from nki_vision.specification.arguments import ArgumentTypeError, ArgumentValueError
from nki_vision.specification.call import CACHED_CALLS
from nki_vision.torch import _private
from nki_vision.torch._launch import DTYPES

T = TypeVar("T")

_SCALARS = (int, bool, type(None), float, str)
SYMBOLS = (torch.SymInt, torch.SymFloat)
# The kernels count in int32, and PyTorch's indices are int64.
RESULT_DTYPES = {ours: theirs for theirs, ours in DTYPES.items()} | {INT32: torch.int64}


class Memo(Generic[T]):
    """Answers that depend on tensors' shapes, strides, dtypes and devices, but not their data."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, T] = {}

    def find(
        self,
        key: Hashable,
        tensors: Sequence[Tensor],
        options: Any,
        make: Callable[..., T],
        *args: Any,
    ) -> T:
        if any(type(x) not in (Tensor, torch.nn.Parameter) for x in tensors):
            # A tracer's tensor, whose sizes may be symbolic.
            return make(*args)
        # As keys, 2.0 would equal 2 and True would equal 1, but the checks tell them apart.
        key = key, repr(options), *[(x.shape, x.stride(), x.dtype, x.device) for x in tensors]
        answer = self._answers.get(key)
        if answer is None:
            if len(self._answers) >= CACHED_CALLS:
                self._answers.clear()
            answer = self._answers[key] = make(*args)
        return answer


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


def _plain(value: Any) -> Any:
    """Sizes come as NumPy values and tensors too. `torch.jit.trace` must keep its tensors."""
    if isinstance(value, (list, tuple)):
        return [each if type(each) in _SCALARS else _plain(each) for each in value]
    if isinstance(value, Tensor) and torch.jit.is_tracing():
        return value if value.dim() == 0 else _plain(value.unbind()) if len(value) > 1 else value[0]
    if isinstance(value, Tensor):
        return value.item() if value.numel() == 1 else value.tolist()
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    is_number = isinstance(value, (int, float, *SYMBOLS))
    return value if is_number or not hasattr(value, "__index__") else value.__index__()


def plain_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: x if type(x) in _SCALARS else _plain(x) for name, x in options.items()}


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
        # To Dynamo, the type of a symbolic size is int.
        if not torch.compiler.is_dynamo_compiling() and set(map(type, value)) <= {int}:
            return True
        return all(is_static(each) for each in value)
    if isinstance(value, (int, float, *SYMBOLS)):
        return has_static_value(value)
    return not isinstance(value, Tensor)


def is_channels_last(image: Tensor, rank: int) -> bool:
    """Whether PyTorch would lay out a result of this batch of images channels-last."""
    if rank < 2 or image.dim() != rank + 2:
        return False
    if statically_known_true(image.stride(1) > image.stride(-1)):  # Quick, and the usual case.
        return False
    return _private.suggest_memory_format(image) != torch.contiguous_format


def memory_format(axes: int, channels_last: bool) -> torch.memory_format:
    if not channels_last:
        return torch.contiguous_format
    return torch.channels_last if axes == 4 else torch.channels_last_3d
