"""Max-pool, its gradient, and select_and_scatter, which is XLA's name for that gradient."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nki_vision.families.max_pool.plan.passes import Kind, SourceOf
from nki_vision.families.max_pool.plan.planner import PoolCall, plan_max_pool, winner_bytes
from nki_vision.families.max_pool.xla_windows import Padding, window_rank, xla_windows
from nki_vision.hardware import INT32, UINT8, Target, TensorSpec
from nki_vision.planning.plan import Plan
from nki_vision.planning.window import Window
from nki_vision.specification.arguments import FLOATS_AND_BYTES, Given, Ints, check_gradient, plain
from nki_vision.specification.arrays import run
from nki_vision.specification.operator import Example, Image, Opaque, Operator, Work, like_input
from nki_vision.specification.ranks import of_rank
from nki_vision.specification.windows import Stride, changes_nothing, pooled, pooling_windows


def pool_work(
    kind: Kind, given: Given, windows: tuple[Window, ...], source_of: SourceOf | None = None
) -> Work:
    """The last tensor is the input or, in a gradient, what is scattered."""
    last = list(given.tensors)[-1]
    if kind.scatters:
        check_gradient(given, last, given.resized([window.out_len for window in windows]))

    def plan(channels_last: bool, target: Target) -> Plan:
        is_finite = given.assume_finite or given.dtype == UINT8
        call = PoolCall(
            windows, given.dtype, given.view(channels_last), target, is_finite, source_of
        )
        is_plain = kind is Kind.RECORD and not winner_bytes(call)
        return plan_max_pool(Kind.VALUES if is_plain else kind, call)

    return Work(plan, last if changes_nothing(windows) and kind is not Kind.INDICES else None)


def _check(
    kind: Kind,
    given: Given,
    kernel_size: Ints,
    stride: Stride = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> Work:
    windows = pooling_windows(given, kernel_size, stride, padding, dilation, ceil_mode)
    return pool_work(kind, given, windows)


def _check_xla(
    given: Given,
    window_dimensions: Ints = (3, 3),
    window_strides: Ints = (2, 2),
    padding: Padding = (1, 1),
) -> Work:
    windows = xla_windows(given.op, given.spatial, window_dimensions, window_strides, padding)
    return pool_work(Kind.GRADIENT, given, windows)


def with_indices(shapes: Callable, given: Given, **options: Any) -> tuple[TensorSpec, ...]:
    (values,) = shapes(given, **options)
    return values, values._replace(dtype=INT32)


MAX_POOL_WITH_INDICES = Operator(
    name="max_pool_with_indices",
    function="max_pool{rank}d",
    inputs={"input": Image(FLOATS_AND_BYTES)},
    results={"output": Image(), "indices": Image()},
    check=partial(_check, Kind.INDICES),
    shapes=partial(with_indices, pooled),
    gradient="max_pool_backward",
    takes_rank=True,
)
MAX_POOL_WITH_WINNERS = replace(
    MAX_POOL_WITH_INDICES,
    name="max_pool_with_winners",
    results={"output": Image(), "winners": Opaque()},
    check=partial(_check, Kind.RECORD),
    shapes=pooled,
    gradient="max_pool_replay",
)
MAX_POOL = replace(
    MAX_POOL_WITH_INDICES,
    name="max_pool",
    results={"output": Image()},
    check=partial(_check, Kind.VALUES),
    shapes=pooled,
    with_indices=MAX_POOL_WITH_INDICES,
    in_training=MAX_POOL_WITH_WINNERS,
    examples=(
        Example(((2, 3, 9, 11),), {"kernel_size": 3, "stride": 2, "padding": 1}),
        Example(((2, 3, 13),), {"kernel_size": 3, "dilation": 2, "return_indices": True}),
        Example(((2, 3, 5, 6, 7),), {"kernel_size": (1, 2, 3), "ceil_mode": True}),
    ),
)
MAX_POOL_BACKWARD = Operator(
    name="max_pool_backward",
    function="max_pool{rank}d_backward",
    inputs={"input": Image(), "grad_output": Image()},
    results={"grad_input": Image()},
    check=partial(_check, Kind.GRADIENT),
    shapes=like_input,
    takes_rank=True,
)
MAX_POOL_REPLAY = replace(
    MAX_POOL_BACKWARD,
    name="max_pool_replay",
    inputs={"winners": Opaque(), "grad_output": Image()},
    check=partial(_check, Kind.REPLAY),
)
SELECT_AND_SCATTER = replace(
    MAX_POOL_BACKWARD,
    name="select_and_scatter",
    function="select_and_scatter",
    inputs={"operand": Image(), "source": Image()},
    results={"output": Image()},
    check=_check_xla,
    autocast="unchanged",
    examples=(Example(((2, 3, 9, 11), (2, 3, 5, 6)), {"padding": "SAME"}),),
)


def _max_pool(
    rank: int,
    input: np.ndarray,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    data_format: str = "channels_first",
    assume_finite: bool = False,
) -> Any:
    """The maximum of each window, as `torch.nn.functional.max_pool{rank}d` gives it.

    With `return_indices`, the result is `(values, indices)`: int64 flat positions of each window's
    first maximum. A window that holds NaN gives NaN, and the index of its last NaN.
    """
    return run(MAX_POOL, **locals())


max_pool1d = of_rank(1, _max_pool)
max_pool2d = of_rank(2, _max_pool)
max_pool3d = of_rank(3, _max_pool)


def _max_pool_backward(
    rank: int,
    grad_output: np.ndarray,
    input: np.ndarray,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    *,
    data_format: str = "channels_first",
    assume_finite: bool = False,
) -> np.ndarray:
    """The gradient of `max_pool{rank}d`. It needs neither the forward result nor its indices."""
    return run(MAX_POOL_BACKWARD, **locals())


max_pool1d_backward = of_rank(1, _max_pool_backward)
max_pool2d_backward = of_rank(2, _max_pool_backward)
max_pool3d_backward = of_rank(3, _max_pool_backward)


def select_and_scatter(
    operand: np.ndarray,
    source: np.ndarray,
    window_dimensions: Ints = (3, 3),
    window_strides: Ints = (2, 2),
    padding: Padding = (1, 1),
    *,
    data_format: str = "channels_first",
    assume_finite: bool = False,
) -> np.ndarray:
    """Add each window's `source` value at the first maximum of `operand` in that window.

    `operand` has 1 to 3 spatial axes, and the defaults suit 2. An int applies to every axis.
    `padding` is an int, an int or a `(low, high)` pair for each axis, "SAME" or "VALID". Padding
    never wins, and the source of a window wholly in padding goes nowhere.
    """
    arguments = locals()
    rank = window_rank(getattr(operand, "ndim", 0), plain(window_dimensions))
    return run(SELECT_AND_SCATTER, rank, **arguments)


# The name that tests of AWS's sample kernel import.
select_and_scatter_kernel = select_and_scatter
