"""Coordinates, pixels and gradients that are not finite, through every method."""

import numpy as np
import pytest

import nki_vision as nv
from nki_vision import runtime
from nki_vision.emulator import MAXIMUM_MEANINGS
from tests.sample.launches import (
    assert_all_close,
    check_attention,
    check_grid,
    forcing,
    golden_attention,
    golden_grid,
    run_attention,
    run_grid,
    target_of,
)
from tests.support.data import FLOATS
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
@pytest.mark.usefixtures("maximum_meaning")
def test_a_point_that_is_not_finite_harms_no_other(mode, rank, padding_mode):
    """The emulator refuses any index that leaves its tensor."""
    call = call_of(mode, rank, padding_mode=padding_mode)
    scatter(call.grid, NOT_FINITE + (HUGE if padding_mode != "reflection" else ()))
    for source, splat in ("direct", True), ("on-chip", False):
        with forcing(source, splat=splat):
            check_grid(call)
            check_grid(call, (True, True))


@pytest.mark.parametrize(("padding_mode", "ends"), [("zeros", [0, 0]), ("border", [1, 3])])
@pytest.mark.parametrize("height", [1, 2])
def test_an_infinite_coordinate_gives_the_padding(height, padding_mode, ends):
    options = {"mode": "nearest", "padding_mode": padding_mode, "align_corners": True}
    call = grid_call((1, 1, height, 3), (1, 2), **options)
    call.input[...] = 1, 2, 3
    call.grid[0, 0] = (-1, -np.inf), (1, np.inf)
    assert run_grid(call)[1][0].ravel().tolist() == ends


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.usefixtures("maximum_meaning")
def test_an_infinite_bicubic_point_puts_nan_on_its_taps_at_the_border(last):
    """As in PyTorch, all four lines get it, although y = 2 is a centre where three weigh 0."""
    call = grid_call(
        (1, 2, 9, 9), (1, 3), mode="bicubic", padding_mode="border", align_corners=True
    )
    call.grid[0, 0] = (np.inf, -0.5), (-np.inf, np.inf), (0.1, 0.2)
    spoilt = np.zeros((1, 2, 9, 9), bool)
    spoilt[..., 1:5, 8] = spoilt[..., 8, 0] = True
    _, (dx, dgrid) = run_grid(call, (True, True), last=last)
    assert (np.isnan(dx) == spoilt).all()
    assert np.isnan(dgrid[0, 0, :2]).all() and np.isfinite(dgrid[0, 0, 2]).all()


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


def off_the_centres(call, reach):
    """A tap whose weight is 0 may count or not, so these points have none."""
    call.grid[...] = np.random.default_rng(1).uniform(-reach, reach, call.grid.shape)
    return call


def check_spoilt(call, needs=None, target=None, last=False):
    expected = golden_grid(call, needs)
    assert 0 < np.isfinite(expected[0]).mean() < 1
    assert_all_close(run_grid(call, needs, target, last)[1], expected)


@pytest.mark.parametrize("padding_mode", PADDINGS)
@pytest.mark.parametrize(("mode", "rank"), FILTERS)
def test_a_pixel_reaches_only_the_points_that_have_it_as_a_tap(mode, rank, padding_mode):
    """Some lie at the edges, where a window holds pixels that are no taps, or several at once."""
    call = off_the_centres(call_of(mode, rank, padding_mode=padding_mode), 2.5)
    call.input[0, 0, ..., 0], call.input[0, 1, ..., -1, -1] = np.inf, -np.inf
    call.input[1, 1, ..., -2, 1] = np.nan
    for source in SOURCES:
        with forcing(source):
            check_spoilt(call)
            if mode != "nearest":
                check_spoilt(call, (False, True))


@pytest.mark.parametrize("chip", ["trn1", "trn2"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_transpose_spreads_no_pixel(dtype, chip):
    call = off_the_centres(grid_call((1, 128, 16, 16), (16, 16), dtype), 1.1)
    scatter(call.input, NOT_FINITE)
    plan, _ = run_grid(call, None, target_of(chip))
    assert plan.program.shares[0].jobs[0].tiling.transposes
    check_spoilt(call, None, target_of(chip))


@pytest.mark.parametrize("padding_mode", PADDINGS)
@pytest.mark.parametrize(("mode", "rank"), FILTERS)
def test_a_gradient_reaches_its_own_taps_and_point(mode, rank, padding_mode, maximum_meaning):
    """The items of the batch share each column, and many samples share a window."""
    at = MAXIMUM_MEANINGS.index(maximum_meaning)
    call = call_of(mode, rank, padding_mode=padding_mode, dtype=FLOATS[at])
    scatter(off_the_centres(call, 1.3).grad_output, NOT_FINITE, at)
    target = target_of(("trn1", "trn2", "trn3")[at])
    with forcing(splat=False):
        check_spoilt(call, (True, True), target, last=at == 1)
    with forcing(splat=True):
        check_spoilt(call, (True, False), target, last=at == 2)


@pytest.mark.parametrize("held", [0, 1, 2])
def test_infinities_of_both_signs_meet_in_any_table(held):
    call = grid_call((1, 200, 4, 4), (1, 3), padding_mode="border")
    call.grid[...], call.grad_output[...] = 0.1, 1
    call.grad_output[0, 0, 0, :2], call.grad_output[0, 199, 0, 1:] = (np.inf, -np.inf), -np.inf
    with forcing(held=held, splat=False):
        _, (got,) = run_grid(call, (True, False))
    assert np.isnan(got[0, 0, 1:3, 1:3]).all() and (got[0, 199, 1:3, 1:3] == -np.inf).all()
    assert (~np.isfinite(got)).sum() == 8


@pytest.mark.parametrize("channels", [3, 20, 130])
@pytest.mark.parametrize("name", ["value", "attention_weights", "grad_output"])
def test_attention_spoils_what_golden_does(name, channels):
    """The gradients of a point may be NaN where golden's are infinite."""
    call = attention_call(2, 70, 2, channels, [(30, 40), (41, 40)], 2)
    locations = call.sampling_locations
    locations[...] = np.random.default_rng(1).uniform(-0.02, 1.02, locations.shape)
    scatter(getattr(call, name), NOT_FINITE * (20 if name == "value" else 1))
    results = run_attention(call)[1] + run_attention(call, (True, True, True))[1]
    expected = golden_attention(call) + golden_attention(call, (True, True, True))
    assert not all(np.isfinite(want).all() for want in expected)
    for gradient in (*results[2:], *expected[2:]) if name != "value" else ():
        gradient[np.isinf(gradient)] = np.nan
    assert_all_close(results, expected)


@pytest.mark.parametrize("channels", [20, 700])
def test_one_infinity_in_a_heads_gradient_keeps_its_sign_in_the_points(channels):
    """700 channels go in three blocks. The last query has an infinity in two of them."""
    call = attention_call(1, 5, 1, channels, [(5, 6), (3, 4)], 4)
    locations = call.sampling_locations
    locations[...] = np.random.default_rng(1).uniform(0.2, 0.8, locations.shape)
    for query, channel in enumerate([0, channels // 2, channels - 1]):
        call.grad_output[0, query, channel] = (-1) ** query * np.inf
    call.grad_output[0, 4, [0, -1]] = np.inf
    needs = False, True, True
    plan, results = run_attention(call, needs)
    assert plan.program.shares[0].jobs[0].tiling.channels < 300
    for got, want in zip(results, golden_attention(call, needs), strict=True):
        assert np.isinf(want[0, :3]).all() and not np.isfinite(got[0, 4]).any()
        assert_all_close([got[0, :4]], [want[0, :4]])
        assert (np.isnan(got[0, 4]) | (got[0, 4] == want[0, 4])).all()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(2, 3, 6, 7), (1, 64, 40, 40)])
def test_assume_finite_gives_the_same_results_in_fewer_instructions(shape, mode):
    x, grid, dy, options = grid_call(shape, (9, 40), mode=mode, padding_mode="border")
    found, instructions = [], []
    for finite in False, True:
        with runtime.recording() as plans:
            y = nv.grid_sample(x, grid, **options, assume_finite=finite)
            found.append(
                [y, *nv.grid_sample_backward(dy, x, grid, **options, assume_finite=finite)]
            )
        instructions.append([runtime.price(plan).instructions for plan in plans])
    assert_all_close(*found)
    assert np.greater(*instructions).all()
