"""Plans for max-pool, forward and backward."""
