"""A module that is recognised by name runs as one operator, under every kind of control."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from torch import nn

import nki_vision.torch as nvt
from nki_vision.torch.routing.fusions import FUSED_MODULES, Fusion
from nki_vision.torch.routing.routes import ROUTES
from tests.torch.helpers import IMAGE, assert_close, launches, left, noise, ran

X = noise(IMAGE)
FUSED, UNFUSED = {("0", "avg_pool2d"): 1}, {("0", "adaptive_avg_pool2d"): 1}


class ThirdOfTheHeight(nn.Module):
    def forward(self, image, width):
        return F.adaptive_avg_pool2d(image, (3, width))


OWN_FORWARD = ThirdOfTheHeight.forward


class Model(nn.Sequential):
    def __init__(self, kind=ThirdOfTheHeight):
        super().__init__(kind())

    def forward(self, x):
        return self[0](x, width=11)


@pytest.fixture(autouse=True)
def fusion(monkeypatch):
    def request(self, image, width):
        return ROUTES["F.avg_pool2d"](image, (3, 1))

    monkeypatch.setitem(FUSED_MODULES, "ThirdOfTheHeight", Fusion(request, lambda original: True))


@pytest.mark.parametrize("duplicate", [lambda model: model, copy.deepcopy])
def test_accelerate_and_restore(duplicate):
    model = duplicate(nvt.accelerate(Model()))
    assert_close(model(X), Model()(X))
    assert ran(model) == FUSED and launches(nvt.restore(model), X) == 0


def test_under_compile():
    model = nvt.accelerate(Model())
    assert_close(torch.compile(model, backend="eager", fullgraph=True)(X), Model()(X))
    with nvt.accelerated() as calls:
        torch.compile(Model(), backend="eager", fullgraph=True)(X)
    torch.compiler.reset()
    assert ran(model) == FUSED and [row.operator for row in calls] == ["avg_pool2d"]


def test_a_skipped_operator_leaves_the_calls_inside_to_be_routed():
    model = nvt.accelerate(Model(), skip="avg_pool2d")
    assert_close(model(X), Model()(X))
    assert ran(model) == UNFUSED and left(model) == {"avg_pool2d": "named in skip"}
    assert launches(nvt.accelerate(model, skip="0"), X) == 0


def test_a_block_fuses_in_its_own_thread_until_it_ends():
    accelerated = nvt.accelerate(Model(), skip="avg_pool2d")
    with nvt.accelerated() as calls, ThreadPoolExecutor(1) as thread:
        with nvt.accelerated():
            assert thread.submit(launches, Model(), X).result() == 0
        assert launches(Model(), X) == 1 and ran(calls) == {("", "avg_pool2d"): 1}
        accelerated(X)
    assert [row.calls for row in nvt.report(accelerated)] == [1, 1]
    assert ThirdOfTheHeight.forward is OWN_FORWARD


def test_another_module_of_the_same_name_keeps_its_own_forward():
    def forward(self, image, width, gain=2):
        return gain * F.adaptive_avg_pool2d(image, (3, width))

    model = Model(type("ThirdOfTheHeight", (nn.Module,), {"forward": forward}))
    want = model(X)
    with nvt.accelerated():
        assert_close(model(X), want)
    assert_close(nvt.accelerate(model)(X), want)
    assert ran(model) == UNFUSED


def test_a_forward_set_on_the_instance_is_not_replaced():
    model = Model()
    model[0].forward = lambda image, width: -image
    assert torch.equal(nvt.accelerate(model)(X), -X)


@pytest.mark.parametrize("prepare", [lambda model: model, nvt.accelerate])
def test_profile_layers_prices_the_operator_and_not_the_calls_inside(prepare):
    (row,) = nvt.profile_layers(prepare(Model()), X)
    assert (row.layer, row.operator) == ("0", "avg_pool2d")


def test_a_forward_that_is_replaced_inside_a_block_stays_replaced(monkeypatch):
    monkeypatch.setattr(ThirdOfTheHeight, "forward", OWN_FORWARD)
    with nvt.accelerated():
        ThirdOfTheHeight.forward = lambda self, image, width: -image
    assert torch.equal(Model()(X), -X)
