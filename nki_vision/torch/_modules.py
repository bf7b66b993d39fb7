"""Subclasses of the `torch.nn` modules, with the same arguments, that call the kernels."""

from typing import Any

from torch import Tensor, nn

from nki_vision.torch import _functional as functional


def _max_pool_options(pool: Any) -> tuple[Any, ...]:
    window = pool.kernel_size, pool.stride, pool.padding, pool.dilation
    return *window, pool.ceil_mode, pool.return_indices


def _avg_pool_options(pool: Any) -> tuple[Any, ...]:
    return pool.kernel_size, pool.stride, pool.padding, pool.ceil_mode, pool.count_include_pad


class MaxPool1d(nn.MaxPool1d):
    """`torch.nn.MaxPool1d`, on the kernels."""

    def forward(self, input: Tensor) -> Any:
        return functional.max_pool1d(input, *_max_pool_options(self))


class MaxPool2d(nn.MaxPool2d):
    """`torch.nn.MaxPool2d`, on the kernels."""

    def forward(self, input: Tensor) -> Any:
        return functional.max_pool2d(input, *_max_pool_options(self))


class MaxPool3d(nn.MaxPool3d):
    """`torch.nn.MaxPool3d`, on the kernels."""

    def forward(self, input: Tensor) -> Any:
        return functional.max_pool3d(input, *_max_pool_options(self))


class AvgPool1d(nn.AvgPool1d):
    """`torch.nn.AvgPool1d`, on the kernels."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.avg_pool1d(input, *_avg_pool_options(self))


class AvgPool2d(nn.AvgPool2d):
    """`torch.nn.AvgPool2d`, on the kernels."""

    def forward(self, input: Tensor) -> Tensor:
        options: Any = *_avg_pool_options(self), self.divisor_override
        return functional.avg_pool2d(input, *options)


class AvgPool3d(nn.AvgPool3d):
    """`torch.nn.AvgPool3d`, on the kernels."""

    def forward(self, input: Tensor) -> Tensor:
        options: Any = *_avg_pool_options(self), self.divisor_override
        return functional.avg_pool3d(input, *options)


class AdaptiveAvgPool1d(nn.AdaptiveAvgPool1d):
    """`torch.nn.AdaptiveAvgPool1d`, on the kernels."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.adaptive_avg_pool1d(input, self.output_size)


class AdaptiveAvgPool2d(nn.AdaptiveAvgPool2d):
    """`torch.nn.AdaptiveAvgPool2d`, on the kernels."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.adaptive_avg_pool2d(input, self.output_size)


class AdaptiveAvgPool3d(nn.AdaptiveAvgPool3d):
    """`torch.nn.AdaptiveAvgPool3d`, on the kernels."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.adaptive_avg_pool3d(input, self.output_size)


class Upsample(nn.Upsample):
    """`torch.nn.Upsample`, on the kernels."""

    def forward(self, input: Tensor) -> Tensor:
        options = self.mode, self.align_corners, self.recompute_scale_factor
        return functional.interpolate(input, self.size, self.scale_factor, *options)


class UpsamplingNearest2d(nn.UpsamplingNearest2d, Upsample):
    """`torch.nn.UpsamplingNearest2d`, on the kernels."""


class UpsamplingBilinear2d(nn.UpsamplingBilinear2d, Upsample):
    """`torch.nn.UpsamplingBilinear2d`, on the kernels."""
