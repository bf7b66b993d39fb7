"""Adaptive average pooling and its gradient, as further tables for the resize kernel."""

from functools import partial

import numpy as np

from nki_vision.families.resize.plan.modes import Area
from nki_vision.families.resize.work import resize
from nki_vision.specification.adjoints import adjoint_of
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

_run_backward = partial(run, ADAPTIVE_AVG_POOL.backward)
adaptive_avg_pool1d_backward = adjoint_of(adaptive_avg_pool1d, partial(_run_backward, 1))
adaptive_avg_pool2d_backward = adjoint_of(adaptive_avg_pool2d, partial(_run_backward, 2))
adaptive_avg_pool3d_backward = adjoint_of(adaptive_avg_pool3d, partial(_run_backward, 3))
