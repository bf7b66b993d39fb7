"""Whole steps as lazy graphs, compiled, lowered and checkpointed."""

import gc
import importlib
import sys
import weakref
from pathlib import Path
from types import ModuleType

import pytest
import torch
import torch.nn.functional as F
import torch_xla
from torch import nn
from torch_xla.utils.checkpoint import checkpoint

import nki_vision.torch as nvt
from nki_vision.planning.cache import cached_plans
from nki_vision.torch.ops import stacks
from tests.torch.helpers import (
    IMAGE,
    ONE_PASS,
    Lambda,
    Net,
    assert_close,
    left,
    noise,
    ran,
    with_gradient,
)
from tests.xla.stand_in import XLA, activity

X, OTHER = noise(IMAGE), noise(IMAGE, seed=2)


def train(model, x, steps=4):
    optimizer, history = torch.optim.SGD(model.parameters(), lr=0.1), []
    for _ in range(steps):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
        history.append(activity())
    return history


def test_a_training_step_is_one_graph_with_no_compile_and_no_transfer(nki):
    stock, model, x = Net(), nvt.accelerate(Net()).to(XLA), X.to(XLA)
    train(stock, X)
    train(nvt.accelerate(Net()).to(XLA), x)
    with nki.lazily():
        history = train(model, x)
    assert_close(model.stem[0].weight.detach(), stock.stem[0].weight.detach())
    steady = {"compiles": 0, "cached graphs": 1, "uploads": 0, "downloads": 0}
    assert history[2:] == [{**steady, "on the CPU": [], "stock": []}] * 2


@pytest.mark.parametrize("backend", ["openxla", "aot_eager"])
def test_compile(backend, nki):
    model = nvt.accelerate(Net()).to(XLA)
    for x in (X, OTHER):
        with_gradient(model, x.to(XLA))
    nvt.report(model, reset=True)
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=False)
    with nki.lazily():
        for function, x in ((compiled, X), (compiled, OTHER), (model, X)):
            assert_close(with_gradient(function, x.to(XLA)), with_gradient(Net(), x))
    assert ran(model).keys() == ONE_PASS.keys() and activity()["stock"] == []


def test_lowering_finds_the_input_and_keeps_the_tables_as_constants(nki):
    """As `torch_neuronx.trace` does, which never runs the graph."""
    model, x = nvt.accelerate(nn.Upsample((7, 13), mode="bicubic")), X.to(XLA)
    cached_plans.clear()
    model(x)
    with nki.lazily():
        activity()
        context = torch_xla._XLAC.lowering.LoweringContext()
        context.build([model(x)])
    tables = uploaded_tables()
    assert tables and all(context.tensor_parameter_id(each) >= 0 for each in (x, *tables))


def uploaded_tables():
    uploaded = [tables for each in stacks._uploaded.values() for tables in each.values()]
    return [table for tables in uploaded for table in tables if table is not None]


def test_tables_count_towards_the_plan_cache_and_leave_with_their_plan(monkeypatch):
    def resize(x):
        return nvt.interpolate(x, (7, 13), mode="bicubic")

    cached_plans.clear()
    gc.collect()
    resize(X)
    on_the_host = cached_plans.nbytes
    resize(X.to(XLA)), resize(X.to(XLA))
    tables = [weakref.ref(table) for table in uploaded_tables()]
    assert cached_plans.nbytes - on_the_host == sum(table().nbytes for table in tables) > 0
    monkeypatch.setattr(cached_plans, "max_bytes", cached_plans.nbytes)
    gc.disable()
    try:
        nvt.max_pool2d(X, 2)
        assert [table() for table in tables] == [None] * len(tables)
    finally:
        gc.enable()


def block(x):
    return F.interpolate(F.max_pool2d(x.cos(), 2), size=7, mode="bilinear").tanh()


@pytest.mark.parametrize("as_module", [False, True])
def test_xlas_checkpoint_recomputes_where_the_report_says(as_module, nki):
    model = Lambda(lambda x: checkpoint(model.inner, x))
    model.inner = Lambda(block) if as_module else block
    x = X.to(XLA).requires_grad_()
    activity()
    y = nvt.accelerate(model)(x)
    y.backward(noise(y.shape, seed=1).to(XLA))
    assert_close(x.grad, with_gradient(block, X)[1])
    if as_module:
        assert (nki.calls, left(model), activity()["stock"]) == (6, {}, [])
    else:
        assert (nki.calls, ran(model)) == (0, {}) and "checkpoint" in left(model)["interpolate"]


def test_the_lite_library_lowers_dynamos_graph_on_xla_tensors(nki, monkeypatch):
    """Its backend runs the graph so, and a kernel must then be called through `wrap_nki`."""
    monkeypatch.setenv("NKI_VISION_BACKEND", "emulator")  # CPU tensors stand in for its device's.
    grids = []

    class Wrapped:
        def __init__(self, kernel):
            self.kernel = kernel

        def __getitem__(self, cores):
            grids.append(cores)
            return lambda **arguments: self.kernel[cores](*arguments.values())

    for name in ("", ".nki", ".nki.nki_hop"):
        module = ModuleType(f"libtorch_neuronx_lite{name}")
        monkeypatch.setitem(sys.modules, module.__name__, module)
    module.wrap_nki = Wrapped

    def backend(graph, inputs):
        return lambda *inputs: [y.cpu() for y in graph(*(x.to(XLA) for x in inputs))]

    with torch.no_grad():
        compiled = torch.compile(nvt.accelerate(Net()), backend=backend, fullgraph=True)
        assert_close(compiled(X), Net()(X))
    assert grids == [1, 1]


def test_the_example_times_a_step_on_xla(nki, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    monkeypatch.setattr(sys, "argv", ["", "--device=xla", "--size=8", "--batch=1", "--steps=1"])
    importlib.import_module("step_time").main()
    assert "speed-up" in capsys.readouterr().out and nki.calls == 4 * 8
