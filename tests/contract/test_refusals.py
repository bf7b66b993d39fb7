"""What every operator refuses, by name and before any launch. Each family tests its own rules."""

import numpy as np
import pytest

import nki_vision as nv
from nki_vision.planning.limits import SizeLimitError
from nki_vision.specification.arguments import ArgumentTypeError, ArgumentValueError
from tests.contract.calls import FIRST, FORWARD, both_ways, each, with_images
from tests.support.data import zeros
from tests.support.memory import little_memory

pytestmark = pytest.mark.usefixtures("no_launch")

REFUSALS = ArgumentTypeError, ArgumentValueError
CALLS = both_ways(FIRST)
GRADIENTS = [case for case in CALLS if case.direction == "backward"]


def assert_refused(case, error, words, **changes):
    ((function, kwargs),) = case.invocations(nv, case.arrays())
    with pytest.raises(error, match=rf"^{function.__name__}\b.*: .*{words}.*; \w"):
        function(**kwargs | changes)


@each(CALLS)
def test_a_list_is_not_an_array(case):
    for name, array in case.arrays().items():
        assert_refused(case, ArgumentTypeError, f"{name} is a list", **{name: array.tolist()})


@each(CALLS)
def test_a_mask_is_never_dropped(case):
    for name, array in case.arrays().items():
        ((function, kwargs),) = case.invocations(nv, case.arrays())
        with pytest.raises(ArgumentTypeError, match=rf"masked array.*{name}\.filled\(nan\)"):
            function(**kwargs | {name: np.ma.masked_equal(array, 0)})


@pytest.mark.parametrize("dtype", ["float64", "int64", "int32", "bool", "complex64", ">f4"])
@each(CALLS)
def test_other_dtypes(case, dtype):
    for name, array in case.arrays().items():
        words = f"{name} has dtype {np.dtype(dtype).name}"
        if array.dtype != dtype:
            assert_refused(case, ArgumentTypeError, words, **{name: array.astype(dtype)})


@each(GRADIENTS)
def test_uint8_has_no_gradient(case):
    arrays = {name: array.astype(np.uint8) for name, array in case.arrays().items()}
    assert_refused(case, ArgumentTypeError, "uint8", **arrays)


@each(GRADIENTS)
def test_a_gradient_of_the_wrong_shape(case):
    right = case.arrays()["grad_output"]
    for wrong in (right[1:], right[:0], right[..., 1:], right[0], right[None]):
        assert_refused(case, ArgumentValueError, "grad_output has shape", grad_output=wrong)


@each([case for case in GRADIENTS if case.public_calls[0].operator.image != "input_shape"])
def test_a_gradient_of_another_dtype_than_the_input(case):
    wrong = case.arrays()["grad_output"].astype(np.float16)
    assert_refused(case, ArgumentTypeError, "float16", grad_output=wrong)


@pytest.mark.parametrize("value", ["?", 0.5j, {}, [[[1]]], np.zeros((2, 2, 2), int)], ids=repr)
@each(CALLS)
def test_nonsense_in_any_option(case, value):
    (call,) = case.public_calls
    ((function, _),) = case.invocations(nv, case.arrays())
    for name in call.operator.options.keys() & set(function.__code__.co_varnames):
        assert_refused(case, REFUSALS, name, **{name: value})


@each(with_images(CALLS))
def test_an_unknown_data_format(case):
    assert_refused(case, ArgumentValueError, "NHWC", data_format="NHWC")


@each(with_images(FORWARD))
def test_an_image_with_the_wrong_axes(case):
    name, shape = case.forward.operator.image, case.shapes[0]
    for wrong in (shape[:1], (1, 1, 1, *shape), (*shape[:-1], 0)):
        assert_refused(case, ArgumentValueError, "the input has shape", **{name: zeros(wrong)})


@each(FIRST)
def test_a_huge_batch_is_refused_before_allocating(case):
    arrays = {name: zeros((2**31, *x.shape[1:]), x.dtype) for name, x in case.arrays().items()}
    with little_memory():
        assert_refused(case, SizeLimitError, "elements", **arrays)


def test_an_option_that_the_caller_changes_later_is_read_again():
    size, x = [4, 4], zeros((0, 1, 8, 8))
    assert nv.interpolate(x, size).shape == (0, 1, 4, 4)
    size[1] = 4.0
    with pytest.raises(ArgumentTypeError, match=r"4\.0"):
        nv.interpolate(x, size)
