"""Max-pool with tiles forced small, so that halos, short last tiles and every kind of pass run."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nki_vision.plan.max_pool import plan_max_pool
from tests.max_pool.checks import check, pool
from tests.support.data import FLOATS, fill, noise
from tests.support.layouts import DATA_FORMATS, FIRST, LAST
from tests.support.strategies import examples, label, max_pools
from tests.support.targets import TARGETS, emulating, with_sbuf


def tiles(plan):
    """How many tiles each group of the first pass of the first core has."""
    program = plan.program[0][0]
    *_, groups = program[-1][0] if plan.kernel.endswith("backward") else program[0]
    return [end - first for _, (first, end), *_ in groups]


@pytest.mark.numeric
@pytest.mark.parametrize("layout", DATA_FORMATS)
@pytest.mark.parametrize(
    "problem",
    [
        pool((1, 3, 20_011), 5, 2, 2),
        pool((2, 5, 97, 131), 3, 2, 1),
        pool((2, 5, 97, 131), (2, 3), (5, 1), 1, dilation=(3, 2), ceil_mode=True),
        pool((1, 3, 29, 31, 37), 3, 2, 1),
    ],
    ids=label,
)
def test_planes_cut_into_many_blocks(problem, layout):
    with with_sbuf(1024):
        plans = check(problem, fill("ties", problem.shape, np.float32), layout)
    assert all(sum(tiles(plan)) > 1 for plan in plans)


@examples(60)
@given(
    max_pools(),
    st.sampled_from(FLOATS),
    st.sampled_from(DATA_FORMATS),
    st.sampled_from(TARGETS),
    st.sampled_from([512, 1024, 4096]),
)
def test_any_pool_in_small_tiles(problem, dtype, layout, target, sbuf_bytes):
    with emulating(*target), with_sbuf(sbuf_bytes):
        check(problem, fill("ties", problem.shape, dtype), layout)


@pytest.mark.parametrize(
    ("problem", "dtype", "layout", "strategies"),
    [
        (pool((4, 32, 56, 56), 3, 2, 1), "float32", FIRST, ("values", "indices", "gradient")),
        (pool((4, 32, 56, 56), 3, 2, 1), "bfloat16", FIRST, ("reduce", "indices", "gradient")),
        (
            pool((4, 32, 100, 100), 3, 1),
            "float32",
            LAST,
            ("values", "indices, indices", "record, gradient, replay"),
        ),
        (
            pool((1, 1, 30_000), 30_000),
            "float32",
            FIRST,
            ("reduce, reduce", "indices, indices", "reduce, gradient, gradient"),
        ),
    ],
    ids=label,
)
def test_each_kind_of_pass(problem, dtype, layout, strategies):
    with emulating("trn1", 1):
        plans = check(problem, noise(problem.shape, dtype), layout)
    assert tuple(plan.strategy for plan in plans) == strategies


def test_a_plan_is_made_once_and_the_cache_is_bounded():
    problem = pool((2, 3, 8, 9), 2)
    x = noise(problem.shape, np.float32)
    assert check(problem, x) == check(problem, x)
    assert plan_max_pool.cache_info().maxsize is not None
