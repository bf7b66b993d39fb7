"""NumPy references with the names and arguments of the operators.

Each is written from the operator's definition and shares no arithmetic with the planner, so that
one mistake cannot pass on both sides of a comparison. They expect arguments that the operator
accepts, and check few of them.
"""

from types import FunctionType

from .avg_pool import (
    adaptive_avg_pool1d,
    adaptive_avg_pool1d_backward,
    adaptive_avg_pool2d,
    adaptive_avg_pool2d_backward,
    adaptive_avg_pool3d,
    adaptive_avg_pool3d_backward,
    avg_pool1d,
    avg_pool1d_backward,
    avg_pool2d,
    avg_pool2d_backward,
    avg_pool3d,
    avg_pool3d_backward,
)
from .max_pool import (
    adaptive_max_pool1d,
    adaptive_max_pool1d_backward,
    adaptive_max_pool2d,
    adaptive_max_pool2d_backward,
    adaptive_max_pool3d,
    adaptive_max_pool3d_backward,
    max_pool1d,
    max_pool1d_backward,
    max_pool2d,
    max_pool2d_backward,
    max_pool3d,
    max_pool3d_backward,
    select_and_scatter,
)
from .resize import interpolate, interpolate_backward, interpolate_flops, interpolate_output_shape
from .roi_align import (
    multi_scale_roi_align,
    multi_scale_roi_align_backward,
    roi_align,
    roi_align_backward,
)
from .sample import (
    deform_sample,
    deform_sample_backward,
    grid_sample,
    grid_sample_backward,
    ms_deform_attn,
    ms_deform_attn_backward,
)

__all__ = [_name for _name, _value in globals().items() if isinstance(_value, FunctionType)]

# Most are made by a function, and so get their names here, by which a pickle finds them.
for _name in __all__:
    globals()[_name].__module__ = __name__
    globals()[_name].__name__ = globals()[_name].__qualname__ = _name
