"""Choosing what is routed: `accelerated()`, `skip` and `restore`."""

import copy
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from torch import nn

import nki_vision.torch as nvt
from tests.released.model import SHAPE as STORED_SHAPE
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

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")

X = noise(IMAGE)
RELEASED = Path(__file__).parents[2] / "released" / "3c689ce"
IN_A_BLOCK = {("", "max_pool2d"): 1, ("", "interpolate"): 1}


@pytest.fixture
def graphs():
    """A Dynamo backend that lists our ops in each graph."""

    class Graphs(list):
        def backend(self, graph, inputs):
            self.append(our_ops(graph))
            return graph.forward

    yield Graphs()
    torch.compiler.reset()


def test_a_block_routes_its_calls_and_their_gradients():
    x = X.clone().requires_grad_()
    with nvt.accelerated() as calls:
        assert len(calls) == 0
        y = Net()(x)
        F.pixel_shuffle(x, 1)
    assert nothing_is_active() and launches(y.sum().backward) == 2
    assert_close(y.detach(), Net()(X).detach())
    assert ran(calls) == IN_A_BLOCK and list(left(calls)) == ["pixel_shuffle"]
    assert calls == nvt.report(calls) == copy.deepcopy(calls) != () and str(calls) == str(
        nvt.report(calls)
    )
    assert calls[0].shape == (2, 4, 9, 11) and len(calls) == 3
    assert len(nvt.report(calls, reset=True)) == 3 and len(calls) == 0


def test_a_block_covers_its_own_thread_only():
    with nvt.accelerated() as calls, ThreadPoolExecutor(1) as thread:
        assert thread.submit(nothing_is_active).result()
        assert thread.submit(launches, nvt.accelerate(Net()), X).result() == 2
    assert len(calls) == 0


def test_blocks_in_two_threads_may_overlap():
    both_open = threading.Barrier(2, timeout=30)

    def pool(size):
        with nvt.accelerated() as calls:
            both_open.wait()
            F.avg_pool2d(X[..., :size], 2)
            both_open.wait()
        return [row.shape[-1] for row in calls]

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(pool, (4, 6))) == [[4], [6]]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_ends_the_block(error):
    with pytest.raises(error), nvt.accelerated() as calls:
        raise error
    nvt.accelerate(Net())(X)
    assert nothing_is_active() and len(calls) == 0


def test_each_call_launches_once_and_shows_in_every_report_around_it():
    model = nvt.accelerate(Net())
    with nvt.accelerated() as outer:
        with nvt.accelerated() as inner:
            assert launches(model, X) == 2
        nvt.avg_pool2d(X, 2)
    assert ran(model) == ONE_PASS and ran(inner) == IN_A_BLOCK
    assert ran(outer) == {**IN_A_BLOCK, ("", "avg_pool2d"): 1}


def test_a_block_skips_operators_until_it_ends():
    with nvt.accelerated() as calls:
        with nvt.accelerated(skip="interpolate"):
            assert launches(Net(), X) == 1
        assert launches(Net(), X) == 2
    assert left(calls) == {"interpolate": "named in skip"}


def test_a_function_compiles_once_for_all_blocks(graphs):
    function = torch.compile(lambda x: F.max_pool2d(x, 2), backend=graphs.backend, fullgraph=True)
    counts = [launches(function, X)]
    for _ in range(3):
        with nvt.accelerated():
            counts.append(launches(function, X))
    assert [*counts, launches(function, X)] == [0, 1, 1, 1, 0]
    assert graphs == [[], ["max_pool"]]


@pytest.mark.parametrize(
    ("skip", "skipped"),
    [
        ("interpolate", {"interpolate"}),
        (["max_pool2d", "avg_pool3d"], {"max_pool2d"}),
        ("stem.1", {"max_pool2d"}),
        (iter(["stem"]), {"max_pool2d"}),
        ({"stem.0"}, set()),
        (("stem", "interpolate"), {"max_pool2d", "interpolate"}),
        ([""], {"max_pool2d", "interpolate"}),
    ],
)
def test_skip_leaves_operators_and_layers_to_pytorch(skip, skipped):
    model = nvt.accelerate(Net(), skip=skip)
    assert launches(with_gradient, model, X) == 2 * (2 - len(skipped))
    assert left(model) == dict.fromkeys(skipped, "named in skip")
    assert_close(with_gradient(model, X), with_gradient(Net(), X))


def test_skip_names_a_layer_and_not_a_prefix():
    shared = nn.MaxPool2d(1, 2)
    layers = {"a": nn.ModuleList([shared]), "ab": nn.AvgPool2d(2), "alias": shared}
    for name in ("a", "alias"):
        model = nvt.accelerate(nn.ModuleDict(layers), skip=name)
        assert (launches(shared, X), launches(model.ab, X)) == (0, 1)


def test_a_max_pool_is_skipped_with_or_without_indices():
    pool = nn.MaxPool2d(2, return_indices=True)
    assert launches(nvt.accelerate(pool, skip="max_pool2d"), X) == 0
    assert launches(nvt.accelerate(pool, skip=nvt.report(pool)[0].operator), X) == 0


def test_the_latest_skip_holds_and_reaches_compiled_code(graphs):
    model = nvt.accelerate(Net().requires_grad_(False), skip="stem")
    compiled = torch.compile(model, backend=graphs.backend, fullgraph=True)
    compiled(X)
    nvt.accelerate(model)
    compiled(X)
    nvt.restore(model)
    assert launches(compiled, X) == 0
    assert graphs == [["interpolate"], ["interpolate", "max_pool"], []]


@pytest.mark.parametrize("duplicate", DUPLICATES)
@pytest.mark.parametrize("make", [Net, lambda: torch.fx.symbolic_trace(Net())])
@pytest.mark.parametrize("skip", ["interpolate", "stem.1"])
def test_a_copy_keeps_skip(skip, make, duplicate):
    twin = duplicate(nvt.accelerate(make(), skip=skip))
    assert launches(twin, X) == 1 and len(left(twin)) == 1


@pytest.mark.parametrize(
    ("skip", "error", "words"),
    [
        (["interpolate", "maxpool2d"], ValueError, "'maxpool2d'.*did you mean 'max_pool2d'"),
        ("stem.7", ValueError, "'stem.7'.*layer.*The operators are"),
        ([nn.MaxPool2d], TypeError, "holds a type.*name"),
        (None, TypeError, "NoneType"),
    ],
)
def test_a_wrong_skip_is_named_and_changes_nothing(skip, error, words):
    model = Net()
    with pytest.raises(error, match=words):
        nvt.accelerate(model, skip=skip)
    assert vars(model).keys() == vars(Net()).keys()


def test_a_block_has_no_layers_to_skip():
    with pytest.raises(ValueError, match="'stem', which is not an operator;"):
        nvt.accelerated(skip="stem").__enter__()
    assert nothing_is_active()


@pytest.mark.parametrize("duplicate", [lambda model: model, *DUPLICATES])
def test_restore_leaves_no_trace(duplicate):
    model = duplicate(nvt.accelerate(Net(), skip="stem.0"))
    assert nvt.restore(nvt.restore(model)) is model
    for ours, stock in zip(model.modules(), Net().modules(), strict=True):
        assert vars(ours).keys() == vars(stock).keys()
    assert launches(model, X) == 0 and launches(nvt.accelerate(model), X) == 2


def test_scripting_needs_restore_first():
    model = nvt.accelerate(Net())
    for accelerated in (model, model.stem[1], nn.Sequential(model), copy.deepcopy(model)):
        with pytest.raises(TypeError, match=r"accelerated.*restore\(model\)"):
            torch.jit.script(accelerated)
    assert torch.equal(torch.jit.script(nvt.restore(model))(X), Net()(X))
    assert our_ops(torch.export.export(model, (X,)).graph_module) == []


@pytest.mark.parametrize("duplicate", DUPLICATES)
def test_the_copy_of_a_restored_graph_module_is_stock(duplicate):
    model = nvt.restore(nvt.accelerate(torch.fx.symbolic_trace(Net())))
    twin = duplicate(model)
    assert launches(twin, X) == 0 and torch.equal(torch.jit.script(twin)(X), Net()(X))


def test_restore_keeps_the_wrappers_of_others():
    model = nn.MaxPool2d(2)
    model.forward = before = lambda x: F.max_pool2d(x, 3)
    assert nvt.restore(nvt.accelerate(model)).forward is before
    ours = nvt.accelerate(model).forward
    model.forward = after = lambda x: -ours(x)
    assert nvt.restore(model).forward is after
    assert launches(model, X) == 0 and torch.equal(model(X), -before(X))
    model.forward = ours  # as when the other library undoes its wrapper afterwards
    assert nvt.restore(model).forward is before


def test_restore_takes_only_modules():
    with pytest.raises(TypeError, match=r"restore: model is a function"):
        nvt.restore(F.interpolate)


@pytest.fixture
def no_collection():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("duplicate", [lambda model: model, *DUPLICATES])
def test_weights_are_freed_with_the_model(duplicate, no_collection):
    model = duplicate(nvt.accelerate(Net()))
    model(X).sum().backward()
    weight = weakref.ref(model.stem[0].weight)
    del model
    assert weight() is None


def test_a_forward_keeps_its_weights_as_a_bound_method_does(no_collection):
    model = nvt.accelerate(Net())
    forward, weight = model.forward, weakref.ref(model.stem[0].weight)
    del model
    assert launches(forward, X) == 2
    assert_close(forward(X).detach(), Net()(X).detach())
    del forward
    assert weight() is None


def test_a_method_other_than_forward_needs_a_block():
    model = nvt.accelerate(Lambda(None))
    model.encode = lambda x: F.avg_pool2d(x, 2)
    assert launches(model.encode, X) == 0
    with nvt.accelerated():
        assert launches(model.encode, X) == 1


@pytest.mark.parametrize("name", ["accelerated.pt", "graph_module.pt"])
def test_a_model_pickled_by_the_first_release_is_under_the_same_control(name):
    model, x = torch.load(RELEASED / name, weights_only=False), noise(STORED_SHAPE)
    want, routed = model(x), launches(model, x)
    with pytest.raises(TypeError, match="restore"):
        torch.jit.script(model)
    skipped = launches(nvt.accelerate(model, skip=""), x)
    assert launches(nvt.restore(model), x) == skipped < routed
    assert_close(model(x).detach(), want.detach())
    assert not any("forward" in vars(module) for module in model.modules())
