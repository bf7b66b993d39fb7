"""Max-pool and its gradient."""
