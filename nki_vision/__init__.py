"""Pooling and resize kernels for AWS Trainium and Inferentia."""
