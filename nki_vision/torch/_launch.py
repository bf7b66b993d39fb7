"""Run a checked call on tensors, wherever they are."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch._subclasses.fake_tensor import is_fake
from torch.types import Device

from nki_vision import runtime
from nki_vision.hardware import BFLOAT16, FLOAT16, FLOAT32, UINT8
from nki_vision.ops.call import Call
from nki_vision.plan.common.cache import cached_plans
from nki_vision.plan.common.plan import Plan

DTYPES: dict[torch.dtype, np.dtype[Any]] = {
    torch.float32: FLOAT32,
    torch.bfloat16: BFLOAT16,
    torch.float16: FLOAT16,
    torch.uint8: UINT8,
}

_uploaded: WeakKeyDictionary[Plan, dict[torch.device, list[Tensor | None]]] = WeakKeyDictionary()


def is_channels_last(tensor: Tensor, rank: int) -> bool:
    """Whether PyTorch would lay out a result of this tensor channels-last."""
    return tensor.dim() == rank + 2 and suggest_memory_format(tensor) != torch.contiguous_format


def empty(shape: Sequence[int], dtype: torch.dtype, device: Device, channels_last: bool) -> Tensor:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    layout = formats[len(shape)] if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=dtype, device=device, memory_format=layout)


def launch(call: Call, tensors: Sequence[Tensor], channels_last: bool) -> list[Tensor]:
    """The results of a call that is not empty. Only a tensor in another layout is copied."""
    plan = call.plan(channels_last, runtime.current_target())
    order = call.dims.axis_order(channels_last)
    inputs = [
        tensor.permute(order).contiguous().view(spec.shape)
        for tensor, spec in zip(tensors, plan.inputs)
    ]
    outputs = _on_host(plan, inputs) if inputs[0].is_cpu else _on_device(plan, inputs)
    back = np.argsort(order).tolist()
    # Autograd would forbid an in-place activation on a result that it took for a view.
    return [
        output.contiguous().view([spec.shape[axis] for axis in order]).permute(back).detach()
        for output, spec in zip(outputs, call.results)
    ]


def _on_host(plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    return [_as_tensor(array) for array in runtime.launch(plan, [_as_array(x) for x in inputs])]


def _as_array(tensor: Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:
        return _as_array(tensor.view(torch.int16)).view(BFLOAT16)
    return tensor.detach().numpy()


def _as_tensor(array: np.ndarray) -> Tensor:
    if array.dtype == BFLOAT16:
        return _as_tensor(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _on_device(plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """Both stacks call a kernel directly on their tensors.

    See `nki/guides/framework_custom_op.rst` and `torch/guides/how-to-work-with-nki.rst` in
    aws-neuron/aws-neuron-sdk.
    """
    tensors = *plan.read(inputs), *_tables(plan, inputs[0])
    outputs = runtime.sdk_kernel(plan)(*tensors, runtime.sdk_launch(plan))
    return [outputs] if isinstance(outputs, Tensor) else outputs


def _tables(plan: Plan, beside: Tensor) -> list[Tensor | None]:
    device = beside.device
    if is_fake(beside):
        # A trace keeps them as constants of its graph, and its tensors must not outlive it.
        return [_upload(table, device) for table in plan.tables]
    by_device = _uploaded.setdefault(plan, {})
    if device not in by_device:
        by_device[device] = [_upload(table, device) for table in plan.tables]
        cached_plans.charge(plan, plan.table_bytes)
    return by_device[device]


def _upload(table: np.ndarray | None, device: torch.device) -> Tensor | None:
    if table is None:
        return None
    if table.dtype == BFLOAT16:
        return torch.tensor(table.astype(FLOAT32), dtype=torch.bfloat16, device=device)
    return torch.tensor(table, device=device)
