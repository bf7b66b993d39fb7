"""Max-pool with tiles forced small, so that halos, short last tiles and every kind of pass run."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.max_pool.checks import check, pool
from tests.support.data import FLOATS, fill
from tests.support.layouts import DATA_FORMATS
from tests.support.strategies import examples, label, max_pools
from tests.support.targets import TARGETS, emulating, with_sbuf


def tiles(plan):
    return [group.end_tile - group.first_tile for group in plan.program.shares[0].groups]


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
