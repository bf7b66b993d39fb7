"""Plans for grid_sample and multi-scale deformable attention. docs/sampling.md explains them."""

from nki_vision.families.sample.plan.planner import (
    plan_grid_sample,
    plan_grid_sample_backward,
    plan_ms_deform_attn,
    plan_ms_deform_attn_backward,
)
from nki_vision.families.sample.plan.problem import DeformableAttention, GridSample

__all__ = [
    "DeformableAttention",
    "GridSample",
    "plan_grid_sample",
    "plan_grid_sample_backward",
    "plan_ms_deform_attn",
    "plan_ms_deform_attn_backward",
]
