"""The kernels as PyTorch functions and modules, and `accelerate` for a model that exists."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        'nki_vision.torch needs PyTorch; install the extra with: pip install "nki-vision[torch]" '
        '(on a Neuron host: "nki-vision[torch-neuronx]").',
        name="torch",
    ) from None

from nki_vision.torch import _pickles
from nki_vision.torch._detection import DeformConv2d, MultiScaleRoIAlign, RoIAlign
from nki_vision.torch._functional import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    deform_conv2d,
    grid_sample,
    interpolate,
    lp_pool1d,
    lp_pool2d,
    lp_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    ms_deform_attn,
    roi_align,
    select_and_scatter,
)
from nki_vision.torch._modules import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveAvgPool3d,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2d,
    AdaptiveMaxPool3d,
    AvgPool1d,
    AvgPool2d,
    AvgPool3d,
    LPPool1d,
    LPPool2d,
    LPPool3d,
    MaxPool1d,
    MaxPool2d,
    MaxPool3d,
    Upsample,
    UpsamplingBilinear2d,
    UpsamplingNearest2d,
)
from nki_vision.torch.reports.calls import report
from nki_vision.torch.routing.blocks import accelerated
from nki_vision.torch.routing.models import accelerate, restore
from nki_vision.torch.routing.survey import profile_layers

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "DeformConv2d",
    "LPPool1d",
    "LPPool2d",
    "LPPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MultiScaleRoIAlign",
    "RoIAlign",
    "Upsample",
    "UpsamplingBilinear2d",
    "UpsamplingNearest2d",
    "accelerate",
    "accelerated",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "deform_conv2d",
    "grid_sample",
    "interpolate",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "ms_deform_attn",
    "profile_layers",
    "report",
    "restore",
    "roi_align",
    "select_and_scatter",
]

_pickles.name_after(__name__, [globals()[_name] for _name in __all__])
