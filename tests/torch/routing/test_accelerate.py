"""What users do to an accelerated model, in eager mode."""

import copy
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad
from torch.nn.functional import interpolate as resize

import nki_vision.torch as nvt
from nki_vision import runtime
from nki_vision.specification.call import Call
from nki_vision.torch.reports.calls import CallLog
from tests.torch.helpers import (
    CASES,
    DUPLICATES,
    IMAGE,
    ONE_PASS,
    Lambda,
    Net,
    assert_close,
    launches,
    left,
    noise,
    nothing_is_active,
    ran,
    saved_and_loaded,
    with_gradient,
)

X = noise(IMAGE)


def test_modules_and_functions_run_on_the_kernels_both_ways():
    model = Net()
    assert nvt.accelerate(model) is model
    with runtime.recording() as plans:
        got = with_gradient(model, X)
    assert_close(got, with_gradient(Net(), X))
    assert len(plans) == 4
    assert ran(model) == ONE_PASS and left(model) == {}


def test_the_simulator_backend(fake_sdk, monkeypatch):
    sdk = fake_sdk(chip=None)
    monkeypatch.setenv("NKI_VISION_BACKEND", "simulator")
    assert_close(with_gradient(nvt.accelerate(Net()), X), with_gradient(Net(), X))
    assert len(sdk.events("simulate")) == 4


def test_the_model_looks_the_same():
    model, stock = nvt.accelerate(Net()), Net()
    assert isinstance(model, Net) and str(type(model)) == str(Net) and repr(model) == repr(stock)
    assert list(model.state_dict()) == list(stock.state_dict())
    assert inspect.signature(model.forward) == inspect.signature(stock.forward)
    assert model.forward.__self__ is model and inspect.unwrap(model.forward) is Net.forward
    assert type(model.stem) is nn.Sequential and type(model.stem[0]) is nn.Conv2d


def test_nothing_else_is_affected():
    nvt.accelerate(Net())(X)
    assert launches(Net(), X) == 0
    assert F.interpolate is resize and nothing_is_active()


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_function_is_routed(case):
    model, x = nvt.accelerate(Lambda(case.stock)), noise(case.shape)
    assert_close(model(x), case.stock(x))
    assert ran(model) == {("", case.name): 1}


@pytest.mark.filterwarnings("ignore:.*is deprecated")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: resize(input=x, size=x.shape[:1:-1]),
        lambda x: F.upsample(x, scale_factor=2),
        lambda x: F.upsample_nearest(x, 7),
        lambda x: F.upsample_bilinear(x, 7),
        lambda x: torch.max_pool2d(x, [2, 2]),
        lambda x: torch.max_pool1d(input=x[0], kernel_size=2),
        lambda x: torch.max_pool1d_with_indices(x[0], 2)[1].float(),
        lambda x: F.max_pool2d(x, 2, None, 0, 1, False, True)[1].float(),
        lambda x: F.max_pool2d_with_indices(x, 2)[1].float(),
        lambda x: torch.avg_pool1d(x[0], 2),
        lambda x: F.avg_pool2d(x, x.size()[2:]),
        lambda x: torch.ops.aten.avg_pool2d(x, [2, 2]),
        lambda x: torch.ops.aten.upsample_bicubic2d.vec(x, [7, 7], False, None),
        lambda x: nn.MaxPool2d(2)(x),
        lambda x: nvt.max_pool2d(x, 2),
    ],
)
def test_aliases(function):
    model = nvt.accelerate(Lambda(function))
    assert_close(model(X), function(X))
    assert list(ran(model).values()) == [1] and left(model) == {}


def test_a_subclass_keeps_its_own_forward():
    class SamePadding(nn.MaxPool2d):
        def forward(self, x, shift=0):
            return super().forward(F.pad(x, (0, 1, 0, 1))) + shift

    model = nvt.accelerate(nn.ModuleDict({"pools": nn.ModuleList([SamePadding(2)])}))
    assert_close(model.pools[0](X, shift=1), SamePadding(2)(X) + 1)
    assert ran(model) == {("pools.0", "max_pool2d"): 1}


def test_a_forward_set_on_the_instance_is_kept():
    model = nn.Identity()
    model.forward = lambda module, own_forward: F.max_pool2d(module, own_forward)
    assert_close(nvt.accelerate(model)(module=X, own_forward=2), F.max_pool2d(X, 2))
    assert ran(model) == {("", "max_pool2d"): 1}


def test_accelerating_twice_or_inside_out_counts_each_call_once():
    model = Net()
    nvt.accelerate(model.stem)
    assert launches(nvt.accelerate(nvt.accelerate(model)), X) == 2
    assert ran(model) == ONE_PASS


def test_every_way_in():
    model = nvt.accelerate(Net())
    assert launches(model.forward, X) == 2
    assert launches(model.stem, X) == launches(model.stem[1], X) == launches(model.stem[1:], X) == 1
    with torch.inference_mode():
        assert launches(model, X.clone()) == 2
    assert launches(torch.func.functional_call, model, dict(Net().named_parameters()), X) == 2
    assert ran(model.stem) == {("1", "max_pool2d"): 6}


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_leaves_nothing_active(error):
    def fail(x):
        raise error

    with pytest.raises(error):
        nvt.accelerate(nn.Sequential(nn.MaxPool2d(2), Lambda(fail)))(X)
    assert nothing_is_active()


def test_threads():
    inside, finished = threading.Barrier(3, timeout=30), threading.Barrier(3, timeout=30)

    def wait(x):
        inside.wait()
        finished.wait()
        return F.avg_pool2d(x, 2)

    model = nvt.accelerate(nn.Sequential(Lambda(wait), nn.MaxPool2d(2)))
    with ThreadPoolExecutor(2) as threads:
        results = [threads.submit(model, X) for _ in range(2)]
        inside.wait()
        undisturbed = nothing_is_active()
        finished.wait()
        assert_close([each.result() for each in results], [F.max_pool2d(F.avg_pool2d(X, 2), 2)] * 2)
    assert undisturbed
    assert ran(model) == {("0", "avg_pool2d"): 2, ("1", "max_pool2d"): 2}


def test_hooks():
    def hooked(model):
        model.stem[1].register_forward_pre_hook(lambda _, args: -args[0])
        model.stem[1].register_forward_hook(lambda _, args, y: 2 * y)
        model.register_full_backward_hook(lambda _, grads, __: (3 * grads[0],))
        return model

    want = with_gradient(hooked(Net()), X)
    for model in (hooked(nvt.accelerate(Net())), nvt.accelerate(hooked(Net()))):
        assert_close(with_gradient(model, X), want)
        assert ran(model) == ONE_PASS


@pytest.mark.parametrize("duplicate", DUPLICATES)
def test_a_copy_has_its_own_weights_and_report(duplicate):
    model = nvt.accelerate(Net())
    want = model(X)
    twin = duplicate(model)
    nn.init.zeros_(model.stem[0].weight)
    assert ran(twin) == {}
    assert_close(twin(X), want)
    assert ran(twin) == ran(model) == ONE_PASS


def test_autocast_and_channels_last():
    x = X.to(memory_format=torch.channels_last)
    with torch.autocast("cpu"):
        got, want = nvt.accelerate(Net())(x), Net()(x)
    assert_close(got, want)
    assert got.dtype == torch.bfloat16 and got.stride() == want.stride()


def test_graph_modules():
    traced = nvt.accelerate(torch.fx.symbolic_trace(Net()))
    exported = nvt.accelerate(torch.export.export(Net(), (X,)).module())
    for model in (traced, exported, copy.deepcopy(traced), saved_and_loaded(traced)):
        with runtime.recording() as plans:
            assert_close(model(X), Net()(X))
        assert len(plans) == 2


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_tensor_methods_written_in_python_compile_as_in_a_stock_model():
    def function(x):
        flat = x.resize_as(x).resize(6, 99).unflatten(1, sizes=(9, 11)) * x.dim_order()[1]
        return F.max_pool2d(flat, 2).unflatten(0, (2, 3)).split(1)[1].norm(dim=1)

    model = nvt.accelerate(Lambda(function))
    assert_close(torch.compile(model, backend="eager", fullgraph=True)(X), function(X))
    torch.compiler.reset()
    assert ran(model) == {("", "max_pool2d"): 1}


def dual(x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(F.max_pool2d(forward_ad.make_dual(x, x), 2)).tangent


@pytest.mark.parametrize(
    ("function", "operator", "words"),
    [
        (lambda x: F.max_pool2d(x.double(), 2), "max_pool2d", "float64"),
        (lambda x: F.avg_pool2d(x.long(), 2), "avg_pool2d", "int64"),
        (lambda x: F.adaptive_avg_pool2d(x, 0), "adaptive_avg_pool2d", "0"),
        (lambda x: F.pixel_shuffle(x, 1), "pixel_shuffle", "no kernel"),
        (lambda x: F.lp_pool2d(x.double(), 2, 2), "lp_pool2d", "float64"),
        (torch.vmap(lambda x: F.max_pool2d(x, 2)), "max_pool2d", "torch.func"),
        (torch.func.grad(lambda x: F.max_pool2d(x, 2).sum()), "max_pool2d", "torch.func"),
        (lambda x: F.avg_pool2d(x, 2, out=torch.empty(0)), "avg_pool2d", "out="),
        (dual, "max_pool2d", "forward-mode"),
    ],
)
def test_what_the_kernels_cannot_take_is_left_to_pytorch_visibly(function, operator, words):
    model = nvt.accelerate(nn.Sequential(nn.Sequential(Lambda(function))))
    with runtime.recording() as plans:
        torch.testing.assert_close(model(X), function(X))
    (row,) = nvt.report(model)
    assert (row.layer, row.operator, row.calls, row.ran_on) == ("0.0", operator, 1, "pytorch")
    assert words in row.reason and row.reason in str(nvt.report(model))
    assert plans == []


def test_a_call_past_the_size_limits_is_left_to_pytorch():
    model = nvt.accelerate(nn.MaxPool2d(2))
    assert model(torch.empty(64, 64, 1024, 1024, device="meta")).shape == (64, 64, 512, 512)
    assert "elements" in left(model)["max_pool2d"]


@pytest.mark.parametrize(
    "function", [lambda x: F.max_pool2d(x, 3, padding=2), lambda x: F.interpolate(x, 4, mode="?")]
)
def test_a_wrong_call_gets_pytorchs_error(function):
    with pytest.raises(Exception) as stock:
        function(X)
    with pytest.raises(stock.type) as ours:
        nvt.accelerate(Lambda(function))(X)
    assert str(ours.value) == str(stock.value)


@pytest.mark.parametrize("variable", ["NKI_VISION_BACKEND", "NEURON_PLATFORM_TARGET_OVERRIDE"])
def test_a_wrong_setting_is_not_hidden_by_falling_back(variable, monkeypatch):
    monkeypatch.setenv(variable, "typo")
    with pytest.raises(ValueError, match="typo"):
        nvt.accelerate(Net())(X)


def test_a_fault_in_a_planner_is_not_hidden_by_falling_back(monkeypatch):
    monkeypatch.setattr(Call, "plans", None)
    with pytest.raises(TypeError, match="not callable"):
        nvt.accelerate(Net())(X)


def test_the_report_stays_small_and_counts_every_call():
    model = nvt.accelerate(nn.MaxPool1d(1))
    for length in range(1, 200):
        model(torch.empty(0, 1, length))
    rows = nvt.report(model, reset=True)
    assert len(rows) == CallLog.max_rows + 1 and sum(row.calls for row in rows) == 199
    assert nvt.report(model) == ()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_what_cannot_be_accelerated_says_so():
    scripted = torch.jit.script(Net())
    for model in (F.interpolate, Net, scripted):
        with pytest.raises(TypeError, match=r"torch\.nn\.Module"):
            nvt.accelerate(model)
    with pytest.warns(UserWarning, match="0 is TorchScript") as warned:
        nvt.accelerate(nn.Sequential(scripted))
    assert len(warned) == 1
    with pytest.raises(ValueError, match="not accelerated"):
        nvt.report(Net())
