"""`assume_finite` reaches every launch that it is given for, and no other."""

import copy
import inspect
import io
from pathlib import Path

import pytest

pytest.importorskip("torch")

import torch
from torch import nn

import nki_vision.torch as nvt
from nki_vision.specification.call import Call
from tests.torch.helpers import DUPLICATES, IMAGE, Net, assert_close, noise, with_gradient

X = noise(IMAGE)
NO_KEYWORD = {"profile_layers", "report", "restore"}
MODULES = [name for name in nvt.__all__ if hasattr(nn, name)]


@pytest.fixture
def assumed(monkeypatch):
    """What each launch was told."""
    told, launch = [], Call.launch

    def noting(call, *args):
        told.append(call.given.assume_finite)
        return launch(call, *args)

    monkeypatch.setattr(Call, "launch", noting)
    yield told
    torch.compiler.reset()


@pytest.mark.parametrize("name", sorted(set(nvt.__all__) - NO_KEYWORD))
def test_it_is_a_keyword_that_is_off_by_default(name):
    keyword = inspect.signature(getattr(nvt, name)).parameters["assume_finite"]
    assert keyword.kind is keyword.KEYWORD_ONLY and keyword.default is False


@pytest.mark.parametrize("name", MODULES)
def test_every_stock_module_passes_it_on(name, assumed):
    rank = int(name[-2]) if name[-2].isdigit() else 2
    args = (2, 2) if name.startswith("LP") else (2,)
    module = getattr(nvt, name)(*args, assume_finite=True)
    with_gradient(module, noise((1, 2, *[5] * rank)).abs())
    assert set(assumed) == {True} and "assume_finite=True" in repr(module)


def exported(model):
    file = io.BytesIO()
    torch.export.save(torch.export.export(model, (X,)), file)
    return torch.export.load(io.BytesIO(file.getvalue())).module()


def compiled(model):
    return torch.compile(model, backend="aot_eager", fullgraph=True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "convert", [*DUPLICATES[:2], compiled, exported, lambda model: torch.jit.trace(model, X)]
)
def test_a_model_keeps_its_setting_in_both_directions(convert, assumed):
    model = Net()
    for finite in (True, False):
        function = convert(nvt.accelerate(model, assume_finite=finite))
        assumed.clear()
        assert_close(with_gradient(function, X), with_gradient(Net(), X))
        assert assumed == [finite] * 4


def test_a_block_decides_for_neither_a_model_nor_our_functions(assumed):
    with nvt.accelerated(assume_finite=True):
        nn.MaxPool2d(2)(X)
        nvt.accelerate(nn.MaxPool2d(2))(X)
        nvt.max_pool2d(X, 2)
    assert assumed == [True, False, False]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, **keyword: nvt.max_pool2d(x, 2, **keyword),
        lambda x, **keyword: nvt.interpolate(x, 5, mode="bilinear", **keyword),
        lambda x, **keyword: nvt.grid_sample(x, x[:, :, :2, :2], align_corners=True, **keyword),
    ],
)
def test_second_derivatives(function, assumed):
    x = X.clone().requires_grad_()
    (grad,) = torch.autograd.grad(
        function(x, assume_finite=True).square().sum(), x, None, True, True
    )
    grad.square().sum().backward()
    assert len(assumed) > 2 and all(assumed)


def test_profile_layers_prices_the_models_setting(monkeypatch):
    told, plans = [], Call.plans
    monkeypatch.setattr(
        Call,
        "plans",
        lambda call, *args: told.append(call.given.assume_finite) or plans(call, *args),
    )
    nvt.profile_layers(copy.deepcopy(nvt.accelerate(Net(), assume_finite=True)), X, backward=True)
    assert told and all(told)


@pytest.mark.skipif(torch.__version__ < "2.13", reason="the program was exported by PyTorch 2.13")
def test_what_a_release_stored_is_exact(assumed):
    release, x = Path(__file__).parents[1] / "released" / "3c689ce", noise((2, 3, 8, 8))
    with_gradient(torch.load(release / "accelerated.pt", weights_only=False), x)
    with_gradient(torch.export.load(release / "exported.pt2").module(), x)
    assert set(assumed) == {False}


@pytest.mark.parametrize(
    "call",
    [
        lambda: nvt.max_pool2d(X, 2, assume_finite="no"),
        lambda: nvt.MaxPool2d(2, assume_finite="no"),
        lambda: nvt.accelerate(Net(), assume_finite="no"),
        lambda: nvt.accelerated(assume_finite="no").__enter__(),
    ],
)
def test_it_must_be_a_bool(call):
    with pytest.raises(TypeError, match="assume_finite='no' is not a bool"):
        call()
