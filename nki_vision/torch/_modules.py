"""Subclasses of the `torch.nn` modules that call the kernels. They add `assume_finite`."""

import inspect
from typing import Any

from torch import Tensor, nn

from nki_vision.specification.arguments import flag
from nki_vision.torch import _functional as functional


class _OnKernels(nn.Module):
    """Calls the class's `function` with the module's attributes that are named as its options."""

    _function: Any
    _options: tuple[str, ...]
    assume_finite = False  # for a pickle that has none

    def __init_subclass__(cls, function: Any = None) -> None:
        super().__init_subclass__()
        if function is None:
            return
        _, *options = inspect.signature(function).parameters
        cls._function = staticmethod(function)
        cls._options = tuple(name for name in options if name != "antialias")

        def __init__(self: _OnKernels, *args: Any, **kwargs: Any) -> None:
            _OnKernels.__init__(self, *args, **kwargs)

        # Tools read the parameters to build a layer from a config.
        added = inspect.signature(_OnKernels.__init__).parameters["assume_finite"]
        stock = inspect.signature(inspect.getattr_static(cls.__bases__[-1], "__init__"))
        vars(__init__)["__signature__"] = stock.replace(
            parameters=[*stock.parameters.values(), added]
        )
        cls.__init__ = __init__  # type: ignore[method-assign]

    def __init__(self, *args: Any, assume_finite: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.assume_finite = flag(type(self).__name__, "assume_finite", assume_finite)

    def extra_repr(self) -> str:
        return super().extra_repr() + (", assume_finite=True" if self.assume_finite else "")

    def forward(self, input: Tensor) -> Any:
        return self._function(input, **{name: getattr(self, name) for name in self._options})


class MaxPool1d(_OnKernels, nn.MaxPool1d, function=functional.max_pool1d):
    """`torch.nn.MaxPool1d`, on the kernels."""


class MaxPool2d(_OnKernels, nn.MaxPool2d, function=functional.max_pool2d):
    """`torch.nn.MaxPool2d`, on the kernels."""


class MaxPool3d(_OnKernels, nn.MaxPool3d, function=functional.max_pool3d):
    """`torch.nn.MaxPool3d`, on the kernels."""


class AvgPool1d(_OnKernels, nn.AvgPool1d, function=functional.avg_pool1d):
    """`torch.nn.AvgPool1d`, on the kernels."""


class AvgPool2d(_OnKernels, nn.AvgPool2d, function=functional.avg_pool2d):
    """`torch.nn.AvgPool2d`, on the kernels."""


class AvgPool3d(_OnKernels, nn.AvgPool3d, function=functional.avg_pool3d):
    """`torch.nn.AvgPool3d`, on the kernels."""


class AdaptiveAvgPool1d(_OnKernels, nn.AdaptiveAvgPool1d, function=functional.adaptive_avg_pool1d):
    """`torch.nn.AdaptiveAvgPool1d`, on the kernels."""


class AdaptiveAvgPool2d(_OnKernels, nn.AdaptiveAvgPool2d, function=functional.adaptive_avg_pool2d):
    """`torch.nn.AdaptiveAvgPool2d`, on the kernels."""


class AdaptiveAvgPool3d(_OnKernels, nn.AdaptiveAvgPool3d, function=functional.adaptive_avg_pool3d):
    """`torch.nn.AdaptiveAvgPool3d`, on the kernels."""


class AdaptiveMaxPool1d(_OnKernels, nn.AdaptiveMaxPool1d, function=functional.adaptive_max_pool1d):
    """`torch.nn.AdaptiveMaxPool1d`, on the kernels."""


class AdaptiveMaxPool2d(_OnKernels, nn.AdaptiveMaxPool2d, function=functional.adaptive_max_pool2d):
    """`torch.nn.AdaptiveMaxPool2d`, on the kernels."""


class AdaptiveMaxPool3d(_OnKernels, nn.AdaptiveMaxPool3d, function=functional.adaptive_max_pool3d):
    """`torch.nn.AdaptiveMaxPool3d`, on the kernels."""


class LPPool1d(_OnKernels, nn.LPPool1d, function=functional.lp_pool1d):
    """`torch.nn.LPPool1d`, on the kernels."""


class LPPool2d(_OnKernels, nn.LPPool2d, function=functional.lp_pool2d):
    """`torch.nn.LPPool2d`, on the kernels."""


class LPPool3d(_OnKernels, nn.LPPool3d, function=functional.lp_pool3d):
    """`torch.nn.LPPool3d`, on the kernels."""


class Upsample(_OnKernels, nn.Upsample, function=functional.interpolate):
    """`torch.nn.Upsample`, on the kernels."""


class UpsamplingNearest2d(Upsample, nn.UpsamplingNearest2d, function=functional.interpolate):
    """`torch.nn.UpsamplingNearest2d`, on the kernels."""


class UpsamplingBilinear2d(Upsample, nn.UpsamplingBilinear2d, function=functional.interpolate):
    """`torch.nn.UpsamplingBilinear2d`, on the kernels."""
