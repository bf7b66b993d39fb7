"""How the resizes and average pools treat the caller's arrays: strides, copies and ownership."""

import numpy as np
import pytest

import nki_vision as nv
from nki_vision import golden
from tests.resize.checks import check, resize
from tests.support import linear
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import noise
from tests.support.layouts import LAYOUTS, ODD_STRIDES, to_layout
from tests.support.strategies import Problem, label

pytestmark = pytest.mark.numeric

PROBLEMS = [
    resize((2, 3, 9), size=14, mode="linear"),
    resize((2, 3, 6, 5), size=(9, 4), mode="bicubic"),
    resize((2, 3, 6, 5), size=(6, 5), mode="nearest"),
    resize((2, 3, 4, 6, 5), scale_factor=1.5, mode="nearest-exact"),
    Problem("avg_pool2d", (2, 3, 8, 7), {"kernel_size": 3, "stride": 2, "padding": 1}),
    Problem("adaptive_avg_pool2d", (3, 8, 7), {"output_size": (3, 4)}),
]


class Pass:
    """One direction of a problem, called on an array just as it is given."""

    def __init__(self, problem, backward):
        self.problem, self.backward = problem, backward
        x = noise(problem.shape, np.float32)
        self.array = linear.forward(golden, problem, x) if backward else x

    def check(self, array):
        op, shape, kwargs = self.problem
        name, args = (f"{op}_backward", (array, shape)) if self.backward else (op, (array,))
        want = getattr(golden, name)(*args, **kwargs)
        got = getattr(nv, name)(*args, **kwargs)
        assert_close(got, want, max(shape))
        return got


@pytest.fixture(params=[False, True], ids=["forward", "backward"])
def call(request, problem):
    return Pass(problem, request.param)


@pytest.fixture(params=PROBLEMS, ids=label)
def problem(request):
    return request.param


@pytest.mark.parametrize("layout", ["channels_first", "transposed"])
def test_either_storage_order_runs_with_no_copy_and_is_kept(problem, call, layout, launched):
    array = to_layout(call.array, layout, problem.rank)
    result = call.check(array)
    (stored,) = launched
    assert stored.flags.c_contiguous and np.shares_memory(stored, array)
    assert result.strides == to_layout(result.copy(), layout, problem.rank).strides


def test_a_channels_last_view_of_channels_first_memory_is_kept_too(launched):
    x = noise((2, 3, 6, 5), np.float32)
    y = nv.interpolate(x.transpose(0, 2, 3, 1), (9, 4), data_format="channels_last")
    assert launched[0].flags.c_contiguous and np.shares_memory(launched[0], x)
    assert y.transpose(0, 3, 1, 2).flags.c_contiguous
    assert_same_bits(y.transpose(0, 3, 1, 2), golden.interpolate(x, (9, 4)))


@pytest.mark.parametrize("antialias", [False, True])
def test_an_image_with_a_batch_axis_added_runs_with_no_copy(antialias, launched):
    image = noise((64, 64, 3), np.float32).transpose(2, 0, 1)
    assert image.strides == (1 * 4, 192 * 4, 3 * 4)
    y = Pass(resize((1, 3, 64, 64), size=224, mode="bilinear", antialias=antialias), False).check(
        image[None]
    )
    assert launched[0].flags.c_contiguous and np.shares_memory(launched[0], image)
    assert y[0].transpose(1, 2, 0).flags.c_contiguous


@pytest.mark.parametrize("strides", ODD_STRIDES)
def test_other_strides(call, strides):
    call.check(ODD_STRIDES[strides](call.array))


@pytest.mark.parametrize("writeable", [True, False])
def test_the_argument_is_untouched_and_the_result_is_the_callers(call, writeable):
    array = call.array.copy()
    array.flags.writeable = writeable
    first, second = call.check(array), call.check(array)
    assert_same_bits(array, call.array)
    assert array.flags.writeable == writeable
    assert type(first) is np.ndarray and first.flags.writeable
    assert not np.shares_memory(first, array) and not np.shares_memory(first, second)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("batched", PROBLEMS[:-1], ids=label)
def test_an_empty_batch(batched, layout):
    check(batched._replace(shape=(0, *batched.shape[1:])), np.float16, layout)
