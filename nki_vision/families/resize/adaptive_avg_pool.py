"""Adaptive average pooling and its gradient, as further tables for the resize kernel."""

from collections.abc import Sequence

import numpy as np

from nki_vision.families.resize.plan.modes import Area
from nki_vision.families.resize.work import resize
from nki_vision.specification.arguments import Given
from nki_vision.specification.arrays import run
from nki_vision.specification.operator import ADJOINT, Example, Image, Operator, Work
from nki_vision.specification.ranks import of_rank
from nki_vision.specification.windows import Sizes, adapted, adaptive_lengths


def _check(given: Given, output_size: Sizes) -> Work:
    sizes = adaptive_lengths(given, output_size, least=1)
    return resize(given, list(map(Area, given.spatial, sizes)), sizes == given.spatial)


ADAPTIVE_AVG_POOL = Operator(
    name="adaptive_avg_pool",
    function="adaptive_avg_pool{rank}d",
    inputs={"input": Image()},
    results={"output": Image()},
    check=_check,
    shapes=adapted,
    gradient=ADJOINT,
    takes_rank=True,
    examples=(
        Example(((2, 3, 13),), {"output_size": 5}),
        Example(((2, 3, 9, 11),), {"output_size": (4, None)}),
        Example(((2, 3, 5, 6, 7),), {"output_size": 1}),
    ),
)


def _adaptive_avg_pool(
    rank: int,
    input: np.ndarray,
    output_size: Sizes,
    *,
    data_format: str = "channels_first",
    assume_finite: bool = False,
) -> np.ndarray:
    """Means over `output_size` windows, as in `torch.nn.functional.adaptive_avg_pool{rank}d`."""
    return run(ADAPTIVE_AVG_POOL, **locals())


adaptive_avg_pool1d = of_rank(1, _adaptive_avg_pool)
adaptive_avg_pool2d = of_rank(2, _adaptive_avg_pool)
adaptive_avg_pool3d = of_rank(3, _adaptive_avg_pool)


def _adaptive_avg_pool_backward(
    rank: int,
    grad_output: np.ndarray,
    input_shape: Sequence[int],
    output_size: Sizes,
    *,
    data_format: str = "channels_first",
    assume_finite: bool = False,
) -> np.ndarray:
    """The gradient of `adaptive_avg_pool{rank}d` for an input of `input_shape`."""
    return run(ADAPTIVE_AVG_POOL.backward, **locals())


adaptive_avg_pool1d_backward = of_rank(1, _adaptive_avg_pool_backward)
adaptive_avg_pool2d_backward = of_rank(2, _adaptive_avg_pool_backward)
adaptive_avg_pool3d_backward = of_rank(3, _adaptive_avg_pool_backward)
