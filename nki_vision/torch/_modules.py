"""Subclasses of the `torch.nn` modules that call the kernels. They add `assume_finite`."""

import inspect
from typing import Any

from torch import Tensor, nn

from nki_vision.specification.arguments import flag
from nki_vision.torch import _functional as functional


class _OnKernels(nn.Module):
    __signature__: inspect.Signature | None
    assume_finite = False  # for a pickle that has none

    def __init_subclass__(cls) -> None:
        """Show the stock class's parameters, which tools read to build a layer from a config."""
        stock = getattr(nn, cls.__name__, None)
        if cls.__module__ == __name__ and stock is not None:
            added = inspect.signature(_OnKernels.__init__).parameters["assume_finite"]
            parameters = *inspect.signature(stock).parameters.values(), added
            cls.__signature__ = inspect.Signature(parameters)
        elif "__init__" in vars(cls):
            cls.__signature__ = None  # A user's subclass has its own.

    def __init__(self, *args: Any, assume_finite: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.assume_finite = flag(type(self).__name__, "assume_finite", assume_finite)

    def extra_repr(self) -> str:
        return super().extra_repr() + (", assume_finite=True" if self.assume_finite else "")

    def _run(self, function: Any, input: Tensor, options: tuple[str, ...]) -> Any:
        values = [getattr(self, name) for name in options]
        return function(input, *values, assume_finite=self.assume_finite)


_MAX = "kernel_size", "stride", "padding", "dilation", "ceil_mode", "return_indices"
_AVG = "kernel_size", "stride", "padding", "ceil_mode", "count_include_pad"
_LP = "norm_type", "kernel_size", "stride", "ceil_mode"
_RESIZE = "size", "scale_factor", "mode", "align_corners", "recompute_scale_factor"


class MaxPool1d(_OnKernels, nn.MaxPool1d):
    """`torch.nn.MaxPool1d`, on the kernels."""

    def forward(self, input: Tensor) -> Any:
        return self._run(functional.max_pool1d, input, _MAX)


class MaxPool2d(_OnKernels, nn.MaxPool2d):
    """`torch.nn.MaxPool2d`, on the kernels."""

    def forward(self, input: Tensor) -> Any:
        return self._run(functional.max_pool2d, input, _MAX)


class MaxPool3d(_OnKernels, nn.MaxPool3d):
    """`torch.nn.MaxPool3d`, on the kernels."""

    def forward(self, input: Tensor) -> Any:
        return self._run(functional.max_pool3d, input, _MAX)


class AvgPool1d(_OnKernels, nn.AvgPool1d):
    """`torch.nn.AvgPool1d`, on the kernels."""

    def forward(self, input: Tensor) -> Tensor:
        return self._run(functional.avg_pool1d, input, _AVG)


class AvgPool2d(_OnKernels, nn.AvgPool2d):
    """`torch.nn.AvgPool2d`, on the kernels."""

    def forward(self, input: Tensor) -> Tensor:
        return self._run(functional.avg_pool2d, input, (*_AVG, "divisor_override"))


class AvgPool3d(_OnKernels, nn.AvgPool3d):
    """`torch.nn.AvgPool3d`, on the kernels."""

    def forward(self, input: Tensor) -> Tensor:
        return self._run(functional.avg_pool3d, input, (*_AVG, "divisor_override"))


class AdaptiveAvgPool1d(_OnKernels, nn.AdaptiveAvgPool1d):
    """`torch.nn.AdaptiveAvgPool1d`, on the kernels."""

    def forward(self, input: Tensor) -> Tensor:
        return self._run(functional.adaptive_avg_pool1d, input, ("output_size",))


class AdaptiveAvgPool2d(_OnKernels, nn.AdaptiveAvgPool2d):
    """`torch.nn.AdaptiveAvgPool2d`, on the kernels."""

    def forward(self, input: Tensor) -> Tensor:
        return self._run(functional.adaptive_avg_pool2d, input, ("output_size",))


class AdaptiveAvgPool3d(_OnKernels, nn.AdaptiveAvgPool3d):
    """`torch.nn.AdaptiveAvgPool3d`, on the kernels."""

    def forward(self, input: Tensor) -> Tensor:
        return self._run(functional.adaptive_avg_pool3d, input, ("output_size",))


class AdaptiveMaxPool1d(_OnKernels, nn.AdaptiveMaxPool1d):
    """`torch.nn.AdaptiveMaxPool1d`, on the kernels."""

    def forward(self, input: Tensor) -> Any:
        return self._run(functional.adaptive_max_pool1d, input, ("output_size", "return_indices"))


class AdaptiveMaxPool2d(_OnKernels, nn.AdaptiveMaxPool2d):
    """`torch.nn.AdaptiveMaxPool2d`, on the kernels."""

    def forward(self, input: Tensor) -> Any:
        return self._run(functional.adaptive_max_pool2d, input, ("output_size", "return_indices"))


class AdaptiveMaxPool3d(_OnKernels, nn.AdaptiveMaxPool3d):
    """`torch.nn.AdaptiveMaxPool3d`, on the kernels."""

    def forward(self, input: Tensor) -> Any:
        return self._run(functional.adaptive_max_pool3d, input, ("output_size", "return_indices"))


class LPPool1d(_OnKernels, nn.LPPool1d):
    """`torch.nn.LPPool1d`, on the kernels."""

    def forward(self, input: Tensor) -> Tensor:
        return self._run(functional.lp_pool1d, input, _LP)


class LPPool2d(_OnKernels, nn.LPPool2d):
    """`torch.nn.LPPool2d`, on the kernels."""

    def forward(self, input: Tensor) -> Tensor:
        return self._run(functional.lp_pool2d, input, _LP)


class LPPool3d(_OnKernels, nn.LPPool3d):
    """`torch.nn.LPPool3d`, on the kernels."""

    def forward(self, input: Tensor) -> Tensor:
        return self._run(functional.lp_pool3d, input, _LP)


class Upsample(_OnKernels, nn.Upsample):
    """`torch.nn.Upsample`, on the kernels."""

    def forward(self, input: Tensor) -> Tensor:
        return self._run(functional.interpolate, input, _RESIZE)


class UpsamplingNearest2d(Upsample, nn.UpsamplingNearest2d):
    """`torch.nn.UpsamplingNearest2d`, on the kernels."""


class UpsamplingBilinear2d(Upsample, nn.UpsamplingBilinear2d):
    """`torch.nn.UpsamplingBilinear2d`, on the kernels."""
