"""What users stored with each release opens whole, and the examples of its manual still run.

`record.py` wrote each folder, from the commit that names it.
"""

import json
import os
import pickle
from functools import partial
from pathlib import Path
from unittest import mock

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from torch import nn

import nki_vision as nv
import nki_vision.torch as nvt
from nki_vision import runtime
from nki_vision.cli.app import run
from tests.released.model import SHAPE, Sampled, Stored, stock_attention
from tests.released.record import BENCH
from tests.test_docs import run_page
from tests.torch.helpers import assert_close, left, noise, ran, with_gradient

HERE = Path(__file__).parent
# The stock form of each release's model, and its calls of our operators.
RELEASES = {
    "3c689ce": (partial(Stored, nn, F), 15),
    "467e889": (partial(Sampled, nn, F, stock_attention), 18),
}


@pytest.fixture(params=RELEASES)
def release(request, monkeypatch):
    monkeypatch.setenv("NKI_VISION_BACKEND", "emulator")
    return HERE / request.param


def assert_runs_on_the_kernels(release, model, x):
    stock, calls = RELEASES[release.name]
    with runtime.recording() as plans:
        got = with_gradient(model, x)
    assert_close(got, with_gradient(stock(), x))
    assert len(plans) == 2 * calls


def test_an_accelerated_model(release):
    model = torch.load(release / "accelerated.pt", weights_only=False)
    assert nvt.report(model) == ()
    assert_runs_on_the_kernels(release, model, noise(SHAPE))
    assert sum(ran(model).values()) == RELEASES[release.name][1] and left(model) == {}
    assert getattr(model, "stored", model).pool is nvt.max_pool2d


def test_an_accelerated_graph_module(release):
    model, x = torch.load(release / "graph_module.pt", weights_only=False), noise(SHAPE)
    assert_close(model(x), F.max_pool2d(x, 2))
    assert ran(model) == {("0", "max_pool2d"): 1}


@pytest.mark.skipif(torch.__version__ < "2.13", reason="the program was exported by PyTorch 2.13")
def test_an_exported_program(release):
    program = torch.export.load(release / "exported.pt2")
    assert_runs_on_the_kernels(release, program.module(), noise((3, *SHAPE[1:])))


def test_functions(release):
    functions = pickle.loads((release / "functions.pickle").read_bytes())
    assert len(functions) >= 27
    assert functions == {name: getattr(nv, name) for name in functions}


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("_accelerate", "accelerate"),
        ("_accelerate", "restore"),
        ("_block", "accelerated"),
        ("_latency", "profile_layers"),
        ("_usage", "report"),
    ],
)
def test_a_pickle_that_names_an_entry_point_by_its_former_home(module, name):
    assert pickle.loads(f"cnki_vision.torch.{module}\n{name}\n.".encode()) is getattr(nvt, name)


def assert_holds_keys(now, released):
    """Every key of `released`, at any depth, with a value of the same kind unless it was null."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert_holds_keys(now[key], value)
    elif isinstance(released, list):
        for pair in zip(now, released, strict=True):
            assert_holds_keys(*pair)
    elif released is not None:
        assert type(now) is type(released)


def test_bench_json(release, tmp_path):
    file = tmp_path / "bench.json"
    assert run([*BENCH.split(), str(file)]) == 0
    now, released = (json.loads(path.read_text()) for path in (file, release / "bench.json"))
    assert_holds_keys(now, released)
    assert now["version"] == released["version"]


@pytest.mark.parametrize("page", ["README.md", "api.md", "pytorch.md"])
def test_documented_examples(release, page, tmp_path, monkeypatch):
    assert "```python" in (release / page).read_text()
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(os.environ):
        run_page(release / page, monkeypatch)
