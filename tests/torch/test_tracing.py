"""The custom ops under torch.compile and torch.export."""

import copy
import io

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.utils.checkpoint import checkpoint

import nki_vision.torch as nvt
from nki_vision import runtime
from tests.torch.helpers import (
    IMAGE,
    ONE_OF_EACH,
    VOLUME,
    Lambda,
    Net,
    assert_close,
    left,
    noise,
    our_ops,
    ran,
    with_gradient,
)

X = noise(IMAGE)


@pytest.fixture(autouse=True)
def forget_compiled_code():
    yield
    torch.compiler.reset()


def compiled(function, **options):
    """The compiled function, and for each graph that Dynamo makes, our ops in it."""
    graphs = []

    def backend(graph, inputs):
        # Whether a pool saves its winners is for its plan to say.
        graphs.append([name.removesuffix("_with_winners") for name in our_ops(graph)])
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    return torch.compile(function, backend=backend, **{"fullgraph": True, **options}), graphs


@pytest.mark.parametrize("case", ONE_OF_EACH, ids=str)
def test_one_graph_serves_every_shape(case):
    ours = getattr(nvt, case.name)
    function, graphs = compiled(lambda x: ours(x * 2, **case.options), dynamic=True)
    compilations = []
    for shape in (IMAGE, (4, 5, 14, 12)):
        with runtime.recording() as plans:
            got = with_gradient(function, noise(shape))
        assert_close(got, with_gradient(lambda x: case.stock(x * 2), noise(shape)))
        assert len(plans) == 2
        compilations.append(len(graphs))
    assert graphs[-1] == [case.name.removesuffix("2d")] and compilations[0] == compilations[1]


def test_select_and_scatter_and_indices_compile():
    def function(x):
        values, indices = nvt.max_pool2d(x, 3, 2, 1, return_indices=True)
        return nvt.select_and_scatter(x, values + indices, padding="SAME")

    traced, graphs = compiled(function)
    assert_close(with_gradient(traced, X), with_gradient(function, X))
    assert graphs == [["max_pool_with_indices", "select_and_scatter"]]


def test_an_accelerated_model_compiles_once_to_one_graph():
    model = nvt.accelerate(Net())
    function, graphs = compiled(model)
    for _ in range(2):
        with runtime.recording() as plans:
            assert_close(with_gradient(function, X), with_gradient(Net(), X))
        assert len(plans) == 4
    assert graphs == [["interpolate", "max_pool"]]
    assert ran(model).keys() == {("", "interpolate"), ("stem.1", "max_pool2d")}


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_graph_saves_winners_only_for_the_shape_that_it_was_planned_for(dynamic):
    x, model = noise((2, 64, 32, 32)), nn.MaxPool2d(3, 2)
    want = with_gradient(model, x)
    function = torch.compile(nvt.accelerate(model), backend="aot_eager", dynamic=dynamic)
    with runtime.recording() as plans:
        assert_close(with_gradient(function, x), want)
    assert len(plans[0].outputs) == (1 if dynamic else 2)
    exported = torch.export.export(model, (x.requires_grad_(),))
    assert our_ops(exported.graph_module) == ["max_pool"]


def test_inductor_keeps_the_ops_and_their_layouts():
    model = nn.Sequential(nn.MaxPool2d(3, 2, 1), nn.Upsample(size=7, mode="bicubic"))
    x = X.to(memory_format=torch.channels_last)
    want = with_gradient(model, x)
    with runtime.recording() as plans:
        got = with_gradient(torch.compile(nvt.accelerate(model), fullgraph=True), x)
    assert_close(got, want)
    assert len(plans) == 4 and got[0].stride() == want[0].stride()


def test_code_compiled_for_a_stock_model_is_not_reused():
    function, graphs = compiled(lambda model: model(X))
    model = Net()
    function(model)
    function(nvt.accelerate(model))
    function(Net())
    assert graphs == [[], ["interpolate", "max_pool"]]


def test_many_compiled_copies_keep_their_own_reports():
    original = nvt.accelerate(nn.MaxPool2d(2))
    for _ in range(torch._dynamo.config.recompile_limit + 1):
        model = copy.deepcopy(original)
        model.compile(backend="eager", fullgraph=True)
        model(X)
        assert ran(model) == {("", "max_pool2d"): 1}


def test_accelerating_a_model_that_is_already_wrapped_by_compile():
    function, graphs = compiled(Net())
    assert_close(nvt.accelerate(function)(X), Net()(X))
    assert graphs == [["interpolate", "max_pool"]]


def test_a_graph_break():
    def interrupt(x):
        torch._dynamo.graph_break()
        return x

    model = nvt.accelerate(nn.Sequential(Net(), Lambda(interrupt), nn.AvgPool2d(2)))
    function, _ = compiled(model, fullgraph=False)
    with runtime.recording() as plans:
        assert_close(function(X), F.avg_pool2d(Net()(X), 2))
    assert len(plans) == 3 and not torch.overrides.has_torch_function((X,))


def test_calls_made_eagerly_after_a_graph_break_keep_their_own_functions():
    def function(x):
        torch._check_tensor_all(x > -9)  # It reads several attributes of one tensor.
        return F.avg_pool2d(x, 2)

    model, _ = compiled(nvt.accelerate(Lambda(function)), fullgraph=False)
    assert_close(model(X), function(X))


def test_checkpointing_in_a_graph():
    model = Lambda(lambda x: checkpoint(lambda x: F.avg_pool2d(net(x), 2), x, use_reentrant=False))
    model.net = net = Net()
    want = with_gradient(model, X)
    function, graphs = compiled(nvt.accelerate(model))
    assert_close(with_gradient(function, X), want)
    assert graphs == [["avg_pool", "interpolate", "max_pool"]]


def test_calls_left_to_pytorch_in_a_graph():
    model = Lambda(lambda x: (F.max_pool2d(x.double(), 2), F.adaptive_avg_pool2d(x, 0)))
    want = model(X)
    function, graphs = compiled(nvt.accelerate(model))
    torch.testing.assert_close(function(X), want)
    assert graphs == [[]] and left(model).keys() == {"max_pool2d", "adaptive_avg_pool2d"}


def test_autocast_in_a_graph():
    function, graphs = compiled(nvt.accelerate(nn.AvgPool3d(2)))
    x = noise(VOLUME, torch.bfloat16)
    with torch.autocast("cpu"):
        assert_close(function(x), F.avg_pool3d(x, 2))
    assert function(x).dtype == torch.bfloat16
    assert graphs == [["avg_pool"]] * 2


def test_a_wrong_call_is_named_while_compiling():
    function, _ = compiled(lambda x: nvt.max_pool2d(x, 3, padding=2))
    with pytest.raises(Exception, match="more than half"):
        function(X)


def direct_net():
    model = Net()
    model.stem[1] = nvt.MaxPool2d(3, 2, 1)
    return nn.Sequential(model.stem, nvt.Upsample(scale_factor=2, mode="bilinear"))


def test_our_modules_compile():
    function, graphs = compiled(direct_net().requires_grad_(False))
    assert_close(function(X), Net()(X))
    assert graphs == [["interpolate", "max_pool"]]


@pytest.mark.filterwarnings("ignore:.*side effects")
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("make", [lambda: nvt.accelerate(Net()), direct_net])
def test_export_with_dynamic_shapes(make, strict):
    if strict and torch.__version__ < "2.10":
        pytest.skip("strict export fails in PyTorch 2.9")
    free = dict.fromkeys((0, 2, 3), Dim.DYNAMIC)
    program = torch.export.export(make(), (X,), dynamic_shapes=(free,), strict=strict)
    file = io.BytesIO()
    torch.export.save(program.run_decompositions({}), file)
    loaded = torch.export.load(io.BytesIO(file.getvalue()))
    assert our_ops(loaded.graph_module) == ["interpolate", "max_pool"]
    x = noise((3, 3, 14, 8))
    assert_close(with_gradient(loaded.module(), x), with_gradient(Net(), x))


def test_export_with_a_batch_that_depends_on_the_data():
    model = nvt.accelerate(Lambda(lambda x: F.max_pool2d(x[x[:, 0, 0, 0] > -9], 2)))
    program = torch.export.export(model, (X,))
    assert our_ops(program.graph_module) == ["max_pool"]
    assert_close(program.module()(X), F.max_pool2d(X, 2))
