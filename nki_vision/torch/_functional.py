"""Functions with the signatures of `torch.nn.functional`. They raise rather than fall back.

`assume_finite=True` trades PyTorch's exact infinities and NaN for speed, in the gradient too.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from nki_vision.families.max_pool.xla_windows import window_rank
from nki_vision.specification.arguments import Ints, plain
from nki_vision.specification.ranks import of_rank
from nki_vision.specification.windows import Sizes
from nki_vision.torch.routing.router import run_directly
from nki_vision.torch.routing.routes import FUNCTIONS


def _call(name: str, assume_finite: bool, *args: Any) -> Any:
    request = FUNCTIONS[name](*args)
    request.options["assume_finite"] = plain(assume_finite)
    return run_directly(request)


def interpolate(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    assume_finite: bool = False,
) -> Tensor:
    """`torch.nn.functional.interpolate`, on the kernels."""
    options = size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    return _call("interpolate", assume_finite, input, *options)


def _max_pool(
    rank: int,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    assume_finite: bool = False,
) -> Any:
    """`torch.nn.functional.max_pool{rank}d`, on the kernels."""
    window = kernel_size, stride, padding, dilation, ceil_mode
    return _call(f"max_pool{rank}d", assume_finite, input, *window, return_indices)


max_pool1d = of_rank(1, _max_pool)
max_pool2d = of_rank(2, _max_pool)
max_pool3d = of_rank(3, _max_pool)


def avg_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    assume_finite: bool = False,
) -> Tensor:
    """`torch.nn.functional.avg_pool1d`, on the kernels."""
    window = kernel_size, stride, padding, ceil_mode
    return _call("avg_pool1d", assume_finite, input, *window, count_include_pad)


def _avg_pool(
    rank: int,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    assume_finite: bool = False,
) -> Tensor:
    """`torch.nn.functional.avg_pool{rank}d`, on the kernels."""
    options = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    return _call(f"avg_pool{rank}d", assume_finite, input, *options)


avg_pool2d = of_rank(2, _avg_pool)
avg_pool3d = of_rank(3, _avg_pool)


def _adaptive_avg_pool(
    rank: int, input: Tensor, output_size: Sizes, *, assume_finite: bool = False
) -> Tensor:
    """`torch.nn.functional.adaptive_avg_pool{rank}d`, on the kernels."""
    return _call(f"adaptive_avg_pool{rank}d", assume_finite, input, output_size)


adaptive_avg_pool1d = of_rank(1, _adaptive_avg_pool)
adaptive_avg_pool2d = of_rank(2, _adaptive_avg_pool)
adaptive_avg_pool3d = of_rank(3, _adaptive_avg_pool)


def _adaptive_max_pool(
    rank: int,
    input: Tensor,
    output_size: Sizes,
    return_indices: bool = False,
    *,
    assume_finite: bool = False,
) -> Any:
    """`torch.nn.functional.adaptive_max_pool{rank}d`, on the kernels."""
    return _call(f"adaptive_max_pool{rank}d", assume_finite, input, output_size, return_indices)


adaptive_max_pool1d = of_rank(1, _adaptive_max_pool)
adaptive_max_pool2d = of_rank(2, _adaptive_max_pool)
adaptive_max_pool3d = of_rank(3, _adaptive_max_pool)


def _lp_pool(
    rank: int,
    input: Tensor,
    norm_type: float | Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
    *,
    assume_finite: bool = False,
) -> Tensor:
    """`torch.nn.functional.lp_pool{rank}d`, on the kernels."""
    return _call(f"lp_pool{rank}d", assume_finite, input, norm_type, kernel_size, stride, ceil_mode)


lp_pool1d = of_rank(1, _lp_pool)
lp_pool2d = of_rank(2, _lp_pool)
lp_pool3d = of_rank(3, _lp_pool)


def select_and_scatter(
    operand: Tensor,
    source: Tensor,
    window_dimensions: Ints = (3, 3),
    window_strides: Ints = (2, 2),
    padding: int | str | Sequence[Ints] = (1, 1),
    *,
    assume_finite: bool = False,
) -> Tensor:
    """Add each window's `source` value at the first maximum of `operand` in that window."""
    request = FUNCTIONS["select_and_scatter"](
        operand, source, window_dimensions, window_strides, padding, assume_finite=assume_finite
    )
    request.rank = window_rank(operand.dim(), request.options["window_dimensions"])
    return run_directly(request)


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    assume_finite: bool = False,
) -> Tensor:
    """`torch.nn.functional.grid_sample`, on the kernels. A grid may always be float32."""
    return _call("grid_sample", assume_finite, input, grid, mode, padding_mode, align_corners)


def ms_deform_attn(
    value: Tensor,
    spatial_shapes: Sequence[Sequence[int]],
    sampling_locations: Tensor,
    attention_weights: Tensor,
    *,
    assume_finite: bool = False,
) -> Tensor:
    """Multi-scale deformable attention in one launch. See `nki_vision.ms_deform_attn`."""
    tensors = value, sampling_locations, attention_weights
    return _call("ms_deform_attn", assume_finite, *tensors, spatial_shapes)


def roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: Ints,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    assume_finite: bool = False,
) -> Tensor:
    """`torchvision.ops.roi_align`, on the kernels. An adaptive ratio reads the boxes back."""
    options = output_size, spatial_scale, sampling_ratio, aligned
    return _call("roi_align", assume_finite, input, boxes, *options)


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
) -> Tensor:
    """`torchvision.ops.deform_conv2d`: the kernels sample, and PyTorch applies the weights."""
    options = stride, padding, dilation, mask
    return _call("deform_conv2d", assume_finite, input, offset, weight, bias, *options)
