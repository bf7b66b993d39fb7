"""`torch.nn.functional.interpolate` and its gradient."""

from collections.abc import Sequence
from math import floor, prod
from numbers import Real
from typing import Any

import numpy as np

from nki_vision.hardware import MAX_KERNEL_INT, TensorSpec
from nki_vision.ops.arguments import (
    FLOATS,
    FLOATS_AND_BYTES,
    Ints,
    check_dtype,
    dims_of,
    flag,
    integer,
    is_sequence,
    spec_of,
)
from nki_vision.ops.call import Call, Dims, run
from nki_vision.ops.resize import resize_call
from nki_vision.plan.resize.modes import Antialiased, Area, Cubic, Linear, Nearest, Rule

Factors = float | Sequence[float]

MODE_RANKS = {
    "nearest": (1, 2, 3),
    "nearest-exact": (1, 2, 3),
    "area": (1, 2, 3),
    "linear": (1,),
    "bilinear": (2,),
    "bicubic": (2,),
    "lanczos": (2,),
    "trilinear": (3,),
}
_WITHOUT_CORNERS = ("nearest", "nearest-exact", "area")
_WITH_ANTIALIAS = ("bilinear", "bicubic", "lanczos")
_WITH_BYTES = ("nearest", "nearest-exact", *_WITH_ANTIALIAS)


def interpolate(
    input: np.ndarray,
    size: Ints | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """Resize the 1 to 3 spatial axes of a batch, as `torch.nn.functional.interpolate` does."""
    x = spec_of("interpolate", "input", input)
    options = size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    return run(interpolate_call(x, *options, data_format), input)[0]


def interpolate_backward(
    grad_output: np.ndarray,
    input_shape: Sequence[int],
    size: Ints | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """The exact adjoint of `interpolate`. `input_shape` is in the order of `data_format`."""
    grad = spec_of("interpolate_backward", "grad_output", grad_output)
    options = size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    return run(interpolate_backward_call(grad, input_shape, *options, data_format), grad_output)[0]


def interpolate_output_shape(
    input_shape: Sequence[int],
    size: Ints | None = None,
    scale_factor: Factors | None = None,
    *,
    data_format: str = "channels_first",
) -> tuple[int, ...]:
    """The shape of `interpolate`'s result."""
    op = "interpolate_output_shape"
    dims = dims_of(op, input_shape, data_format)
    return dims.resized(_sizes(op, dims, size, scale_factor)[0]).shape


def interpolate_flops(
    input_shape: Sequence[int],
    size: Ints | None = None,
    scale_factor: Factors | None = None,
    *,
    data_format: str = "channels_first",
) -> int:
    """The number of elements in `interpolate`'s result, batch and channels included."""
    return prod(interpolate_output_shape(input_shape, size, scale_factor, data_format=data_format))


def interpolate_call(
    x: TensorSpec,
    size: Ints | None,
    scale_factor: Factors | None,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
    data_format: str,
) -> Call:
    op = "interpolate"
    dims = dims_of(op, x.shape, data_format)
    rules = _rules(
        op, dims, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    )
    dtypes = FLOATS_AND_BYTES if mode in _WITH_BYTES else FLOATS
    check_dtype(f"{op}(mode={mode!r})", "input", x.dtype, dtypes)
    return resize_call(op, dims, rules, x, backward=False)


def interpolate_backward_call(
    grad: TensorSpec,
    input_shape: Sequence[int],
    size: Ints | None,
    scale_factor: Factors | None,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
    data_format: str,
) -> Call:
    op = "interpolate_backward"
    dims = dims_of(op, input_shape, data_format)
    rules = _rules(
        op, dims, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    )
    return resize_call(op, dims, rules, grad, backward=True)


def _each_axis(op: str, name: str, value: Any, rank: int) -> list[Any]:
    if not is_sequence(value):
        return [value] * rank
    if len(value) != rank:
        raise ValueError(
            f"{op}: {name}={value!r} has {len(value)} entries for {rank} spatial axes; "
            "pass one number, or one for each spatial axis."
        )
    return list(value)


def _factor(op: str, value: Any) -> float:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(
            f"{op}: scale_factor holds {value!r}, and takes numbers only; pass a float."
        )
    if value <= 0 or not value <= MAX_KERNEL_INT:  # NaN fails the second test
        raise ValueError(
            f"{op}: scale_factor holds {value!r}, and must be above 0 and at most "
            f"{MAX_KERNEL_INT:,}; pass a factor in that range, or a size."
        )
    return float(value)


def _sizes(
    op: str, dims: Dims, size: Any, scale_factor: Any
) -> tuple[list[int], list[float] | None]:
    """The output's spatial sizes, and the factors if it was they that gave them."""
    if (size is None) == (scale_factor is None):
        raise ValueError(
            f"{op}: got size={size!r} and scale_factor={scale_factor!r}; pass exactly one of them."
        )
    rank, factors = len(dims.spatial), None
    if size is not None:
        given = f"size={size!r}"
        sizes = [integer(op, "size", each) for each in _each_axis(op, "size", size, rank)]
    else:
        given = f"scale_factor={scale_factor!r}"
        factors = [_factor(op, each) for each in _each_axis(op, "scale_factor", scale_factor, rank)]
        sizes = [floor(length * factor) for length, factor in zip(dims.spatial, factors)]
    if min(sizes) < 1:
        raise ValueError(
            f"{op}: {given} takes {dims.spatial} to {tuple(sizes)}, and every axis needs at least "
            "one output; pass a larger value."
        )
    return sizes, factors


def _switch(op: str, name: str, value: Any) -> bool:
    """PyTorch only tests the truth of these, and callers pass None, 0 and 1."""
    return bool(value) if value is None or type(value) is int else flag(op, name, value)


def _check_mode(op: str, rank: int, mode: Any, align_corners: Any, antialias: bool) -> None:
    if not isinstance(mode, str) or rank not in MODE_RANKS.get(mode, ()):
        fitting = ", ".join(name for name, ranks in MODE_RANKS.items() if rank in ranks)
        raise ValueError(
            f"{op}: mode={mode!r} is not a mode for a batch with {rank} spatial axes; use one of "
            f"{fitting}, or check that the input has both a batch and a channel axis."
        )
    if align_corners is not None and mode in _WITHOUT_CORNERS:
        raise ValueError(
            f"{op}: align_corners={align_corners!r} means nothing for mode={mode!r}; leave it None."
        )
    if antialias and mode not in _WITH_ANTIALIAS:
        raise ValueError(
            f"{op}: antialias=True is for 2-D {', '.join(_WITH_ANTIALIAS)} only, and mode is "
            f"{mode!r}; turn it off, or use mode='area' to average."
        )
    if mode == "lanczos" and (not antialias or align_corners):
        raise ValueError(
            f"{op}: mode='lanczos' got antialias={antialias} and align_corners={align_corners}; "
            "it needs antialias=True, and align_corners False or None."
        )


def _rules(
    op: str,
    dims: Dims,
    size: Any,
    scale_factor: Any,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> list[Rule]:
    corners = align_corners is not None and flag(op, "align_corners", align_corners)
    _check_mode(op, len(dims.spatial), mode, align_corners, _switch(op, "antialias", antialias))
    sizes, factors = _sizes(op, dims, size, scale_factor)
    if _switch(op, "recompute_scale_factor", recompute_scale_factor):
        if size is not None:
            raise ValueError(
                f"{op}: recompute_scale_factor=True means nothing with size={size!r}; leave it out."
            )
        factors = None
    rules = []
    for axis, (in_len, out_len) in enumerate(zip(dims.spatial, sizes)):
        if corners:
            step = (in_len - 1) / (out_len - 1) if out_len > 1 else 0
        else:
            step = 1 / factors[axis] if factors else in_len / out_len
        rules.append(_rule(mode, in_len, out_len, float(np.float32(step)), corners, antialias))
    return rules


def _rule(
    mode: str, in_len: int, out_len: int, step: float, corners: bool, antialias: bool
) -> Rule:
    if mode == "area":
        return Area(in_len, out_len)
    if mode.startswith("nearest"):
        return Nearest(in_len, out_len, step, centred=mode == "nearest-exact")
    if antialias:
        return Antialiased(in_len, out_len, step, mode)
    return (Cubic if mode == "bicubic" else Linear)(in_len, out_len, step, corners)
