"""What users stored with release 0.1.0 (commit 3c689ce) opens whole. `record.py` wrote it."""

import pickle
from pathlib import Path

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from torch import nn

import nki_vision as nv
import nki_vision.torch as nvt
from nki_vision import runtime
from tests.released.model import SHAPE, Stored
from tests.torch.helpers import assert_close, left, noise, ran, with_gradient

HERE = Path(__file__).parent
CALLS = 15  # of a pool or a resize, in `Stored.forward`


@pytest.fixture(autouse=True)
def emulator(monkeypatch):
    monkeypatch.setenv("NKI_VISION_BACKEND", "emulator")


def assert_runs_on_the_kernels(model, x):
    with runtime.recording() as plans:
        got = with_gradient(model, x)
    assert_close(got, with_gradient(Stored(nn, F), x))
    assert len(plans) == 2 * CALLS


def test_an_accelerated_model():
    model = torch.load(HERE / "accelerated.pt", weights_only=False)
    assert nvt.report(model) == ()
    assert_runs_on_the_kernels(model, noise(SHAPE))
    assert sum(ran(model).values()) == CALLS and left(model) == {}
    assert ran(model)["stock", "max_pool2d"] == 1 and model.pool is nvt.max_pool2d


def test_an_accelerated_graph_module():
    model, x = torch.load(HERE / "graph_module.pt", weights_only=False), noise(SHAPE)
    assert_close(model(x), F.max_pool2d(x, 2))
    assert ran(model) == {("0", "max_pool2d"): 1}


@pytest.mark.skipif(torch.__version__ < "2.13", reason="the program was exported by PyTorch 2.13")
def test_an_exported_program():
    program = torch.export.load(HERE / "exported.pt2")
    assert_runs_on_the_kernels(program.module(), noise((3, *SHAPE[1:])))


def test_functions():
    functions = pickle.loads((HERE / "functions.pickle").read_bytes())
    assert len(functions) == 27
    assert functions == {name: getattr(nv, name) for name in functions}
