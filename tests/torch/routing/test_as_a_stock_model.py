"""Whatever PyTorch and its users do to a model gives the stock result when it is accelerated."""

import copy
import enum
import pickle
import pickletools
import socket
from functools import partial, partialmethod

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard
from torch.nn.utils import parametrize

import nki_vision as nv
import nki_vision.torch as nvt
from nki_vision import runtime
from tests.torch.helpers import (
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
    our_ops,
    ran,
    with_gradient,
)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

X = noise(IMAGE)


class Scaled(Net):
    def __init__(self):
        super().__init__()
        self.gain, self.weight = 1.0, nn.Parameter(torch.tensor(-0.5))

    def forward(self, x):
        return self.gain * self.weight * super().forward(x)


@pytest.mark.parametrize("duplicate", [copy.copy, nn.Module._replicate_for_data_parallel])
def test_a_shallow_copy_uses_its_own_attributes_and_layers(duplicate):
    def edited(model):
        twin = duplicate(model)
        twin.gain, twin.weight = 3.0, model.weight
        twin._modules = {"stem": duplicate(model.stem[1])}
        twin.stem.kernel_size = 2
        return twin

    model = nvt.accelerate(Scaled())
    assert_close(edited(model)(X), edited(Scaled())(X))
    assert launches(edited(model), X) == launches(edited(model).forward, X) == 2
    assert_close(model(X), Scaled()(X))


def test_a_shallow_copy_of_a_graph_module_is_accelerated_and_survives_an_edit():
    model = copy.copy(nvt.accelerate(torch.fx.symbolic_trace(Net())))
    *_, resize, _ = model.graph.nodes
    resize.update_kwarg("mode", "bicubic")
    model.recompile()
    assert_close(model.forward(X), F.interpolate(Net().stem(X), scale_factor=2.0, mode="bicubic"))
    assert launches(model, X) == 2


@pytest.mark.parametrize(
    "forward",
    [
        staticmethod(lambda x: F.max_pool2d(x, 2)),
        classmethod(lambda cls, x: F.max_pool2d(x, 2)),
        property(lambda self: lambda x: F.max_pool2d(x, 2)),
        partialmethod(lambda self, x, size: F.max_pool2d(x, size), size=2),
    ],
)
def test_a_forward_that_is_no_plain_method(forward):
    model = nvt.accelerate(type("Pool", (nn.Module,), {"forward": forward})())
    assert torch.equal(model(X), F.max_pool2d(X, 2)) and launches(model, X) == 1


def doubled(module, x):
    return 2 * Net.forward(module, x)


@pytest.mark.parametrize("duplicate", DUPLICATES)
def test_a_hook_that_is_a_partial_is_routed_copied_and_restored(duplicate):
    model = Net()
    model.forward = hook = partial(doubled, model)
    twin = duplicate(nvt.accelerate(model))
    nn.init.zeros_(model.stem[0].weight)
    assert_close(twin.forward(X), 2 * Net()(X))
    assert ran(twin) == ONE_PASS and nvt.restore(model).forward is hook


def test_a_compiled_forward_may_set_attributes():
    class Keeping(Net):
        def forward(self, x):
            self.last = super().forward(x)
            return self.last

    model = nvt.accelerate(Keeping())
    assert torch.compile(model, backend="eager", fullgraph=True)(X) is model.last
    assert ran(model) == ONE_PASS
    torch.compiler.reset()


def test_an_argument_that_is_no_tensor_is_left_to_pytorch():
    model = nvt.accelerate(Lambda(lambda grid: F.grid_sample(X, grid, align_corners=True)))
    grid = X[..., :2]
    assert torch.equal(torch.fx.symbolic_trace(model)(grid), model.function(grid))
    with pytest.raises(TypeError, match=r"^grid_sampler\(\)"):
        model(None)


def test_fx_traces_an_accelerated_model():
    traced = torch.fx.symbolic_trace(nvt.accelerate(Net()))
    assert traced.code == torch.fx.symbolic_trace(Net()).code
    assert launches(nvt.accelerate(traced), X) == 2


def test_a_new_instance_of_its_class_is_stock():
    model = type(nvt.accelerate(Net()))()
    assert launches(model, X) == 0
    assert torch.equal(torch.jit.script(model)(X), Net()(X))


def test_its_class_is_not_told_of_a_subclass():
    class Registered(Net):
        def __init_subclass__(cls, name):
            raise AssertionError(name)

    assert launches(nvt.accelerate(Registered()), X) == 2


@pytest.mark.parametrize("first", [True, False])
def test_a_parametrisation_comes_and_goes(first):
    model = nvt.accelerate(Scaled()) if first else Scaled()
    parametrize.register_parametrization(model, "weight", nn.Softplus())
    want = F.softplus(torch.tensor(-0.5)) * Net()(X)
    assert_close(copy.deepcopy(nvt.accelerate(model))(X), want)
    parametrize.remove_parametrizations(model, "weight")
    assert_close(model(X), want)
    assert ran(model) == ONE_PASS and type(nvt.restore(model)) is Scaled


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_quantisation_finds_its_layers():
    quantization = torch.ao.quantization

    def quantised(prepare):
        torch.manual_seed(0)
        layers = nn.Conv2d(3, 4, 1), nn.ReLU(), nn.MaxPool2d(2), quantization.DeQuantStub()
        model = prepare(nn.Sequential(quantization.QuantStub(), *layers).eval())
        model = quantization.fuse_modules(model, ["1", "2"])
        model.qconfig = quantization.default_qconfig
        model = quantization.prepare(model)
        model(X)
        return quantization.convert(model)(X)

    assert torch.equal(quantised(nvt.accelerate), quantised(lambda model: model))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_fx_quantisation_finds_the_pools():
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    def quantised(prepare):
        model = prepare(nn.Sequential(Net().stem, nn.AdaptiveAvgPool2d(2)).eval())
        model = quantize_fx.prepare_fx(model, get_default_qconfig_mapping(), (X,))
        model(X)
        return quantize_fx.convert_fx(model)

    ours, stock = quantised(nvt.accelerate), quantised(lambda model: model)
    assert ours.code == stock.code
    assert_close(ours(X), stock(X))


@pytest.mark.parametrize("first", [True, False])
def test_fully_sharded(first, monkeypatch):
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", loopback)
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        model = fully_shard(nvt.accelerate(Net())) if first else nvt.accelerate(fully_shard(Net()))
        assert_close(with_gradient(model, X), with_gradient(Net(), X))
        assert ran(model) == ONE_PASS and launches(nvt.restore(model), X) == 0
    finally:
        distributed.destroy_process_group()


class Tokens(nn.TransformerEncoder):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)

    def forward(self, x):
        padding = torch.arange(6) >= torch.tensor([[6], [3]])
        tokens = super().forward(x, src_key_padding_mask=padding)
        return tokens, F.avg_pool1d(tokens, 2)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@torch.no_grad()
def test_a_transformer_encoder_keeps_its_zeros_at_padded_positions():
    x, own_forward = noise((2, 6, 8)), nn.TransformerEncoder.forward
    want, _ = Tokens().eval()(x)
    model = nvt.accelerate(Tokens().eval())
    with nvt.accelerated() as calls:
        in_a_block, _ = Tokens().eval()(x)
        layer = model.layers[0]
        assert torch.equal(torch.jit.script(copy.deepcopy(layer))(x), layer(x))
    assert torch.equal(model(x)[0], want) and torch.equal(in_a_block, want)
    assert not want[1, 3:].any() and ran(model) == ran(calls) == {("", "avg_pool1d"): 1}
    encoder = nvt.accelerate(nn.TransformerEncoder(Tokens().layers[0], 2).eval())
    assert torch.equal(encoder.forward(x, src_key_padding_mask=~want.any(2)), want)
    assert nn.TransformerEncoder.forward is own_forward


class Mode(str, enum.Enum):
    BILINEAR, BORDER = "bilinear", "border"


class Size(enum.IntEnum):
    TWO = 2


class Word(str):
    pass


@pytest.mark.parametrize(
    "function",
    [
        lambda space, x: space.interpolate(x, (Size.TWO, 7), mode=Mode.BILINEAR),
        lambda space, x: space.interpolate(x, scale_factor=Size.TWO, mode=Word("bicubic")),
        lambda space, x: space.max_pool2d(x, Size.TWO),
        lambda space, x: space.grid_sample(x, x[..., :2], Mode.BILINEAR, Mode.BORDER, True),
    ],
)
def test_enums_and_subclasses_are_plain_options(function):
    model = nvt.accelerate(Lambda(lambda x: function(F, x)))
    assert_close([model(X), function(nvt, X)], [function(F, X)] * 2)
    assert len(ran(model)) == 1 and type(nvt.report(model)[0].mode) in (str, type(None))


class Resized(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        with runtime.recording() as plans:
            resized = F.interpolate(X, 5, mode="bilinear")
        with nvt.accelerated():
            return resized, len(plans), launches(F.max_pool2d, X, 2)


def test_a_worker_forked_inside_a_block_runs_on_pytorch():
    workers = {"num_workers": 1, "multiprocessing_context": "fork"}
    with nvt.accelerated():
        ((got, routed, in_its_own_block),) = torch.utils.data.DataLoader(Resized(), None, **workers)
        assert launches(F.max_pool2d, X, 2) == 1
    assert torch.equal(got, F.interpolate(X, 5, mode="bilinear"))
    assert (routed, in_its_own_block) == (0, 1) and nothing_is_active()


def test_cpu_tensors_on_a_neuron_host_are_left_to_pytorch(fake_sdk, monkeypatch):
    sdk = fake_sdk(chip="trn1")
    monkeypatch.delenv("NKI_VISION_BACKEND", raising=False)
    model = nvt.accelerate(Net())
    assert torch.equal(model(X), Net()(X))
    assert torch.equal(torch.compile(model, backend="eager", fullgraph=True)(X), Net()(X))
    torch.compiler.reset()
    assert not ran(model) and "Neuron host" in left(model)["max_pool2d"]
    assert len(nvt.profile_layers(model, X)) == 2 and nv.profile(model, X).latency_us > 0
    assert our_ops(torch.export.export(model, (X,)).graph_module) == ["interpolate", "max_pool"]
    assert sdk.events("compile") == []
    assert launches(nvt.max_pool2d, X, 2) == len(sdk.events("compile")) == 1


def test_pickles_name_only_modules_that_never_move():
    model = nvt.accelerate(nn.Sequential(Net(), nvt.AvgPool2d(2), Lambda(nvt.max_pool2d)))
    model[:2](X)
    graph = nvt.accelerate(torch.fx.symbolic_trace(Net()))
    stored = pickle.dumps((model, graph, nvt.report(model), nvt.profile_layers(Net(), X)), 2)
    names = {name.split()[0] for op, name, _ in pickletools.genops(stored) if op.name == "GLOBAL"}
    ours = {name for name in names if name.startswith("nki_vision")}
    assert ours == {"nki_vision.torch", "nki_vision.torch._pickles"}


@pytest.mark.parametrize("duplicate", DUPLICATES)
def test_a_copy_of_a_part_or_of_a_cycle(duplicate):
    model = nvt.accelerate(Net())
    vars(model.stem[1])["owner"] = model
    pool = duplicate(model.stem[1])
    assert pool.owner.stem[1] is pool and launches(pool.owner, X) == 2
