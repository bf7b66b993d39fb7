"""Pooling, resize and sampling kernels for AWS Trainium and Inferentia, on NumPy arrays.

`nki_vision.torch` has the same operators for PyTorch, and `nki_vision.golden` their references.
"""

import sys
from types import FunctionType

from nki_vision import golden
from nki_vision.families.max_pool.adaptive import (
    adaptive_max_pool1d,
    adaptive_max_pool1d_backward,
    adaptive_max_pool2d,
    adaptive_max_pool2d_backward,
    adaptive_max_pool3d,
    adaptive_max_pool3d_backward,
)
from nki_vision.families.max_pool.operators import (
    max_pool1d,
    max_pool1d_backward,
    max_pool2d,
    max_pool2d_backward,
    max_pool3d,
    max_pool3d_backward,
    select_and_scatter,
    select_and_scatter_kernel,
)
from nki_vision.families.resize.adaptive_avg_pool import (
    adaptive_avg_pool1d,
    adaptive_avg_pool1d_backward,
    adaptive_avg_pool2d,
    adaptive_avg_pool2d_backward,
    adaptive_avg_pool3d,
    adaptive_avg_pool3d_backward,
)
from nki_vision.families.resize.avg_pool import (
    avg_pool1d,
    avg_pool1d_backward,
    avg_pool2d,
    avg_pool2d_backward,
    avg_pool3d,
    avg_pool3d_backward,
)
from nki_vision.families.resize.interpolate import (
    interpolate,
    interpolate_backward,
    interpolate_flops,
    interpolate_output_shape,
)
from nki_vision.families.sample.deform_sample import deform_sample, deform_sample_backward
from nki_vision.families.sample.grid_sample import grid_sample, grid_sample_backward
from nki_vision.families.sample.ms_deform_attn import ms_deform_attn, ms_deform_attn_backward
from nki_vision.families.sample.roi_align import (
    multi_scale_roi_align,
    multi_scale_roi_align_backward,
    roi_align,
    roi_align_backward,
)
from nki_vision.runtime import NeuronError, Profile, profile

__version__ = "0.2.0"
_PICKLED_MODULES = "adaptive_avg_pool avg_pool grid_sample interpolate max_pool ms_deform_attn"

__all__ = [
    "NeuronError",
    "Profile",
    "__version__",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool1d_backward",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool2d_backward",
    "adaptive_avg_pool3d",
    "adaptive_avg_pool3d_backward",
    "adaptive_max_pool1d",
    "adaptive_max_pool1d_backward",
    "adaptive_max_pool2d",
    "adaptive_max_pool2d_backward",
    "adaptive_max_pool3d",
    "adaptive_max_pool3d_backward",
    "avg_pool1d",
    "avg_pool1d_backward",
    "avg_pool2d",
    "avg_pool2d_backward",
    "avg_pool3d",
    "avg_pool3d_backward",
    "deform_sample",
    "deform_sample_backward",
    "golden",
    "grid_sample",
    "grid_sample_backward",
    "interpolate",
    "interpolate_backward",
    "interpolate_flops",
    "interpolate_output_shape",
    "max_pool1d",
    "max_pool1d_backward",
    "max_pool2d",
    "max_pool2d_backward",
    "max_pool3d",
    "max_pool3d_backward",
    "ms_deform_attn",
    "ms_deform_attn_backward",
    "multi_scale_roi_align",
    "multi_scale_roi_align_backward",
    "profile",
    "roi_align",
    "roi_align_backward",
    "select_and_scatter",
    "select_and_scatter_kernel",
]

# A pickle names a function by its module. New ones name this one, which never moves, and those of
# version 0.1 name the modules that then held the functions.
for _value in [globals()[_name] for _name in __all__]:
    if isinstance(_value, FunctionType):
        _value.__module__ = __name__
for _name in ("", *(f".{_module}" for _module in _PICKLED_MODULES.split())):
    sys.modules[f"{__name__}.ops{_name}"] = sys.modules[__name__]
