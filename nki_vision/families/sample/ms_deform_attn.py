"""Multi-scale deformable attention and its gradients."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from nki_vision.families.sample import tiles
from nki_vision.families.sample.checks import pairs
from nki_vision.families.sample.gradients import gradients_of
from nki_vision.families.sample.plan.planner import plan_sampling
from nki_vision.families.sample.plan.problem import SampleProblem
from nki_vision.hardware import TensorSpec
from nki_vision.specification.arguments import ArgumentValueError, Given, check_beside
from nki_vision.specification.arrays import run
from nki_vision.specification.operator import AsGiven, Example, Operator, Work

Levels = Sequence[Sequence[int]]


def _check(given: Given, spatial_shapes: Levels) -> Work:
    op = given.op
    value, locations, weights = (given.tensors[name] for name in MS_DEFORM_ATTN.inputs)
    if len(value.shape) != 4:
        raise ArgumentValueError(
            f"{op}: value has shape {value.shape}, and needs 4 axes; reshape it to "
            "[batch, pixels, heads, channels of a head]."
        )
    batch, pixels, heads, channels = value.shape
    levels = pairs(op, "spatial_shapes", spatial_shapes, 1, "(height, width)")
    if (total := sum(height * width for height, width in levels)) != pixels:
        raise ArgumentValueError(
            f"{op}: spatial_shapes={levels!r} adds up to {total} pixels, and value has {pixels}; "
            "pass the shapes of the levels that lie one after another along its second axis."
        )
    queries, points = locations.shape[1::3] if len(locations.shape) == 6 else (0, 0)
    if locations.shape != (batch, queries, heads, len(levels), points, 2):
        raise ArgumentValueError(
            f"{op}: sampling_locations has shape {locations.shape}, and must hold (x, y) for the "
            "batch and heads of value and the levels of spatial_shapes; pass "
            f"({batch}, queries, {heads}, {len(levels)}, points, 2)."
        )
    if weights.shape != locations.shape[:-1]:
        raise ArgumentValueError(
            f"{op}: attention_weights has shape {weights.shape}, and must hold one weight for each "
            f"of sampling_locations; pass {locations.shape[:-1]}."
        )
    check_beside(given, "sampling_locations", "value")
    check_beside(given, "attention_weights", "value")
    size = tiles.Index(batch, queries, heads, channels)
    dtypes = value.dtype, locations.dtype, weights.dtype
    problem = SampleProblem(size, levels, dtypes, "fraction", not given.assume_finite, points)
    return Work(partial(plan_sampling, problem))


def _shapes(given: Given, **_: Any) -> tuple[TensorSpec, ...]:
    (batch, _pixels, heads, channels), dtype = given.tensors["value"]
    queries = given.tensors["sampling_locations"].shape[1]
    return (TensorSpec((batch, queries, heads * channels), dtype),)


MS_DEFORM_ATTN = Operator(
    name="ms_deform_attn",
    function="ms_deform_attn",
    inputs={"value": AsGiven(), "sampling_locations": AsGiven(), "attention_weights": AsGiven()},
    results={"output": AsGiven()},
    check=_check,
    shapes=_shapes,
    gradient="ms_deform_attn_backward",
    # PyTorch has no such function. Written with its grid_sample, the result is float32.
    autocast="float32",
    examples=(
        Example(
            ((2, 41, 2, 4), (2, 9, 2, 2, 3, 2), (2, 9, 2, 2, 3)),
            {"spatial_shapes": ((5, 7), (3, 2))},
        ),
    ),
)
MS_DEFORM_ATTN_BACKWARD = gradients_of(MS_DEFORM_ATTN)


def ms_deform_attn(
    value: np.ndarray,
    spatial_shapes: Levels,
    sampling_locations: np.ndarray,
    attention_weights: np.ndarray,
    *,
    assume_finite: bool = False,
) -> np.ndarray:
    """Deformable DETR's attention: for each query and head, a weighted sum of bilinear samples.

    `value` is `[batch, pixels, heads, channels]`, and holds the levels of `spatial_shapes`, each
    (H, W), one after another. `sampling_locations` is `[batch, queries, heads, levels, points, 2]`:
    (x, y) from 0 to 1, with zeros beyond. `attention_weights` has one weight for each location.
    The result is `[batch, queries, heads * channels]`.
    """
    return run(MS_DEFORM_ATTN, **locals())


def ms_deform_attn_backward(
    grad_output: np.ndarray,
    value: np.ndarray,
    spatial_shapes: Levels,
    sampling_locations: np.ndarray,
    attention_weights: np.ndarray,
    *,
    output_mask: Sequence[bool] = (True, True, True),
    assume_finite: bool = False,
) -> tuple[Any, Any, Any]:
    """The gradients of the value, locations and weights. One left out by `output_mask` is None."""
    return run(MS_DEFORM_ATTN_BACKWARD, **locals())
