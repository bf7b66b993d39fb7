"""Plans for max-pool, forward and backward."""

from nki_vision.plan.max_pool.job import Kind
from nki_vision.plan.max_pool.planner import plan_max_pool

__all__ = ["Kind", "plan_max_pool"]
