"""Plans for max-pool, forward and backward. docs/max-pool.md gives the design and its terms."""
