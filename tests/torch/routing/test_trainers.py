"""Under Hugging Face's Accelerate and Trainer, an accelerated model behaves as the stock one."""

import copy
import inspect

import pytest

pytest.importorskip("torch")
pytest.importorskip("accelerate")

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from accelerate.hooks import ModelHook, add_hook_to_module, remove_hook_from_module
from accelerate.state import AcceleratorState
from accelerate.utils import compile_regions
from torch import nn

import nki_vision.torch as nvt
from tests.torch.helpers import IMAGE, ONE_PASS, Net, assert_close, launches, noise, our_ops, ran

X = noise(IMAGE)
both_orders = pytest.mark.parametrize("we_come_first", [True, False])


@pytest.fixture(autouse=True)
def forget_the_state():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    torch.compiler.reset()


@pytest.fixture
def accelerator():
    return Accelerator(cpu=True, mixed_precision="bf16")


def both(wrap, model, we_come_first):
    return wrap(nvt.accelerate(model)) if we_come_first else nvt.accelerate(wrap(model))


def assert_close_in_bfloat16(got, want):
    assert got.dtype == want.dtype
    assert_close(got.bfloat16(), want.bfloat16())


@both_orders
def test_a_deep_copy_of_a_prepared_model_has_its_own_weights(accelerator, we_come_first):
    model = both(accelerator.prepare, Net(), we_come_first)
    teacher = copy.deepcopy(model)
    nn.init.zeros_(model.stem[0].weight)
    assert_close_in_bfloat16(teacher(X), accelerator.prepare(Net())(X))
    assert ran(teacher) == ONE_PASS and ran(model) == {}
    assert teacher.forward.__self__ is teacher and launches(teacher.forward, X) == 2
    assert inspect.signature(model.forward) == inspect.signature(Net().forward)


@both_orders
def test_an_unwrapped_model_is_float32_and_still_accelerated(accelerator, we_come_first):
    model = both(accelerator.prepare, Net(), we_come_first)
    model = accelerator.unwrap_model(model, keep_fp32_wrapper=False)
    assert_close(model(X), Net()(X))
    assert ran(model) == ONE_PASS and launches(model.forward, X) == 2
    assert launches(nvt.restore(model), X) == 0


@both_orders
def test_restore_keeps_mixed_precision(accelerator, we_come_first):
    model = nvt.restore(both(accelerator.prepare, Net(), we_come_first))
    assert torch.equal(model(X), accelerator.prepare(Net())(X)) and launches(model, X) == 0


@both_orders
def test_hooks_come_and_go(we_come_first):
    model = both(lambda model: add_hook_to_module(model, ModelHook()), Net(), we_come_first)
    twin = copy.deepcopy(model)
    nn.init.zeros_(model.stem[0].weight)
    assert_close(twin(X), Net()(X))
    assert launches(twin, X) == launches(twin.forward, X) == 2
    assert inspect.signature(twin.forward) == inspect.signature(Net().forward)
    assert launches(torch.compile(twin, backend="eager"), X) == 2
    assert launches(remove_hook_from_module(twin), X) == launches(twin.forward, X) == 2
    assert launches(nvt.restore(model).forward, X) == 0


class Block(nn.Module):
    def forward(self, x):
        return x - F.avg_pool2d(x, 3, 1, 1)


class Blocks(nn.Module):
    def __init__(self):
        super().__init__()
        count = torch._dynamo.config.recompile_limit + 1
        self.blocks = nn.ModuleList(Block() for _ in range(count))

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return F.max_pool2d(x, 2)


def test_repeated_blocks_compile_once_as_in_stock():
    graphs = []

    def backend(graph, inputs):
        graphs.append(our_ops(graph))
        return graph.forward

    want = compile_regions(Blocks(), backend=backend, fullgraph=True)(X)
    model = compile_regions(nvt.accelerate(Blocks()), backend=backend, fullgraph=True)
    assert_close(model(X), want)
    assert graphs == [[], ["avg_pool"]] and launches(model, X) == len(model.blocks) + 1


class Learner(Net):
    def forward(self, pixel_values, labels=None):
        logits = super().forward(pixel_values).mean((2, 3))
        return {"loss": F.cross_entropy(logits, labels), "logits": logits}


def test_the_trainer_learns_the_stock_weights(tmp_path):
    transformers = pytest.importorskip("transformers")
    data = [{"pixel_values": x, "labels": at, "unused": "text"} for at, x in enumerate(X)]
    settings = {"max_steps": 2, "learning_rate": 1.0, "optim": "sgd", "save_strategy": "no"}

    def trained(model):
        arguments = transformers.TrainingArguments(
            tmp_path, bf16=True, use_cpu=True, report_to="none", disable_tqdm=True, **settings
        )
        transformers.Trainer(model, arguments, train_dataset=data).train()
        return model

    model = trained(nvt.accelerate(Learner()))
    assert_close_in_bfloat16(model.stem[0].weight, trained(Learner()).stem[0].weight)
    assert ran(model) == dict.fromkeys(ONE_PASS, 2)
    teacher, want = copy.deepcopy(model), model(X, torch.arange(2))["logits"]
    nn.init.zeros_(model.stem[0].weight)
    assert torch.equal(teacher(X, torch.arange(2))["logits"], want)
