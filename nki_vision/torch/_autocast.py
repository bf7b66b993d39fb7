"""Autocast's rules differ by device and by release, so PyTorch is asked for each."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode

from nki_vision.torch._requests import Request


def cast(request: Request) -> tuple[Tensor, ...]:
    """The request's tensors, in the dtype in which PyTorch's own function would run."""
    input = request.tensors[0]
    device = input.device.type
    if request.probe is None or device == "meta" or not torch.is_autocast_enabled(device):
        return request.tensors
    low = torch.get_autocast_dtype(device)
    return (input.to(_dtype(request.name, request.probe, input.dim(), input.dtype, device, low)),)


@torch.compiler.assume_constant_result
def _dtype(*call: Any) -> torch.dtype:
    return _probe_once(*call)


@cache
def _probe_once(*call: Any) -> torch.dtype:
    # A new thread has none of the caller's modes and tracers, which would record the probe.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_probe, *call).result()


def _probe(
    name: str, args: tuple[Any, ...], axes: int, dtype: torch.dtype, device: str, low: torch.dtype
) -> torch.dtype:
    if not dtype.is_floating_point:
        return dtype
    # Outside inference mode, torch-xla's own autograd kernels would be given the fake tensor.
    with torch.inference_mode(), FakeTensorMode(), torch.autocast(device, low):
        input = torch.empty((2,) * axes, dtype=dtype, device=device)
        result = getattr(torch.nn.functional, name)(input, *args)
    return (result if isinstance(result, Tensor) else result[0]).dtype
