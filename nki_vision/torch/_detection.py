"""Modules with the arguments and the state of those in `torchvision.ops`, without needing it."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from nki_vision.specification.arguments import Ints, flag
from nki_vision.torch import _functional as functional
from nki_vision.torch.routing.boxes import of_a_pyramid
from nki_vision.torch.routing.router import run_directly


class RoIAlign(nn.Module):
    """`torchvision.ops.RoIAlign`, on the kernels."""

    def __init__(
        self,
        output_size: Ints,
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool = False,
        *,
        assume_finite: bool = False,
    ) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale
        self.sampling_ratio, self.aligned = sampling_ratio, aligned
        self.assume_finite = flag("RoIAlign", "assume_finite", assume_finite)

    def forward(self, input: Tensor, rois: Tensor | Sequence[Tensor]) -> Tensor:
        options = self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned
        return functional.roi_align(input, rois, *options, assume_finite=self.assume_finite)


class MultiScaleRoIAlign(nn.Module):
    """`torchvision.ops.MultiScaleRoIAlign`, in one launch."""

    scales: list[float] | None = None
    map_levels: Any = None

    def __init__(
        self,
        featmap_names: Sequence[str],
        output_size: Ints,
        sampling_ratio: int,
        *,
        canonical_scale: int = 224,
        canonical_level: int = 4,
        assume_finite: bool = False,
    ) -> None:
        super().__init__()
        self.featmap_names, self.output_size = featmap_names, output_size
        self.sampling_ratio = sampling_ratio
        self.canonical_scale, self.canonical_level = canonical_scale, canonical_level
        self.assume_finite = flag("MultiScaleRoIAlign", "assume_finite", assume_finite)

    def forward(
        self, x: Mapping[str, Tensor], boxes: Sequence[Tensor], image_shapes: Sequence[Any]
    ) -> Tensor:
        request = of_a_pyramid(self, x, boxes, image_shapes)
        request.options["assume_finite"] = self.assume_finite
        return run_directly(request)


class DeformConv2d(nn.Conv2d):
    """`torchvision.ops.DeformConv2d`, whose parameters are a convolution's."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        assume_finite: bool = False,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(in_channels, out_channels, *window, groups, bias)
        self.assume_finite = flag("DeformConv2d", "assume_finite", assume_finite)

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:  # type: ignore[override]
        options: Any = self.weight, self.bias, self.stride, self.padding, self.dilation, mask
        return functional.deform_conv2d(input, offset, *options, assume_finite=self.assume_finite)
