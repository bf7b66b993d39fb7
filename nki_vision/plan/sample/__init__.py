"""Plans for grid_sample and multi-scale deformable attention. docs/sampling.md explains them."""

from nki_vision.plan.sample.planner import (
    plan_grid_sample,
    plan_grid_sample_backward,
    plan_ms_deform_attn,
    plan_ms_deform_attn_backward,
)
from nki_vision.plan.sample.problem import DeformableAttention, GridSample

__all__ = [
    "DeformableAttention",
    "GridSample",
    "plan_grid_sample",
    "plan_grid_sample_backward",
    "plan_ms_deform_attn",
    "plan_ms_deform_attn_backward",
]
