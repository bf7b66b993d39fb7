"""Adaptive max-pool and its gradient, composed of a resize and a regular pool.

An axis whose windows are uneven is first expanded, so that they lie side by side at one length.
A shorter window has its first inputs twice, which changes neither its maximum nor who wins.
"""

from dataclasses import dataclass, replace
from functools import partial
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from nki_vision.families.max_pool.adaptive_indices import plan_source_indices
from nki_vision.families.max_pool.operators import (
    MAX_POOL,
    MAX_POOL_BACKWARD,
    MAX_POOL_WITH_INDICES,
)
from nki_vision.families.max_pool.plan.stages import MAX_SPAN
from nki_vision.families.resize.plan.modes import Nearest, Weighted
from nki_vision.families.resize.work import resize
from nki_vision.hardware import INT32, TensorSpec
from nki_vision.planning.patterns import ceil_div
from nki_vision.specification.arguments import Given, check_gradient
from nki_vision.specification.arrays import run
from nki_vision.specification.operator import (
    Composition,
    Example,
    Image,
    Operator,
    Step,
    Work,
    like_input,
)
from nki_vision.specification.ranks import of_rank
from nki_vision.specification.windows import Sizes, adapted, adaptive_lengths


@dataclass(frozen=True)
class Expansion(Nearest):
    """A copy of each of an axis's `windows` in turn."""

    windows: int

    def weighted(self, outs: np.ndarray) -> Weighted:
        size = self.out_len // self.windows
        window, offset = np.divmod(outs, size)
        start = window * self.in_len // self.windows
        end = ceil_div((window + 1) * self.in_len, self.windows)
        return np.maximum(start + offset // 2, end - size + offset), np.ones(1)


class EvenWindows(NamedTuple):
    """The regular pool that stands for an axis's windows, over `length` inputs once expanded."""

    length: int
    size: int
    stride: int
    padding: int = 0


def _even_windows(length: int, windows: int) -> EvenWindows:
    whole, rest = divmod(length, windows)
    latest_start = windows - gcd(length, windows)  # past a whole input, in units of 1 / windows
    size = ceil_div(latest_start + length, windows)
    if windows > 1 and size > MAX_SPAN:
        factor = 1 << (size // MAX_SPAN).bit_length()  # so that it can be pooled in stages
        size = ceil_div(size, factor) * factor
    elif rest == 1 and whole > 0:
        return EvenWindows(length, size, whole)
    elif 0 < rest == windows - 1:
        return EvenWindows(length, whole + 2, whole + 1, padding=1)
    return EvenWindows(windows * size, size, size)


def _compose(pool: Operator, given: Given, output_size: Sizes) -> Work | Composition:
    """`pool` is the regular operator that has the same tensors."""
    counts = adaptive_lengths(given, output_size, least=0)
    (output,) = adapted(given, output_size)
    if pool is MAX_POOL_BACKWARD:
        check_gradient(given, "grad_output", output)
    if 0 in counts:
        return Composition(())
    lengths, sizes, strides, padding = zip(*map(_even_windows, given.spatial, counts))
    expanded = given.resized(lengths)
    larger = given._replace(shape=expanded.shape, tensors={**given.tensors, "input": expanded})
    pooling = pool.check(larger, sizes, strides, padding)
    assert isinstance(pooling, Work)
    if lengths == given.spatial:
        return pooling
    rules = [
        Expansion(before, after, before / after, False, before if before == after else count)
        for before, after, count in zip(given.spatial, lengths, counts)
    ]
    expand = Step(resize(given, rules, False), ("input",), ("expanded",))
    if pool is MAX_POOL:
        return Composition((expand, Step(pooling, ("expanded",), ("output",))), (expanded,))
    if pool is MAX_POOL_BACKWARD:
        scatter = Step(pooling, ("expanded", "grad_output"), ("grad_expanded",))
        adjoint = resize(given._replace(adjoint=True), rules, False)
        fold = Step(adjoint, ("grad_expanded",), ("grad_input",))
        return Composition((expand, scatter, fold), (expanded, expanded))
    axes = tuple(zip(given.spatial, lengths, counts))
    source_indices = Work(lambda _, target: plan_source_indices(axes, output.size, target))
    select = Step(pooling, ("expanded",), ("output", "expanded_indices"))
    relocate = Step(source_indices, ("expanded_indices",), ("indices",))
    return Composition((expand, select, relocate), (expanded, output._replace(dtype=INT32)))


def _values_and_indices(given: Given, output_size: Sizes) -> tuple[TensorSpec, ...]:
    (values,) = adapted(given, output_size)
    return values, values._replace(dtype=INT32)


ADAPTIVE_MAX_POOL_WITH_INDICES = Operator(
    name="adaptive_max_pool_with_indices",
    function="adaptive_max_pool{rank}d",
    inputs={"input": Image()},
    results={"output": Image(), "indices": Image()},
    check=partial(_compose, MAX_POOL_WITH_INDICES),
    shapes=_values_and_indices,
    gradient="adaptive_max_pool_backward",
    takes_rank=True,
)
ADAPTIVE_MAX_POOL = replace(
    ADAPTIVE_MAX_POOL_WITH_INDICES,
    name="adaptive_max_pool",
    results={"output": Image()},
    check=partial(_compose, MAX_POOL),
    shapes=adapted,
    with_indices=ADAPTIVE_MAX_POOL_WITH_INDICES,
    examples=(
        Example(((2, 3, 10, 11),), {"output_size": (4, None)}),
        Example(((2, 3, 13),), {"output_size": 5, "return_indices": True}),
        Example(((2, 3, 5, 6, 7),), {"output_size": (1, 3, 2)}),
    ),
)
ADAPTIVE_MAX_POOL_BACKWARD = Operator(
    name="adaptive_max_pool_backward",
    function="adaptive_max_pool{rank}d_backward",
    inputs={"input": Image(), "grad_output": Image()},
    results={"grad_input": Image()},
    check=partial(_compose, MAX_POOL_BACKWARD),
    shapes=like_input,
    takes_rank=True,
)


def _adaptive_max_pool(
    rank: int,
    input: np.ndarray,
    output_size: Sizes,
    return_indices: bool = False,
    *,
    data_format: str = "channels_first",
    assume_finite: bool = False,
) -> Any:
    """Maxima of `output_size` windows, as in `torch.nn.functional.adaptive_max_pool{rank}d`."""
    return run(ADAPTIVE_MAX_POOL, **locals())


adaptive_max_pool1d = of_rank(1, _adaptive_max_pool)
adaptive_max_pool2d = of_rank(2, _adaptive_max_pool)
adaptive_max_pool3d = of_rank(3, _adaptive_max_pool)


def _adaptive_max_pool_backward(
    rank: int,
    grad_output: np.ndarray,
    input: np.ndarray,
    output_size: Sizes,
    *,
    data_format: str = "channels_first",
    assume_finite: bool = False,
) -> np.ndarray:
    """The gradient of `adaptive_max_pool{rank}d`. It needs neither the result nor its indices."""
    return run(ADAPTIVE_MAX_POOL_BACKWARD, **locals())


adaptive_max_pool1d_backward = of_rank(1, _adaptive_max_pool_backward)
adaptive_max_pool2d_backward = of_rank(2, _adaptive_max_pool_backward)
adaptive_max_pool3d_backward = of_rank(3, _adaptive_max_pool_backward)
