"""The sampling of a deformable convolution, and its gradients."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from nki_vision.families.sample import tiles
from nki_vision.families.sample.checks import check_flat
from nki_vision.families.sample.gradients import gradients_of
from nki_vision.families.sample.plan.planner import plan_sampling
from nki_vision.families.sample.plan.problem import SampleProblem
from nki_vision.hardware import TensorSpec
from nki_vision.specification.arguments import ArgumentValueError, Given, check_beside
from nki_vision.specification.arrays import run
from nki_vision.specification.operator import AsGiven, Example, Image, Operator, Work


def _check(given: Given) -> Work:
    op, positions, mask = given.op, given.tensors["positions"], given.tensors["mask"]
    check_flat(given)
    queries, groups = positions.shape[1:3] if len(positions.shape) == 4 else (0, 0)
    groups_divide = groups > 0 and given.channels % groups == 0
    if positions.shape != (given.batch, queries, groups, 2) or not groups_divide:
        raise ArgumentValueError(
            f"{op}: positions has shape {positions.shape}, and must hold (y, x) for groups that "
            f"divide the {given.channels} channels; pass ({given.batch}, queries, groups, 2)."
        )
    if mask.shape != positions.shape[:-1]:
        raise ArgumentValueError(
            f"{op}: mask has shape {mask.shape}, and must hold one factor for each of positions; "
            f"pass {positions.shape[:-1]}."
        )
    check_beside(given, "positions", "input")
    check_beside(given, "mask", "input")
    size = tiles.Index(given.batch, queries, groups, given.channels // groups)
    dtypes = given.dtype, positions.dtype, mask.dtype
    problem = SampleProblem(size, (given.spatial,), dtypes, "pixels", not given.assume_finite)
    return Work(partial(plan_sampling, problem))


def _shapes(given: Given, **_: Any) -> tuple[TensorSpec, ...]:
    queries = given.tensors["positions"].shape[1]
    return (TensorSpec((given.batch, queries, given.channels), given.dtype),)


def _example_values(given: Given, rng: np.random.Generator) -> dict[str, Any]:
    shape = given.tensors["positions"].shape
    return {"positions": rng.uniform(-2, np.add(given.spatial, 1), shape)}


DEFORM_SAMPLE = Operator(
    name="deform_sample",
    function="deform_sample",
    inputs={"input": Image(min_rank=2), "positions": AsGiven(), "mask": AsGiven()},
    results={"output": AsGiven()},
    check=_check,
    shapes=_shapes,
    gradient="deform_sample_backward",
    autocast="unchanged",
    examples=(Example(((2, 6, 9, 11), (2, 36, 2, 2), (2, 36, 2)), {}),),
    example_values=_example_values,
)
DEFORM_SAMPLE_BACKWARD = gradients_of(DEFORM_SAMPLE)


def deform_sample(
    input: np.ndarray,
    positions: np.ndarray,
    mask: np.ndarray,
    *,
    data_format: str = "channels_first",
    assume_finite: bool = False,
) -> np.ndarray:
    """The columns of a deformable convolution: bilinear samples, times a mask.

    `positions` is `[batch, queries, groups, 2]`: (y, x) in pixels, with zeros beyond the image, for
    each group of consecutive channels. `mask` has a factor for each. The result is
    `[batch, queries, channels]`, whatever the input's `data_format`.
    """
    return run(DEFORM_SAMPLE, **locals())


def deform_sample_backward(
    grad_output: np.ndarray,
    input: np.ndarray,
    positions: np.ndarray,
    mask: np.ndarray,
    *,
    output_mask: Sequence[bool] = (True, True, True),
    data_format: str = "channels_first",
    assume_finite: bool = False,
) -> tuple[Any, Any, Any]:
    """The gradients of the input, positions and mask. One left out by `output_mask` is None."""
    return run(DEFORM_SAMPLE_BACKWARD, **locals())
