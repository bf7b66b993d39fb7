"""The examples as calls of PyTorch's functions and of ours."""

import torch
import torch.nn.functional as F
from torch import nn

import nki_vision.torch as nvt
from nki_vision.torch.ops.requests import BINDERS
from nki_vision.torch.routing.router import run_directly
from tests.contract.calls import FIRST, FORWARD, images

# Those that `accelerate` routes.
STOCK = [case for case in FORWARD if hasattr(F, case.op)]
FIRST_STOCK = [case for case in FIRST if hasattr(F, case.op)]


class Model(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def accelerated(function):
    return nvt.accelerate(Model(function))


def function_of(module, case, **changes):
    """The case as a function of its tensors. An op that only serves others has no function."""

    def op(**arguments):
        return run_directly(BINDERS[case.op](**arguments))

    function, names = getattr(module, case.op, op), list(case.forward.operator.inputs)
    return lambda *tensors: function(**dict(zip(names, tensors)), **{**case.kwargs, **changes})


def tensors_of(case, channels_last=False):
    tensors = {name: torch.from_numpy(array) for name, array in case.arrays(seed=0).items()}
    for name in images(case) & tensors.keys() if channels_last else ():
        tensors[name] = tensors[name].movedim(1, -1).contiguous().movedim(-1, 1)
    operator = case.forward.operator
    wanted = operator.differentiable or operator.inputs
    return [tensor.requires_grad_(name in wanted) for name, tensor in tensors.items()]


def leaves(tensors):
    return [tensor for tensor in tensors if tensor.requires_grad]


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def with_gradients(function, tensors):
    """The results, and the gradient of each tensor for a random upstream one."""
    results = as_tuple(function(*tensors))
    upstream = torch.randn(results[0].shape, generator=torch.Generator().manual_seed(1))
    gradients = torch.autograd.grad(results[0], leaves(tensors), upstream.to(results[0].dtype))
    return [tensor.detach() for tensor in (*results, *gradients)]


def assert_same(got, want):
    """`test_results.py` holds the kernels to their tolerances. These tests are of the wiring."""
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)
