"""Tensors on a Neuron device: a real one, or the fakes that `test_fake_stacks.py` sets up."""

import sys

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from torch import nn

import nki_vision.torch as nvt
from nki_vision import runtime
from nki_vision.runtime import host
from tests.torch.helpers import IMAGE, ONE_OF_EACH, assert_close, left, noise, ran, with_gradient

pytestmark = pytest.mark.skipif(not host.devices(), reason="needs a Neuron device")


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(noise((3, 1, 1)))
        self.pool = nn.MaxPool2d(3, 2, 1)

    def forward(self, x):
        return F.interpolate(self.pool(x * self.gain).relu_(), size=(7, 13), mode="bicubic")


@pytest.fixture(scope="module")
def device():
    if hasattr(pytest.importorskip("torch_neuronx"), "nki_op"):
        return torch.device("neuron")
    return pytest.importorskip("torch_xla").device()


@pytest.fixture
def transfers():
    fake = sys.modules.get("tests.torch.fake_stack") or pytest.skip("only a fake counts transfers")
    return fake.transfers


@pytest.mark.parametrize("case", ONE_OF_EACH, ids=str)
def test_result_and_gradient(case, device):
    x = noise(case.shape)
    with runtime.recording() as numpy_launches:
        got = with_gradient(case.ours, x.to(device))
    assert_close(got, with_gradient(case.stock, x))
    assert {each.device.type for each in got} == {device.type} and numpy_launches == []


@pytest.mark.parametrize("case", ONE_OF_EACH[:2], ids=str)
def test_bfloat16_channels_last(case, device):
    x = noise(case.shape, torch.bfloat16)
    got = with_gradient(
        case.ours, x.permute(0, 2, 3, 1).contiguous().to(device).permute(0, 3, 1, 2)
    )
    want = with_gradient(case.stock, x.float(), upstream_dtype=torch.bfloat16)
    assert_close(got, [each.bfloat16() for each in want])


def test_indices_and_select_and_scatter(device):
    x = noise(IMAGE)
    values, indices = nvt.max_pool2d(x.to(device), 3, 2, 1, return_indices=True)
    want = F.max_pool2d(x, 3, 2, 1, return_indices=True)
    torch.testing.assert_close((values.cpu(), indices.cpu()), want, rtol=0, atol=0)
    (routed,) = torch.autograd.grad(F.max_pool2d(x.requires_grad_(), 3, 2, 1), x, want[0])
    assert_close(nvt.select_and_scatter(x.detach().to(device), values), routed)


def attend(value, locations, weights):
    return nvt.ms_deform_attn(value, [(3, 4), (2, 2)], locations, weights)


WARP = [IMAGE, (2, 4, 5, 2)]
ATTENTION = [(1, 16, 2, 4), (1, 5, 2, 2, 3, 2), (1, 5, 2, 2, 3)]


@pytest.mark.parametrize(
    ("function", "shapes", "needs"),
    [
        (nvt.grid_sample, WARP, (True, False)),  # whose kernel is not given the input
        (nvt.grid_sample, WARP, (True, True)),
        (attend, ATTENTION, (True, True, True)),
    ],
)
def test_several_tensors_and_gradients(function, shapes, needs, device):
    def results(device):
        tensors = [noise(shape, seed=seed).tanh().to(device) for seed, shape in enumerate(shapes)]
        wanted = [tensor.requires_grad_() for tensor, need in zip(tensors, needs) if need]
        y = function(*tensors)
        return y.detach(), *torch.autograd.grad(y, wanted, noise(y.shape).to(device))

    assert_close(results(device), results("cpu"))


def test_an_accelerated_model_trains(device):
    stock, model, x = Model(), nvt.accelerate(Model()).to(device), noise(IMAGE)
    stock(x).sum().backward()
    model(x.to(device)).sum().backward()
    assert_close(model.gain.grad, stock.gain.grad)
    assert len(ran(model)) == 2 and left(model) == {}


def test_tables_are_uploaded_once_and_nothing_is_downloaded(device, transfers):
    model, x = nvt.accelerate(Model()).to(device), noise((1, 3, 37, 23)).to(device)
    transfers.clear()
    model(x).sum().backward()
    assert set(transfers) == {"upload"}
    transfers.clear()
    model(x).sum().backward()
    assert transfers == []


def test_the_native_compiler_sees_the_kernels(device):
    if device.type != "neuron":
        pytest.skip("torch.compile needs native TorchNeuron")
    model, x = nvt.accelerate(Model()).to(device), noise((1, 3, 21, 10))
    want = with_gradient(Model(), x)
    compiled = torch.compile(model, backend="neuron", fullgraph=True, dynamic=False)
    assert_close(with_gradient(compiled, x.to(device)), want)
    # Eager mode must not pick up the tables of the trace.
    assert_close(with_gradient(model, x.to(device)), want)
    assert left(model) == {}


def test_xla_trace(device):
    if device.type != "xla":
        pytest.skip("torch_neuronx.trace needs the XLA stack")
    model, x = nvt.accelerate(Model()).eval(), noise(IMAGE)
    traced = sys.modules["torch_neuronx"].trace(model, x)
    assert_close(traced(x), Model()(x))
    assert len(ran(model)) == 2
