"""Interpolate and average pooling, forward and backward."""
