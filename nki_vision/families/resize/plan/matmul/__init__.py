"""Resizing on the Tensor engine."""
