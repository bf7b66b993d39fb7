"""Plans for the sampling operators. docs/sampling.md explains them."""
