"""Modules with the arguments and the state of PyTorch's and torchvision's, on the kernels."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from nki_vision.specification.arguments import Ints, flag
from nki_vision.torch.routing.boxes import of_a_pyramid, roi_align
from nki_vision.torch.routing.deformable import deform_conv2d
from nki_vision.torch.routing.router import run_directly


def layer(stock: type[nn.Module], function: Callable[..., Any], *bases: type) -> Any:
    """A subclass that calls `function` with its attributes that are named as the options.

    Typed as `stock`, it would have a checker refuse `assume_finite`.
    """
    _, *parameters = inspect.signature(function).parameters
    options = tuple(name for name in parameters if name != "antialias")

    class OnKernels(*bases, stock):  # type: ignore[misc, valid-type]
        __doc__ = f"`torch.nn.{stock.__name__}`, on the kernels."
        assume_finite = False  # for a pickle that has none

        def __init__(self, *args: Any, assume_finite: bool = False, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self.assume_finite = flag(type(self).__name__, "assume_finite", assume_finite)

        def extra_repr(self) -> str:
            return stock.extra_repr(self) + (", assume_finite=True" if self.assume_finite else "")

        def forward(self, input: Tensor) -> Any:
            return function(input, **{name: getattr(self, name) for name in options})

    # Tools read the parameters to build a layer from a config.
    own = inspect.signature(stock.__init__).parameters.values()
    added = inspect.signature(OnKernels.__init__).parameters["assume_finite"]
    signature = inspect.Signature([*own, added], return_annotation=None)
    vars(OnKernels.__init__)["__signature__"] = signature
    OnKernels.__name__ = OnKernels.__qualname__ = stock.__name__
    return OnKernels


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
        return run_directly(roi_align(input, rois, *options, assume_finite=self.assume_finite))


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
        args = input, offset, self.weight, self.bias, self.stride, self.padding, self.dilation, mask
        return run_directly(deform_conv2d(*args, assume_finite=self.assume_finite))  # type: ignore[arg-type]
