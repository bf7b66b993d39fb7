"""Max-pool, its gradient, and select_and_scatter, which is XLA's name for that gradient."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from nki_vision.hardware import INT32, TensorSpec
from nki_vision.ops.arguments import (
    FLOATS,
    FLOATS_AND_BYTES,
    Ints,
    check_dtype,
    check_gradient,
    dims_of,
    flag,
    is_sequence,
    spec_of,
)
from nki_vision.ops.call import Call, Dims, run
from nki_vision.ops.windows import pooling_windows
from nki_vision.ops.xla_windows import Padding, xla_windows
from nki_vision.plan.max_pool import Kind, plan_max_pool
from nki_vision.plan.window import Window

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _pooled(dims: Dims, windows: Sequence[Window], dtype: np.dtype[Any]) -> TensorSpec:
    return TensorSpec(dims.resized([window.out_len for window in windows]).shape, dtype)


def max_pool_call(
    rank: int,
    x: TensorSpec,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
    return_indices: bool,
    data_format: str,
) -> Call:
    """The results are the values and, if asked for, int32 indices."""
    op = f"max_pool{rank}d"
    check_dtype(op, "input", x.dtype, FLOATS_AND_BYTES)
    dims = dims_of(op, x.shape, data_format, rank)
    windows = pooling_windows(op, dims.spatial, kernel_size, stride, padding, dilation, ceil_mode)
    y = _pooled(dims, windows, x.dtype)
    kind = Kind.INDICES if flag(op, "return_indices", return_indices) else Kind.VALUES
    results = (y, y._replace(dtype=INT32)) if kind is Kind.INDICES else (y,)
    return Call(op, dims, (x,), results, partial(plan_max_pool, kind, windows, x.dtype))


def _gradient_call(
    op: str, dims: Dims, windows: tuple[Window, ...], x: TensorSpec, name: str, grad: TensorSpec
) -> Call:
    check_gradient(op, name, grad, _pooled(dims, windows, x.dtype))
    return Call(op, dims, (x, grad), (x,), partial(plan_max_pool, Kind.GRADIENT, windows, x.dtype))


def max_pool_backward_call(
    rank: int,
    grad: TensorSpec,
    x: TensorSpec,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
    data_format: str,
) -> Call:
    """The operands are `x`, then `grad`."""
    op = f"max_pool{rank}d_backward"
    check_dtype(op, "input", x.dtype, FLOATS)
    dims = dims_of(op, x.shape, data_format, rank)
    windows = pooling_windows(op, dims.spatial, kernel_size, stride, padding, dilation, ceil_mode)
    return _gradient_call(op, dims, windows, x, "grad_output", grad)


def select_and_scatter_call(
    operand: TensorSpec,
    source: TensorSpec,
    window_dimensions: Ints,
    window_strides: Ints,
    padding: Padding,
    data_format: str,
) -> Call:
    """The operand is batched unless the window has an entry for every axis but the channels."""
    op = "select_and_scatter"
    check_dtype(op, "operand", operand.dtype, FLOATS)
    rank = len(window_dimensions) if is_sequence(window_dimensions) else 1  # type: ignore[arg-type]
    unbatched = 1 <= rank <= 3 and rank == len(operand.shape) - 1
    dims = dims_of(op, operand.shape, data_format, rank if unbatched else None)
    windows = xla_windows(op, dims.spatial, window_dimensions, window_strides, padding)
    return _gradient_call(op, dims, windows, operand, "source", source)


def _published(name: str, rank: int) -> Callable[[_Function], _Function]:
    """Give one rank's function its own name and docstring, so that it pickles and has help."""

    def publish(function: _Function) -> _Function:
        function.__name__ = function.__qualname__ = name
        axes = ", ".join("DHW"[-rank:]) if rank > 1 else "L"
        function.__doc__ = (function.__doc__ or "").format(rank=rank, axes=axes)
        return function

    return publish


def _forward(rank: int) -> Callable[..., Any]:
    op = f"max_pool{rank}d"

    @_published(op, rank)
    def max_pool(
        input: np.ndarray,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
        *,
        data_format: str = "channels_first",
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The maximum of each window, as `torch.nn.functional.max_pool{rank}d` gives it.

        `input` is `[N, C, {axes}]`, or `[N, {axes}, C]` with `data_format="channels_last"`; `N`
        may be left out. It is float32, bfloat16, float16 or uint8. With `return_indices`, the
        result is `(values, indices)`: int64 flat positions of each window's first maximum. A
        window that holds NaN gives NaN, and the index of some real position in it.
        """
        x = spec_of(op, "input", input)
        call = max_pool_call(
            rank, x, kernel_size, stride, padding, dilation, ceil_mode, return_indices, data_format
        )
        values, *indices = run(call, input)
        return (values, indices[0].astype(np.int64)) if indices else values

    return max_pool


def _backward(rank: int) -> Callable[..., np.ndarray]:
    op = f"max_pool{rank}d_backward"

    @_published(op, rank)
    def max_pool_backward(
        grad_output: np.ndarray,
        input: np.ndarray,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        *,
        data_format: str = "channels_first",
    ) -> np.ndarray:
        """The gradient of `max_pool{rank}d` with respect to `input`.

        Each window's `grad_output` is added, in float32, at the window's first maximum. Neither
        the forward result nor its indices are needed.
        """
        grad, x = spec_of(op, "grad_output", grad_output), spec_of(op, "input", input)
        call = max_pool_backward_call(
            rank, grad, x, kernel_size, stride, padding, dilation, ceil_mode, data_format
        )
        return run(call, input, grad_output)[0]

    return max_pool_backward


max_pool1d, max_pool2d, max_pool3d = map(_forward, (1, 2, 3))
max_pool1d_backward, max_pool2d_backward, max_pool3d_backward = map(_backward, (1, 2, 3))


def select_and_scatter(
    operand: np.ndarray,
    source: np.ndarray,
    window_dimensions: Ints = (3, 3),
    window_strides: Ints = (2, 2),
    padding: Padding = (1, 1),
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """Add each window's `source` value at the first maximum of `operand` in that window.

    `operand` has 1 to 3 spatial axes, and the defaults suit 2. An int applies to every axis.
    `padding` is an int, an int or a `(low, high)` pair for each axis, "SAME" or "VALID". Padding
    never wins, and the source of a window wholly in padding goes nowhere.
    """
    op = "select_and_scatter"
    specs = spec_of(op, "operand", operand), spec_of(op, "source", source)
    call = select_and_scatter_call(*specs, window_dimensions, window_strides, padding, data_format)
    return run(call, operand, source)[0]


def select_and_scatter_kernel(
    operand: np.ndarray,
    source: np.ndarray,
    window_dimensions: Ints = (3, 3),
    window_strides: Ints = (2, 2),
    padding: Padding = (1, 1),
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """`select_and_scatter`, under the name that tests of AWS's sample kernel import."""
    return select_and_scatter(
        operand, source, window_dimensions, window_strides, padding, data_format=data_format
    )
