"""The kernels as PyTorch functions and modules, and `accelerate` for a model that exists."""

try:
    from torch import nn as _nn
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        'nki_vision.torch needs PyTorch; install the extra with: pip install "nki-vision[torch]" '
        '(on a Neuron host: "nki-vision[torch-neuronx]").',
        name="torch",
    ) from None

from nki_vision.specification.ranks import of_rank as _of_rank
from nki_vision.torch import _functions, _pickles
from nki_vision.torch._layers import DeformConv2d as DeformConv2d
from nki_vision.torch._layers import MultiScaleRoIAlign as MultiScaleRoIAlign
from nki_vision.torch._layers import RoIAlign as RoIAlign
from nki_vision.torch._layers import layer as _layer
from nki_vision.torch.reports.calls import report as report
from nki_vision.torch.routing.control import accelerate as accelerate
from nki_vision.torch.routing.control import accelerated as accelerated
from nki_vision.torch.routing.control import restore as restore
from nki_vision.torch.routing.survey import profile_layers as profile_layers

interpolate = _functions.interpolate
grid_sample = _functions.grid_sample
select_and_scatter = _functions.select_and_scatter
ms_deform_attn = _functions.ms_deform_attn
roi_align = _functions.roi_align
deform_conv2d = _functions.deform_conv2d
max_pool1d = _of_rank(1, _functions.max_pool)
max_pool2d = _of_rank(2, _functions.max_pool)
max_pool3d = _of_rank(3, _functions.max_pool)
avg_pool1d = _functions.avg_pool1d
avg_pool2d = _of_rank(2, _functions.avg_pool)
avg_pool3d = _of_rank(3, _functions.avg_pool)
lp_pool1d = _of_rank(1, _functions.lp_pool)
lp_pool2d = _of_rank(2, _functions.lp_pool)
lp_pool3d = _of_rank(3, _functions.lp_pool)
adaptive_max_pool1d = _of_rank(1, _functions.adaptive_max_pool)
adaptive_max_pool2d = _of_rank(2, _functions.adaptive_max_pool)
adaptive_max_pool3d = _of_rank(3, _functions.adaptive_max_pool)
adaptive_avg_pool1d = _of_rank(1, _functions.adaptive_avg_pool)
adaptive_avg_pool2d = _of_rank(2, _functions.adaptive_avg_pool)
adaptive_avg_pool3d = _of_rank(3, _functions.adaptive_avg_pool)

Upsample = _layer(_nn.Upsample, interpolate)
UpsamplingNearest2d = _layer(_nn.UpsamplingNearest2d, interpolate, Upsample)
UpsamplingBilinear2d = _layer(_nn.UpsamplingBilinear2d, interpolate, Upsample)
MaxPool1d = _layer(_nn.MaxPool1d, max_pool1d)
MaxPool2d = _layer(_nn.MaxPool2d, max_pool2d)
MaxPool3d = _layer(_nn.MaxPool3d, max_pool3d)
AvgPool1d = _layer(_nn.AvgPool1d, avg_pool1d)
AvgPool2d = _layer(_nn.AvgPool2d, avg_pool2d)
AvgPool3d = _layer(_nn.AvgPool3d, avg_pool3d)
LPPool1d = _layer(_nn.LPPool1d, lp_pool1d)
LPPool2d = _layer(_nn.LPPool2d, lp_pool2d)
LPPool3d = _layer(_nn.LPPool3d, lp_pool3d)
AdaptiveMaxPool1d = _layer(_nn.AdaptiveMaxPool1d, adaptive_max_pool1d)
AdaptiveMaxPool2d = _layer(_nn.AdaptiveMaxPool2d, adaptive_max_pool2d)
AdaptiveMaxPool3d = _layer(_nn.AdaptiveMaxPool3d, adaptive_max_pool3d)
AdaptiveAvgPool1d = _layer(_nn.AdaptiveAvgPool1d, adaptive_avg_pool1d)
AdaptiveAvgPool2d = _layer(_nn.AdaptiveAvgPool2d, adaptive_avg_pool2d)
AdaptiveAvgPool3d = _layer(_nn.AdaptiveAvgPool3d, adaptive_avg_pool3d)

_public = {name: value for name, value in globals().items() if callable(value) and name[0] != "_"}
globals()["__all__"] = sorted(_public)  # A type checker would take a computed one for empty.
_pickles.publish(_public.values())
