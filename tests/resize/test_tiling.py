"""Each way to run a resize, and tiles forced small so that halos and short last tiles run."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nki_vision as nv
from nki_vision import runtime
from nki_vision.hardware import FLOAT32, TRN1, Target
from nki_vision.plan.common.plan import View
from nki_vision.plan.resize.modes import Cubic
from nki_vision.plan.resize.planner import Request, plan_resize
from tests.resize.checks import check, check_kept_within_the_item, resize
from tests.support.data import FLOATS, zeros
from tests.support.layouts import DATA_FORMATS, FIRST, LAST
from tests.support.memory import little_memory
from tests.support.strategies import Problem, adaptive_pools, avg_pools, examples, label, resizes
from tests.support.targets import TARGETS, emulating, with_sbuf

STRATEGIES = [
    (resize((130, 1, 16, 16), scale_factor=2, mode="bilinear"), FIRST, "strided"),
    (resize((3, 3, 150, 170), size=(233, 97), mode="bicubic"), FIRST, "matmul"),
    (resize((3, 3, 150, 170), size=(233, 97), mode="bicubic"), LAST, "matmul"),
    (resize((3, 256, 9, 11), size=(16, 17), mode="bicubic"), LAST, "rows"),
    (resize((3, 240, 21, 20), size=(26, 20), mode="bicubic", antialias=True), LAST, "rows"),
    (resize((3, 1, 20_011), size=13_001, mode="linear"), FIRST, "gather"),
    (resize((37, 7, 1201), size=1709, mode="linear"), FIRST, "folded"),
    (Problem("adaptive_avg_pool1d", (3, 1, 100_000), {"output_size": 1}), FIRST, "strided+strided"),
]


def job_count(plan):
    return sum(len(jobs) for core in plan.program[2] for *_, parts in core for *_, jobs in parts)


@pytest.mark.parametrize(("problem", "layout", "strategy"), STRATEGIES, ids=label)
class TestEachStrategy:
    def test_is_chosen_and_keeps_items_apart(self, problem, layout, strategy):
        with emulating("trn1", 1) as plans:
            check_kept_within_the_item(problem, np.float32, layout, np.inf)
        assert plans[0].strategy == strategy

    @pytest.mark.numeric
    @pytest.mark.parametrize("dtype", FLOATS, ids=str)
    def test_in_each_dtype(self, problem, layout, strategy, dtype):
        check(problem, dtype, layout)

    def test_on_two_cores(self, problem, layout, strategy):
        with emulating("trn2", 2):
            check(problem, np.float32, layout)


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


@pytest.mark.parametrize("layout", DATA_FORMATS)
def test_a_large_photograph_is_loaded_as_bytes_and_widened_on_chip(layout):
    problem = resize((1, 3, 1201, 1801), size=(199, 301), mode="bicubic", antialias=True)
    with emulating("trn1", 1) as plans:
        check(problem, "uint8", layout)
    programs = plans[0].program[1]
    assert {(method, dtype) for method, _, dtype, *_ in programs} == {("matmul", "uint8")}


@pytest.mark.numeric
@pytest.mark.parametrize("layout", DATA_FORMATS)
@pytest.mark.parametrize(
    "problem",
    [
        resize((2, 3, 5003), size=7001, mode="linear"),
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
        check(problem, dtype, layout)


def test_a_plan_is_made_once_and_the_cache_is_bounded():
    x, most = zeros((1, 1, 4)), plan_resize.cache_info().maxsize
    with runtime.dry_run(Target(TRN1)) as plans:
        for size in (5, 5, *range(6, 6 + most), 5):
            nv.interpolate(x, size)
    assert plans[0] is plans[1] and plans[0] is not plans[-1]


def test_tables_are_banded():
    """A dense table for this axis would take 55 GiB."""
    with little_memory(mib=64), runtime.dry_run(Target(TRN1)) as plans:
        nv.interpolate(zeros((1, 1, 100_000)), 146_999, mode="linear")
    assert sum(table.nbytes for table in plans[0].tables) < 2**22


def test_planning_a_huge_batch_takes_less_memory_than_the_batch():
    items, rules = 500_000, (Cubic(7, 9, 7 / 9, False), Cubic(7, 10, 7 / 10, False))
    request = Request(View(items, (7, 7), 1), items, rules, FLOAT32, backward=False)
    with little_memory(mib=items * 49 * 4 >> 20):
        assert plan_resize(request, Target(TRN1)).outputs[0].size == items * 90
