"""Each method and each way of tiling is chosen where it should be, and gives golden's results."""

import numpy as np
import pytest

from nki_vision.runtime import price
from tests.sample.launches import (
    check_attention,
    check_grid,
    forcing,
    grid_problem,
    plan_of,
    target_of,
)
from tests.support.data import FLOATS
from tests.support.sampling import MODES, PADDINGS, attention_call, grid_call

BOTH, OF_INPUT, OF_GRID = (True, True), (True, False), (False, True)


def jobs_of(plan):
    return [job for share in plan.program.shares for job in share.jobs]


def instructions_of(plan):
    return {event.name for event in price(plan).events}


@pytest.mark.parametrize(
    ("strategy", "shape", "points", "needs", "last"),
    [
        ("direct", (1, 2, 300, 300), (3, 50), None, False),
        ("direct", (2, 24, 60, 60), (3, 50), None, True),
        ("channels-last", (1, 24, 60, 60), (10, 100), None, False),
        ("windows", (1, 12, 12, 12), (120, 100), None, False),
        ("on-chip", (40, 1, 20, 30), (9, 9), None, False),
        ("splat", (3, 2, 140, 30), (20, 15), OF_INPUT, False),
        ("splat", (1, 20, 10, 30), (40, 40), OF_INPUT, True),
        ("scatter", (1, 2, 6, 20, 20), (2, 20, 15), OF_INPUT, False),
    ],
)
def test_the_planner_picks_each_method_unaided(strategy, shape, points, needs, last):
    assert check_grid(grid_call(shape, points), needs, last=last).strategy == strategy


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding_mode", PADDINGS)
@pytest.mark.parametrize("mode", MODES)
def test_every_eighth_of_a_pixel_on_axes_shorter_than_a_window(mode, padding_mode, align_corners):
    """Centres, edges, ties and reflections, where a window cannot slide."""
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    for height, width in (1, 2), (3, 5), (4, 1):
        call = grid_call((1, 2, height, width), (9, 129), **options)
        call.grid[..., 0] = np.linspace(-4, 4, 129)
        call.grid[..., 1] = np.linspace(-2, 2, 9)[:, None]
        check_grid(call)
        check_grid(call, BOTH)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding_mode", PADDINGS)
def test_a_coordinate_within_an_ulp_of_a_tie_picks_goldens_pixel(padding_mode, align_corners):
    options = {"mode": "nearest", "padding_mode": padding_mode, "align_corners": align_corners}
    for n in 7, 46, 199:
        ties = np.arange(-3 * n, 3 * n) + 0.5
        g = (2 * ties / (n - 1) - 1 if align_corners else (2 * ties + 1) / n - 1).astype(np.float32)
        call = grid_call((1, 1, 1, n), (3, g.size), **options)
        call.input[...] = np.arange(1, n + 1)
        call.grid[..., 0] = [np.nextafter(g, np.float32(-9)), g, np.nextafter(g, np.float32(9))]
        check_grid(call)
        check_grid(call, OF_INPUT)


@pytest.mark.parametrize("chip", ["trn1", "trn2"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_short_planes_of_many_channels_are_transposed(dtype, chip):
    call = grid_call((2, 150, 9, 15), (5, 53), dtype)
    plan = check_grid(call, None, target_of(chip))
    (job,) = jobs_of(plan)
    assert job.by_pixel and plan.program.transposes_bits == (chip == "trn1")
    assert job.tiling.transposes and job.sources[0].table.tiling.transposes
    with forcing(splat=False):
        (job,) = jobs_of(check_grid(call, BOTH, target_of(chip)))
    assert job.tiling.transposes and job.accumulators[0].table.tiling.transposes


@pytest.mark.parametrize("needs", [None, BOTH])
@pytest.mark.parametrize("last", [False, True])
def test_more_channels_than_a_tile_holds_go_in_blocks(last, needs):
    (job,) = jobs_of(check_grid(grid_call((1, 2100, 3, 4), (2, 9)), needs, last=last))
    assert job.tiling.channels < 1100


@pytest.mark.parametrize("needs", [None, BOTH])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("source", ["on-chip", "direct"])
def test_a_partition_holds_several_images_that_have_few_points(source, last, needs):
    with forcing(source, splat=False):
        (job,) = jobs_of(check_grid(grid_call((650, 2, 3, 7), (1, 2)), needs, last=last))
    assert max(stack.depth for stack in job.tiling.stacks) > 1


def test_a_partition_holds_several_items_of_attention():
    call = attention_call(270, 1, 2, 3, [(2, 3), (2, 2)], 1)
    for needs in None, (True, True, True):
        (job,) = jobs_of(check_attention(call, needs))
        assert job.tiling.stacks[0].depth == 2


def test_heads_share_the_partitions_when_the_queries_are_few():
    call = attention_call(2, 16, 8, 4, [(5, 3), (2, 2)], 2)
    for needs in None, (True, True, True):
        with forcing(dense=(0, 0)):
            assert jobs_of(check_attention(call, needs))[0].tiling.across_heads


def test_planes_that_fit_on_chip_only_one_at_a_time_get_a_pass_each():
    plan = check_grid(grid_call((2, 2, 70, 70), (100, 128)), None, target_of("trn2", 1, 49152))
    assert plan.strategy == "on-chip"
    assert [job.tiling.size.channel for job in jobs_of(plan)] == [1, 1]


@pytest.mark.parametrize("last", [False, True])
def test_a_splat_sums_over_tiles_of_queries_into_several_banks(last):
    with forcing(splat=True):
        call = grid_call((2, 3, 130, 180), (110, 77), "bfloat16")
        plan = check_grid(call, OF_INPUT, target_of(sbuf_bytes=57344), last)
    assert plan.program.shares[0].splats[0].run * 128 < 110 * 77


@pytest.mark.parametrize("splat", [False, True])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_thousands_of_samples_on_one_pixel_add_in_float32(dtype, splat):
    call = grid_call((1, 2, 4, 4), (50, 100), dtype)
    call.grid[...], call.grad_output[...] = 0.25, 1
    with forcing(splat=splat):
        assert ("splat" in check_grid(call, OF_INPUT).strategy) == splat


def test_every_query_of_attention_on_one_pixel():
    call = attention_call(1, 700, 2, 4, [(4, 4), (1, 2)], 2, (FLOATS[1], FLOATS[0], FLOATS[0]))
    call.sampling_locations[...], call.attention_weights[...], call.grad_output[...] = 0.625, 1, 1
    check_attention(call, (True, False, False))


@pytest.mark.parametrize(
    ("needs", "absent", "unread"), [(OF_INPUT, "nc_n_gather", (1,)), (OF_GRID, "dma_compute", ())]
)
def test_only_the_gradient_that_is_asked_for_is_computed(needs, absent, unread):
    problem = grid_problem((2, 1, 4, 8, 8), 1000)
    plan = plan_of(problem, needs)
    assert (len(plan.outputs), plan.unread) == (1, unread)
    assert absent in instructions_of(plan_of(problem, BOTH)) - instructions_of(plan)


@pytest.mark.parametrize(
    ("shape", "needs", "axes"),
    [
        ((4, 3, 9, 9), None, {"batch"}),
        ((1, 3, 9, 9), None, {"position"}),
        ((1, 3, 9, 9), OF_GRID, {"position"}),
        ((1, 400, 9, 9), OF_INPUT, {"channel"}),
    ],
)
def test_two_cores_split_a_call(shape, needs, axes):
    plan = check_grid(grid_call(shape, (40, 100)), needs, target_of("trn2", 2))
    (first,), (second,) = (share.jobs or share.splats for share in plan.program.shares)
    start = getattr(second, "tiling", second).start
    assert {axis for axis, at in vars(start).items() if at} == axes
    assert getattr(first, "tiling", first).size == getattr(second, "tiling", second).size
