"""Resizing with strided views, on the Vector and Scalar engines."""
