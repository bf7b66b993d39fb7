"""roi_align, from one level or from several, and its gradient."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import isfinite, prod
from typing import Any

import numpy as np

from nki_vision.families.sample import records, tiles
from nki_vision.families.sample.checks import check_flat, pairs
from nki_vision.families.sample.ms_deform_attn import Levels
from nki_vision.families.sample.plan.planner import plan_sampling
from nki_vision.families.sample.plan.problem import SampleProblem
from nki_vision.families.sample.plan.rois import roi_axes
from nki_vision.hardware import FLOAT32, TensorSpec
from nki_vision.planning.search import ladder
from nki_vision.specification.adjoints import adjoint_of
from nki_vision.specification.arguments import (
    FLOATS,
    INTEGERS,
    ArgumentTypeError,
    ArgumentValueError,
    Given,
    Ints,
    check_beside,
    flag,
    integer,
    per_axis,
    spread,
)
from nki_vision.specification.arrays import run
from nki_vision.specification.call import checked
from nki_vision.specification.operator import ADJOINT, AsGiven, Example, Image, Operator, Work

Boxes = np.ndarray | Sequence[np.ndarray]

_RATIO_MAX = 2**23  # The kernel gives a longer bin no samples.


def _counts(op: str, name: str, value: Any) -> tuple[int, ...]:
    counts = per_axis(op, name, value, 2)
    if min(counts) < 1:
        raise ArgumentValueError(f"{op}: {name}={value!r} is below 1; pass positive integers.")
    return counts


def _scale(op: str, name: str, value: Any) -> float:
    if type(value) not in (int, float):
        raise ArgumentTypeError(f"{op}: {name} holds {value!r}, which is no number; pass a float.")
    if not isfinite(value) or abs(value) > np.finfo(FLOAT32).max:
        raise ArgumentValueError(
            f"{op}: {name} holds {value!r}, and must be finite; pass the features' size over that "
            "of the image in which the boxes lie."
        )
    return float(value)


def _check_boxes(given: Given) -> None:
    op, boxes, named = given.op, given.tensors["boxes"], given.tensors.get("levels")
    if len(boxes.shape) != 2 or boxes.shape[1] != 5:
        raise ArgumentValueError(
            f"{op}: boxes has shape {boxes.shape}, and needs 5 columns; pass a row of (item, x1, "
            "y1, x2, y2) for each box."
        )
    if named is not None and named.shape != boxes.shape[:1]:
        raise ArgumentValueError(
            f"{op}: levels has shape {named.shape}, and must name one for each box; pass "
            f"{boxes.shape[:1]}."
        )
    if boxes.shape[0] > 0 == given.batch:
        raise ArgumentValueError(
            f"{op}: the input has shape {given.shape}, so no box has an item; pass no boxes."
        )
    check_beside(given, "boxes", "grad_output" if given.adjoint else "input")


def _check(
    given: Given,
    output_size: Ints,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    max_ratio: Ints | None = None,
) -> Work:
    """`max_ratio` bounds an adaptive ratio, and a box that needs more may be NaN."""
    level = (given.spatial,), ((0, 0),), (_scale(given.op, "spatial_scale", spatial_scale),)
    return _check_levels(given, output_size, *level, sampling_ratio, aligned, max_ratio)


def _check_levels(
    given: Given,
    output_size: Ints,
    spatial_shapes: Levels,
    corners: Levels,
    spatial_scales: Sequence[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    max_ratio: Ints | None = None,
) -> Work:
    op = given.op
    check_flat(given)
    shapes = pairs(op, "spatial_shapes", spatial_shapes, 1, "(height, width)")
    starts = pairs(op, "corners", corners, 0, "(top, left)")
    scales = tuple(_scale(op, "spatial_scales", scale) for scale in spread(spatial_scales, 1))
    if not len(shapes) == len(starts) == len(scales):
        raise ArgumentValueError(
            f"{op}: spatial_shapes, corners and spatial_scales have {len(shapes)}, {len(starts)} "
            f"and {len(scales)} entries; pass one of each for every level."
        )
    for start, shape in zip(starts, shapes):
        if any(first + size > length for first, size, length in zip(start, shape, given.spatial)):
            raise ArgumentValueError(
                f"{op}: a level of {shape} at corner {start} leaves the input's {given.spatial} "
                "pixels; pass spatial_shapes and corners that lie inside it."
            )
    _check_boxes(given)
    bins = _counts(op, "output_size", output_size)
    ratio = max(0, integer(op, "sampling_ratio", sampling_ratio))
    most = () if max_ratio is None else _counts(op, "max_ratio", max_ratio)
    flag(op, "aligned", aligned)
    axes = roi_axes(starts, shapes, bins, ratio, most, given.channels)
    last_item = float(np.nextafter(np.float32(given.batch), 0, dtype=FLOAT32))
    problem = SampleProblem(
        size=tiles.Index(given.tensors["boxes"].shape[0], prod(bins), 1, given.channels),
        shapes=(given.spatial,),
        dtypes=tuple(tensor.dtype for tensor in given.tensors.values()),
        units="pixels",
        guarded=not given.assume_finite,
        points=prod(axis.points for axis in axes),
        rois=records.Rois(axes, ratio, aligned, given.batch, last_item, scales),
    )
    return Work(partial(plan_sampling, problem, needs=(True,) if given.adjoint else ()))


def _shapes(given: Given, output_size: Ints, **_: Any) -> tuple[TensorSpec, ...]:
    shape, dtype = given.resized(spread(output_size, 2))
    return (TensorSpec((given.tensors["boxes"].shape[0], *shape[1:]), dtype),)


def _example_values(given: Given, rng: np.random.Generator, **options: Any) -> dict[str, Any]:
    """Boxes of up to half their level's size, some of which hang over its edge."""
    count = given.tensors["boxes"].shape[0]
    shapes = np.array(options.get("spatial_shapes", [given.spatial]))
    scales = np.array(options.get("spatial_scales", [options.get("spatial_scale")]))
    levels = rng.integers(0, len(shapes), count)
    extents = shapes[levels, ::-1] / scales[levels, None]
    low = rng.uniform(-0.1, 0.7, (count, 2)) * extents
    high = low + rng.uniform(0, 0.5, (count, 2)) * extents
    items = rng.integers(0, max(1, given.batch), count)
    return {"boxes": np.column_stack([items, low, high]), "levels": levels}


ROI_ALIGN = Operator(
    name="roi_align",
    function="roi_align",
    inputs={"input": Image(min_rank=2), "boxes": AsGiven()},
    results={"output": Image()},
    check=_check,
    shapes=_shapes,
    gradient=ADJOINT,
    autocast="unchanged",
    examples=(
        Example(
            ((2, 3, 9, 11), (6, 5)),
            {"output_size": (3, 2), "spatial_scale": 0.25, "sampling_ratio": 2},
        ),
    ),
    example_values=_example_values,
)
MULTI_SCALE_ROI_ALIGN = replace(
    ROI_ALIGN,
    name="multi_scale_roi_align",
    function="multi_scale_roi_align",
    inputs={**ROI_ALIGN.inputs, "levels": AsGiven(INTEGERS)},
    check=_check_levels,
    gradient=ADJOINT,
    examples=(
        Example(
            ((2, 3, 12, 10), (9, 5), (9,)),
            {
                "output_size": 3,
                "spatial_shapes": ((8, 10), (4, 5), (2, 3)),
                "corners": ((0, 0), (8, 0), (8, 5)),
                "spatial_scales": (0.25, 0.125, 0.0625),
                "sampling_ratio": 2,
                "aligned": True,
            },
        ),
    ),
)


def adaptive_ratio(
    boxes: np.ndarray, output_size: Ints, spatial_scale: float | np.ndarray, aligned: bool
) -> tuple[int, ...]:
    """A `max_ratio` for `[K, 5]` boxes, rounded up so that few launches serve all calls.

    It sizes the launch, whose kernel works out each box's own ratio. A scale may be a box's own.
    """
    with np.errstate(all="ignore"):
        ends = boxes[:, 1:].astype(FLOAT32) * np.asarray(spatial_scale, FLOAT32).reshape(-1, 1)
        ends -= np.float32(0.5 if aligned else 0)
        steps = (ends[:, 2:] - ends[:, :2])[:, ::-1] / np.array(spread(output_size, 2), FLOAT32)
    longest = steps.max(axis=0, initial=1, where=steps <= _RATIO_MAX)
    return tuple(min(rung for rung in ladder(_RATIO_MAX) if rung >= step) for step in longest)


def check_item_boxes(op: str, item: int, shape: tuple[int, ...]) -> None:
    """Refuse an entry of a list of boxes that is not `[L, 4]`."""
    if len(shape) != 2 or shape[1] != 4:
        raise ArgumentValueError(
            f"{op}: boxes[{item}] has shape {shape}, and needs 4 columns; pass a row of "
            "(x1, y1, x2, y2) for each of that item's boxes."
        )


def _rows(op: str, boxes: Boxes) -> Any:
    """A list with an `[L, 4]` array for each item, as `[K, 5]`. Anything else is left to `run`."""
    if not isinstance(boxes, (list, tuple)) or not all(type(x) is np.ndarray for x in boxes):
        return boxes
    for item, own in enumerate(boxes):
        check_item_boxes(op, item, own.shape)
        if own.dtype not in FLOATS:
            return own
    # 16 bits could not number a large batch.
    rows = [np.insert(own.astype(FLOAT32), 0, item, axis=1) for item, own in enumerate(boxes)]
    return np.concatenate([np.empty((0, 5), FLOAT32), *rows])


def _run(operator: Operator, boxes: Boxes, data_format: str, **arguments: Any) -> np.ndarray:
    """An adaptive call is checked first, as its boxes are then read to size the launch."""
    arrays = {name: arguments.pop(name) for name in operator.inputs if name != "boxes"}
    arrays["boxes"] = _rows(operator.function, boxes)
    if all(isinstance(array, np.ndarray) for array in arrays.values()):  # `run` refuses the rest.
        specs = {name: TensorSpec(array.shape, array.dtype) for name, array in arrays.items()}
        options = checked(operator, specs, arguments, None, data_format).options
        if options["sampling_ratio"] <= 0:
            scales = options.get("spatial_scales", options.get("spatial_scale"))
            scale = np.take(scales, arrays.get("levels", 0), mode="clip")
            arguments["max_ratio"] = adaptive_ratio(
                np.asarray(arrays["boxes"]), options["output_size"], scale, options["aligned"]
            )
    return run(operator, data_format=data_format, **arrays, **arguments)


def roi_align(
    input: np.ndarray,
    boxes: Boxes,
    output_size: Ints,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    data_format: str = "channels_first",
    assume_finite: bool = False,
) -> np.ndarray:
    """The mean of bilinear samples in each bin of each box, as `torchvision.ops.roi_align` has it.

    `boxes` is `[K, 5]` rows of (item, x1, y1, x2, y2), or a list of `[L, 4]` for each item, in the
    input's dtype or float32. A box whose item is not in the batch is NaN.
    """
    return _run(ROI_ALIGN, **locals())


def multi_scale_roi_align(
    input: np.ndarray,
    boxes: Boxes,
    levels: np.ndarray,
    output_size: Ints,
    spatial_shapes: Levels,
    corners: Levels,
    spatial_scales: Sequence[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    data_format: str = "channels_first",
    assume_finite: bool = False,
) -> np.ndarray:
    """`roi_align` of each box in its own one of `levels`, which are int32, in one launch.

    The levels are rectangles of `input`, with `spatial_shapes` of (height, width) and `corners` of
    (top, left). A box whose item or level does not exist is NaN.
    """
    return _run(MULTI_SCALE_ROI_ALIGN, **locals())


roi_align_backward = adjoint_of(roi_align, partial(_run, ROI_ALIGN.backward))
multi_scale_roi_align_backward = adjoint_of(
    multi_scale_roi_align, partial(_run, MULTI_SCALE_ROI_ALIGN.backward)
)
