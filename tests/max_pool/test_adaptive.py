"""Adaptive max-pool, golden and kernels alike, against PyTorch."""

import itertools

import numpy as np
import pytest

import nki_vision as nv
from nki_vision import runtime
from nki_vision.families.max_pool.plan.passes import Kind
from nki_vision.families.max_pool.plan.planner import PoolCall, plan_max_pool
from nki_vision.planning.plan import View
from nki_vision.planning.window import Window
from tests.golden import oracle
from tests.support.compare import assert_exact
from tests.support.data import fill, zeros
from tests.support.targets import emulating, with_sbuf

pytestmark = pytest.mark.numeric


def results(module, x, dy, size, layout="channels_first", **options):
    """Values, the same with indices, and the gradient, all channels-first."""
    op, there = f"adaptive_max_pool{x.ndim - 2}d", -1 if layout == "channels_last" else 1
    x, dy = (np.ascontiguousarray(np.moveaxis(array, 1, there)) for array in (x, dy))
    forward, backward = getattr(module, op), getattr(module, f"{op}_backward")
    options["data_format"] = layout
    found = forward(x, size, **options), *forward(x, size, True, **options)
    return [np.moveaxis(array, there, 1) for array in (*found, backward(dy, x, size, **options))]


def check(x, size, modules=(nv, nv.golden), **options):
    op = f"adaptive_max_pool{x.ndim - 2}d"
    y, indices = oracle.forward(op, x, output_size=size, return_indices=True)
    dy = fill("ties", y.shape, x.dtype, seed=1)  # Sums of these are exact.
    expected = y, y, indices, oracle.backward(op, x, dy, output_size=size)
    for module in modules:
        for got, want in zip(results(module, x, dy, size, **options), expected, strict=True):
            assert_exact(got, want)


@pytest.mark.parametrize("length", [1, 2, 5, 6, 10])
def test_every_small_size_of_a_line(length):
    for size in range(1, 14):
        check(fill("ties", (1, 8, length), np.float32), size)


@pytest.mark.parametrize(
    ("shape", "size", "kind", "dtype", "layout"),
    [
        ((2, 5, 10, 17), (4, 7), "ties", "float32", "channels_first"),
        ((2, 5, 10, 17), (4, 7), "normal", "bfloat16", "channels_last"),
        ((2, 3, 14, 13), (5, 6), "constant", "float16", "channels_last"),
        ((1, 4, 5, 11), (8, None), "neg_inf", "float32", "channels_first"),
        ((1, 4, 3, 3), 7, "huge", "bfloat16", "channels_first"),
        ((2, 3, 7, 9, 8), (5, None, 6), "tiny_gaps", "float32", "channels_last"),
        ((1, 2, 8, 7, 10), (6, 5, 4), "ties", "float16", "channels_first"),
        ((3, 3, 6, 5, 7), (8, 10, 7), "ties", "float32", "channels_last"),
        ((1, 2, 5003), 1300, "ties", "float32", "channels_first"),
        ((1, 1, 16418), 2, "ramp", "float32", "channels_first"),
    ],
)
def test_uneven_windows(shape, size, kind, dtype, layout):
    check(fill(kind, shape, dtype), size, layout=layout)


def test_finite_data_needs_no_guard():
    check(fill("tiny_gaps", (2, 5, 10, 17), np.float32), (4, 7), [nv], assume_finite=True)


def test_several_tiles_on_two_cores():
    with emulating("trn2", 2), with_sbuf(4096):
        check(fill("ties", (3, 67, 11, 14), np.float32), (7, 9), [nv])


@pytest.mark.parametrize(("length", "size"), [(56, 1), (12, 4), (13, 6), (11, 4), (7, 7)])
def test_even_windows_take_one_launch(length, size):
    with runtime.recording() as plans:
        check(fill("ties", (2, 3, length, length), np.float32), size, [nv])
    assert len(plans) == 3


@pytest.mark.usefixtures("maximum_meaning")
@pytest.mark.parametrize(
    ("size", "layout"),
    [(1, "channels_first"), ((4, 7), "channels_last"), ((13, 5), "channels_first")],
    ids=str,
)
def test_a_value_that_is_not_finite_reaches_only_its_windows(size, layout):
    x = fill("normal", (2, 3, 10, 17), np.float32)
    x[0, 0, 4, 9], x[0, 1, 9, 16], x[1, 0, 2, 2], x[1, 2] = np.nan, np.nan, np.inf, -np.inf
    y, indices = oracle.forward("adaptive_max_pool2d", x, output_size=size, return_indices=True)
    dy = fill("ties", y.shape, x.dtype)
    dy[0, 2, 0, 0], dy[1, 1, -1, -1] = np.inf, np.nan
    *values, got_indices, dx = results(nv, x, dy, size, layout)
    for got in values:
        assert_exact(got, y)
    assert_exact(got_indices, indices)
    want = oracle.backward("adaptive_max_pool2d", x, dy, output_size=size)
    # Under a NaN, the gradient may go to any position of the window.
    assert_exact(dx[0, :2].sum((1, 2)), want[0, :2].sum((1, 2)))
    assert_exact(dx.reshape(6, -1)[2:], want.reshape(6, -1)[2:])


def test_looked_up_indices_stay_exact_beyond_float32():
    x = fill("ties", (1, 2, 6, 9, 12), np.float32)
    windows = tuple(Window.slide(length, 3, 3, 0, 0, 1, False) for length in x.shape[2:])
    view, target = View(2, x.shape[2:], 1), runtime.current_target()
    call = PoolCall(windows, x.dtype, view, target, False, lambda flat: flat * 3_000_017)
    _, got = runtime.launch(plan_max_pool(Kind.INDICES, call), [x])
    _, want = nv.golden.max_pool3d(x, 3, return_indices=True)
    assert got.ravel().tolist() == (want.ravel() * 3_000_017).tolist()


def test_indices_along_a_long_line():
    check(fill("ties", (1, 1, 150_001), np.float32), 100_000, [nv])


@pytest.mark.usefixtures("no_launch")
def test_an_output_of_no_elements():
    x = fill("normal", (2, 3, 5, 5), np.float32)
    for module, size in itertools.product((nv, nv.golden), [(0, 3), (2, 0)]):
        y, _, indices, dx = results(module, x, zeros((2, 3, *size)), size)
        assert y.shape == indices.shape == (2, 3, *size)
        assert_exact(dx, np.zeros_like(x))


@pytest.mark.parametrize("size", [-1, (2, 3, 4), None, 2.0], ids=str)
def test_a_wrong_size(size):
    with pytest.raises((ValueError, TypeError), match="adaptive_max_pool2d: output_size"):
        nv.adaptive_max_pool2d(zeros((2, 3, 5, 5)), size)
