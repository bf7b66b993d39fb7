"""`libtorch_neuronx_lite`: the real one on a device, or the fake of `test_fake_stacks.py`."""

import re
import sys

import pytest

pytest.importorskip("torch")

import torch

import nki_vision.torch as nvt
from nki_vision.runtime import host
from tests.torch.helpers import IMAGE, ONE_OF_EACH, Lambda, assert_close, left, noise

pytestmark = pytest.mark.skipif(not host.devices(), reason="needs a Neuron device")


def run_compiled(function, x):
    pytest.importorskip("libtorch_neuronx_lite")
    compiled = torch.compile(function, backend="neuron_libtorch", fullgraph=True, dynamic=False)
    return compiled(x.to("neuron:0"))


@pytest.mark.parametrize("case", ONE_OF_EACH, ids=str)
def test_an_accelerated_model_compiles(case):
    model, x = nvt.accelerate(Lambda(case.stock)), noise(case.shape)
    assert_close(run_compiled(model, x), case.stock(x))
    assert left(model) == {}


def test_the_text_of_the_graph_changes_with_our_source():
    fake = sys.modules.get("tests.torch.fake_stack") or pytest.skip("only a fake keeps the text")
    run_compiled(lambda x: nvt.max_pool2d(x, 2), noise(IMAGE))
    assert re.search(r"torch\.ops\.nki_vision_lite_[0-9a-f]{12}\.max_pool", fake.graph_texts[-1])
