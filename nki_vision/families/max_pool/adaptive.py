"""Adaptive max-pool and its gradient, composed of a resize and a regular pool.

An axis whose windows are uneven is first expanded, so that they lie side by side at one length.
A shorter window has its first inputs twice, which changes neither its maximum nor who wins.
"""

from dataclasses import dataclass, replace
from functools import partial
from math import gcd
from typing import Any

import numpy as np

from nki_vision.families.max_pool import operators
from nki_vision.families.max_pool.plan.passes import Kind
from nki_vision.families.max_pool.plan.stages import MAX_SPAN
from nki_vision.families.resize.plan.modes import Nearest, Weighted
from nki_vision.families.resize.work import resize
from nki_vision.planning.patterns import ceil_div, packed_strides
from nki_vision.planning.window import Window
from nki_vision.specification.arguments import Given, check_gradient
from nki_vision.specification.arrays import run
from nki_vision.specification.operator import Composition, Example, Image, Step, Work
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


@dataclass(frozen=True)
class SourcePositions:
    """From flat positions in an expanded image to those that they copy."""

    rules: tuple[Expansion, ...]

    def __call__(self, flat: np.ndarray) -> np.ndarray:
        positions = np.unravel_index(flat, [rule.out_len for rule in self.rules])
        sources = [rule.weighted(outs)[0] for rule, outs in zip(self.rules, positions)]
        return np.dot(packed_strides([rule.in_len for rule in self.rules]), sources)


def _even_windows(length: int, windows: int) -> Window:
    """The regular pool that stands for an axis's windows. Its `in_len` is the expanded length."""
    pool = partial(Window, out_len=windows, low=0, high=0, dilation=1)
    whole, rest = divmod(length, windows)
    latest_start = windows - gcd(length, windows)  # past a whole input, in units of 1 / windows
    size = ceil_div(latest_start + length, windows)
    if windows > 1 and size > MAX_SPAN:
        factor = 1 << (size // MAX_SPAN).bit_length()  # so that it can be pooled in stages
        size = ceil_div(size, factor) * factor
    elif rest == 1 and whole > 0:
        return pool(length, size=size, stride=whole)
    elif 0 < rest == windows - 1:
        return pool(length, size=whole + 2, stride=whole + 1, low=1, high=1)
    return pool(windows * size, size=size, stride=size)


def _compose(kind: Kind, given: Given, output_size: Sizes) -> Work | Composition:
    counts = adaptive_lengths(given, output_size, least=0)
    if kind.scatters:
        check_gradient(given, "grad_output", *adapted(given, output_size))
    if 0 in counts:
        return Composition(())
    windows = tuple(map(_even_windows, given.spatial, counts))
    lengths = tuple(window.in_len for window in windows)
    if lengths == given.spatial:
        return operators.pool_work(kind, given, windows)
    expanded = given.resized(lengths)
    larger = given._replace(shape=expanded.shape, tensors={**given.tensors, "input": expanded})
    rules = [
        Expansion(before, after, before / after, False, before if before == after else count)
        for before, after, count in zip(given.spatial, lengths, counts)
    ]
    expand = Step(resize(given, rules, False), ("input",), ("expanded",))
    pooling = operators.pool_work(kind, larger, windows, SourcePositions(tuple(rules)))
    if not kind.scatters:
        results = ("output", "indices") if kind is Kind.INDICES else ("output",)
        return Composition((expand, Step(pooling, ("expanded",), results)), (expanded,))
    scatter = Step(pooling, ("expanded", "grad_output"), ("grad_expanded",))
    adjoint = resize(given._replace(adjoint=True), rules, False)
    fold = Step(adjoint, ("grad_expanded",), ("grad_input",))
    return Composition((expand, scatter, fold), (expanded, expanded))


ADAPTIVE_MAX_POOL_WITH_INDICES = replace(
    operators.MAX_POOL_WITH_INDICES,
    name="adaptive_max_pool_with_indices",
    function="adaptive_max_pool{rank}d",
    inputs={"input": Image()},
    check=partial(_compose, Kind.INDICES),
    shapes=partial(operators.with_indices, adapted),
    gradient="adaptive_max_pool_backward",
)
ADAPTIVE_MAX_POOL = replace(
    ADAPTIVE_MAX_POOL_WITH_INDICES,
    name="adaptive_max_pool",
    results={"output": Image()},
    check=partial(_compose, Kind.VALUES),
    shapes=adapted,
    with_indices=ADAPTIVE_MAX_POOL_WITH_INDICES,
    examples=(
        Example(((2, 3, 10, 11),), {"output_size": (4, None)}),
        Example(((2, 3, 13),), {"output_size": 5, "return_indices": True}),
        Example(((2, 3, 5, 6, 7),), {"output_size": (1, 3, 2)}),
    ),
)
ADAPTIVE_MAX_POOL_BACKWARD = replace(
    operators.MAX_POOL_BACKWARD,
    name="adaptive_max_pool_backward",
    function="adaptive_max_pool{rank}d_backward",
    check=partial(_compose, Kind.GRADIENT),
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
