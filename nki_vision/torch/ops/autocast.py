"""Autocast's rules differ by device and by release, so PyTorch is asked for each."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from nki_vision.torch.ops.catalogue import Listing
from nki_vision.torch.tracing import private
from nki_vision.torch.tracing.context import unobserved

FLOATS = (torch.float32, torch.bfloat16, torch.float16)


def state(tensor: Tensor) -> torch.dtype | None:
    """The dtype that autocast narrows to on the tensor's device, if it is on."""
    device = tensor.device.type
    enabled = device != "meta" and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if enabled else None


def dtypes(
    listing: Listing, function: str, tensors: Sequence[Tensor], options: Mapping[str, Any]
) -> list[torch.dtype]:
    """The dtypes of `tensors` in which `torch.nn.functional`'s `function` would run."""
    own, low, rule = [x.dtype for x in tensors], state(tensors[0]), listing.operator.autocast
    if low is None or rule == "unchanged" or own[0] not in FLOATS:
        return own
    dtype = torch.float32
    if rule == "stock":
        if any(kind not in FLOATS for kind in own):
            return own
        # Modes and flags may choose another of PyTorch's kernels; sizes do not.
        flags = {name: value for name, value in options.items() if type(value) in (str, bool)}
        flags.pop("assume_finite", None)
        kinds = tuple([(x.dim(), x.dtype) for x in tensors])
        arguments = *listing.probe.items(), *flags.items()
        dtype = _dtype(function, arguments, kinds, tensors[0].device, low)
    if dtype != torch.float32:
        return [dtype, *own[1:]]  # Coordinates are never narrowed.
    return [dtype if kind in FLOATS else kind for kind in own]


@torch.compiler.assume_constant_result
def _dtype(*call: Any) -> torch.dtype:
    return _probe_once(*call)


@cache
def _probe_once(*call: Any) -> torch.dtype:
    return unobserved(_probe, *call)


def _probe(
    function: str, options: Any, kinds: Any, device: torch.device, low: torch.dtype
) -> torch.dtype:
    # As long as there are spatial axes, so that a grid's last axis fits too.
    length = max(kinds[0][0] - 2, 2)
    # Outside inference mode, torch-xla's own autograd kernels would be given the fake tensor.
    with torch.inference_mode(), private.FakeTensorMode(), torch.autocast(device.type, low):
        tensors = [torch.empty((length,) * axes, dtype=kind, device=device) for axes, kind in kinds]
        result = getattr(torch.nn.functional, function)(*tensors, **dict(options))
    return (result if isinstance(result, Tensor) else result[0]).dtype
