"""The second derivatives of the sampling operators, which have no kernel of their own.

Each operator is written in terms of a simpler one, and autograd differentiates that twice: the
attention with grid_sample, and grid_sample with its nearest mode, which is linear in the image and
constant in the grid. So the kernels still do all the gathering and scattering.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor

Ops = Mapping[str, Callable[..., Any]]
Grads = tuple[Tensor | None, ...]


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
    grid_sample: Callable[..., Tensor], options: Sequence[Any], input: Tensor, grid: Tensor
) -> Tensor:
    """A bilinear or bicubic grid_sample, from one nearest one that reads every tap."""
    mode, padding_mode, align_corners = options
    sizes = input.shape[:1:-1]  # x comes first
    axes = [
        _taps(coordinate, size, mode, padding_mode, bool(align_corners))
        for coordinate, size in zip(grid.unbind(-1), sizes)
    ]
    centres, weights = [], []
    for tap in product(*axes):
        centres.append(torch.stack([(2 * at + 1) / n - 1 for (at, _), n in zip(tap, sizes)], -1))
        weights.append(tap[0][1] * tap[1][1] * (tap[2][1] if len(tap) == 3 else 1))
    values = grid_sample(input, torch.cat(centres, dim=1), "nearest", "zeros", False)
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


def _sampler(ops: Ops, known: dict[str, Any]) -> Callable[..., Tensor]:
    return lambda *args: ops["grid_sample"](*args, known["assume_finite"])


def of_grid_sample_backward(
    ops: Ops, of_input: Tensor | None, of_grid: Tensor | None, known: dict[str, Any]
) -> Grads:
    tensors = grad_output, _, grid = known["grad_output"], known["input"], known["grid"]
    options = known["mode"], known["padding_mode"], known["align_corners"]
    sample = _sampler(ops, known)
    if of_grid is not None and known["mode"] != "nearest":
        return _twice(partial(_samples_from_taps, sample, options), tensors, (of_input, of_grid))
    # The input's gradient is the adjoint of sampling, and does not depend on the input.
    found = [torch.zeros_like(x) if x.requires_grad else None for x in tensors]
    if of_input is not None and grad_output.requires_grad:
        found[0] = sample(of_input, grid, *options)
    if of_input is not None and grid.requires_grad:
        only_grid = *options, [False, True], known["assume_finite"]
        found[2] = ops["grid_sample_backward"](grad_output, of_input, grid, *only_grid)[1]
    return tuple(found)


def of_ms_deform_attn_backward(ops: Ops, *arguments: Any) -> Grads:
    *grads, known = arguments
    sizes = known["spatial_shapes"]
    levels = list(zip(sizes[::2], sizes[1::2]))
    tensors = [value for value in known.values() if isinstance(value, Tensor)]
    attention = partial(attention_from_samples, _sampler(ops, known), levels)
    return _twice(attention, tensors, (*grads,))
