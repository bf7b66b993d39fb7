"""Both passes of an activation checkpoint run in the same place, and the report says where."""

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

import nki_vision.torch as nvt
from tests.torch.helpers import IMAGE, Lambda, Net, assert_close, launches, left, noise, ran

X = noise(IMAGE)
both_kinds = pytest.mark.parametrize("reentrant", [False, True])


def pool(x):
    return F.max_pool2d(x, 2).tanh()


def gradient(function):
    x = X.clone().requires_grad_()
    y = function(x)
    y.backward(noise(y.shape, seed=1))
    return x.grad


def checkpointing(function, reentrant):
    model = Lambda(lambda x: checkpoint(function, x, use_reentrant=reentrant))
    model.inner = function
    return model


@both_kinds
def test_a_module_is_recomputed_on_the_kernels(reentrant):
    model = nvt.accelerate(checkpointing(nn.Sequential(Net(), nn.Tanh()), reentrant))
    assert_close(gradient(model), gradient(nn.Sequential(Net(), nn.Tanh())))
    assert list(ran(model).values()) == [2, 2] and left(model) == {}


@both_kinds
def test_the_segments_of_a_sequential_model(reentrant):
    layers = nn.Sequential(nn.MaxPool2d(2), nn.Tanh(), nn.Upsample(7), nn.Tanh())
    want = gradient(layers)
    nvt.accelerate(layers)
    assert_close(
        gradient(lambda x: checkpoint_sequential(layers, 2, x, use_reentrant=reentrant)), want
    )
    assert ran(layers) == {("0", "max_pool2d"): 2, ("2", "interpolate"): 1}


def with_a_frozen_part(x):
    with torch.no_grad():
        gate = F.avg_pool2d(x, 2)
    return pool(x) * gate


@both_kinds
@pytest.mark.parametrize("function", [pool, with_a_frozen_part])
def test_a_function_is_left_to_pytorch_in_both_passes(function, reentrant):
    model = nvt.accelerate(checkpointing(function, reentrant))
    assert launches(gradient, model) == 0 and ran(model) == {}
    assert_close(gradient(model), gradient(function))
    assert "checkpoint a module" in left(model)["max_pool2d"]


@both_kinds
def test_a_function_runs_on_the_kernels_in_inference(reentrant):
    model = nvt.accelerate(checkpointing(pool, reentrant))
    with torch.no_grad():
        assert launches(model, X.clone().requires_grad_()) == 1


@both_kinds
def test_a_block_around_a_checkpoint_leaves_it_to_pytorch(reentrant):
    with nvt.accelerated() as calls:
        got = gradient(checkpointing(Lambda(pool), reentrant))
    assert_close(got, gradient(pool))
    assert [(row.calls, row.ran_on) for row in calls] == [(1, "pytorch")]


@both_kinds
def test_a_block_inside_the_function_runs_both_passes_on_the_kernels(reentrant):
    reports = []

    def routed(x):
        with nvt.accelerated() as calls:
            reports.append(calls)
            return pool(x)

    model = nvt.accelerate(checkpointing(routed, reentrant))
    assert_close(gradient(model), gradient(pool))
    assert [ran(calls) for calls in reports] == [{("", "max_pool2d"): 1}] * 2


def test_a_forward_that_only_sounds_like_a_checkpoint():
    class CheckpointedNet(nn.Module):
        def forward(self, x):
            return pool(x)

    with nvt.accelerated():
        assert launches(CheckpointedNet(), X.clone().requires_grad_()) == 1
