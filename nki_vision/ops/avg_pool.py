"""Average pooling and its gradient, as further tables for the resize kernel."""

from collections.abc import Sequence

import numpy as np

from nki_vision.hardware import TensorSpec
from nki_vision.ops.arguments import FLOATS, Ints, check_dtype, dims_of, flag, integer, spec_of
from nki_vision.ops.call import Call, Dims, run
from nki_vision.ops.resize import resize_call
from nki_vision.ops.windows import pooling_windows
from nki_vision.plan.resize.modes import Average
from nki_vision.plan.window import Window


def avg_pool1d(
    input: np.ndarray,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """The mean of each window, as `torch.nn.functional.avg_pool1d` gives it."""
    options = kernel_size, stride, padding, ceil_mode, count_include_pad, None
    spec = spec_of("avg_pool1d", "input", input)
    return run(avg_pool_call(1, spec, *options, data_format), input)[0]


def avg_pool2d(
    input: np.ndarray,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """The mean of each window, as `torch.nn.functional.avg_pool2d` gives it."""
    options = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    spec = spec_of("avg_pool2d", "input", input)
    return run(avg_pool_call(2, spec, *options, data_format), input)[0]


def avg_pool3d(
    input: np.ndarray,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """The mean of each window, as `torch.nn.functional.avg_pool3d` gives it."""
    options = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    spec = spec_of("avg_pool3d", "input", input)
    return run(avg_pool_call(3, spec, *options, data_format), input)[0]


def avg_pool1d_backward(
    grad_output: np.ndarray,
    input_shape: Sequence[int],
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """The gradient of `avg_pool1d` for an input of `input_shape`."""
    options = kernel_size, stride, padding, ceil_mode, count_include_pad, None
    spec = spec_of("avg_pool1d_backward", "grad_output", grad_output)
    return run(avg_pool_backward_call(1, spec, input_shape, *options, data_format), grad_output)[0]


def avg_pool2d_backward(
    grad_output: np.ndarray,
    input_shape: Sequence[int],
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """The gradient of `avg_pool2d` for an input of `input_shape`."""
    options = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    spec = spec_of("avg_pool2d_backward", "grad_output", grad_output)
    return run(avg_pool_backward_call(2, spec, input_shape, *options, data_format), grad_output)[0]


def avg_pool3d_backward(
    grad_output: np.ndarray,
    input_shape: Sequence[int],
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """The gradient of `avg_pool3d` for an input of `input_shape`."""
    options = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    spec = spec_of("avg_pool3d_backward", "grad_output", grad_output)
    return run(avg_pool_backward_call(3, spec, input_shape, *options, data_format), grad_output)[0]


def avg_pool_call(
    rank: int,
    x: TensorSpec,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
    data_format: str,
) -> Call:
    op = f"avg_pool{rank}d"
    dims = dims_of(op, x.shape, data_format, rank)
    check_dtype(op, "input", x.dtype, FLOATS)
    rules = _rules(
        op, dims, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )
    return resize_call(op, dims, rules, x, backward=False)


def avg_pool_backward_call(
    rank: int,
    grad: TensorSpec,
    input_shape: Sequence[int],
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
    data_format: str,
) -> Call:
    op = f"avg_pool{rank}d_backward"
    dims = dims_of(op, input_shape, data_format, rank)
    rules = _rules(
        op, dims, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )
    return resize_call(op, dims, rules, grad, backward=True)


def _rules(
    op: str,
    dims: Dims,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> list[Average]:
    windows = pooling_windows(op, dims.spatial, kernel_size, stride, padding, 1, ceil_mode)
    if len(windows) == 3 and any(window.in_len < window.size for window in windows):
        raise ValueError(
            f"{op}: kernel_size={kernel_size!r} is larger than the input {dims.spatial}, which "
            "PyTorch refuses in 3-D whatever the padding; use a smaller window."
        )
    counted = flag(op, "count_include_pad", count_include_pad)
    divisors = _divisors(op, windows, divisor_override)
    return [
        Average(w.in_len, w.out_len, w, counted, divisor) for w, divisor in zip(windows, divisors)
    ]


def _divisors(op: str, windows: Sequence[Window], override: int | None) -> Sequence[float | None]:
    """Each axis's share of `divisor_override`, so that no partial result outgrows the final one."""
    if override is None:
        return [None] * len(windows)
    rest: float = integer(op, "divisor_override", override)
    if rest == 0:
        raise ValueError(f"{op}: divisor_override=0 would divide by zero; pass another, or None.")
    shares = []
    for window in windows[:-1]:
        shares.append(min(window.size, abs(rest)))
        rest /= shares[-1]
    return [*shares, rest]
