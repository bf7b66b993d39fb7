"""deform_conv2d, as our samples and PyTorch's product of them with the weights."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from nki_vision.specification.arguments import ArgumentValueError, Ints, spread
from nki_vision.torch.ops import stock
from nki_vision.torch.ops.requests import BINDERS, OpRequest
from nki_vision.torch.ops.tensors import FLOATS, check_is_tensor
from nki_vision.torch.tracing import symbols

_NAME = "deform_conv2d"


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = (1, 1),
    padding: Ints = (0, 0),
    dilation: Ints = (1, 1),
    mask: Tensor | None = None,
    *,
    assume_finite: bool = False,
) -> OpRequest:
    """`torchvision.ops.deform_conv2d`: the kernels sample, and PyTorch applies the weights."""
    tensors = {"input": input, "offset": offset, "weight": weight}
    tensors |= {name: x for name, x in (("bias", bias), ("mask", mask)) if x is not None}
    for name, tensor in tensors.items():
        check_is_tensor(_NAME, name, tensor)
    # Under autocast it works in float32 and gives the input's dtype, as torchvision does.
    dtype, is_autocast = input.dtype, stock.autocast_dtype(input) is not None
    for name in tensors if is_autocast else ("offset",):
        if tensors[name].dtype in FLOATS:
            tensors[name] = tensors[name].float()
    window = symbols.plain_options({"stride": stride, "padding": padding, "dilation": dilation})
    window = {name: spread(value, 2) for name, value in window.items()}
    _check(tensors, window)

    positions = _positions(tensors["offset"], weight.shape[2:], **window)
    if mask is None:
        factors = positions.new_ones(positions.shape[:-1])
    else:
        factors = _by_query(tensors["mask"], positions.shape[2], 1).squeeze(-1)

    def finish(columns: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False) if is_autocast else nullcontext():
            result = _product(columns, tensors["weight"], offset.shape[2:])
            return (result if bias is None else result + tensors["bias"][:, None, None]).to(dtype)

    args = tensors["input"], positions, factors
    request = BINDERS["deform_sample"](*args, assume_finite=assume_finite)
    request.name, request.finish = _NAME, finish
    return request


def of_torchvisions_op(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor,
    bias: Tensor,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    groups: int,
    offset_groups: int,
    use_mask: bool,
) -> OpRequest:
    """The groups follow from the shapes."""
    window = (stride_h, stride_w), (pad_h, pad_w), (dilation_h, dilation_w)
    return deform_conv2d(input, offset, weight, bias, *window, mask if use_mask else None)


def _check(tensors: dict[str, Tensor], window: dict[str, Any]) -> None:
    def refuse(name: str, rule: str) -> None:
        raise ArgumentValueError(f"{_NAME}: {name} has shape {tuple(tensors[name].shape)}, {rule}.")

    for name, pair in window.items():
        least = 0 if name == "padding" else 1
        if len(pair) != 2 or not all(type(size) is int and size >= least for size in pair):
            raise ArgumentValueError(
                f"{_NAME}: {name}={pair!r} is not integers of at least {least}; pass one, or one "
                "for each of the two axes."
            )
    for name, first_full_axis in (("input", 1), ("offset", 1), ("weight", 0)):
        if tensors[name].dim() != 4 or 0 in tuple(tensors[name].shape[first_full_axis:]):
            refuse(name, "and needs 4 axes, of which only a batch may be empty; reshape it")
    batch, channels, *lengths = tensors["input"].shape
    outputs, group_channels, *kernel = tensors["weight"].shape
    if channels % group_channels or outputs % (channels // group_channels):
        refuse("weight", f"which makes no groups of {channels} channels; pass [O, C/groups, h, w]")
    spatial = [
        (length + 2 * padding - dilation * (size - 1) - 1) // stride + 1
        for length, size, stride, padding, dilation in zip(lengths, kernel, *window.values())
    ]
    taps = kernel[0] * kernel[1]
    groups = max(tensors["offset"].shape[1] // (2 * taps), 1)
    if channels % groups:
        refuse("offset", f"whose {groups} groups do not divide {channels} channels; use fewer")
    shapes = {
        "offset": (batch, 2 * groups * taps, *spatial),
        "mask": (batch, groups * taps, *spatial),
        "bias": (outputs,),
    }
    for name, tensor in tensors.items():
        if name in shapes and tuple(tensor.shape) != shapes[name]:
            refuse(name, f"which does not fit the input and the weight; pass {shapes[name]}")
        if name in ("weight", "bias") and tensor.dtype != tensors["input"].dtype:
            refuse(name, f"and dtype {tensor.dtype}; cast it to {tensors['input'].dtype}")


def _by_query(planes: Tensor, groups: int, parts: int) -> Tensor:
    """`[N, groups * taps * parts, H, W]` as `[N, H * W * taps, groups, parts]`."""
    split = planes.unflatten(1, (groups, planes.shape[1] // (groups * parts), parts))
    return split.permute(0, 4, 5, 2, 1, 3).flatten(1, 3).contiguous()


def _positions(offset: Tensor, kernel: Any, stride: Any, padding: Any, dilation: Any) -> Tensor:
    """Where each tap of each output reads, as (y, x) in pixels."""
    axes = []
    for count, size, step, low, gap in zip(offset.shape[2:], kernel, stride, padding, dilation):
        starts = torch.arange(count, device=offset.device) * step - low
        axes.append(starts[:, None] + torch.arange(size, device=offset.device) * gap)
    y, x = torch.broadcast_tensors(axes[0][:, None, :, None], axes[1][None, :, None, :])
    groups = offset.shape[1] // (2 * kernel[0] * kernel[1])
    return _by_query(offset, groups, 2) + torch.stack([y, x], -1).view(-1, 1, 2)


def _product(columns: Tensor, weight: Tensor, spatial: Any) -> Tensor:
    """`columns` is `[N, H * W * taps, C]`. With one group, it is multiplied where it lies."""
    outputs, channels, height, width = weight.shape
    groups = columns.shape[2] // channels
    columns = columns.unflatten(2, (groups, channels)).unflatten(1, (-1, height * width))
    columns = columns.permute(0, 3, 1, 2, 4).flatten(3)
    filters = weight.permute(0, 2, 3, 1).reshape(groups, outputs // groups, -1)
    return (filters @ columns.mT).reshape(columns.shape[0], outputs, *spatial)
