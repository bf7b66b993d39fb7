"""The operators: their schemas, and their results' shapes in sizes that may be symbolic.

Exported programs name these ops and hold their arguments, so a schema must never change.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from nki_vision.hardware import TensorSpec
from nki_vision.ops import adaptive_avg_pool as adaptive
from nki_vision.ops import avg_pool as avg
from nki_vision.ops import interpolate as resize
from nki_vision.ops import max_pool as pool
from nki_vision.ops.call import Call
from nki_vision.plan.window import Window
from nki_vision.torch._operator import is_channels_last, operator

Sizes = Sequence[int]
Result = tuple[Sizes, bool]

FORMAT = "channels_first"


def _with_spatial(input: Tensor, spatial: Sizes) -> Result:
    rank = len(spatial)
    return (*input.shape[:-rank], *spatial), is_channels_last(input, rank)


def resized_axes(shape: Sizes, size: Sizes | None, scale_factor: Sequence[float] | None) -> Sizes:
    if scale_factor is None:
        return size or ()
    # Whole factors stay integer arithmetic, which a symbolic trace can simplify.
    return [
        length * int(scale) if scale % 1 == 0 else torch.sym_int(length * scale)
        for length, scale in zip(shape[2:], scale_factor)
    ]


def _resized(input: Tensor, size: Sizes | None, scale_factor: Sequence[float], *_: Any) -> Result:
    return _with_spatial(input, resized_axes(input.shape, size, scale_factor))


def _max_pooled(
    input: Tensor, rank: int, size: Sizes, stride: Sizes, pads: Sizes, gaps: Sizes, ceil: bool
) -> Result:
    axes = zip(input.shape[-rank:], size, stride, pads, gaps, strict=True)
    windows = [Window.slide(n, k, step, pad, pad, gap, ceil) for n, k, step, pad, gap in axes]
    return _with_spatial(input, [window.out_len for window in windows])


def _avg_pooled(
    input: Tensor, rank: int, size: Sizes, stride: Sizes, pads: Sizes, ceil: bool, *_: Any
) -> Result:
    return _max_pooled(input, rank, size, stride, pads, [1] * rank, ceil)


def _adapted(input: Tensor, rank: int, output_size: Sizes) -> Result:
    return _with_spatial(input, output_size)


def _as_stated(grad_output: Tensor, input_shape: Sizes, channels_last: bool, *_: Any) -> Result:
    return input_shape, channels_last


def _like_input(input: Tensor, other: Tensor, rank: int, *_: Any) -> Result:
    return input.shape, is_channels_last(input, rank)


@operator(_resized)
def interpolate(
    input: TensorSpec,
    size: Sizes | None,
    scale_factor: Sequence[float] | None,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> Call:
    return resize.interpolate_call(
        input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias, FORMAT
    )


@operator(_as_stated)
def interpolate_backward(
    grad_output: TensorSpec,
    input_shape: Sizes,
    channels_last: bool,
    size: Sizes | None,
    scale_factor: Sequence[float] | None,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> Call:
    options = size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    return resize.interpolate_backward_call(grad_output, input_shape, *options, FORMAT)


@operator(_avg_pooled)
def avg_pool(
    input: TensorSpec,
    rank: int,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Call:
    options = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    return avg.avg_pool_call(rank, input, *options, FORMAT)


@operator(_as_stated)
def avg_pool_backward(
    grad_output: TensorSpec,
    input_shape: Sizes,
    channels_last: bool,
    rank: int,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Call:
    options = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    return avg.avg_pool_backward_call(rank, grad_output, input_shape, *options, FORMAT)


@operator(_adapted)
def adaptive_avg_pool(input: TensorSpec, rank: int, output_size: Sizes) -> Call:
    return adaptive.adaptive_avg_pool_call(rank, input, output_size, FORMAT)


@operator(_as_stated)
def adaptive_avg_pool_backward(
    grad_output: TensorSpec, input_shape: Sizes, channels_last: bool, rank: int, output_size: Sizes
) -> Call:
    return adaptive.adaptive_avg_pool_backward_call(
        rank, grad_output, input_shape, output_size, FORMAT
    )


@operator(_max_pooled)
def max_pool(
    input: TensorSpec,
    rank: int,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> Call:
    window = kernel_size, stride, padding, dilation, ceil_mode
    return pool.max_pool_call(rank, input, *window, False, FORMAT)


@operator(_max_pooled, indices=True)
def max_pool_with_indices(
    input: TensorSpec,
    rank: int,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> Call:
    window = kernel_size, stride, padding, dilation, ceil_mode
    return pool.max_pool_call(rank, input, *window, True, FORMAT)


@operator(_like_input)
def max_pool_backward(
    input: TensorSpec,
    grad_output: TensorSpec,
    rank: int,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> Call:
    window = kernel_size, stride, padding, dilation, ceil_mode
    return pool.max_pool_backward_call(rank, grad_output, input, *window, FORMAT)


@operator(_like_input)
def select_and_scatter(
    operand: TensorSpec,
    source: TensorSpec,
    rank: int,
    window_dimensions: Sizes,
    window_strides: Sizes,
    low: Sizes,
    high: Sizes,
    named_padding: str | None,
) -> Call:
    padding = tuple(zip(low, high)) if named_padding is None else named_padding
    return pool.select_and_scatter_call(
        operand, source, window_dimensions, window_strides, padding, FORMAT
    )


def _interpolate_flops(shape: Sizes, size: Any, scale_factor: Any, *_: Any, **__: Any) -> int:
    return resize.interpolate_flops(shape, size, scale_factor)


register_flop_formula(torch.ops.nki_vision.interpolate)(_interpolate_flops)
if interpolate.native_op is not interpolate.op:
    register_flop_formula(interpolate.native_op._opoverload.overloadpacket)(_interpolate_flops)
