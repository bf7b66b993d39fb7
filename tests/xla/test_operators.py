"""The operators on XLA tensors."""

import pytest
import torch
import torch.nn.functional as F

import nki_vision.torch as nvt
from tests.torch import test_device
from tests.torch.helpers import (
    CASES,
    IMAGE,
    ONE_OF_EACH,
    Lambda,
    Net,
    assert_close,
    left,
    noise,
    ran,
    with_gradient,
)
from tests.torch.sampling import SAMPLERS, derivatives
from tests.xla.stand_in import XLA, activity

# What a real device is asked to pass.
test_bfloat16_channels_last = test_device.test_bfloat16_channels_last
test_indices_and_select_and_scatter = test_device.test_indices_and_select_and_scatter
test_several_tensors_and_gradients = test_device.test_several_tensors_and_gradients
test_an_accelerated_model_trains = test_device.test_an_accelerated_model_trains


@pytest.fixture
def device():
    return XLA


@pytest.mark.parametrize("case", CASES, ids=str)
def test_result_and_gradient(case, nki):
    x = noise(case.shape)
    activity()
    assert_close(with_gradient(case.ours, x.to(XLA)), with_gradient(case.stock, x))
    assert nki.calls == 2 and activity()["stock"] == []


@pytest.mark.parametrize("operator", SAMPLERS)
def test_sampling_and_its_gradients(operator, nki):
    ours, stock, arguments = SAMPLERS[operator]
    got = derivatives(ours, [each.to(XLA) for each in arguments])
    assert_close(got, derivatives(stock, arguments))
    assert nki.calls == 2


def test_uint8_and_float16():
    image = (noise(IMAGE) * 40 + 128).clamp(0, 255)
    for x in (image.byte(), image.half()):
        got = nvt.interpolate(x.to(XLA), (5, 17), mode="bilinear")
        torch.testing.assert_close(got.cpu(), nvt.interpolate(x, (5, 17), mode="bilinear"))


@pytest.mark.parametrize("case", ONE_OF_EACH, ids=str)
def test_a_gradient_penalty_through_an_in_place_activation(case):
    def penalty_gradient(function, x):
        y = function(x.requires_grad_()).relu_()
        (slope,) = torch.autograd.grad((y * y).sum(), x, create_graph=True)
        return torch.autograd.grad((slope * slope).sum(), x)

    x = noise(IMAGE)
    assert_close(penalty_gradient(case.ours, x.to(XLA)), penalty_gradient(case.stock, x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_autocast_gives_pytorchs_dtypes(dtype):
    # PyTorch has no antialiasing in bfloat16 to compare with.
    for case in (case for case in CASES if not case.options.get("antialias")):
        x = noise(case.shape, dtype).to(XLA)
        with torch.autocast("xla", torch.bfloat16):
            assert case.ours(x).dtype == case.stock(x).dtype, case


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_autocast_gives_pytorchs_dtype_for_grid_sample(dtype):
    x, grid = noise(IMAGE, dtype).to(XLA), noise((2, 4, 5, 2), dtype).to(XLA)
    with torch.autocast("xla", torch.bfloat16):
        assert nvt.grid_sample(x, grid).dtype == F.grid_sample(x, grid, align_corners=False).dtype


def test_tables_first_used_in_inference_mode_serve_training():
    model, x = nvt.accelerate(Net()).to(XLA), noise((1, 3, 19, 7))
    with torch.inference_mode():
        nvt.interpolate(noise((1, 4, 10, 4)).to(XLA), scale_factor=2.0, mode="bilinear")
    assert_close(with_gradient(model, x.to(XLA)), with_gradient(Net(), x))


@pytest.mark.parametrize("named", [None, "trn1n"])
def test_a_launch_names_the_chip(named, nki, monkeypatch):
    """Untold, nki runs `neuron-ls` at every call. It does not know the name "trn1n"."""
    if named:
        monkeypatch.setenv("NEURON_PLATFORM_TARGET_OVERRIDE", named)
    nvt.max_pool2d(noise(IMAGE).to(XLA), 2)
    assert nki.sdk.events("neuron-ls") == []
    assert [event["chip"] for event in nki.sdk.events("compile")] == ["trn1"]


def test_channels_last_has_no_effect_on_xla(nki):
    """As the manual says: such a tensor takes the channels-first kernel, after a transpose."""
    x = noise(IMAGE)
    nhwc = x.permute(0, 2, 3, 1).contiguous().to(XLA)
    for each in (x.to(XLA), x.to(XLA, memory_format=torch.channels_last), nhwc.permute(0, 3, 1, 2)):
        y = nvt.max_pool2d(each, 3, 2, 1)
        assert y.is_contiguous() and torch.equal(y.cpu(), F.max_pool2d(x, 3, 2, 1))
    assert len(nki.sdk.events("compile")) == 1


@pytest.mark.parametrize("variable", ["XLA_USE_BF16", "XLA_DOWNCAST_BF16"])
def test_no_kernel_runs_while_xla_downcasts(variable, nki, monkeypatch):
    x, model = noise(IMAGE).to(XLA), nvt.accelerate(Lambda(lambda x: F.avg_pool2d(x, 2)))
    monkeypatch.setenv(variable, "1")
    with pytest.raises(NotImplementedError, match=f"{variable}.*unset"):
        nvt.avg_pool2d(x, 2)
    with pytest.raises(NotImplementedError, match=variable):
        torch.ops.nki_vision.adaptive_avg_pool(x, 2, [2, 2])
    model(x)
    assert variable in left(model)["avg_pool2d"] and nki.calls == 0
    nvt.avg_pool2d(noise(IMAGE), 2)  # The CPU has no such setting.
    monkeypatch.setenv(variable, "0")
    model(x)
    assert ran(model) == {("", "avg_pool2d"): 1}
