"""The forms that deformable attention has in transformers, as calls of `ms_deform_attn`."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nki_vision.torch.ops.requests import BINDERS, OpRequest
from nki_vision.torch.ops.second_derivatives import attention_from_samples


def by_level(
    value: Tensor, value_spatial_shapes: Any, sampling_locations: Tensor, attention_weights: Tensor
) -> OpRequest:
    """The function of Mask2Former and OneFormer."""
    tensors = [value, sampling_locations, attention_weights]
    if value.dtype == sampling_locations.dtype != attention_weights.dtype:
        # Their samples are multiplied by the weights, which promotes them.
        dtype = torch.promote_types(value.dtype, attention_weights.dtype)
        tensors = [tensor.to(dtype) for tensor in tensors]
    return BINDERS["ms_deform_attn"](*tensors, value_spatial_shapes)


def of_a_module(
    self: Any,
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_spatial_shapes_list: Any,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> OpRequest:
    """Like the module, it takes the levels from the list, so no tensor is read on the host."""
    return by_level(value, value_spatial_shapes_list, sampling_locations, attention_weights)


def by_point(
    value: Tensor,
    value_spatial_shapes: Any,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    num_points_list: list[int],
    method: str = "default",
) -> OpRequest:
    """The function of RT-DETRv2, D-FINE and DEIMv2, whose levels may differ in their points."""
    locations = _levelled(sampling_locations, num_points_list, -2.0)  # far outside the image
    request = by_level(
        value, value_spatial_shapes, locations, _levelled(attention_weights, num_points_list, 0.0)
    )
    if method != "default":
        request.declined = "its method is not bilinear, and only indexes"
    return request


def _levelled(points: Tensor, counts: list[int], filling: float) -> Tensor:
    """Axis 3 as levels and points, with every level filled up to the largest."""
    most = max(counts)
    if min(counts) == most:
        return points.unflatten(3, (len(counts), most))
    later_axes = (0, 0) * (points.dim() - 4)
    parts = zip(points.split(list(counts), 3), counts)
    return torch.stack([F.pad(x, (*later_axes, 0, most - n), value=filling) for x, n in parts], 3)


def agrees(function: Callable[..., Any]) -> bool:
    """Whether a function in one of these forms gives our operator's result on a tiny call.

    A `forward` is given no module, so one that depends on its own settings fails too.
    """
    levels, names = [(3, 5), (2, 1)], inspect.signature(function).parameters
    shapes = (2, 17, 3, 4), (2, 5, 3, 2, 4, 2), (2, 5, 3, 2, 4)
    generator = torch.Generator().manual_seed(0)
    value, *points = [
        torch.randn(shape, generator=generator, dtype=torch.float32) for shape in shapes
    ]
    want = attention_from_samples(F.grid_sample, levels, value, *points)
    if "self" in names:
        args: Any = None, value, torch.tensor(levels), levels, torch.tensor([0, 15]), *points, 64
    elif "num_points_list" in names:
        args = value, levels, *[tensor.flatten(3, 4) for tensor in points], [4, 4]
    else:
        args = value, levels, *points
    try:
        got = function(*args)
        return got.shape == want.shape and torch.allclose(got, want, atol=1e-4)
    except Exception:
        return False
