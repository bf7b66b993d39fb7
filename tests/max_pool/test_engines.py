"""Blocks large enough for each chip's own way to use its engines, against golden."""

import numpy as np
import pytest

import nki_vision as nv
from nki_vision import golden, runtime
from nki_vision.families.max_pool.plan import schedules
from tests.max_pool.checks import check, check_step, gradient, instructions, pool, values
from tests.support.compare import assert_close, assert_exact
from tests.support.data import fill
from tests.support.layouts import FIRST, LAST
from tests.support.strategies import label
from tests.support.targets import emulating

BEST_IN_PSUM = ("copy", "scalar", "psum", "float32")
MASKS_BY_MATMUL = ("copy", "tensor", "psum", "float32")
PRODUCTS_ON_GPSIMD = ("multiply", "gpsimd", "block", "uint32")
REDUCTION = ("reduce", "vector", "block", "bfloat16")
TWO_SOURCES_IN_A_WORD = ("multiply", "vector", "block", "uint32")
SHARES_BY_AND = ("and", "vector", "block", "uint32")
STEM = pool((2, 65, 30, 32), 3, 2, 1)


@pytest.mark.parametrize("layout", [FIRST, LAST])
@pytest.mark.parametrize(
    "problem",
    [
        STEM,
        pool((2, 65, 30, 33), 2),
        pool((2, 65, 20, 23), 3, 1, 1),
        pool((2, 65, 20, 23), (5, 13), 1, (2, 6)),
        pool((2, 65, 20, 45), (4, 7), (1, 5), dilation=(2, 1)),
    ],
    ids=label,
)
@pytest.mark.parametrize(
    ("chip", "cores", "dtype"),
    [
        ("trn1", 1, "float32"),
        ("trn1", 1, "bfloat16"),
        ("trn1", 1, "float16"),
        ("trn2", 2, "float32"),
        ("trn2", 1, "bfloat16"),
        ("trn3", 2, "float16"),
    ],
)
def test_window(chip, cores, dtype, problem, layout):
    x = fill("ties", problem.shape, dtype)
    with emulating(chip, cores):
        check(problem, x, layout, assume_finite=True)
        plans = check_step(problem, x, layout, assume_finite=True)
    assert [plan.strategy for plan in plans] == ["record", "replay"]


@pytest.mark.parametrize(
    ("chip", "dtype", "used"),
    [
        ("trn1", "float32", {BEST_IN_PSUM, MASKS_BY_MATMUL}),
        (
            "trn1",
            "bfloat16",
            {BEST_IN_PSUM, MASKS_BY_MATMUL, REDUCTION, TWO_SOURCES_IN_A_WORD, SHARES_BY_AND},
        ),
        ("trn2", "float32", {PRODUCTS_ON_GPSIMD}),
        ("trn2", "bfloat16", {SHARES_BY_AND}),
    ],
)
def test_such_blocks_take_their_chips_own_paths(chip, dtype, used):
    with emulating(chip, 1):
        *_, backward = check(STEM, fill("ties", STEM.shape, dtype))
    special = {BEST_IN_PSUM, MASKS_BY_MATMUL, PRODUCTS_ON_GPSIMD, REDUCTION, SHARES_BY_AND}
    assert instructions(backward) & (special | used) == used


@pytest.mark.parametrize("layout", [FIRST, LAST])
@pytest.mark.parametrize(("size", "padding"), [(3, 0), (9, 4), (20, 3)])
def test_maxima_by_reduction(size, padding, layout, monkeypatch):
    """The other method is taken away, as reductions win by little on small tensors."""
    best = schedules.best_tiling
    monkeypatch.setattr(schedules, "best_tiling", lambda job: job.reduces and best(job))
    problem = pool((3, 45, 21, 26), size, 1, padding)
    x = fill("normal", problem.shape, "bfloat16")
    with runtime.recording() as plans:
        assert_exact(values(nv, problem, x, layout), values(golden, problem, x))
    assert [plan.strategy for plan in plans] == ["reduce"]


@pytest.mark.parametrize("chip", ["trn1", "trn2"])
@pytest.mark.parametrize(
    ("dtype", "planes", "size"), [("float16", 64, 3), ("bfloat16", 1, 3), ("bfloat16", 64, 17)]
)
def test_sums_round_once_except_in_large_bfloat16_pools_with_few_terms(dtype, planes, size, chip):
    """Whole numbers add exactly in float32, so any other result has been rounded on the way."""
    problem = pool((2, planes, 20, 20), size, 1, size // 2)
    x = fill("normal", problem.shape, dtype)
    dy = (fill("bytes", problem.shape, np.float32, seed=1) * 7).astype(dtype)
    with emulating(chip, 1):
        assert_exact(gradient(nv, problem, dy, x), gradient(golden, problem, dy, x))


@pytest.mark.parametrize(
    "problem",
    [
        pool((1, 32, 4096), 200, 2, dilation=2),
        pool((1, 32, 60_000), 63, 17),
        pool((1, 32, 4096), 63, 1),
        pool((1, 32, 40, 40), 13, 1, 6),
    ],
    ids=label,
)
def test_a_constant_bfloat16_gradient_does_not_drift(problem):
    x = fill("normal", problem.shape, "bfloat16")
    dy = np.full_like(values(nv, problem, x, assume_finite=True), 0.7)
    assert_close(gradient(nv, problem, dy, x), gradient(golden, problem, dy, x), 1)
