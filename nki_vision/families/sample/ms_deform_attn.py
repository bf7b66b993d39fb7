"""Multi-scale deformable attention and its gradients."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nki_vision.families.sample.checks import pairs
from nki_vision.families.sample.plan.planner import plan_points
from nki_vision.families.sample.plan.problem import DeformableAttention
from nki_vision.hardware import TensorSpec
from nki_vision.specification.arguments import (
    ArgumentValueError,
    Given,
    check_beside,
    check_gradient,
)
from nki_vision.specification.arrays import run
from nki_vision.specification.operator import AsGiven, Example, Operator, Work, like_inputs

Levels = Sequence[Sequence[int]]


def _levels(op: str, spatial_shapes: Any, pixels: int) -> tuple[tuple[int, int], ...]:
    levels = pairs(op, "spatial_shapes", spatial_shapes, 1, "(height, width)")
    total = sum(height * width for height, width in levels)
    if total != pixels:
        raise ArgumentValueError(
            f"{op}: spatial_shapes={levels!r} adds up to {total} pixels, and value has {pixels}; "
            "pass the shapes of the levels that lie one after another along its second axis."
        )
    return levels


def _request(given: Given, spatial_shapes: Levels) -> DeformableAttention:
    op = given.op
    value, locations, weights = (given.tensors[name] for name in MS_DEFORM_ATTN.inputs)
    if len(value.shape) != 4:
        raise ArgumentValueError(
            f"{op}: value has shape {value.shape}, and needs 4 axes; reshape it to "
            "[batch, pixels, heads, channels of a head]."
        )
    batch, pixels, heads, channels = value.shape
    levels = _levels(op, spatial_shapes, pixels)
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
    dtypes = value.dtype, locations.dtype, weights.dtype
    return DeformableAttention(
        batch, queries, heads, channels, levels, points, *dtypes, given.assume_finite
    )


def _check(given: Given, spatial_shapes: Levels) -> Work:
    request = _request(given, spatial_shapes)
    return Work(lambda _, target: plan_points(request, None, target))


def _check_backward(
    given: Given, spatial_shapes: Levels, output_mask: Sequence[bool] = (True, True, True)
) -> Work:
    request = _request(given, spatial_shapes)
    check_gradient(given, "grad_output", *_shapes(given))
    needs = tuple(output_mask)
    return Work(lambda _, target: plan_points(request, needs, target))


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
MS_DEFORM_ATTN_BACKWARD = Operator(
    name="ms_deform_attn_backward",
    function="ms_deform_attn_backward",
    inputs={"grad_output": AsGiven(), **MS_DEFORM_ATTN.inputs},
    results={f"grad_{name}": role for name, role in MS_DEFORM_ATTN.inputs.items()},
    check=_check_backward,
    shapes=like_inputs,
)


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
