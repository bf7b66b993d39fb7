"""Each way to run a resize, and tiles forced small so that halos and short last tiles run."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nki_vision as nv
from nki_vision import runtime
from nki_vision.families.resize.plan import passes, planner
from nki_vision.families.resize.plan.modes import Cubic
from nki_vision.families.resize.plan.planner import plan_resize
from nki_vision.families.resize.plan.problem import ResizeRequest
from nki_vision.families.resize.plan.search import TilingSearch
from nki_vision.hardware import FLOAT32, TRN1, Target
from nki_vision.planning.cache import cached_plans
from nki_vision.planning.plan import View
from tests.resize.checks import check, check_forward, check_with_holes, resize
from tests.support import linear
from tests.support.data import FLOATS, noise, zeros
from tests.support.layouts import DATA_FORMATS, FIRST, LAST
from tests.support.memory import little_memory
from tests.support.strategies import Problem, adaptive_pools, avg_pools, examples, label, resizes
from tests.support.targets import TARGETS, emulating, with_sbuf

METHODS = [
    (resize((130, 1, 16, 16), scale_factor=2, mode="bilinear"), FIRST, "strided"),
    (resize((3, 3, 150, 170), size=(233, 97), mode="bicubic"), FIRST, "matmul"),
    (resize((3, 3, 150, 170), size=(233, 97), mode="bicubic"), LAST, "matmul"),
    (resize((3, 256, 9, 11), size=(16, 17), mode="bicubic"), LAST, "rows"),
    (resize((3, 1, 20_011), size=13_001, mode="area"), FIRST, "segments"),
    (Problem("adaptive_avg_pool1d", (3, 1, 100_003), {"output_size": 1}), FIRST, "strided+strided"),
]
# For each method, calls that it can run: awkward sizes, both directions of change, unused inputs.
RUNNABLE = {
    "strided": [
        resize((3, 5, 33, 47), size=(71, 20)),
        resize((3, 50, 12, 10), scale_factor=2, mode="bilinear"),
        resize((3, 2, 9, 530), size=(20, 530)),
        resize((3, 9, 1, 6), size=(3, 12), mode="bicubic"),
        Problem("avg_pool2d", (3, 43, 9, 11), {"kernel_size": 2}),
        Problem(
            "avg_pool2d",
            (3, 9, 7, 7),
            {"kernel_size": 3, "stride": 1, "padding": 1, "count_include_pad": False},
        ),
        Problem("adaptive_avg_pool3d", (3, 4, 6, 9, 10), {"output_size": (1, 4, 3)}),
    ],
    "matmul": [
        resize((3, 3, 150, 170), size=(233, 97), mode="bicubic"),
        resize((3, 2, 301, 290), size=(41, 37), mode="bilinear"),
        resize((3, 260, 13, 9), size=(7, 20), mode="bilinear", align_corners=True),
        resize((3, 2, 9, 70, 21), size=(14, 61, 33), mode="trilinear"),
        resize((37, 7, 601), size=907, mode="linear"),
    ],
    "rows": [
        resize((3, 24, 37, 45), size=(61, 29), mode="bicubic"),
        resize((3, 20, 140, 12), size=(301, 24), mode="bilinear"),
        resize((3, 400, 9, 11), size=(4, 5), mode="area"),
    ],
    "segments": [
        resize((3, 2, 1001), size=734, mode="area"),
        resize((3, 3, 997), size=611, mode="linear"),
        resize((3, 2, 701), size=1013),
        resize((3, 1, 1, 503), size=(1, 811), mode="bicubic"),
        resize((3, 1, 1013), size=301, mode="nearest-exact"),
    ],
}


@contextmanager
def at_random(method, seed):
    """Plan with a tiling of `method` that is drawn at random, where the fastest would be taken."""
    rng = np.random.default_rng(seed)

    class Lottery(TilingSearch):
        def bound(self, dma_ns, compute_ns, priced):
            return np.inf if priced > 12 or compute_ns == np.inf else None

        def add(self, name, *tiling):
            self.handicap = 1 if name == method else 1e4
            return super().add(name, *tiling)

        def offer(self, ns, instructions, build):
            return super().offer(ns, instructions, build, rng.uniform(1, 3) * self.handicap)

    with (
        mock.patch.multiple(passes, TilingSearch=Lottery, _SHORTLIST_MARGIN=1),
        mock.patch.object(planner, "_PASSES_OVER_BYTES", np.inf),
    ):
        cached_plans.clear()
        yield
    cached_plans.clear()


def job_count(plan):
    sections = (part for own in plan.program.passes for one in own for part in one.sections)
    return sum(len(section.jobs) for section in sections)


@pytest.mark.parametrize(("problem", "layout", "method"), METHODS, ids=label)
class TestEachMethod:
    def test_is_chosen_and_exact(self, problem, layout, method):
        with emulating("trn1", 1) as plans:
            check_with_holes(problem, np.float32, layout)
        assert plans[0].strategy == method

    @pytest.mark.numeric
    @pytest.mark.parametrize("dtype", FLOATS, ids=str)
    def test_in_each_dtype(self, problem, layout, method, dtype):
        check(problem, dtype, layout)

    def test_on_two_cores(self, problem, layout, method):
        with emulating("trn2", 2):
            check(problem, np.float32, layout)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("method", "problem"), [(name, call) for name in RUNNABLE for call in RUNNABLE[name]], ids=label
)
def test_a_tiling_that_would_lose_is_right_too(method, problem, seed):
    layout = FIRST if seed % 2 else LAST
    dtype, target = FLOATS[seed % len(FLOATS)], TARGETS[(seed + len(problem.shape)) % len(TARGETS)]
    with emulating(*target) as plans, at_random(method, seed):
        check(problem._replace(kwargs=problem.kwargs | {"assume_finite": True}), dtype, layout)
        check_with_holes(problem, dtype, layout)
    assert plans[0].strategy == method


MEANS = [
    Problem("adaptive_avg_pool2d", (2, 3, 41, 47), {"output_size": 1}),
    Problem("adaptive_avg_pool2d", (2, 130, 17, 33), {"output_size": 1}),
    Problem("adaptive_avg_pool2d", (1, 4, 263, 149), {"output_size": (37, 23)}),
    Problem("adaptive_avg_pool3d", (1, 8, 21, 19, 55), {"output_size": (1, 1, 2)}),
    Problem("adaptive_avg_pool1d", (2, 2, 100_003), {"output_size": 3}),
    Problem("avg_pool2d", (2, 32, 50, 50), {"kernel_size": (7, 41), "stride": (1, 3)}),
    Problem(
        "avg_pool1d",
        (3, 50, 900),
        {"kernel_size": 110, "stride": 1, "padding": 55, "count_include_pad": False},
    ),
    resize((3, 5, 9973), size=211, mode="area"),
]


@pytest.mark.parametrize("method", ["strided", "matmul", "rows", "segments"])
@pytest.mark.parametrize("problem", MEANS, ids=label)
def test_a_mean_of_ones_is_exactly_one(problem, method):
    for seed, dtype in enumerate(FLOATS):
        layout = LAST if method == "rows" else FIRST
        with at_random(method, seed):
            assert (linear.forward(nv, problem, np.ones(problem.shape, dtype), layout) == 1).all()


def test_sections_share_their_matrices_in_a_large_table():
    with runtime.dry_run(Target(TRN1)) as plans:
        dy = zeros((1, 32, 256, 256, 256))
        nv.interpolate_backward(dy, (1, 32, 128, 128, 128), 256, mode="trilinear")
    assert plans[0].table_bytes < 64 << 20


@pytest.mark.parametrize(
    ("dtype", "taps_dtype"),
    [("bfloat16", "bfloat16"), ("float16", "float16"), ("uint8", "float16")],
)
def test_narrow_data_goes_through_a_16_bit_matmul(dtype, taps_dtype):
    with emulating("trn1", 1) as plans:
        check(resize((1, 3, 301, 280), size=(431, 199), mode="bicubic"), dtype)
    assert {(plan.strategy, plan.tables[1].dtype.name) for plan in plans} == {
        ("matmul", taps_dtype)
    }


@pytest.mark.parametrize("target", [("trn1", 1), ("trn2", 2)], ids=str)
@pytest.mark.parametrize(
    "problem",
    [
        resize((1, 96, 7, 9), size=(50, 61), mode="bilinear"),
        resize((1, 3, 200), size=30_000, mode="linear"),
    ],
    ids=label,
)
def test_few_inputs_share_a_matmul_with_their_positive_flags(problem, target):
    with emulating(*target) as plans:
        check_with_holes(problem, "bfloat16", LAST)
    stages = (stage for program in plans[0].program.programs for stage in program.stages)
    assert any(stage.work.split.flags_at for stage in stages if stage.method != "strided")


@pytest.mark.parametrize("layout", DATA_FORMATS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_global_mean_in_several_passes_rounds_no_partial_sum(dtype, layout):
    x = np.abs(noise((1, 32, 256, 300), dtype))
    x[:, :, 128:] = -np.roll(x[:, :, :128].reshape(32, -1), 77, axis=1).reshape(32, 128, 300)
    x[:, :, 0, 0] += 64  # All else cancels, but not row by row.
    with emulating("trn1", 1) as plans:
        check_forward(Problem("adaptive_avg_pool2d", x.shape, {"output_size": 1}), x, layout)
    assert "+" in plans[0].strategy


def test_a_16_bit_matmul_may_share_its_table_with_a_pass_of_float32_taps():
    problem = resize((1, 1, 12, 20_011), size=(31, 9001), mode="bilinear", align_corners=True)
    with emulating("trn1", 1) as plans:
        check(problem, "float16", LAST)
    ((first, second),) = plans[0].program.passes
    assert {one.sections[0].taps_dtype for one in (first, second)} == {"float16", "float32"}


@pytest.mark.parametrize("target", [("trn1", 1), ("trn2", 2)], ids=str)
@pytest.mark.parametrize("height", [1, 2])
def test_a_long_axis_beside_one_that_only_picks_rows(height, target):
    shape, size = (1, 1, height + 1, 11_389), (height, 34_167)
    with emulating(*target):
        check(resize(shape, size=size, mode="bilinear", align_corners=True), "uint8")


@pytest.mark.parametrize("layout", DATA_FORMATS)
def test_a_large_photograph_is_loaded_as_bytes_and_widened_on_chip(layout):
    problem = resize((1, 3, 1201, 1801), size=(199, 301), mode="bicubic", antialias=True)
    with emulating("trn1", 1) as plans:
        check(problem, "uint8", layout)
    assert plans[0].strategy == "matmul"
    assert {program.dtype for program in plans[0].program.programs} == {"uint8"}


@pytest.mark.numeric
@pytest.mark.parametrize("layout", DATA_FORMATS)
@pytest.mark.parametrize(
    "problem",
    [
        resize((2, 3, 5003), size=7001, mode="area"),
        resize((2, 5, 97, 131), size=(211, 59)),
        resize((2, 5, 97, 131), size=(211, 59), mode="bicubic"),
        resize((1, 3, 19, 23, 29), size=(31, 17, 41), mode="trilinear"),
    ],
    ids=label,
)
def test_planes_cut_into_many_jobs(problem, layout):
    with with_sbuf(8192) as plans:
        check(problem, np.float32, layout)
    assert all(job_count(plan) > 2 for plan in plans)


@examples(60)
@given(
    resizes() | avg_pools() | adaptive_pools(),
    st.sampled_from(FLOATS),
    st.sampled_from(DATA_FORMATS),
    st.sampled_from(TARGETS),
    st.sampled_from([1024, 2048, 8192]),
)
def test_any_call_in_small_tiles(problem, dtype, layout, target, sbuf_bytes):
    with emulating(*target), with_sbuf(sbuf_bytes):
        check_with_holes(problem, dtype, layout)


def test_tables_are_banded():
    """A dense table for this axis would take 55 GiB."""
    with little_memory(mib=64), runtime.dry_run(Target(TRN1)) as plans:
        nv.interpolate(zeros((1, 1, 100_000)), 146_999, mode="area")
    assert plans[0].table_bytes < 2**22


def test_planning_a_huge_batch_takes_less_memory_than_the_batch():
    items, rules = 500_000, (Cubic(7, 9, 7 / 9, False), Cubic(7, 10, 7 / 10, False))
    request = ResizeRequest(View(items, (7, 7), 1), rules, FLOAT32, backward=False, guarded=True)
    with little_memory(mib=items * 49 * 4 >> 20):
        assert plan_resize(request, Target(TRN1)).outputs[0].size == items * 90
