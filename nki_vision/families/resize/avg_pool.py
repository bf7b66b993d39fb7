"""Average pooling and its gradient, as further tables for the resize kernel."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nki_vision.families.resize.plan.modes import Average
from nki_vision.families.resize.work import resize
from nki_vision.planning.window import Window
from nki_vision.specification.adjoints import adjoint_of
from nki_vision.specification.arguments import ArgumentValueError, Given, Ints, flag, integer
from nki_vision.specification.arrays import run
from nki_vision.specification.operator import ADJOINT, Example, Image, Operator, Work
from nki_vision.specification.ranks import of_rank
from nki_vision.specification.windows import Stride, changes_nothing, pooled, pooling_windows


def _check(
    given: Given,
    kernel_size: Ints,
    stride: Stride = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Work:
    windows = pooling_windows(given, kernel_size, stride, padding, 1, ceil_mode)
    if given.rank == 3 and any(window.in_len < window.size for window in windows):
        raise ArgumentValueError(
            f"{given.op}: kernel_size={kernel_size!r} is larger than the input {given.spatial}, "
            "which PyTorch refuses in 3-D whatever the padding; use a smaller window."
        )
    counted = flag(given.op, "count_include_pad", count_include_pad)
    divisors = _divisors(given.op, windows, divisor_override)
    rules = [Average(w.in_len, w.out_len, w, counted, by) for w, by in zip(windows, divisors)]
    return resize(given, rules, changes_nothing(windows) and divisor_override in (None, 1))


def _divisors(op: str, windows: Sequence[Window], override: int | None) -> Sequence[float | None]:
    """Each axis's share of `divisor_override`, so that no partial result outgrows the final one."""
    if override is None:
        return [None] * len(windows)
    rest: float = integer(op, "divisor_override", override)
    if rest == 0:
        raise ArgumentValueError(
            f"{op}: divisor_override=0 would divide by zero; pass another, or None."
        )
    shares = []
    for window in windows[:-1]:
        shares.append(min(window.size, abs(rest)))
        rest /= shares[-1]
    return [*shares, rest]


AVG_POOL = Operator(
    name="avg_pool",
    function="avg_pool{rank}d",
    inputs={"input": Image()},
    results={"output": Image()},
    check=_check,
    shapes=pooled,
    gradient=ADJOINT,
    takes_rank=True,
    examples=(
        Example(((2, 3, 13),), {"kernel_size": 4, "ceil_mode": True}),
        Example(((2, 3, 9, 11),), {"kernel_size": 3, "padding": 1, "count_include_pad": False}),
        Example(((2, 3, 5, 6, 7),), {"kernel_size": 2, "stride": 1, "divisor_override": 3}),
    ),
)


def avg_pool1d(
    input: np.ndarray,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    data_format: str = "channels_first",
    assume_finite: bool = False,
) -> np.ndarray:
    """The mean of each window, as `torch.nn.functional.avg_pool1d` gives it."""
    return run(AVG_POOL, 1, **locals())


def _avg_pool(
    rank: int,
    input: np.ndarray,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    data_format: str = "channels_first",
    assume_finite: bool = False,
) -> np.ndarray:
    """The mean of each window, as `torch.nn.functional.avg_pool{rank}d` gives it."""
    return run(AVG_POOL, **locals())


avg_pool2d = of_rank(2, _avg_pool)
avg_pool3d = of_rank(3, _avg_pool)

avg_pool1d_backward = adjoint_of(avg_pool1d, partial(run, AVG_POOL.backward, 1))
avg_pool2d_backward = adjoint_of(avg_pool2d, partial(run, AVG_POOL.backward, 2))
avg_pool3d_backward = adjoint_of(avg_pool3d, partial(run, AVG_POOL.backward, 3))
