"""`torch.nn.functional.interpolate` and its gradient."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod, trunc
from numbers import Real
from typing import Any

import numpy as np

from nki_vision.families.resize.plan.modes import Antialiased, Area, Cubic, Linear, Nearest, Rule
from nki_vision.families.resize.work import resize
from nki_vision.hardware import FLOAT32, MAX_KERNEL_INT, TensorSpec
from nki_vision.specification import arguments
from nki_vision.specification.adjoints import adjoint_of
from nki_vision.specification.arguments import (
    ArgumentTypeError,
    ArgumentValueError,
    Given,
    Ints,
    spread,
)
from nki_vision.specification.arrays import run
from nki_vision.specification.operator import ADJOINT, Example, Image, Operator, Work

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


def _lengths(given: Given, size: Any, scale_factor: Any) -> tuple[int, ...]:
    if scale_factor is None:
        return spread(size, given.rank)
    # Whole factors stay integer arithmetic, which a symbolic trace can simplify.
    return tuple(
        length * int(factor) if factor % 1 == 0 else trunc(length * float(factor))
        for length, factor in zip(given.spatial, spread(scale_factor, given.rank))
    )


def _shapes(given: Given, size: Any, scale_factor: Any, **_: Any) -> tuple[TensorSpec, ...]:
    return (given.resized(_lengths(given, size, scale_factor)),)


def _check_factor(op: str, name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ArgumentTypeError(
            f"{op}: {name} holds {value!r}, and takes numbers only; pass a float."
        )
    if value <= 0 or not value <= MAX_KERNEL_INT:  # NaN fails the second test
        raise ArgumentValueError(
            f"{op}: {name} holds {value!r}, and must be above 0 and at most "
            f"{MAX_KERNEL_INT:,}; pass a factor in that range, or a size."
        )


def _sizes(given: Given, size: Any, scale_factor: Any) -> tuple[int, ...]:
    """The output's spatial sizes, checked."""
    op, rank = given.op, given.rank
    if (size is None) == (scale_factor is None):
        raise ArgumentValueError(
            f"{op}: got size={size!r} and scale_factor={scale_factor!r}; pass exactly one of them."
        )
    name, value = ("scale_factor", scale_factor) if size is None else ("size", size)
    if isinstance(value, tuple) and len(value) != rank:
        raise ArgumentValueError(
            f"{op}: {name}={value!r} has {len(value)} entries for {rank} spatial axes; "
            "pass one number, or one for each spatial axis."
        )
    for entry in spread(value, rank):
        (_check_factor if size is None else arguments.integer)(op, name, entry)
    sizes = _lengths(given, size, scale_factor)
    if min(sizes) < 1:
        raise ArgumentValueError(
            f"{op}: {name}={value!r} takes {given.spatial} to {sizes}, and every axis needs at "
            "least one output; pass a larger value."
        )
    return sizes


def _switch(op: str, name: str, value: Any) -> bool:
    """PyTorch only tests the truth of these, and callers pass None, 0 and 1."""
    return bool(value) if value is None or type(value) is int else arguments.flag(op, name, value)


def _check_mode(op: str, rank: int, mode: Any, align_corners: Any, antialias: bool) -> None:
    if not isinstance(mode, str) or rank not in MODE_RANKS.get(mode, ()):
        fitting = ", ".join(name for name, ranks in MODE_RANKS.items() if rank in ranks)
        raise ArgumentValueError(
            f"{op}: mode={mode!r} is not a mode for a batch with {rank} spatial axes; use one of "
            f"{fitting}, or check that the input has both a batch and a channel axis."
        )
    if align_corners is not None and mode in _WITHOUT_CORNERS:
        raise ArgumentValueError(
            f"{op}: align_corners={align_corners!r} means nothing for mode={mode!r}; leave it None."
        )
    if antialias and mode not in _WITH_ANTIALIAS:
        raise ArgumentValueError(
            f"{op}: antialias=True is for 2-D {', '.join(_WITH_ANTIALIAS)} only, and mode is "
            f"{mode!r}; turn it off, or use mode='area' to average."
        )
    if mode == "lanczos" and (not antialias or align_corners):
        raise ArgumentValueError(
            f"{op}: mode='lanczos' got antialias={antialias} and align_corners={align_corners}; "
            "it needs antialias=True, and align_corners False or None."
        )


def _check(
    given: Given,
    size: Ints | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Work:
    op = given.op
    corners = align_corners is not None and arguments.flag(op, "align_corners", align_corners)
    _check_mode(op, given.rank, mode, align_corners, _switch(op, "antialias", antialias))
    sizes = _sizes(given, size, scale_factor)
    recomputed = _switch(op, "recompute_scale_factor", recompute_scale_factor)
    if recomputed and size is not None:
        raise ArgumentValueError(
            f"{op}: recompute_scale_factor=True means nothing with size={size!r}; leave it out."
        )
    if mode not in _WITH_BYTES:
        arguments.check_dtype(f"{op}(mode={mode!r})", "input", given.dtype, arguments.FLOATS)
    factors = spread(None if recomputed else scale_factor, given.rank)
    # The other modes copy an axis that keeps its length, whatever the factor.
    resamples = mode.startswith("nearest") or (mode == "bicubic" and not antialias)
    rules, unchanged = [], sizes == given.spatial
    for in_len, out_len, factor in zip(given.spatial, sizes, factors):
        if corners:
            step = (in_len - 1) / (out_len - 1) if out_len > 1 else 0
        else:
            step = 1 / float(factor) if factor else in_len / out_len
        rules.append(_rule(mode, in_len, out_len, float(np.float32(step)), corners, antialias))
        unchanged &= step == 1 or in_len == 1 or not resamples
    return resize(given, rules, unchanged)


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


INTERPOLATE = Operator(
    name="interpolate",
    function="interpolate",
    inputs={"input": Image(arguments.FLOATS_AND_BYTES)},
    results={"output": Image()},
    check=_check,
    shapes=_shapes,
    gradient=ADJOINT,
    examples=(
        Example(((2, 3, 9, 11),), {"scale_factor": 1.7, "mode": "bilinear"}),
        Example(((2, 3, 9, 11),), {"size": 4, "mode": "bicubic", "antialias": True}),
        Example(((2, 3, 13),), {"size": 20, "mode": "nearest-exact"}),
        Example(((2, 3, 5, 6, 7),), {"size": (7, 3, 9)}),
    ),
)


def _check_by_data(
    given: Given,
    size: Ints,
    scale_factor: Sequence[int | float | bool],
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> Work:
    return _check(given, None, scale_factor, mode, align_corners, recompute_scale_factor, antialias)


# For a compiled graph whose factors are read from a tensor. `size` is what they come to.
INTERPOLATE_BY_DATA = replace(
    INTERPOLATE,
    name="interpolate_by_data",
    check=_check_by_data,
    shapes=lambda given, size, **_: (given.resized(size),),
    gradient=ADJOINT,
    examples=(),
)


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
    assume_finite: bool = False,
) -> np.ndarray:
    """Resize the 1 to 3 spatial axes of a batch, as `torch.nn.functional.interpolate` does."""
    return run(INTERPOLATE, **locals())


interpolate_backward = adjoint_of(interpolate, partial(run, INTERPOLATE.backward))


def interpolate_output_shape(
    input_shape: Sequence[int],
    size: Ints | None = None,
    scale_factor: Factors | None = None,
    *,
    data_format: str = "channels_first",
) -> tuple[int, ...]:
    """The shape of `interpolate`'s result."""
    op, shape = "interpolate_output_shape", arguments.plain(input_shape)
    channels_last = arguments.is_channels_last(op, data_format)
    arguments.check_shape(op, shape, None)
    given = Given(op, {}, shape, FLOAT32, len(shape) - 2, channels_last)
    arguments.check_lengths(given, 1)
    return given.resized(_sizes(given, arguments.plain(size), arguments.plain(scale_factor))).shape


def interpolate_flops(
    input_shape: Sequence[int],
    size: Ints | None = None,
    scale_factor: Factors | None = None,
    *,
    data_format: str = "channels_first",
) -> int:
    """The number of elements in `interpolate`'s result, batch and channels included."""
    return prod(interpolate_output_shape(input_shape, size, scale_factor, data_format=data_format))
