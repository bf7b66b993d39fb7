"""What `pytest -m numeric` runs on a device by default, and that it covers everything."""

from dataclasses import replace
from functools import cache
from itertools import cycle

import numpy as np
import pytest

from nki_vision import runtime
from nki_vision.bench.real_calls import METHOD_CALLS, RealCall, operator_calls, real_call
from nki_vision.hardware import TRN1, TRN2, Target
from tests.support import coverage
from tests.support.coverage import ADD_A_CALL
from tests.support.data import FLOATS
from tests.support.device_run import on_device
from tests.support.layouts import DATA_FORMATS

TARGETS = [Target(TRN1), Target(TRN2, 2)]


def in_other_dtypes():
    """Each kernel in every float type, and each method in two."""
    kinds = set()
    for index, call in enumerate(METHOD_CALLS):
        others = [dtype.name for dtype in FLOATS if dtype.name != call.dtype]
        kind = tuple(each.operator for each in call.public_calls)
        for dtype in [others[index % 2]] if kind in kinds else others:
            yield replace(call, dtype=dtype)
        kinds.add(kind)


def examples_beside(calls):
    """The operators' examples in any dtype, and in a layout that `calls` leave out, if one is."""
    seen = {(call.forward.operator, call.layout) for call in calls}
    for call, dtype in zip(operator_calls(), cycle(FLOATS)):
        operator = call.forward.operator
        layouts = DATA_FORMATS if operator.image else [call.layout]
        layout = min(layouts, key=lambda layout: (operator, layout) in seen)
        seen.add((operator, layout))
        yield replace(call, dtype=dtype.name, layout=layout)


def seed_calls():
    shapes = (8, 64, 112, 112), (8, 64, 56, 56)
    return [real_call("select_and_scatter", *shapes, form=each) for each in ("float32", "bfloat16")]


IN_TWO_PASSES = real_call("adaptive_avg_pool1d", (3, 1, 100_003), output_size=1)
CALLS = [*METHOD_CALLS, *in_other_dtypes(), IN_TWO_PASSES, *seed_calls()]
CALLS += examples_beside(tuple(CALLS))


@pytest.mark.numeric
@pytest.mark.parametrize("call", [on_device(call, call) for call in CALLS])
def test_against_golden(call):
    assert call.difference() == ""


def test_a_device_makes_at_most_150_launches():
    assert sum(len(call.public_calls) for call in CALLS) <= 150


@cache
def reaches(target):
    return {call: [coverage.reach(plan) for plan in call.plans(target)] for call in METHOD_CALLS}


def test_the_calls_reach_every_public_function_of_the_kernels():
    found = [each for target in TARGETS for call in reaches(target).values() for each in call]
    reached = set().union(*(each.functions for each in found))
    assert coverage.kernel_functions() - reached == set(), ADD_A_CALL


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.chip.name)
def test_every_method_call_spans_several_tiles(target):
    tiles = {
        call.name: min(each.tiles for each in found) for call, found in reaches(target).items()
    }
    assert [name for name, count in tiles.items() if count <= target.cores] == [], "enlarge these"


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.chip.name)
def test_every_kernel_runs_in_each_dtype_and_layout_that_it_takes(target):
    ran, wanted = set(), set()
    for call in CALLS:
        for launch, plan in zip(call.calls(target), call.plans(target)):
            ran |= {(plan.kernel, call.dtype), (plan.kernel, call.layout)}
            layouts = DATA_FORMATS if launch.operator.image else []
            wanted |= {(plan.kernel, each) for each in (*(t.name for t in FLOATS), *layouts)}
    assert wanted - ran == set(), ADD_A_CALL
    assert {call.op for call in CALLS if call.dtype == "uint8"} >= {"max_pool2d", "interpolate"}


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (real_call("max_pool2d", (2, 3, 8, 8), kernel_size=2), 1e-6),
        (real_call("avg_pool2d", (2, 3, 8, 8), form="backward", kernel_size=2), 1e-4),
        (real_call("avg_pool2d", (2, 3, 8, 8), form="bfloat16", kernel_size=2), np.nan),
        (real_call("interpolate", (2, 3, 8, 8), form="uint8", size=3, mode="bilinear"), 3),
    ],
    ids=lambda each: each.name if isinstance(each, RealCall) else "",
)
def test_one_wrong_value_is_a_difference(monkeypatch, call, error):
    launch = runtime.launch

    def spoiled(plan, arrays):
        (result,) = launch(plan, arrays)
        result.reshape(-1)[-1] += error
        return (result,)

    assert call.difference() == ""
    monkeypatch.setattr(runtime, "launch", spoiled)
    assert call.difference().startswith("1 of ")
