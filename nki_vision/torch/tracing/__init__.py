"""What PyTorch's compilers, tracers and checkpoints need of us. It knows no op."""
