"""Autocast's rules differ by device and by release, so PyTorch is asked for each."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch
from torch import Tensor

from nki_vision.torch import _private
from nki_vision.torch._catalogue import Row

FLOATS = (torch.float32, torch.bfloat16, torch.float16)


def state(tensor: Tensor) -> torch.dtype | None:
    """The dtype that autocast narrows to on the tensor's device, if it is on."""
    device = tensor.device.type
    enabled = device != "meta" and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if enabled else None


def dtypes(
    row: Row, function: str, tensors: Sequence[Tensor], options: Mapping[str, Any]
) -> list[torch.dtype]:
    """The dtypes of `tensors` in which `torch.nn.functional`'s `function` would run."""
    own, low, rule = [each.dtype for each in tensors], state(tensors[0]), row.operator.autocast
    if low is None or rule == "unchanged" or not all(each in FLOATS for each in own):
        return own
    dtype = torch.float32
    if rule == "stock":
        # Modes and flags may choose another of PyTorch's kernels; sizes do not.
        chosen = [(name, each) for name, each in options.items() if type(each) in (str, bool)]
        kinds = tuple([(each.dim(), each.dtype) for each in tensors])
        dtype = _dtype(function, (*row.probe.items(), *chosen), kinds, tensors[0].device, low)
    # Coordinates are never narrowed.
    return [dtype] * len(own) if dtype == torch.float32 else [dtype, *own[1:]]


@torch.compiler.assume_constant_result
def _dtype(*call: Any) -> torch.dtype:
    return _probe_once(*call)


@cache
def _probe_once(*call: Any) -> torch.dtype:
    # A new thread has none of the caller's modes and tracers, which would record the probe.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_probe, *call).result()


def _probe(
    function: str, options: Any, kinds: Any, device: torch.device, low: torch.dtype
) -> torch.dtype:
    # As long as there are spatial axes, so that a grid's last axis fits too.
    length = max(kinds[0][0] - 2, 2)
    # Outside inference mode, torch-xla's own autograd kernels would be given the fake tensor.
    with torch.inference_mode(), _private.FakeTensorMode(), torch.autocast(device.type, low):
        tensors = [torch.empty((length,) * axes, dtype=each, device=device) for axes, each in kinds]
        result = getattr(torch.nn.functional, function)(*tensors, **dict(options))
    return (result if isinstance(result, Tensor) else result[0]).dtype
