"""The per-layer table of modelled latency."""

import copy

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch import nn

import nki_vision as nv
import nki_vision.torch as nvt
from nki_vision import runtime
from tests.torch.helpers import IMAGE, Net, noise

X = noise(IMAGE)


@pytest.mark.parametrize("target", ["trn1", "trn2"])
def test_each_row_is_the_price_of_that_call(target):
    with runtime.recording() as plans:
        rows = nvt.profile_layers(Net(), X, target=target, backward=True)
    full, half, resized = (np.zeros((2, 4, *s), np.float32) for s in ((9, 11), (5, 6), (10, 12)))
    calls = [
        ("stem.1", nv.max_pool2d, full, 3, 2, 1),
        ("stem.1", nv.max_pool2d_backward, half, full, 3, 2, 1),
        ("", nv.interpolate, half, None, 2.0, "bilinear"),
        ("", nv.interpolate_backward, resized, half.shape, None, 2.0, "bilinear"),
    ]
    for row, (layer, function, *args) in zip(rows, calls, strict=True):
        want = nv.profile(function, *args, target=target)
        assert (row.layer, row.operator) == (layer, function.__name__)
        assert (row.latency_us, row.floor_us) == (want.latency_us, want.floor_us)
    assert f"{rows[0].latency_us / rows[0].floor_us:.2f}" in str(rows).splitlines()[1]
    assert plans == []


def test_layout_and_autocast_reach_the_price():
    with torch.autocast("cpu"):
        pool, _ = nvt.profile_layers(Net(), X.to(memory_format=torch.channels_last))
    x = np.zeros((2, 9, 11, 4), "bfloat16")
    want = nv.profile(nv.max_pool2d, x, 3, 2, 1, data_format="channels_last")
    assert (pool.dtype, pool.latency_us) == (torch.bfloat16, want.latency_us)


def test_an_accelerated_model_is_left_as_it_was():
    model = nvt.accelerate(nn.Sequential(Net(), nn.BatchNorm2d(4), nn.Dropout(), nvt.AvgPool2d(2)))
    state, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    rows = nvt.profile_layers(model, X)
    assert [row.layer for row in rows] == ["0.stem.1", "0", "3"]
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random) and nvt.report(model) == ()
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


def test_an_unknown_target():
    with pytest.raises(ValueError, match=r"trn9.*trn1"):
        nvt.profile_layers(nn.Identity(), X, target="trn9")
