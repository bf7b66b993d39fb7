"""Tensors of more than 2**24 rows, the limits on a launch, and the cost of planning one."""

import numpy as np
import pytest

from nki_vision.planning.limits import SizeLimitError
from nki_vision.planning.records import held_bytes
from tests.sample.launches import (
    attention_problem,
    check_attention,
    check_grid,
    forcing,
    grid_problem,
    plan_of,
    target_of,
)
from tests.support.memory import little_memory
from tests.support.sampling import AttentionCall, GridCall, grid_call

ENCODER_LEVELS = [(100, 167), (50, 84), (25, 42), (13, 21)]
ENCODER_QUERIES = sum(height * width for height, width in ENCODER_LEVELS)


def striped(shape):
    """Neighbouring elements differ, so a row that is off by one shows. Quicker than noise."""
    return np.resize(np.arange(251, dtype=np.float16), shape)


@pytest.mark.parametrize("shape", [(1, 1, 4200, 4101), (301, 1, 240, 241)])
def test_a_gather_counts_rows_exactly_past_2_to_the_24(shape):
    call = grid_call((shape[0], 1, 1, 1), (1, 700 // shape[0]), "float16", reach=1.0)
    call.grid[..., 1] = 0.96 + 0.04 * abs(call.grid[..., 1])
    with forcing("direct"):
        plan = check_grid(call._replace(input=striped(shape)))
    assert plan.inputs[0].shape[0] > 1.02 * 2**24


def test_attention_counts_rows_exactly_past_2_to_the_24():
    levels, rng = ((1500, 1451), (9, 7)), np.random.default_rng(0)
    value = striped((1, 1500 * 1451 + 63, 8, 1))
    locations = rng.uniform(0.98, 1, (1, 40, 8, 2, 1, 2)).astype(np.float32)
    call = AttentionCall(value, levels, locations, np.ones((1, 40, 8, 2, 1), np.float32), None)
    plan = check_attention(call._replace(grad_output=np.zeros((1, 40, 8))))
    assert plan.inputs[0].shape[0] > 1.02 * 2**24


def test_a_scatter_tells_neighbouring_rows_apart_past_2_to_the_24():
    """300 samples fall on 40 consecutive rows, which float32 would take for 20."""
    height, width = 4100, 4101
    grid = np.ones((1, 1, 300, 2), np.float32)
    grid[..., 0] = 2 * (1000 + np.arange(300) % 40) / (width - 1) - 1
    grad_output = np.arange(1, 301, dtype=np.float16).reshape(1, 1, 1, 300)
    options = {"mode": "nearest", "padding_mode": "zeros", "align_corners": True}
    call = GridCall(np.zeros((1, 1, height, width), np.float16), grid, grad_output, options)
    assert (height - 1) * width > 2**24
    assert check_grid(call, (True, False)).strategy == "scatter"


@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize(
    "problem",
    [
        grid_problem((1, 3, 1080, 1920), 1080 * 1920),
        grid_problem((4, 3, 1080, 1920), 1080 * 1920, mode="bicubic", padding_mode="reflection"),
        grid_problem((1, 64, 1080, 1920), 1080 * 1920),
        attention_problem(2, ENCODER_QUERIES, 8, 32, ENCODER_LEVELS, 4),
        attention_problem(4, ENCODER_QUERIES, 8, 32, ENCODER_LEVELS, 4),
    ],
    ids=["1080p", "1080p-bicubic-batch-4", "1080p-features", "encoder", "encoder-batch-4"],
)
def test_large_calls_are_within_the_limits_and_plan_in_little_memory(problem, cores):
    every = (True,) * len(problem.dtypes)
    for needs in None, every:
        with little_memory(2):
            plan = plan_of(problem, needs, target_of("trn2", cores))
        assert plan.table_bytes == 0
        assert held_bytes(plan.program) < 128 << 10


@pytest.mark.parametrize(
    ("problem", "needs", "message"),
    [
        (grid_problem((1, 3, 64, 64), 2**29), None, "instructions, and one launch is limited"),
        (grid_problem((16, 3, 1080, 1920), 1080 * 1920), (True, True), "instructions"),
        (grid_problem((1, 1, 9000, 9000), 100), (True, False), "4.8 GiB of scratch memory"),
        (grid_problem((1, 1, 1, 2**24 + 1), 100), None, "16,777,217 pixels"),
        (attention_problem(1, 1, 1, 8, [(4, 4)] * 4, 999), None, "3,996 samples in each head"),
    ],
)
def test_a_call_past_a_limit_is_refused(problem, needs, message):
    with pytest.raises(SizeLimitError, match=message), little_memory(2):
        plan_of(problem, needs)


def test_a_gradient_too_large_for_whole_windows_takes_smaller_rows():
    plan = plan_of(grid_problem((1, 256, 1080, 1920), 1080 * 1920), (True, False))
    (accumulator,) = plan.program.shares[0].jobs[0].accumulators
    rows, row = accumulator.table.shape
    assert accumulator.pieces
    assert accumulator.copies * rows * row * 4 <= 4 << 30


def test_256_samples_in_a_head_fit():
    rng = np.random.default_rng(0)
    value, dy = rng.random((1, 24, 1, 2), np.float32), rng.random((1, 3, 2), np.float32)
    locations = rng.random((1, 3, 1, 4, 64, 2), np.float32)
    call = AttentionCall(value, ((2, 3),) * 4, locations, locations[..., 0].copy(), dy)
    check_attention(call)
    check_attention(call, (True, True, True))


def test_images_far_apart_in_one_partition_need_no_wide_iota_step():
    call = grid_call((256, 1, 1, 1), (1, 2), "float16")
    plan = check_grid(call._replace(input=striped((256, 1, 182, 182))))
    assert plan.program.shares[0].jobs[0].tiling.stacks[0].depth == 2


def test_a_window_of_four_dimensions_is_gathered_in_pieces():
    with forcing("direct"):
        check_grid(grid_call((1, 3, 4, 5, 6), (1, 2, 70)))
