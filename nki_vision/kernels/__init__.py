"""Plain NKI that the kernels of every family share, and the probes of `doctor`."""
