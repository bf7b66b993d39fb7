"""Infinities and NaN in max-pool land where PyTorch's do, whatever `maximum` makes of a NaN."""

import ml_dtypes
import numpy as np
import pytest

import nki_vision as nv
from nki_vision import emulator, golden, runtime
from nki_vision.families.max_pool import operators
from nki_vision.families.max_pool.plan import schedules
from nki_vision.families.max_pool.plan.planner import plan_max_pool
from tests.max_pool.checks import (
    assert_one_winner_each,
    check,
    gradient,
    pool,
    signs,
    spoiled,
    step,
    values,
    values_and_indices,
)
from tests.support.compare import assert_exact
from tests.support.data import FLOATS, fill
from tests.support.layouts import FIRST, LAST
from tests.support.strategies import label
from tests.support.targets import emulating, with_sbuf

pytestmark = pytest.mark.numeric

PROBLEMS = [
    pool((2, 65, 14, 32), 3, 2, 1),
    pool((2, 65, 14, 33), 2),
    pool((2, 65, 12, 23), 3, 1, 1),
    pool((2, 65, 12, 23), (5, 13), 1, (2, 6)),
    pool((2, 65, 12, 45), (4, 7), (1, 5), 1, dilation=(2, 1), ceil_mode=True),
    pool((1, 33, 7, 8, 9), 3, 2, 1),
    pool((2, 40, 300), 40, 20, 5),
]
SETUPS = [
    ("trn1", 1, "float32"),
    ("trn1", 1, "bfloat16"),
    ("trn1", 1, "float16"),
    ("trn2", 2, "float32"),
    ("trn2", 1, "bfloat16"),
    ("trn3", 2, "float16"),
]
every_setup = pytest.mark.parametrize(("chip", "cores", "dtype"), SETUPS)


@pytest.mark.parametrize("layout", [FIRST, LAST])
@pytest.mark.parametrize("problem", PROBLEMS, ids=label)
@every_setup
def test_every_kind_of_launch(chip, cores, dtype, problem, layout):
    """Each case takes one meaning of `maximum`, and each chip and problem meets all three."""
    turn = (
        PROBLEMS.index(problem) + SETUPS.index((chip, cores, dtype)) + [FIRST, LAST].index(layout)
    )
    x = spoiled(fill("ties", problem.shape, dtype), 0.02)
    want, want_indices = values_and_indices(golden, problem, x)
    assert np.isnan(want).any() and np.isinf(want).any() and np.isfinite(want).any()
    dy = signs(want.shape, dtype)
    with emulating(chip, cores), emulator.maximum_gives(emulator.MAXIMUM_MEANINGS[turn % 3]):
        assert_exact(values(nv, problem, x, layout), want)
        y, indices = values_and_indices(nv, problem, x, layout)
        assert_exact(y, want)
        assert_exact(indices, want_indices)
        y, dx = step(problem, dy, x, layout)
        assert_exact(y, want)
        assert_one_winner_each(problem, dx, dy, x)

        x[np.isnan(x)] = -np.inf
        dy = spoiled(dy, 0.01)
        assert_exact(gradient(nv, problem, dy, x, layout), gradient(golden, problem, dy, x))


@pytest.mark.parametrize(
    ("problem", "layout", "chip", "cores", "dtype"),
    [
        (pool((1, 3, 41, 44), 3, 1, 1), FIRST, "trn1", 1, "float32"),
        (pool((1, 3, 41, 44), 3, 1, 1), FIRST, "trn1", 1, "bfloat16"),
        (pool((1, 5, 41, 44), (5, 7), (1, 4), 2), LAST, "trn1", 1, "bfloat16"),
        (pool((1, 8, 41, 44), (13, 3), 1, 1), LAST, "trn2", 2, "float32"),
        (pool((1, 4, 12, 13, 14), 3, 2, 1), LAST, "trn2", 2, "bfloat16"),
        (pool((1, 1, 3000), 200, 3), FIRST, "trn2", 2, "float16"),
    ],
    ids=label,
)
def test_blocks_passes_and_cores_agree_beside_nan(
    problem, layout, chip, cores, dtype, maximum_meaning
):
    x = spoiled(fill("normal", problem.shape, dtype), 0.1 / np.max(problem.kwargs["kernel_size"]))
    want = values(golden, problem, x)
    dy = np.ones_like(want)
    with emulating(chip, cores), with_sbuf(2048):
        assert_exact(values(nv, problem, x, layout), want)
        assert_one_winner_each(problem, gradient(nv, problem, dy, x, layout), dy, x)


@pytest.fixture
def halving_rows(monkeypatch):
    """Two cores each take half of the rows, in several passes."""
    divisions, segmentations = schedules._divisions, schedules._segmentations
    monkeypatch.setattr(schedules, "_divisions", lambda whole: [*divisions(whole)][-1:])
    monkeypatch.setattr(schedules, "_segmentations", lambda dims: [*segmentations(dims)][-2:])
    monkeypatch.setattr(operators, "plan_max_pool", plan_max_pool.__wrapped__)


@pytest.mark.usefixtures("halving_rows")
@pytest.mark.parametrize(
    ("problem", "dtype"),
    [
        (pool((1, 32, 9, 17, 19), 3, 1, 1), "bfloat16"),
        (pool((1, 8, 41, 24), (13, 5), (1, 2), 2), "float32"),
        (pool((1, 1, 3000), 200, 3), "float16"),
    ],
    ids=label,
)
def test_cores_that_halve_the_rows_agree_beside_nan(problem, dtype, maximum_meaning):
    """Each core pools the rows around the cut for itself, and compares them in a later pass."""
    x = spoiled(fill("normal", problem.shape, dtype), 0.3 / np.max(problem.kwargs["kernel_size"]))
    dy = signs(values(golden, problem, x).shape, dtype)
    with emulating("trn2", 2) as plans:
        assert_one_winner_each(problem, gradient(nv, problem, dy, x, LAST), dy, x)
        x[np.isnan(x)] = -np.inf
        check(problem, x, LAST)
    assert all(plan.program.scratch and all(plan.program.shares) for plan in plans)


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_nan_is_one_and_no_number_is(dtype, maximum_meaning):
    """The bit patterns next to infinity's, of both signs, on both engines that flag them."""
    bits = np.dtype(f"u{np.dtype(dtype).itemsize}")
    infinities = np.array([np.inf, -np.inf], dtype).view(bits)
    edges = np.concatenate([infinities - 1, infinities, infinities + 1]).view(dtype)
    x = np.zeros((2, 64, 3 * 600), dtype)
    x[..., 1::3] = np.resize(edges, 600)
    with np.errstate(invalid="ignore"):
        assert_exact(np.isnan(nv.max_pool1d(x, 3)), np.isnan(x[..., 1::3]))


@every_setup
def test_windows_of_minus_infinity_and_the_lowest_float(chip, cores, dtype):
    problem = pool((2, 40, 12, 14), 3, 2, 1)
    x = spoiled(np.full(problem.shape, -np.inf, dtype), 0.1, [float(ml_dtypes.finfo(dtype).min)])
    with emulating(chip, cores):
        check(problem, x)
        check(problem, x, LAST)


def test_assume_finite_leaves_the_flags_out():
    x = fill("normal", (2, 64, 32, 32), np.float32)
    with runtime.recording() as plans:
        assert_exact(nv.max_pool2d(x, 3, 2, 1, assume_finite=True), nv.max_pool2d(x, 3, 2, 1))
    finite, default = map(runtime.price, plans)
    assert finite.busy_us["tensor"] == 0 < default.busy_us["tensor"]
