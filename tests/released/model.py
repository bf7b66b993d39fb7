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


class Sampled(nn.Module):
    """The sampling operators, both routed and called by name, after `Stored`'s layers."""

    def __init__(self, layers, functions, attention):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.stored = Stored(layers, functions)
        self.grid = nn.Parameter(torch.randn((1, 4, 5, 2), generator=generator))
        self.locations = nn.Parameter(torch.rand((1, 5, 1, 2, 2, 2), generator=generator))
        self.weights = nn.Parameter(torch.rand((1, 5, 1, 2, 2), generator=generator))
        self.sample, self.attend = functions.grid_sample, attention

    def forward(self, x):
        grid, locations, weights = (
            points.expand(x.shape[0], *points.shape[1:])
            for points in (self.grid, self.locations, self.weights)
        )
        value = x.flatten(2).transpose(1, 2)[:, :, None]
        parts = (
            self.stored(x),
            F.grid_sample(x, grid, align_corners=False),
            self.sample(x, grid, "bicubic", "border", True),
            self.attend(value, [(6, 8), (4, 4)], locations, weights),
        )
        return torch.cat([part.flatten(1) for part in parts], dim=1)


def stock_attention(value, levels, locations, weights):
    """`ms_deform_attn` for one head."""
    images = value[:, :, 0].transpose(1, 2).split([h * w for h, w in levels], dim=2)
    total = 0
    for at, (image, level) in enumerate(zip(images, levels)):
        grid = 2 * locations[:, :, 0, at] - 1
        samples = F.grid_sample(image.unflatten(2, level), grid, align_corners=False)
        total = total + (samples * weights[:, None, :, 0, at]).sum(-1)
    return total.transpose(1, 2)
