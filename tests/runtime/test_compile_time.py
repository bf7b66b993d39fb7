"""The warning before a long compile."""

import warnings
from dataclasses import replace

import pytest

from nki_vision import cost, runtime
from nki_vision.bench.cases import Case
from nki_vision.hardware import CHIPS
from nki_vision.runtime import device, host
from nki_vision.testing import benchmark
from tests.runtime.calls import IMAGE, pool


@pytest.fixture
def plan():
    """One that no launch has seen."""
    with runtime.dry_run(runtime.current_target()) as plans:
        pool()
    return replace(plans[0])


def warnings_of(*calls):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for call in calls:
            call()
    return [str(entry.message) for entry in caught if "to compile" in str(entry.message)]


@pytest.mark.parametrize("wrap", [lambda call: call, benchmark], ids=["call", "benchmark"])
def test_a_long_compile_is_announced_once(fake_sdk, monkeypatch, plan, wrap):
    fake_sdk()
    instructions = runtime.price(plan).instructions
    monkeypatch.setattr(device, "LONG_INSTRUCTIONS", instructions - 1)
    call = wrap(lambda: runtime.launch(plan, [IMAGE]))
    (warning,) = warnings_of(call, call)
    assert f"has {instructions} instructions" in warning
    assert "2 s to compile" in warning and "split the batch" in warning


@pytest.mark.parametrize(("backend", "spare"), [("device", 0), ("emulator", -1), ("simulator", -1)])
def test_only_a_long_compile_for_a_device_is(fake_sdk, monkeypatch, plan, backend, spare):
    fake_sdk()
    monkeypatch.setenv(host.BACKEND, backend)
    monkeypatch.setattr(device, "LONG_INSTRUCTIONS", runtime.price(plan).instructions + spare)
    assert warnings_of(lambda: runtime.launch(plan, [IMAGE])) == []


def test_the_gradient_of_a_1080p_warp_is_announced(fake_sdk):
    fake_sdk()
    warp = Case("grid_sample", [(1, 3, 1080, 1920), (1, 1080, 1920, 2)], direction="backward")
    (plan,) = warp.plans(runtime.current_target())
    match = r"has \d{3},\d{3} instructions, and is likely to take \d\d s"
    with pytest.warns(UserWarning, match=match), runtime.launching(plan):
        pass


def test_a_brief_launch_is_not_even_counted(fake_sdk, monkeypatch, plan):
    fake_sdk()
    monkeypatch.setattr(device, "price", lambda plan: pytest.fail("it was counted"))
    assert warnings_of(lambda: runtime.launch(plan, [IMAGE])) == []


@pytest.mark.parametrize("chip", ["trn1", "trn2", "trn3"])
def test_no_launch_is_denser_than_that_shortcut_assumes(chip):
    engines = ("tensor", "vector", "scalar", "gpsimd")
    shortest_ns = [cost.compute_ns(CHIPS[chip], engine, 0) for engine in engines]
    per_us = sum(1000 / ns for ns in (*shortest_ns, cost.DMA_STATIC_ISSUE_NS))
    assert per_us <= device.MOST_INSTRUCTIONS_PER_US
