"""PyTorch in float32 on contiguous input, with its results rounded once to the caller's dtype."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")


def _tensor(array):
    return torch.from_numpy(np.array(array, np.float32, order="C"))


def _rounded(tensor, dtype):
    values = tensor.detach().numpy()
    with np.errstate(over="ignore", invalid="ignore"):
        return (np.floor(values + 0.5).clip(0, 255) if dtype == np.uint8 else values).astype(dtype)


def forward(op, x, **kwargs):
    result = getattr(torch.nn.functional, op)(_tensor(x), **kwargs)
    if kwargs.get("return_indices"):
        return _rounded(result[0], x.dtype), result[1].numpy()
    return _rounded(result, x.dtype)


def backward(op, x, dy, **kwargs):
    leaf = _tensor(x).requires_grad_()
    getattr(torch.nn.functional, op)(leaf, **kwargs).backward(_tensor(dy))
    return _rounded(leaf.grad, x.dtype)
