"""How every operator treats the caller's arrays: strides, copies and ownership."""

from dataclasses import replace

import numpy as np
import pytest

from tests.contract.calls import FIRST, FORWARD, both_ways, checked, each, images, with_images
from tests.support.compare import assert_same_bits
from tests.support.layouts import DATA_FORMATS, ODD_STRIDES

pytestmark = pytest.mark.numeric


def other_order(array, layout):
    """The same axes, over memory in the storage order that `layout` does not name."""
    channel, stored = (1, -1) if layout == "channels_first" else (-1, 1)
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, channel, stored)), stored, channel)


@pytest.mark.parametrize(
    "store", [lambda array, _: array.copy(), other_order], ids=["own", "other"]
)
@pytest.mark.parametrize("layout", DATA_FORMATS)
@each(both_ways(with_images(FORWARD)))
def test_either_storage_order_runs_with_no_copy_and_is_kept(case, layout, store, launched):
    case = replace(case, layout=layout)
    arrays, follow = case.arrays(seed=0), images(case)
    arrays |= {name: store(arrays[name], layout) for name in follow & arrays.keys()}
    results = checked(case, arrays)
    reads = [name for step in case.public_calls[0].steps for name in step.reads]
    for name, stored in zip(reads, launched, strict=True):
        assert stored.flags.c_contiguous and np.shares_memory(stored, arrays.get(name, stored))
    if all(other_order(arrays[name], layout).flags.c_contiguous for name in follow & arrays.keys()):
        return  # One pixel is stored alike in both orders, so there is none to keep.
    for name, result in results.items():
        want = store(result, layout) if name in follow else result.copy()
        # The stride of an axis of length 1 means nothing.
        assert result.squeeze().strides == want.squeeze().strides


@each([case for case in both_ways(FIRST) if {"input", "grad_output"} <= case.arrays().keys()])
def test_the_input_decides_the_layout_of_its_gradient(case):
    arrays = case.arrays(seed=0)
    arrays["input"] = other_order(arrays["input"], case.layout)
    assert checked(case, arrays)["grad_input"].strides == arrays["input"].strides


@pytest.mark.parametrize("strides", ODD_STRIDES)
@each(both_ways(FIRST))
def test_other_strides(case, strides):
    checked(case, {name: ODD_STRIDES[strides](x) for name, x in case.arrays(seed=0).items()})


@pytest.mark.parametrize("writeable", [True, False])
@each(both_ways(FIRST))
def test_the_arguments_are_untouched_and_the_results_are_the_callers(case, writeable):
    arrays = case.arrays(seed=0)
    for array in arrays.values():
        array.flags.writeable = writeable
    first, second = checked(case, arrays), checked(case, arrays)
    for name, original in case.arrays(seed=0).items():
        assert_same_bits(arrays[name], original)
        assert arrays[name].flags.writeable == writeable
    for name, result in first.items():
        assert_same_bits(result, second[name])
        assert type(result) is np.ndarray and result.flags.writeable
        assert not any(np.shares_memory(result, x) for x in (*arrays.values(), second[name]))
