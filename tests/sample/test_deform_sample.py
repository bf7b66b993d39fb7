"""deform_sample against golden, through every source and in both layouts."""

import numpy as np
import pytest

import nki_vision as nv
from nki_vision import golden, runtime
from nki_vision.planning.cache import cached_plans
from tests.sample.launches import forcing
from tests.support.compare import assert_close, assert_exact
from tests.support.data import noise
from tests.support.targets import emulating

pytestmark = pytest.mark.numeric


def arguments(batch, groups, channels, queries, dtype="float32"):
    """On 5 x 7 pixels. A third of the coordinates are whole, and so hit pixels and edges."""
    positions = np.random.default_rng(0).uniform(-2, 8, (batch, queries, groups, 2))
    positions[:, ::3] = positions[:, ::3].round()
    x, mask = noise((batch, groups * channels, 5, 7), dtype), noise(positions.shape[:-1], dtype, 1)
    return x, positions.astype(np.float32), mask


def check(*arrays, **options):
    y = nv.deform_sample(*arrays, **options)
    assert_close(y, golden.deform_sample(*arrays, **options), 1)
    dy = noise(y.shape, y.dtype, 2)
    gradients = nv.deform_sample_backward(dy, *arrays, **options)
    for got, want in zip(gradients, golden.deform_sample_backward(dy, *arrays, **options)):
        assert_close(got, want, 1)
    return y


def test_whole_positions_pick_pixels():
    x = noise((1, 4, 5, 7), "float32")
    positions, mask = np.float32([[[[1, 6], [4, 0]]]]), np.float32([[[1, 2]]])
    want = np.concatenate([x[0, :2, 1, 6], 2 * x[0, 2:, 4, 0]])
    assert_exact(check(x, positions, mask)[0, 0], want)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("source", ["direct", "channels-last", "windows"])
@pytest.mark.parametrize(("groups", "channels"), [(1, 3), (3, 1), (2, 5), (2, 64)])
def test_groups_of_channels(groups, channels, source, last):
    x, *others = arguments(2, groups, channels, 90, "bfloat16")
    cached_plans.clear()
    with forcing(source), runtime.recording() as plans:
        if last:
            check(np.moveaxis(x, 1, -1).copy(), *others, data_format="channels_last")
        else:
            check(x, *others)
    cached_plans.clear()
    if source != "channels-last" or not (last or channels == 1):
        assert plans[0].strategy == source


@pytest.mark.parametrize(("batch", "groups"), [(1, 1), (1, 2), (3, 3)])
def test_two_cores(batch, groups):
    with emulating("trn2", 2):
        check(*arguments(batch, groups, 4, 2000 // batch // groups))


@pytest.mark.usefixtures("maximum_meaning")
def test_an_infinite_position_is_outside_and_nan_spoils_its_own_sample():
    x, positions, mask = arguments(1, 2, 2, 20)
    positions[0, :5, 0, 1] = np.nan, np.inf, -np.inf, 3e38, -1e20
    y = check(x, positions, mask)
    assert np.isnan(y[0, 0, :2]).all() and np.isnan(y).sum() == 2 and not y[0, 1:5, :2].any()


@pytest.mark.usefixtures("no_launch")
@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(1, 4, 2, 5, 7), (1, 3, 2, 2), (1, 3, 2)], "needs 2 spatial axes"),
        ([(1, 4, 5, 7), (1, 3, 3, 2), (1, 3, 3)], "divide the 4 channels"),
        ([(1, 4, 5, 7), (2, 3, 2, 2), (2, 3, 2)], r"pass \(1, queries, groups, 2\)"),
        ([(1, 4, 5, 7), (1, 3, 2, 2), (1, 3)], "one factor for each"),
    ],
)
def test_refusals(shapes, message):
    with pytest.raises(ValueError, match=message):
        nv.deform_sample(*(np.zeros(shape, np.float32) for shape in shapes))
