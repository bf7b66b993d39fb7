"""One listing for each operator that PyTorch code can call, with how PyTorch's own one behaves."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nki_vision.families.max_pool.adaptive import ADAPTIVE_MAX_POOL
from nki_vision.families.max_pool.operators import MAX_POOL, SELECT_AND_SCATTER
from nki_vision.families.resize.adaptive_avg_pool import ADAPTIVE_AVG_POOL
from nki_vision.families.resize.avg_pool import AVG_POOL
from nki_vision.families.resize.interpolate import INTERPOLATE
from nki_vision.families.sample.deform_sample import DEFORM_SAMPLE
from nki_vision.families.sample.grid_sample import GRID_SAMPLE
from nki_vision.families.sample.ms_deform_attn import MS_DEFORM_ATTN
from nki_vision.families.sample.roi_align import MULTI_SCALE_ROI_ALIGN, ROI_ALIGN
from nki_vision.specification.operator import Operator
from nki_vision.torch.ops import strides


class Listing(NamedTuple):
    operator: Operator
    # The sizes for a tiny call of PyTorch's function, which shows what autocast does with it.
    probe: Mapping[str, Any]
    # Whether that function leaves the channels innermost. If not, its result is contiguous.
    keeps_layout: strides.LayoutRule = strides.in_a_batch


CATALOGUE = (
    Listing(INTERPOLATE, {"scale_factor": 2.0}, strides.interpolate),
    Listing(MAX_POOL, {"kernel_size": 1}, strides.max_pool),
    Listing(AVG_POOL, {"kernel_size": 1}, strides.avg_pool),
    Listing(ADAPTIVE_AVG_POOL, {"output_size": 2}, strides.adaptive_avg_pool),
    Listing(ADAPTIVE_MAX_POOL, {"output_size": 2}, strides.avg_pool),
    Listing(SELECT_AND_SCATTER, {}),
    Listing(GRID_SAMPLE, {"align_corners": False}, lambda call: False),
    Listing(MS_DEFORM_ATTN, {}),
    Listing(ROI_ALIGN, {}, lambda call: False),
    Listing(MULTI_SCALE_ROI_ALIGN, {}),
    Listing(DEFORM_SAMPLE, {}),
)
LISTINGS = {listing.operator.name: listing for listing in CATALOGUE}
