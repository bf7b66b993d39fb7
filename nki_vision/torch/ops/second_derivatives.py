"""The derivatives of gradients, which have no kernel of their own.

Each is `formula(a gradient for each result, the tensors that it names, **the op's options)`.

Max-pool's are made from its indices. A sampling operator is written in terms of a simpler one, and
autograd differentiates that twice: the attention with grid_sample, and grid_sample with its nearest
mode, which is linear in the image and constant in the grid. So the kernels still do all the
gathering and scattering.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nki_vision.families.max_pool.xla_windows import xla_windows
from nki_vision.torch.ops.custom_ops import OPS

Grads = tuple[Tensor | None, ...]


def _of_pool_backward(pool: str, grads: Any, input: Tensor, **options: Any) -> Grads:
    """For each window of `input`, the element of the gradient where `pool` finds its maximum."""
    (grad,), rank = grads, options["rank"]
    _, indices = OPS[f"{pool}_with_indices"](input.detach(), **options)
    # Of PyTorch's ways to flatten, only `reshape` passes under `is_grads_batched`.
    planes = grad.reshape(*grad.shape[:-rank], prod(input.shape[-rank:]))
    picked = planes.gather(-1, indices.flatten(-rank)).reshape(indices.shape)
    if max(options.get("dilation", [1])) > 1:
        # A dilated window can lie wholly in padding, and then has no winner.
        empty = OPS[pool](torch.zeros_like(input), **options | {"assume_finite": False}).isinf()
        picked = picked.masked_fill(empty, 0)
    return torch.zeros_like(input), picked


def _last_axis_first(low: Sequence[int], high: Sequence[int]) -> list[int]:
    return [side for pair in zip(low[::-1], high[::-1]) for side in pair]


def _of_select_and_scatter(grads: Any, operand: Tensor, **options: Any) -> Grads:
    """Max-pool cannot pad unevenly, so the padding is made here. It is not finite."""
    sizes, strides = options["window_dimensions"], options["window_strides"]
    rank, low, high = options["rank"], options["low"], options["high"]
    if named := options["named_padding"]:
        windows = xla_windows("select_and_scatter", operand.shape[-rank:], sizes, strides, named)
        low, high = [window.low for window in windows], [window.high for window in windows]
    padded = F.pad(operand, _last_axis_first(low, high), value=-torch.inf)
    # Padding wins only at the start of a window that is all -inf. There it must stand for the
    # window's first real position, or for nothing if the window has none.
    near = [min(side, size - 1) for side, size in zip(low, sizes)]
    far = [side - part for side, part in zip(low, near)]
    spread = F.pad(grads[0], _last_axis_first(near, [0] * rank), mode="replicate")
    spread = F.pad(spread, _last_axis_first(far, high))
    window = {"kernel_size": sizes, "stride": strides, "padding": [0], "dilation": [1]}
    found = _of_pool_backward("max_pool", [spread], padded, rank=rank, ceil_mode=False, **window)
    return torch.zeros_like(operand), found[1]


def attention_from_samples(
    grid_sample: Callable[..., Tensor],
    levels: Sequence[tuple[int, int]],
    value: Tensor,
    locations: Tensor,
    weights: Tensor,
) -> Tensor:
    """Deformable attention by one `grid_sample` for each level, whose batch holds the heads."""
    batch, _, heads, channels = value.shape
    images = value.permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in levels], dim=2)
    grids = (2 * locations - 1).movedim(2, 1).flatten(0, 1).unbind(2)
    factors = weights.movedim(2, 1).flatten(0, 1).unbind(2)
    terms = [
        grid_sample(image.unflatten(2, sizes), grid, "bilinear", "zeros", False) * factor[:, None]
        for sizes, image, grid, factor in zip(levels, images, grids, factors)
    ]
    sums = torch.cat(terms, dim=3).sum(3)
    return sums.reshape(batch, heads * channels, locations.shape[1]).transpose(1, 2)


def _padded(position: Tensor, size: int, padding_mode: str, aligned: bool) -> Tensor:
    if padding_mode == "zeros":
        return position
    low, span = (0.0, size - 1) if aligned else (-0.5, size)
    if padding_mode == "reflection" and span:
        phase = (position - low).abs() % (2 * span)
        position = low + torch.where(phase > span, 2 * span - phase, phase)
    # PyTorch gives no slope on the first and the last centre, where `clamp` would.
    inside = (position > 0) & (position < size - 1)
    return torch.where(inside, position, position.detach().clamp(0, size - 1))


def _taps(
    coordinate: Tensor, size: int, mode: str, padding_mode: str, aligned: bool
) -> list[tuple[Tensor, Tensor]]:
    """Along one axis, each tap's pixel and weight."""
    padded = partial(_padded, size=size, padding_mode=padding_mode, aligned=aligned)
    span = size - 1 if aligned else size
    position = (coordinate + 1) * (span / 2) - (0.0 if aligned else 0.5)
    if mode == "bilinear":
        position = padded(position)
    pixel = position.detach().floor()
    t = position - pixel
    s = 1 - t
    if mode == "bilinear":
        return [(pixel, s), (pixel + 1, t)]
    near = [(1.25 * gap - 2.25) * gap * gap + 1 for gap in (t, s)]
    weights = -0.75 * t * s * s, *near, -0.75 * s * t * t
    return [(padded(pixel + offset), weight) for offset, weight in enumerate(weights, -1)]


def _samples_from_taps(
    input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: Any, **options: Any
) -> Tensor:
    """A bilinear or bicubic grid_sample, from one nearest one that reads every tap."""
    sizes = input.shape[:1:-1]  # x comes first
    axes = [
        _taps(coordinate, size, mode, padding_mode, bool(align_corners))
        for coordinate, size in zip(grid.unbind(-1), sizes)
    ]
    centres, weights = [], []
    for tap in product(*axes):
        centres.append(torch.stack([(2 * at + 1) / n - 1 for (at, _), n in zip(tap, sizes)], -1))
        weights.append(reduce(torch.mul, [weight for _, weight in tap]))
    values = OPS["grid_sample"](input, torch.cat(centres, 1), "nearest", "zeros", False, **options)
    values = values.reshape(*input.shape[:2], len(weights), *grid.shape[1:-1])
    return (values * torch.stack(weights, dim=1)[:, None]).sum(2)


def _twice(forward: Callable[..., Tensor], tensors: Sequence[Tensor], grads: Grads) -> Grads:
    """Differentiate the gradients of `forward`. `tensors` are `grad_output` and its arguments."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views, so that a tensor that was computed from another is not differentiated through.
        own = [x.view_as(x) if x.requires_grad else x.detach().requires_grad_() for x in tensors]
        grad_output, *inputs = (x.float() for x in own)
        asked, upstream = zip(*[(x, grad) for x, grad in zip(own[1:], grads) if grad is not None])
        firsts = torch.autograd.grad(forward(*inputs), asked, grad_output, create_graph=True)
        found = torch.autograd.grad(
            firsts, own, upstream, create_graph=create_graph, allow_unused=True
        )
    return tuple(torch.zeros_like(x) if grad is None else grad for x, grad in zip(tensors, found))


def _of_grid_sample_backward(
    grads: Grads, grad_output: Tensor, input: Tensor, grid: Tensor, output_mask: Any, **options: Any
) -> Grads:
    tensors, (of_input, of_grid) = (grad_output, input, grid), grads
    if of_grid is not None and options["mode"] != "nearest":
        return _twice(partial(_samples_from_taps, **options), tensors, grads)
    # The input's gradient is the adjoint of sampling, and does not depend on the input.
    found = [torch.zeros_like(x) if x.requires_grad else None for x in tensors]
    if of_input is not None and grad_output.requires_grad:
        found[0] = OPS["grid_sample"](of_input, grid, **options)
    if of_input is not None and grid.requires_grad:
        only_grid = options | {"output_mask": [False, True]}
        found[2] = OPS["grid_sample_backward"](grad_output, of_input, grid, **only_grid)[1]
    return tuple(found)


def _of_ms_deform_attn_backward(
    grads: Grads,
    grad_output: Tensor,
    value: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    **options: Any,
) -> Grads:
    sizes = options["spatial_shapes"]
    sample = partial(OPS["grid_sample"], assume_finite=options["assume_finite"])
    attention = partial(attention_from_samples, sample, list(zip(sizes[::2], sizes[1::2])))
    return _twice(attention, (grad_output, value, sampling_locations, attention_weights), grads)


SECOND_DERIVATIVES: dict[str, Callable[..., Grads]] = {
    "max_pool_backward": partial(_of_pool_backward, "max_pool"),
    "adaptive_max_pool_backward": partial(_of_pool_backward, "adaptive_max_pool"),
    "select_and_scatter": _of_select_and_scatter,
    "grid_sample_backward": _of_grid_sample_backward,
    "ms_deform_attn_backward": _of_ms_deform_attn_backward,
}
