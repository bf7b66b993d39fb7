"""Pooling, resize and sampling kernels for AWS Trainium and Inferentia, on NumPy arrays.

`nki_vision.torch` has the same operators for PyTorch, and `nki_vision.golden` their references.
"""

from nki_vision import golden
from nki_vision.ops.adaptive_avg_pool import (
    adaptive_avg_pool1d,
    adaptive_avg_pool1d_backward,
    adaptive_avg_pool2d,
    adaptive_avg_pool2d_backward,
    adaptive_avg_pool3d,
    adaptive_avg_pool3d_backward,
)
from nki_vision.ops.avg_pool import (
    avg_pool1d,
    avg_pool1d_backward,
    avg_pool2d,
    avg_pool2d_backward,
    avg_pool3d,
    avg_pool3d_backward,
)
from nki_vision.ops.grid_sample import grid_sample, grid_sample_backward
from nki_vision.ops.interpolate import (
    interpolate,
    interpolate_backward,
    interpolate_flops,
    interpolate_output_shape,
)
from nki_vision.ops.max_pool import (
    max_pool1d,
    max_pool1d_backward,
    max_pool2d,
    max_pool2d_backward,
    max_pool3d,
    max_pool3d_backward,
    select_and_scatter,
    select_and_scatter_kernel,
)
from nki_vision.ops.ms_deform_attn import ms_deform_attn, ms_deform_attn_backward
from nki_vision.runtime import NeuronError, Profile, profile

__version__ = "0.1.0"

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
    "avg_pool1d",
    "avg_pool1d_backward",
    "avg_pool2d",
    "avg_pool2d_backward",
    "avg_pool3d",
    "avg_pool3d_backward",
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
    "profile",
    "select_and_scatter",
    "select_and_scatter_kernel",
]
