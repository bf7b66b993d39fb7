"""Coordinates, pixels and gradients that are not finite, through every method."""

import numpy as np
import pytest

from tests.sample.launches import (
    assert_all_close,
    check_attention,
    check_grid,
    forcing,
    golden_grid,
    run_grid,
    target_of,
)
from tests.support.compare import assert_exact
from tests.support.sampling import MODES, PADDINGS, attention_call, grid_call

SOURCES = ("direct", "channels-last", "windows", "on-chip")
NOT_FINITE = (np.nan, np.inf, -np.inf)
HUGE = (3e38, -3e38, 1e20, -1e20, 1e10, -3e9)
FILTERS = [*((mode, 2) for mode in MODES), ("bilinear", 3), ("nearest", 3)]


def call_of(mode, rank, **options):
    return grid_call((2, 3, *(2, 5, 6)[-rank:]), (1, 4, 40)[-rank:], mode=mode, **options)


def scatter(array, values, seed=0):
    """Put each of `values` in four places."""
    places = np.random.default_rng(seed).choice(array.size, 4 * len(values), replace=False)
    array.reshape(-1)[places] = 4 * tuple(values)


@pytest.mark.parametrize("padding_mode", PADDINGS)
@pytest.mark.parametrize(("mode", "rank"), FILTERS)
def test_a_point_that_is_not_finite_gives_nan_and_harms_no_other(mode, rank, padding_mode):
    """The emulator refuses any index that leaves its tensor."""
    call = call_of(mode, rank, padding_mode=padding_mode)
    scatter(call.grid, NOT_FINITE + (HUGE if padding_mode != "reflection" else ()))
    for source, splat in zip(SOURCES, (True, False, False, True)):
        with forcing(source, splat=splat):
            check_grid(call)
            check_grid(call, (True, True))


@pytest.mark.parametrize("mode", MODES)
def test_a_point_too_far_out_to_reflect_exactly_counts_as_infinite(mode):
    call = call_of(mode, 2, padding_mode="reflection", reach=1e6)
    scatter(call.grid, HUGE)
    as_infinite = call._replace(grid=np.where(abs(call.grid) > 1e9, np.float32(np.inf), call.grid))
    for needs in None, (True, True):
        assert_all_close(run_grid(call, needs)[1], golden_grid(as_infinite, needs))


def test_a_location_that_is_not_finite_spoils_its_own_query_and_head_alone():
    call = attention_call(2, 30, 3, 4, [(4, 5), (1, 3)], 2)
    scatter(call.sampling_locations, NOT_FINITE + HUGE)
    check_attention(call)
    check_attention(call, (True, True, True))


def assert_finite_alike(call, needs=None, target=None):
    (got,), (want,) = run_grid(call, needs, target)[1], golden_grid(call, needs)
    finite = np.isfinite(want)
    assert 0 < finite.mean() < 1
    assert_exact(np.isfinite(got), finite)
    assert_all_close([got[finite]], [want[finite]])


@pytest.mark.parametrize("padding_mode", PADDINGS)
@pytest.mark.parametrize(("mode", "rank"), FILTERS)
def test_a_pixel_reaches_only_the_points_that_have_it_as_a_tap(mode, rank, padding_mode):
    """Some lie at the edges, where a window holds pixels that are no taps."""
    call = call_of(mode, rank, padding_mode=padding_mode, reach=2.0)
    call.input[0, 0, ..., 1], call.input[1, 1, ..., -2, :] = np.inf, np.nan
    for source in SOURCES:
        with forcing(source):
            assert_finite_alike(call)
            if mode != "nearest":
                assert_finite_alike(call, (False, True))


@pytest.mark.parametrize("chip", ["trn1", "trn2"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_transpose_spreads_no_pixel(dtype, chip):
    call = grid_call((1, 128, 16, 16), (16, 16), dtype)
    scatter(call.input, NOT_FINITE)
    plan, _ = run_grid(call, None, target_of(chip))
    assert plan.program.shares[0].jobs[0].tiling.transposes is not None
    assert_finite_alike(call, None, target_of(chip))


@pytest.mark.parametrize("splat", [False, True])
@pytest.mark.parametrize("value", NOT_FINITE)
def test_a_gradient_is_not_lost_and_stays_in_its_channel(value, splat):
    call = grid_call((3, 2, 60, 60), (20, 40), reach=0.9)
    call.grad_output[1, 0, 7, 3] = value
    with forcing(splat=splat):
        _, (of_input, of_grid) = run_grid(call, (True, True))
    want_input, want_grid = golden_grid(call, (True, True))
    spoilt = ~np.isfinite(of_input)
    assert spoilt[~np.isfinite(want_input)].all()
    assert not spoilt[:, 1].any()
    assert not spoilt[[0, 2]].any() if splat else spoilt.sum() <= 128 * 4
    assert_all_close([of_input[~spoilt]], [want_input[~spoilt]])
    assert_exact(np.isfinite(of_grid), np.isfinite(want_grid))


def test_a_gradient_at_a_point_with_no_tap_reaches_that_points_own():
    call = grid_call((1, 2, 5, 5), (1, 9))
    call.grid[0, 0, 4], call.grad_output[0, 1, 0, 4] = 7, np.inf
    assert_finite_alike(call, (False, True))
