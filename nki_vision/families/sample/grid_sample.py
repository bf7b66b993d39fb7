"""grid_sample and its gradients."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from nki_vision.families.sample import tiles
from nki_vision.families.sample.gradients import gradients_of
from nki_vision.families.sample.plan.planner import plan_sampling
from nki_vision.families.sample.plan.problem import SampleProblem
from nki_vision.hardware import TensorSpec
from nki_vision.specification.arguments import ArgumentValueError, Given, check_beside, choice, flag
from nki_vision.specification.arrays import run
from nki_vision.specification.operator import AsGiven, Example, Image, Operator, Work

# Both in the order of the numbers that `torch.grid_sampler` takes.
MODES = ("bilinear", "nearest", "bicubic")
PADDING_MODES = ("zeros", "border", "reflection")


def _check(
    given: Given,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Work:
    op, rank, grid = given.op, given.rank, given.tensors["grid"]
    choice(op, "mode", mode, MODES)
    choice(op, "padding_mode", padding_mode, PADDING_MODES)
    if not len(grid.shape) == len(given.shape) == rank + 2 or grid.shape[-1] != rank:
        raise ArgumentValueError(
            f"{op}: grid has shape {grid.shape}, and for an input of shape {given.shape} it needs "
            f"{rank + 2} axes, the last of length {rank}; pass "
            f"{'[N, H, W, (x, y)]' if rank == 2 else '[N, D, H, W, (x, y, z)]'}."
        )
    if grid.shape[0] != given.batch:
        raise ArgumentValueError(
            f"{op}: grid has a batch of {grid.shape[0]} and the input of {given.batch}, and they "
            "must be equal; repeat a grid for each item that shares it."
        )
    if mode == "bicubic" and rank == 3:
        raise ArgumentValueError(
            f"{op}: mode='bicubic' is for images, and the input of shape {given.shape} is a "
            "volume; use 'bilinear' or 'nearest'."
        )
    check_beside(given, "grid", "input")
    problem = SampleProblem(
        size=tiles.Index(given.batch, prod(grid.shape[1:-1]), 1, given.channels),
        shapes=(given.spatial,),
        dtypes=(given.dtype, grid.dtype),
        units="grid",
        guarded=not given.assume_finite,
        mode=mode,
        padding=padding_mode,
        aligned=align_corners is not None and flag(op, "align_corners", align_corners),
    )
    return Work(partial(plan_sampling, problem))


def _shapes(given: Given, **_: Any) -> tuple[TensorSpec, ...]:
    return (given.resized(given.tensors["grid"].shape[1:-1]),)


GRID_SAMPLE = Operator(
    name="grid_sample",
    function="grid_sample",
    inputs={"input": Image(min_channels=0, min_rank=2), "grid": AsGiven()},
    results={"output": Image()},
    check=_check,
    shapes=_shapes,
    gradient="grid_sample_backward",
    examples=(
        Example(((2, 3, 9, 11), (2, 5, 7, 2)), {"align_corners": False}),
        Example(
            ((2, 3, 9, 11), (2, 5, 7, 2)),
            {"mode": "bicubic", "padding_mode": "reflection", "align_corners": True},
        ),
        Example(
            ((2, 3, 5, 6, 7), (2, 3, 4, 5, 3)), {"padding_mode": "border", "align_corners": True}
        ),
    ),
)
GRID_SAMPLE_BACKWARD = gradients_of(GRID_SAMPLE)


def grid_sample(
    input: np.ndarray,
    grid: np.ndarray,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    data_format: str = "channels_first",
    assume_finite: bool = False,
) -> np.ndarray:
    """An image or volume at the points of `grid`, as `torch.nn.functional.grid_sample` gives it.

    `data_format` is that of the input and the result. The grid's last axis is always x, y[, z],
    from -1 to 1, in the input's dtype or float32. `align_corners=None` is False.
    """
    return run(GRID_SAMPLE, **locals())


def grid_sample_backward(
    grad_output: np.ndarray,
    input: np.ndarray,
    grid: np.ndarray,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    output_mask: Sequence[bool] = (True, True),
    data_format: str = "channels_first",
    assume_finite: bool = False,
) -> tuple[Any, Any]:
    """The gradients of the input and the grid. One that `output_mask` leaves out is None."""
    return run(GRID_SAMPLE_BACKWARD, **locals())
