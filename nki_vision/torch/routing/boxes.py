"""roi_align and torchvision's `MultiScaleRoIAlign`, in launches that training steps share."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from math import log2, prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nki_vision.families.sample.roi_align import adaptive_ratio, check_item_boxes
from nki_vision.specification.arguments import ArgumentValueError, Ints, spread
from nki_vision.torch.ops.requests import BINDERS, OpRequest
from nki_vision.torch.ops.tensors import FLOATS, check_is_tensor, obstacle
from nki_vision.torch.tracing import symbols

# A launch is compiled for its number of boxes, which changes at every step, so that is rounded up.
# Detectors cap it at 100, 128, 512 or 1,000.
_COUNTS = (1, 4, 16, 32, 64, 100, 128, 256, 384, 512, 768, 1024)
_STEP_OF_MORE, _STEP_OF_A_SYMBOL = 512, 128
# Large boxes have a sample for each pixel. A launch of this many takes under a minute to compile.
_MOST_SAMPLES = 1 << 21
_OUTSIDE = -1e9  # a coordinate at which every sample is 0


def roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: Ints,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    assume_finite: bool = False,
) -> OpRequest:
    """`torchvision.ops.roi_align`, on the kernels. An adaptive ratio reads the boxes back."""
    args = input, _rows(boxes), output_size, spatial_scale, sampling_ratio, aligned
    return _for_a_step(BINDERS["roi_align"](*args, assume_finite=assume_finite))


def of_torchvisions_op(
    input: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
) -> OpRequest:
    output_size = pooled_height, pooled_width
    return roi_align(input, rois, output_size, spatial_scale, sampling_ratio, aligned)


def is_torchvisions(forward: Callable[..., Any]) -> bool:
    return forward.__module__ == "torchvision.ops.poolers"


def of_a_pyramid(
    self: Any, x: Mapping[str, Tensor], boxes: Sequence[Tensor], image_shapes: Sequence[Any]
) -> OpRequest:
    """`MultiScaleRoIAlign.forward`. As there, the first call settles the levels' scales."""
    features = [feature for name, feature in x.items() if name in self.featmap_names]
    kinds = [(feature.dim(), *feature.shape[:2]) for feature in features]
    if not image_shapes or not kinds or any(kind != (4, *kinds[0][1:]) for kind in kinds):
        raise ArgumentValueError(
            f"roi_align: the features named {self.featmap_names} have shapes "
            f"{[tuple(feature.shape) for feature in features]} for images of {image_shapes}; pass "
            "levels of [N, C, H, W] with one N and C, and each image's (height, width)."
        )
    if self.scales is None:
        height = float(max([shape[0] for shape in image_shapes]))
        self.scales = [2.0 ** round(log2(float(level.shape[2]) / height)) for level in features]
    if len(features) == 1 or features[0].dtype not in FLOATS:
        return roi_align(features[0], boxes, self.output_size, self.scales[0], self.sampling_ratio)
    rows = _rows(boxes)
    levels = _levels(self, rows) if self.map_levels is None else self.map_levels(boxes)
    # torchvision gives zeros for a box of negative area, or of a level that is not there.
    exists = (levels >= 0) & (levels < len(features))
    rows = torch.cat([rows[:, :1], torch.where(exists[:, None], rows[:, 1:], _OUTSIDE)], 1)
    image, corners = _joined(features)
    shapes = [feature.shape[2:] for feature in features]
    options = self.output_size, shapes, corners, self.scales[: len(features)], self.sampling_ratio
    request = BINDERS["multi_scale_roi_align"](
        image, rows, torch.where(exists, levels, 0).int(), *options
    )
    request.name = "roi_align"
    return _for_a_step(request, lambda pooled: pooled.to(features[0].dtype).contiguous())


def _rows(boxes: Tensor | Sequence[Tensor]) -> Tensor:
    """`[K, 5]`, widened first, as 16 bits could not number a large batch."""
    if not isinstance(boxes, (list, tuple)) or not boxes:
        check_is_tensor("roi_align", "boxes", boxes)
        assert isinstance(boxes, Tensor)
        return boxes.float() if boxes.dtype in FLOATS else boxes
    for item, own in enumerate(boxes):
        check_is_tensor("roi_align", f"boxes[{item}]", own)
        check_item_boxes("roi_align", item, tuple(own.shape))
    return torch.cat([F.pad(_rows(own), (1, 0), value=item) for item, own in enumerate(boxes)])


def _levels(module: Any, rows: Tensor) -> Tensor:
    """Equation 1 of the paper on feature pyramid networks, with torchvision's margin."""
    finest, coarsest = (round(-log2(module.scales[at])) for at in (0, -1))
    side = ((rows[:, 3] - rows[:, 1]) * (rows[:, 4] - rows[:, 2])).sqrt()
    level = module.canonical_level + (side / module.canonical_scale).log2() + 1e-6
    return level.floor().clamp(finest, coarsest) - finest


def _joined(features: Sequence[Tensor]) -> tuple[Tensor, list[tuple[int, int]]]:
    """One channels-last image, with the first level above the others, and each one's corner."""
    first, *others = [feature.permute(0, 2, 3, 1) for feature in features]
    lefts = list(accumulate([0, *[level.shape[2] for level in others]]))
    height, width = max([level.shape[1] for level in others]), max(first.shape[2], lefts[-1])
    below = torch.cat([_grown(level, 1, height) for level in others], 2)
    image = torch.cat([_grown(first, 2, width), _grown(below, 2, width)], 1)
    return image.permute(0, 3, 1, 2), [(0, 0), *[(first.shape[1], left) for left in lefts[:-1]]]


def _grown(tensor: Tensor, axis: int, length: int) -> Tensor:
    """With zeros at the end of an axis."""
    missing = length - tensor.shape[axis]
    if symbols.is_static(missing) and missing == 0:
        return tensor
    return F.pad(tensor, [0, 0] * (tensor.dim() - 1 - axis) + [0, missing])


def _for_a_step(request: OpRequest, finish: Callable[..., Tensor] = lambda y: y) -> OpRequest:
    """Size the launch so that other steps can share it. A wrong call is left for its check."""
    image, rows, *levels = request.tensors
    if rows.dim() != 2 or rows.shape[1] != 5 or rows.dtype != torch.float32:
        return request
    count, most = rows.shape[0], _adapt(request)
    if not symbols.is_static(count):
        step, most = _STEP_OF_A_SYMBOL, None
    else:
        step = min([size for size in _COUNTS if size >= count] or [_STEP_OF_MORE])
        step = step if most is None else min(step, most)
    padded = (count + step - 1) // step * step
    # The added boxes lie outside, so that they read no infinity and their gradient goes nowhere.
    added = F.pad(rows.new_full((padded - count, 4), _OUTSIDE), (1, 0))
    tensors = torch.cat([rows, added]), *[_grown(tensor, 0, padded) for tensor in levels]
    parts = [tensors] if most is None else list(zip(*[tensor.split(step) for tensor in tensors]))
    request.tensors, *request.further_tensors = [(image, *part) for part in parts]
    request.finish = lambda pooled: finish(pooled.narrow(0, 0, count))
    return request


def _adapt(request: OpRequest) -> int | None:
    """Bound an adaptive ratio by reading the boxes. Gives how many one launch takes, if known."""
    options, (_, *tensors) = request.options, request.tensors
    scales = list(spread(options.get("spatial_scales", options.get("spatial_scale")), 1))
    ratio, sizes = options["sampling_ratio"], list(spread(options["output_size"], 2))
    is_valid = all(isinstance(number, (int, float)) for number in (ratio, *sizes, *scales))
    if not is_valid or ratio > 0 or len(sizes) != 2 or min(sizes) < 1:
        return None
    if tensors[0].is_meta or obstacle(tensors):
        return None
    on_host, sizes = [tensor.detach().cpu() for tensor in tensors], [int(size) for size in sizes]
    largest = _largest_ratio(on_host, sizes, scales, options["aligned"] is True)
    options |= symbols.plain_options({"max_ratio": largest})
    if not symbols.is_static([options["max_ratio"], sizes]):
        return None
    samples = prod([*options["max_ratio"], *sizes])
    return max([size for size in _COUNTS if size * samples <= _MOST_SAMPLES] or [1])


@torch.library.custom_op("nki_vision::largest_ratio", mutates_args=())
def _largest_ratio(
    tensors: Sequence[Tensor], output_size: Sequence[int], scales: Sequence[float], aligned: bool
) -> Tensor:
    """Of the boxes and any levels in `tensors`. As an op, it runs at every call of a graph."""
    rows, *levels = tensors
    scale = torch.tensor(scales, device="cpu")[levels[0] if levels else 0]
    return torch.tensor(
        adaptive_ratio(rows.numpy(), output_size, scale.numpy(), aligned), device="cpu"
    )


_largest_ratio.register_fake(lambda tensors, *_: tensors[0].new_empty(2, dtype=torch.int64))
