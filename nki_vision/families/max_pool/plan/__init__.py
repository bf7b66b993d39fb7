"""Plans for max-pool, forward and backward. docs/max-pool.md gives the design and its terms."""

from nki_vision.families.max_pool.plan.passes import Kind
from nki_vision.families.max_pool.plan.planner import PoolCall, plan_max_pool, winner_bytes

__all__ = ["Kind", "PoolCall", "plan_max_pool", "winner_bytes"]
