"""The module `MultiScaleDeformableAttention` of transformers, as a call of `ms_deform_attn`."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nki_vision.torch._requests import Request
from nki_vision.torch._routes import FUNCTIONS
from nki_vision.torch._sampling import attention_from_samples


def request(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_spatial_shapes_list: Any,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Request:
    """Like the module, it takes the levels from the list, so no tensor is read on the host."""
    tensors = [value, sampling_locations, attention_weights]
    if value.dtype == sampling_locations.dtype != attention_weights.dtype:
        # The module multiplies its samples by the weights, which promotes them.
        dtype = torch.promote_types(value.dtype, attention_weights.dtype)
        tensors = [each.to(dtype) for each in tensors]
    return FUNCTIONS["ms_deform_attn"](*tensors, value_spatial_shapes_list)


@cache
def computes_it(forward: Callable[..., Any]) -> bool:
    """Whether `forward` gives our operator's result on a tiny call. People copy and edit it."""
    # A new thread has none of the caller's modes, autocast and tracers.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_try, forward).result()


def _try(forward: Callable[..., Any]) -> bool:
    levels, shapes = [(3, 5), (2, 1)], [(2, 17, 3, 4), (2, 5, 3, 2, 4, 2), (2, 5, 3, 2, 4)]
    generator = torch.Generator().manual_seed(0)
    value, locations, weights = (
        torch.randn(shape, generator=generator, dtype=torch.float32) for shape in shapes
    )
    want = attention_from_samples(F.grid_sample, levels, value, locations, weights)
    starts = torch.tensor([0, 15])
    try:
        # It is given no module, so one that depends on its own settings fails too.
        got = forward(None, value, torch.tensor(levels), levels, starts, locations, weights, 64)
        return got.shape == want.shape and torch.allclose(got, want, atol=1e-4)
    except Exception:
        return False
