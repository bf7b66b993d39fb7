"""Small levels of deformable attention by matmuls, held to golden."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from nki_vision.emulator import MAXIMUM_MEANINGS
from nki_vision.runtime import price
from tests.sample.launches import (
    assert_all_close,
    attention_problem,
    check_attention,
    forcing,
    golden_attention,
    plan_of,
    run_attention,
    target_of,
)
from tests.support.compare import assert_exact
from tests.support.data import FLOATS
from tests.support.sampling import attention_call

ALL = (True, True, True)
EVERY_LEVEL = {"dense": (9, 9)}
NOT_FINITE = (np.nan, np.inf, -np.inf)


def call_of(dtype, batch=1, queries=150, heads=2, channels=5, levels=((7, 9), (4, 3)), points=3):
    dtypes = (np.dtype(dtype), FLOATS[0], FLOATS[0])
    return attention_call(batch, queries, heads, channels, levels, points, dtypes)


def scatter(array, values, count):
    places = np.random.default_rng(0).choice(array.size, count * len(values), replace=False)
    array.reshape(-1)[places] = count * tuple(values)


@pytest.mark.parametrize(
    ("dtype", "chip"), [*((dtype, "trn1") for dtype in FLOATS), (FLOATS[1], "trn2")], ids=str
)
def test_ragged_levels_need_no_indirect_dma(dtype, chip):
    """Odd sizes, axes of one pixel, a short last chunk, and queries that leave a short tile."""
    call = call_of(dtype, 2, 131, 2, 5, [(1, 1), (15, 35), (1, 6), (16, 8)], 5)
    for needs, halved in (None, 0), (None, 4), (ALL, 0):
        with forcing(**EVERY_LEVEL, halved=halved):
            plan = check_attention(call, needs, target_of(chip))
        assert plan.program.shares[0].jobs[0].halved == halved
        assert plan.strategy == "dense"
    assert "dma_compute" not in {event.name for event in price(plan).events}


@pytest.mark.parametrize(("cores", "dense"), [(1, (1, 0)), (2, (0, 1)), (2, (2, 1)), (1, (1, 2))])
def test_levels_mix_with_gathered_ones_over_several_tiles(cores, dense):
    call = call_of(bfloat16, 1, 1100, 4, 4, [(9, 20), (5, 10), (3, 5)], 2)
    for needs in None, ALL:
        with forcing(dense=dense):
            plan = check_attention(call, needs, target_of("trn2", cores, 32768))
        job = plan.program.shares[0].jobs[0]
        assert len(job.sources) == 3 - dense[0]
        assert sum(cut.repeats for cut in job.tiling.stacks[0].cuts) > 1
    assert len(job.accumulators) == 3 - dense[1]


@pytest.mark.parametrize(
    "needs", [(True, False, False), (False, True, False), (False, False, True)]
)
def test_each_gradient_alone_of_one_head_on_two_cores(needs):
    with forcing(**EVERY_LEVEL):
        plan = check_attention(call_of(bfloat16, 1, 300, 1, 128), needs, target_of("trn2", 2))
    assert plan.strategy == "dense"


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_quarter_of_a_pixel_across_the_edges(dtype):
    call = call_of(dtype, 1, 33 * 41, 1, 2, [(4, 5)], 1)
    y, x = np.meshgrid(np.linspace(-0.5, 1.5, 33), np.linspace(-0.5, 1.5, 41), indexing="ij")
    call.sampling_locations.reshape(-1, 2)[...] = np.stack([x.ravel(), y.ravel()], axis=1)
    for needs, halved in (None, 0), (None, 1), (ALL, 0):
        with forcing(**EVERY_LEVEL, halved=halved):
            check_attention(call, needs)


@pytest.mark.parametrize(("dy", "attention"), [(1e-7, 1e-2), (3e4, 30)])
def test_float16_holds_no_product_of_the_attention_and_dy(dy, attention):
    """Those underflow or overflow, and their sums do not."""
    call = call_of(np.float16, 1, 3000, 1, 2, [(1, 1)], 2)
    call.sampling_locations[...], call.grad_output[...] = 0.5, dy
    call.attention_weights[...] = attention, -attention * 1023 / 1024 if dy > 1 else attention
    call.grad_output[:, 40:] *= dy < 1
    with forcing(**EVERY_LEVEL):
        (got,), (want,) = (
            run_attention(call, (True, False, False))[1],
            golden_attention(call, ALL)[:1],
        )
    np.testing.assert_allclose(got, want, rtol=2**-6)
    assert np.isfinite(want).all()
    assert want.all()


@pytest.mark.parametrize(
    "name", ["value", "sampling_locations", "attention_weights", "grad_output"]
)
def test_what_is_not_finite_goes_where_it_does_in_golden(name, maximum_meaning):
    """The attention has both signs, so one infinite pixel can give a query NaN."""
    call = call_of(FLOATS[MAXIMUM_MEANINGS.index(maximum_meaning)], channels=24)
    locations = call.sampling_locations
    locations[...] = np.random.default_rng(1).uniform(-0.1, 1.1, locations.shape)  # No weight is 0.
    scatter(getattr(call, name), NOT_FINITE, 4)
    target = target_of("trn2" if maximum_meaning == "other" else "trn1")
    with forcing(**EVERY_LEVEL, halved=1):
        results = run_attention(call, None, target)[1] + run_attention(call, ALL, target)[1]
    expected = golden_attention(call) + golden_attention(call, ALL)
    assert not all(np.isfinite(want).all() for want in expected)
    assert_all_close(results, expected)


def test_several_infinite_weights_of_a_query_meet_their_own_samples():
    call = call_of(bfloat16, queries=20)
    call.sampling_locations[...] = call.sampling_locations.clip(0.1, 0.9)
    call.attention_weights[0, :, 0, 0, :2] = np.inf
    with forcing(**EVERY_LEVEL):
        _, (got,) = run_attention(call)
    (want,) = golden_attention(call)
    assert_exact(got[..., :5], want[..., :5])
    assert {"nan", "inf", "-inf"} == set(map(str, want[..., :5].ravel()))


@pytest.mark.parametrize(
    ("levels", "queries", "sampled"),
    [
        ([(64, 64), (16, 16), (32, 32)], 5376, [1, 2]),
        ([(100, 134), (50, 67)], 5376, []),
        ([(4, 200), (100, 100)], 5376, []),
    ],
)
def test_the_planner_chooses_for_each_level(levels, queries, sampled):
    problem = attention_problem(1, queries, 8, 32, levels, 4, (bfloat16, "float32", "float32"))
    program = plan_of(problem).program
    gathered = len(program.shares[0].jobs[0].sources)
    assert sorted(level.first_sample // 4 for level in program.levels[gathered:]) == sampled


@pytest.mark.parametrize("dense", [(0, 0), (9, 9)])
def test_one_infinite_channel_of_dy_meets_whole_samples(dense):
    """Taps of both signs would give NaN. Some samples lie outside, and those do."""
    call = call_of(bfloat16, queries=40)
    locations = call.sampling_locations
    locations[...] = np.random.default_rng(1).uniform(-0.3, 1.3, locations.shape)
    call.grad_output[0, ::2, 1], call.grad_output[0, ::3, 8] = np.inf, -np.inf
    with forcing(dense=dense):
        check_attention(call, ALL)
    for gradient in golden_attention(call, (False, True, True)):
        assert {"nan", "inf", "-inf"} < set(map(str, gradient.ravel()))
