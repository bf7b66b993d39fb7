"""The report says what ran and where, and what it takes to compile."""

import inspect
import pickle
import warnings

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from torch import nn

import nki_vision.torch as nvt
from nki_vision import runtime
from tests.torch.helpers import IMAGE, Lambda, Net, noise, with_gradient

X = noise(IMAGE)


def resizes(x):
    for size, mode in ((4, "nearest"), (4, "bilinear"), (6, "bilinear"), (6, "bilinear")):
        F.interpolate(x, size, mode=mode)
    F.interpolate(x, 6, mode="bilinear")
    return F.pixel_shuffle(x, 1)


@pytest.mark.parametrize("compiled", [False, True])
def test_calls_that_differ_in_mode_result_or_line_have_their_own_rows(compiled):
    model, first = nvt.accelerate(Lambda(resizes)), inspect.getsourcelines(resizes)[1]
    (torch.compile(model, backend="eager", fullgraph=True) if compiled else model)(X)
    torch.compiler.reset()
    rows = nvt.report(model)
    assert [(row.mode, row.result_shape, row.caller, row.calls) for row in rows] == [
        ("nearest", (2, 3, 4, 4), f"test_report.py:{first + 2}", 1),
        ("bilinear", (2, 3, 4, 4), f"test_report.py:{first + 2}", 1),
        ("bilinear", (2, 3, 6, 6), f"test_report.py:{first + 2}", 2),
        ("bilinear", (2, 3, 6, 6), f"test_report.py:{first + 3}", 1),
        (None, IMAGE, f"test_report.py:{first + 4}", 1),
    ]
    assert rows[0] == ("", "interpolate", IMAGE, torch.float32, 1, "nki_vision", None)
    assert str(rows).splitlines()[1].split()[2:5] == ["nearest", "2x3x9x11", "2x3x4x4"]
    assert rows.launches == 3


def test_the_launches_are_those_that_ran():
    model = nvt.accelerate(Net())
    with runtime.recording() as plans, nvt.accelerated() as calls:
        for x in (X, X, X[:1]):
            with_gradient(model, x)
    instructions = sum(runtime.price(plan).instructions for plan in set(plans))
    want = runtime.compile_seconds(instructions, 8)
    for rows in (nvt.report(model), nvt.report(calls), pickle.loads(pickle.dumps(calls))):
        assert (rows.launches, rows.compile_s) == (len(set(plans)), want)
        assert str(rows).endswith(f"distinct launches: 8, likely compile time: {want:.0f} s")
    nvt.report(model, reset=True)
    assert nvt.report(model).launches == 0


def test_growing_shapes_warn_once_with_the_way_out():
    model = nvt.accelerate(nn.Sequential(nn.MaxPool1d(2), nn.MaxPool1d(2)))
    with warnings.catch_warnings(record=True) as caught, nvt.accelerated():
        warnings.simplefilter("always")
        for length in [*range(4, 20)] * 3:
            model(torch.empty(1, 1, length, device="meta"))
        assert not caught
        for length in range(20, 60):
            model(torch.empty(1, 1, length, device="meta"))
    (warning,) = caught
    assert warning.filename == __file__ and 'skip="max_pool1d"' in str(warning.message)


def test_an_empty_report_says_why_it_may_be():
    with nvt.accelerated() as calls:
        pass
    for rows in (calls, nvt.report(nvt.accelerate(Net()))):
        assert rows == () and "training_step" in str(rows) and "accelerated()" in str(rows)
