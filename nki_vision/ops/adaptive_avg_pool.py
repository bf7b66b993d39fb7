"""Adaptive average pooling and its gradient, as further tables for the resize kernel."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nki_vision.hardware import TensorSpec
from nki_vision.ops.arguments import FLOATS, check_dtype, dims_of, integer, is_sequence, spec_of
from nki_vision.ops.call import Call, Dims, run
from nki_vision.ops.resize import resize_call
from nki_vision.plan.resize.modes import Area

Sizes = int | Sequence[int | None]


def adaptive_avg_pool1d(
    input: np.ndarray, output_size: Sizes, *, data_format: str = "channels_first"
) -> np.ndarray:
    """Means over `output_size` windows, as `torch.nn.functional.adaptive_avg_pool1d` gives them."""
    spec = spec_of("adaptive_avg_pool1d", "input", input)
    return run(adaptive_avg_pool_call(1, spec, output_size, data_format), input)[0]


def adaptive_avg_pool2d(
    input: np.ndarray, output_size: Sizes, *, data_format: str = "channels_first"
) -> np.ndarray:
    """Means over `output_size` windows, as `torch.nn.functional.adaptive_avg_pool2d` gives them."""
    spec = spec_of("adaptive_avg_pool2d", "input", input)
    return run(adaptive_avg_pool_call(2, spec, output_size, data_format), input)[0]


def adaptive_avg_pool3d(
    input: np.ndarray, output_size: Sizes, *, data_format: str = "channels_first"
) -> np.ndarray:
    """Means over `output_size` windows, as `torch.nn.functional.adaptive_avg_pool3d` gives them."""
    spec = spec_of("adaptive_avg_pool3d", "input", input)
    return run(adaptive_avg_pool_call(3, spec, output_size, data_format), input)[0]


def adaptive_avg_pool1d_backward(
    grad_output: np.ndarray,
    input_shape: Sequence[int],
    output_size: Sizes,
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """The gradient of `adaptive_avg_pool1d` for an input of `input_shape`."""
    spec = spec_of("adaptive_avg_pool1d_backward", "grad_output", grad_output)
    return run(
        adaptive_avg_pool_backward_call(1, spec, input_shape, output_size, data_format), grad_output
    )[0]


def adaptive_avg_pool2d_backward(
    grad_output: np.ndarray,
    input_shape: Sequence[int],
    output_size: Sizes,
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """The gradient of `adaptive_avg_pool2d` for an input of `input_shape`."""
    spec = spec_of("adaptive_avg_pool2d_backward", "grad_output", grad_output)
    return run(
        adaptive_avg_pool_backward_call(2, spec, input_shape, output_size, data_format), grad_output
    )[0]


def adaptive_avg_pool3d_backward(
    grad_output: np.ndarray,
    input_shape: Sequence[int],
    output_size: Sizes,
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """The gradient of `adaptive_avg_pool3d` for an input of `input_shape`."""
    spec = spec_of("adaptive_avg_pool3d_backward", "grad_output", grad_output)
    return run(
        adaptive_avg_pool_backward_call(3, spec, input_shape, output_size, data_format), grad_output
    )[0]


def adaptive_avg_pool_call(rank: int, x: TensorSpec, output_size: Sizes, data_format: str) -> Call:
    op = f"adaptive_avg_pool{rank}d"
    dims = dims_of(op, x.shape, data_format, rank)
    check_dtype(op, "input", x.dtype, FLOATS)
    return resize_call(op, dims, _rules(op, dims, output_size), x, backward=False)


def adaptive_avg_pool_backward_call(
    rank: int, grad: TensorSpec, input_shape: Sequence[int], output_size: Sizes, data_format: str
) -> Call:
    op = f"adaptive_avg_pool{rank}d_backward"
    dims = dims_of(op, input_shape, data_format, rank)
    return resize_call(op, dims, _rules(op, dims, output_size), grad, backward=True)


def _rules(op: str, dims: Dims, output_size: Any) -> list[Area]:
    rank = len(dims.spatial)
    given = (
        output_size
        if is_sequence(output_size)
        else [integer(op, "output_size", output_size)] * rank
    )
    sizes = [
        length if size is None else integer(op, "output_size", size)
        for length, size in zip(dims.spatial, given)
    ]
    if len(given) != rank or min(sizes) < 1:
        raise ValueError(
            f"{op}: output_size={output_size!r} does not give {rank} sizes of at least 1; pass one "
            "int, or for each spatial axis an int or None, which keeps its length."
        )
    return list(map(Area, dims.spatial, sizes))
