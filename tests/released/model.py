"""The model in `accelerated.pt` and `exported.pt2`. The pickle names this module and `Stored`."""

import torch
import torch.nn.functional as F
from torch import nn

SHAPE = (2, 3, 8, 8)


class Stored(nn.Module):
    """Holds what a pickle can name: accelerated layers, our modules and our functions.

    `layers` is `nki_vision.torch` or `torch.nn`, and `functions` that or `torch.nn.functional`.
    """

    def __init__(self, layers, functions):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor([0.5, -1.0, 2.0]).view(3, 1, 1))
        self.stock = nn.MaxPool2d(3, 1, 1)
        self.lines = nn.Sequential(
            layers.MaxPool1d(2), layers.AvgPool1d(3, 1), layers.AdaptiveAvgPool1d(4)
        )
        self.images = nn.Sequential(
            layers.UpsamplingNearest2d(scale_factor=2),
            layers.MaxPool2d(3, 2, 1),
            layers.UpsamplingBilinear2d(size=11),
            layers.AvgPool2d(2, ceil_mode=True),
            layers.Upsample(scale_factor=1.5, mode="bicubic"),
            layers.AdaptiveAvgPool2d((None, 4)),
        )
        self.volumes = nn.Sequential(
            layers.MaxPool3d(2, 1), layers.AvgPool3d(2, 1), layers.AdaptiveAvgPool3d(2)
        )
        self.pool = functions.max_pool2d

    def forward(self, x):
        x = x * self.gain
        routed = F.interpolate(self.stock(x), size=(7, 9), mode="bilinear")
        values, indices = self.pool(x, 2, return_indices=True)
        parts = self.lines(x[:, :, 0]), self.images(x), self.volumes(x[:, None]), values + indices
        return torch.cat([part.flatten(1) for part in (routed, *parts)], dim=1)
