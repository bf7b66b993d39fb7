"""Run a plan on tensors, wherever they are."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from nki_vision import runtime
from nki_vision.hardware import BFLOAT16, FLOAT32
from nki_vision.planning.cache import cached_plans
from nki_vision.planning.plan import Plan
from nki_vision.torch.ops import stacks
from nki_vision.torch.tracing import private

# Held weakly, so that a plan's tables leave the device when the plan leaves the cache.
_uploaded: WeakKeyDictionary[Plan, dict[torch.device, list[Tensor | None]]] = WeakKeyDictionary()


def launch(plan: Plan, inputs: Sequence[Tensor | None]) -> list[Tensor]:
    """Run `plan` on tensors whose axes are in storage order, and return `plan.outputs`.

    An input that the plan does not read may be None. One that is not contiguous is copied.
    """
    tensors = [
        None if tensor is None else tensor.contiguous().view(spec.shape)
        for tensor, spec in zip(plan.read(inputs), plan.inputs, strict=True)
    ]
    first = next(tensor for tensor in inputs if tensor is not None)
    if first.is_cpu:
        return _on_host(plan, tensors)
    if obstacle := stacks.obstacle(first.device.type):
        raise NotImplementedError(f"nki_vision: {obstacle}.")
    return stacks.call_kernel(plan, [*tensors, *_tables(plan, first)])


def _on_host(plan: Plan, tensors: Sequence[Tensor | None]) -> list[Tensor]:
    arrays = [
        # Fresh zeros take no memory, and the runtime drops them unread.
        np.zeros(spec.shape, spec.dtype) if tensor is None else _as_array(tensor)
        for tensor, spec in zip(tensors, plan.inputs)
    ]
    return [_as_tensor(array) for array in runtime.launch(plan, arrays)]


def _as_array(tensor: Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:
        return _as_array(tensor.view(torch.int16)).view(BFLOAT16)
    return tensor.detach().numpy()


def _as_tensor(array: np.ndarray) -> Tensor:
    if array.dtype == BFLOAT16:
        return _as_tensor(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _tables(plan: Plan, beside: Tensor) -> list[Tensor | None]:
    device = beside.device
    if private.is_fake(beside):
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
