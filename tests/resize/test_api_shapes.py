"""interpolate_output_shape and interpolate_flops, ours and golden's."""

import inspect

import numpy as np
import pytest
from hypothesis import given

import nki_vision as nv
from nki_vision import golden
from tests.support.strategies import examples, resizes

either = pytest.mark.parametrize("module", [nv, golden], ids=["operator", "golden"])


@either
@pytest.mark.parametrize(
    ("shape", "sizing", "flops"),
    [
        ((8, 3, 32, 32), {"size": 64}, 98304),
        ((2, 3, 8, 8, 8), {"size": 16}, 24576),
        ((8, 3, 32, 32), {"scale_factor": 1.4}, 46464),
        ((8, 3, 32, 32), {"scale_factor": (1.4, 2.6)}, 87648),
        ((2, 3, 7, 7, 7), {"scale_factor": 1.5}, 6000),
        ((1, 4, 20, 20), {"scale_factor": (0.7, 1.9)}, 2128),
        ((1, 2, 49, 49), {"scale_factor": 1.02}, 4802),
        ((1, 1, 1000, 1000), {"scale_factor": 1.001}, 1000000),
        ((0, 3, 8, 8), {"size": 4}, 0),
        (np.array([64, 256, 8, 8], np.int32), {"size": np.int32(1024)}, 2**34),
    ],
)
def test_flops_count_the_whole_output(module, shape, sizing, flops):
    counted = module.interpolate_flops(shape, **sizing)
    assert type(counted) is int and counted == flops


@either
def test_the_output_shape_is_a_tuple_of_ints_in_the_callers_order(module):
    shape = module.interpolate_output_shape([2, 3, 49, 25], None, (64 / 49, 1.16))
    assert shape == (2, 3, 63, 28) and {type(length) for length in shape} == {int}
    last = module.interpolate_output_shape((2, 49, 25, 3), 7, data_format="channels_last")
    assert last == (2, 7, 7, 3)


@examples(100)
@given(resizes())
def test_the_output_shape_is_goldens(problem):
    args = problem.shape, problem.kwargs.get("size"), problem.kwargs.get("scale_factor")
    assert nv.interpolate_output_shape(*args) == golden.interpolate_output_shape(*args)


def test_a_torch_size_is_a_size():
    torch = pytest.importorskip("torch")
    assert nv.interpolate_output_shape(torch.Size([1, 2, 3, 4]), torch.Size([5, 6])) == (1, 2, 5, 6)


@pytest.mark.parametrize("name", golden.__all__)
def test_golden_takes_the_operators_arguments(name):
    def parameters(module):
        found = inspect.signature(getattr(module, name)).parameters.values()
        return [(p.name, p.kind, p.default) for p in found if p.name != "assume_finite"]

    assert parameters(golden) == parameters(nv)
