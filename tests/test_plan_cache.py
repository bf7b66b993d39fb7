"""The plan cache is bounded by bytes, and a launch's digest tells programs and sources apart."""

import weakref

import numpy as np
import pytest

import nki_vision as nv
from nki_vision import runtime
from nki_vision.hardware import TRN1, Target
from nki_vision.planning import records
from nki_vision.planning.cache import MAX_BYTES, PlanCache, cached_plans
from nki_vision.planning.plan import Plan

MIB = 1 << 20


def plan_of(program=None, table_bytes=0):
    table = np.zeros(table_bytes, np.uint8)
    return Plan("kernel", Target(TRN1), (), (), (table, None), program, "", 0.0)


@pytest.fixture
def cache():
    return PlanCache(10 * MIB)


@pytest.fixture
def planner(cache):
    return cache(lambda name, mib: plan_of(table_bytes=mib * MIB))


def test_the_plan_used_longest_ago_goes_and_is_freed(cache, planner):
    old, recent = planner("old", 4), weakref.ref(planner("recent", 4))
    assert planner("old", 4) is old
    planner("new", 4)
    assert (len(cache), recent()) == (2, None)
    assert planner("old", 4) is old


def test_a_plan_over_the_bound_stays_until_the_next(cache, planner):
    assert planner("huge", 11) is planner("huge", 11)
    planner("small", 1)
    assert (len(cache), cache.nbytes // MIB) == (1, 1)


def test_tables_on_a_device_count(cache, planner):
    first, second = planner("first", 3), planner("second", 3)
    cache.charge(second, 5 * MIB)
    cache.charge(first, 5 * MIB)  # It has left, and is no longer the cache's to count.
    assert (len(cache), cache.nbytes // MIB) == (1, 8)


def test_a_long_program_counts(cache):
    cache(plan_of)(tuple(range(1000, 101_000)))
    assert cache.nbytes > 2 * 100_000 * (8 + 28)


def test_equal_parts_of_a_program_are_held_once_and_look_alikes_stay_apart():
    parts = [[1], [1.0], [True], [0.0], [-0.0], ["1"], [np.int64(1)]]
    program = plan_of(parts).program
    assert repr(program) == "((1,), (1.0,), (True,), (0.0,), (-0.0,), ('1',), (1,))"
    assert program[0] is program[-1]


def test_1500_ordinary_plans_fit():
    cached_plans.clear()
    with runtime.dry_run(Target(TRN1)):
        for side in (100, 152, 200):
            x = np.zeros((2, 64, side, side + 34), np.float32)
            nv.max_pool2d_backward(nv.max_pool2d(x, 3, 2, 1), x, 3, 2, 1)
            for mode in ("nearest", "bilinear"):
                y = nv.interpolate(x, scale_factor=2, mode=mode)
                nv.interpolate_backward(y, x.shape, scale_factor=2, mode=mode)
    assert len(cached_plans) == 18
    assert cached_plans.nbytes / len(cached_plans) < MAX_BYTES / 1500


def test_a_launch_prints_as_a_digest_of_its_program_and_of_the_kernels_source(monkeypatch):
    first, same, other = (repr(plan_of(each).launch) for each in ((1, 2), [np.int64(1), 2], (1, 3)))
    assert first == same != other
    monkeypatch.setattr(records, "_source_digest", lambda: b"another release")
    assert repr(plan_of((1, 2)).launch) != first


def test_the_source_digest_reads_the_kernels_in_every_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "__file__", str(tmp_path / "planning" / "records.py"))
    (tmp_path / "family" / "kernels").mkdir(parents=True)
    digests = set()
    for source in ("old", "new"):
        (tmp_path / "family" / "kernels" / "kernel.py").write_text(source)
        digests.add(records._source_digest.__wrapped__())
    assert len(digests) == 2
