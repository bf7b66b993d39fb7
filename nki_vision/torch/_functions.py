"""Functions with the signatures of `torch.nn.functional`. They raise rather than fall back.

`assume_finite=True` trades PyTorch's exact infinities and NaN for speed, in the gradient too.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import update_wrapper
from typing import Any, ParamSpec

from torch import Tensor

from nki_vision.specification.arguments import Ints
from nki_vision.specification.windows import Sizes
from nki_vision.torch.ops.requests import BINDERS, OpRequest
from nki_vision.torch.routing import boxes, deformable, routes
from nki_vision.torch.routing.router import run_directly

P = ParamSpec("P")


def _running(bind: Callable[P, OpRequest]) -> Callable[P, Tensor]:
    """The public form of a function that does more than one op, and so makes its own request."""

    def function(*args: P.args, **kwargs: P.kwargs) -> Tensor:
        return run_directly(bind(*args, **kwargs))

    # Dynamo limits the recompilations of each code object.
    function.__code__ = function.__code__.replace(co_name=bind.__name__)
    update_wrapper(function, bind)
    function.__annotations__ = bind.__annotations__ | {"return": Tensor}
    vars(function)["__signature__"] = inspect.signature(bind).replace(return_annotation=Tensor)
    return function


lp_pool = _running(routes.lp_pool)
roi_align = _running(boxes.roi_align)
deform_conv2d = _running(deformable.deform_conv2d)


def _call(name: str, assume_finite: bool, *args: Any) -> Any:
    return run_directly(BINDERS[name](*args, assume_finite=assume_finite))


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


def max_pool(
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


def avg_pool(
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


def adaptive_avg_pool(
    rank: int, input: Tensor, output_size: Sizes, *, assume_finite: bool = False
) -> Tensor:
    """`torch.nn.functional.adaptive_avg_pool{rank}d`, on the kernels."""
    return _call(f"adaptive_avg_pool{rank}d", assume_finite, input, output_size)


def adaptive_max_pool(
    rank: int,
    input: Tensor,
    output_size: Sizes,
    return_indices: bool = False,
    *,
    assume_finite: bool = False,
) -> Any:
    """`torch.nn.functional.adaptive_max_pool{rank}d`, on the kernels."""
    return _call(f"adaptive_max_pool{rank}d", assume_finite, input, output_size, return_indices)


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
    window = window_dimensions, window_strides, padding
    return _call("select_and_scatter", assume_finite, operand, source, *window)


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
