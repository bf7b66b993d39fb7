"""Adaptive average pooling and its gradient, as further tables for the resize kernel."""

from collections.abc import Sequence

import numpy as np

from nki_vision.families.resize.plan.modes import Area
from nki_vision.families.resize.work import resize
from nki_vision.hardware import TensorSpec
from nki_vision.specification.arguments import ArgumentValueError, Given, integer, spread
from nki_vision.specification.arrays import run
from nki_vision.specification.operator import ADJOINT, Example, Image, Operator, Work

Sizes = int | Sequence[int | None]


def output_lengths(output_size: Sizes, lengths: Sequence[int]) -> list[int]:
    """None keeps an axis's length."""
    sizes = spread(output_size, len(lengths))
    return [length if size is None else size for size, length in zip(sizes, lengths)]


def _check(given: Given, output_size: Sizes) -> Work:
    op, rank = given.op, given.rank
    count = len(output_size) if isinstance(output_size, tuple) else rank
    if output_size is None:
        integer(op, "output_size", output_size)
    sizes = [
        integer(op, "output_size", each) for each in output_lengths(output_size, given.spatial)
    ]
    if count != rank or min(sizes) < 1:
        raise ArgumentValueError(
            f"{op}: output_size={output_size!r} does not give {rank} sizes of at least 1; pass one "
            "int, or for each spatial axis an int or None, which keeps its length."
        )
    return resize(given, list(map(Area, given.spatial, sizes)), tuple(sizes) == given.spatial)


def _shapes(given: Given, output_size: Sizes) -> tuple[TensorSpec, ...]:
    return (given.resized(output_lengths(output_size, given.spatial)),)


ADAPTIVE_AVG_POOL = Operator(
    name="adaptive_avg_pool",
    function="adaptive_avg_pool{rank}d",
    inputs={"input": Image()},
    results={"output": Image()},
    check=_check,
    shapes=_shapes,
    gradient=ADJOINT,
    takes_rank=True,
    examples=(
        Example(((2, 3, 13),), {"output_size": 5}),
        Example(((2, 3, 9, 11),), {"output_size": (4, None)}),
        Example(((2, 3, 5, 6, 7),), {"output_size": 1}),
    ),
)


def adaptive_avg_pool1d(
    input: np.ndarray,
    output_size: Sizes,
    *,
    data_format: str = "channels_first",
    assume_finite: bool = False,
) -> np.ndarray:
    """Means over `output_size` windows, as `torch.nn.functional.adaptive_avg_pool1d` gives them."""
    return run(ADAPTIVE_AVG_POOL, 1, **locals())


def adaptive_avg_pool2d(
    input: np.ndarray,
    output_size: Sizes,
    *,
    data_format: str = "channels_first",
    assume_finite: bool = False,
) -> np.ndarray:
    """Means over `output_size` windows, as `torch.nn.functional.adaptive_avg_pool2d` gives them."""
    return run(ADAPTIVE_AVG_POOL, 2, **locals())


def adaptive_avg_pool3d(
    input: np.ndarray,
    output_size: Sizes,
    *,
    data_format: str = "channels_first",
    assume_finite: bool = False,
) -> np.ndarray:
    """Means over `output_size` windows, as `torch.nn.functional.adaptive_avg_pool3d` gives them."""
    return run(ADAPTIVE_AVG_POOL, 3, **locals())


def adaptive_avg_pool1d_backward(
    grad_output: np.ndarray,
    input_shape: Sequence[int],
    output_size: Sizes,
    *,
    data_format: str = "channels_first",
    assume_finite: bool = False,
) -> np.ndarray:
    """The gradient of `adaptive_avg_pool1d` for an input of `input_shape`."""
    return run(ADAPTIVE_AVG_POOL.backward, 1, **locals())


def adaptive_avg_pool2d_backward(
    grad_output: np.ndarray,
    input_shape: Sequence[int],
    output_size: Sizes,
    *,
    data_format: str = "channels_first",
    assume_finite: bool = False,
) -> np.ndarray:
    """The gradient of `adaptive_avg_pool2d` for an input of `input_shape`."""
    return run(ADAPTIVE_AVG_POOL.backward, 2, **locals())


def adaptive_avg_pool3d_backward(
    grad_output: np.ndarray,
    input_shape: Sequence[int],
    output_size: Sizes,
    *,
    data_format: str = "channels_first",
    assume_finite: bool = False,
) -> np.ndarray:
    """The gradient of `adaptive_avg_pool3d` for an input of `input_shape`."""
    return run(ADAPTIVE_AVG_POOL.backward, 3, **locals())
