"""Max-pool with tiles forced small, so that halos, short last tiles and every kind of pass run."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nki_vision as nv
from nki_vision import runtime
from nki_vision.families.max_pool.plan import planner
from tests.max_pool.checks import check, check_step, gradient, pool, values
from tests.support.data import FLOATS, fill, noise
from tests.support.layouts import DATA_FORMATS, FIRST, LAST
from tests.support.strategies import examples, label, max_pools
from tests.support.targets import TARGETS, emulating, with_sbuf


def tiles(plan):
    groups = plan.program.shares[0]
    return sum(len(range(group.first_row, group.end_row, group.rows_in_tile)) for group in groups)


@pytest.mark.numeric
@pytest.mark.parametrize("layout", DATA_FORMATS)
@pytest.mark.parametrize(
    "problem",
    [
        pool((1, 3, 20_011), 5, 2, 2),
        pool((1, 3, 20_011), 7, 1, 3),
        pool((2, 5, 97, 131), 3, 2, 1),
        pool((2, 5, 97, 131), (2, 3), (5, 1), 1, dilation=(3, 2), ceil_mode=True),
        pool((1, 3, 29, 31, 37), 3, 2, 1),
    ],
    ids=label,
)
def test_planes_cut_into_many_blocks(problem, layout):
    x = fill("ties", problem.shape, np.float32)
    with with_sbuf(1024):
        plans = check(problem, x, layout) + check_step(problem, x, layout)
    assert all(tiles(plan) > 1 for plan in plans)


@examples(60)
@given(
    max_pools(),
    st.sampled_from(FLOATS),
    st.sampled_from(DATA_FORMATS),
    st.sampled_from(TARGETS),
    st.sampled_from([512, 1024, 4096]),
)
def test_any_pool_in_small_tiles(problem, dtype, layout, target, sbuf_bytes):
    x = fill("ties", problem.shape, dtype)
    with emulating(*target), with_sbuf(sbuf_bytes):
        check(problem, x, layout)
        if x.ndim == problem.rank + 2:
            check_step(problem, x, layout)


@pytest.mark.parametrize(
    ("problem", "layout", "cores", "strategies"),
    [
        (pool((4, 32, 56, 56), 3, 2, 1), FIRST, 1, "gradient"),
        (pool((8, 256, 20, 20), 5, 1, 2), LAST, 1, "record+gradient+replay"),
        (pool((4, 19, 10, 16, 16), 3, 1), LAST, 2, "record+values+gradient+replay"),
        (pool((1, 1, 90_000), 90_000), FIRST, 1, "record+gradient+replay"),
    ],
    ids=label,
)
def test_each_way_to_split_a_gradient_into_passes(problem, layout, cores, strategies):
    x = noise(problem.shape, np.float32)
    with emulating("trn2", cores):
        *_, backward = check(problem, x, layout)
        check_step(problem, x, layout)
    assert backward.strategy == strategies


@pytest.mark.parametrize("shape", [(3, 3, 30_000), (1, 129, 5000)], ids=str)
def test_two_cores_split_several_passes_by_images_or_by_channels(shape):
    with emulating("trn2", 2):
        *_, backward = check(pool(shape, shape[-1]), noise(shape, np.float32), LAST)
    assert backward.program.scratch and all(backward.program.shares)


def test_a_tiling_that_overflows_sbuf_is_made_again_smaller(monkeypatch):
    rooms, search = [], planner.schedules_for

    def optimistic(wholes):
        chip = wholes[0].chip
        rooms.append(chip.sbuf_bytes)
        roomier = replace(chip, sbuf_bytes=4 * chip.sbuf_bytes)
        return search([whole._replace(chip=roomier) for whole in wholes])

    monkeypatch.setattr(planner, "schedules_for", optimistic)
    problem = pool((2, 64, 29, 37), 3, 2, 1)
    with with_sbuf(2001):
        check(problem, noise(problem.shape, np.float32))
    assert min(rooms) < 2001


@pytest.mark.numeric
def test_a_launch_whose_windows_are_all_padding_is_still_given_a_tensor():
    problem = pool((1, 1, 2), 2, 1, 1, dilation=3)
    x = noise(problem.shape, np.float32)
    with runtime.recording() as plans:
        y = values(nv, problem, x)
        dx = gradient(nv, problem, np.ones_like(y), x)
    assert y.tolist() == [[[-np.inf]]] and dx.tolist() == [[[0, 0]]]
    assert all(len(plan.unread) < len(plan.inputs) for plan in plans)


@pytest.mark.parametrize("stride", [2, 3, 150])
def test_a_long_dilated_window(stride):
    problem = pool((1, 2, 8000), 1000, stride, dilation=2)
    check(problem, fill("ties", problem.shape, np.float32))


def test_the_blocks_between_distant_windows_share_tiles():
    problem = pool((1, 2, 90_000), 3, 60_000)
    *_, backward = check(problem, noise(problem.shape, np.float32))
    assert tiles(backward) < 10


@pytest.mark.parametrize("shape", [(1, 1, 2, 184, 182), (1, 2, 2, 33_000)])
def test_indices_whose_steps_pass_16_bits(shape):
    check(pool(shape, 2), fill("ties", shape, np.float32))
