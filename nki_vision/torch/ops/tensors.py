"""Tensors as the operators see them: dtypes, devices and layouts."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from nki_vision.hardware import BFLOAT16, FLOAT16, FLOAT32, INT32, UINT8
from nki_vision.specification.arguments import ArgumentTypeError, ArgumentValueError
from nki_vision.specification.call import CACHED_CALLS
from nki_vision.torch.tracing import private

T = TypeVar("T")

DTYPES: dict[torch.dtype, np.dtype[Any]] = {
    torch.float32: FLOAT32,
    torch.bfloat16: BFLOAT16,
    torch.float16: FLOAT16,
    torch.uint8: UINT8,
    torch.int32: INT32,
}
# The kernels count in int32, and PyTorch's indices are int64.
RESULT_DTYPES = {ours: theirs for theirs, ours in DTYPES.items()} | {INT32: torch.int64}


class TensorMemo(Generic[T]):
    """Answers that depend on tensors' shapes, strides, dtypes and devices, but not their data."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, T] = {}

    def find(
        self, key: Hashable, tensors: Sequence[Tensor], options: Any, make: Callable[[], T]
    ) -> T:
        if any(type(x) not in (Tensor, torch.nn.Parameter) for x in tensors):
            # A tracer's tensor, whose sizes may be symbolic.
            return make()
        # As keys, 2.0 would equal 2 and True would equal 1, but the checks tell them apart.
        key = key, repr(options), *[(x.shape, x.stride(), x.dtype, x.device) for x in tensors]
        answer = self._answers.get(key)
        if answer is None:
            if len(self._answers) >= CACHED_CALLS:
                self._answers.clear()
            answer = self._answers[key] = make()
        return answer


@torch.compiler.assume_constant_result
def dtype_refusal(dtype: torch.dtype) -> str:
    return (
        f"a tensor has dtype {dtype}, and the kernels take float32, bfloat16, float16 and uint8; "
        "cast it to float32 first"
    )


def check_tensors(op: str, tensors: Sequence[Tensor]) -> None:
    for tensor in tensors:
        if tensor.dtype not in DTYPES:
            raise ArgumentTypeError(f"{op}: {dtype_refusal(tensor.dtype)}.")
        if tensor is not tensors[0] and tensor.device != tensors[0].device:
            raise ArgumentValueError(
                f"{op}: the tensors are on {tensors[0].device} and {tensor.device}; move them to "
                "one device."
            )


def is_channels_last(image: Tensor, rank: int) -> bool:
    """Whether PyTorch would lay out a result of this batch of images channels-last."""
    if rank < 2 or image.dim() != rank + 2:
        return False
    if statically_known_true(image.stride(1) > image.stride(-1)):  # Quick, and the usual case.
        return False
    return private.suggest_memory_format(image) != torch.contiguous_format


def memory_format(axes: int, channels_last: bool) -> torch.memory_format:
    if not channels_last:
        return torch.contiguous_format
    return torch.channels_last if axes == 4 else torch.channels_last_3d
