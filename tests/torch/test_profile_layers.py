"""The per-layer table of modelled latency."""

import copy
import pickle
from dataclasses import dataclass

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import nki_vision as nv
import nki_vision.torch as nvt
from nki_vision import runtime
from nki_vision.hardware import TRN1, Target
from tests.torch.helpers import IMAGE, VOLUME, Lambda, Net, noise

X = noise(IMAGE)


def operators(model, x, **options):
    model = model if isinstance(model, nn.Module) else Lambda(model)
    return [row.operator for row in nvt.profile_layers(model, x, **options)]


@pytest.mark.parametrize(("target", "cores"), [("trn1", 1), ("trn2", 1), ("trn2", 2)])
def test_each_row_is_the_price_of_that_call(target, cores, monkeypatch):
    with runtime.recording() as plans:
        rows = nvt.profile_layers(Net(), X, target=target, cores=cores)
    monkeypatch.setenv("NEURON_LOGICAL_NC_CONFIG", str(cores))
    full, half = (np.zeros((2, 4, *sizes), np.float32) for sizes in ((9, 11), (5, 6)))
    calls = [
        ("stem.1", nv.max_pool2d, full, 3, 2, 1),
        ("", nv.interpolate, half, None, 2.0, "bilinear"),
    ]
    for row, (layer, function, *args) in zip(rows, calls, strict=True):
        want = nv.profile(function, *args, target=target)
        times = want.latency_us, want.floor_us, want.latency_us / want.floor_us
        assert row == (layer, function.__name__, args[0].shape, torch.float32, *times)
        assert row.instructions == want.instructions
        assert row.compile_s == runtime.compile_seconds(want.instructions)
    assert rows == nvt.profile_layers(Net(), X, target=target) and plans == []


@dataclass
class Output:
    features: torch.Tensor


class Branches(nn.Module):
    """Makes every kind of call whose gradient may or may not run."""

    def __init__(self, reentrant=None):
        super().__init__()
        self.net, self.gain, self.reentrant = Net(), nn.Parameter(torch.ones(())), reentrant

    def forward(self, x):
        x = F.avg_pool2d(x, 2, 1) * self.gain  # of the input, which needs no gradient
        if self.reentrant is None:
            x = self.net(x)
        else:
            x = checkpoint(self.net, x, use_reentrant=self.reentrant, early_stop=False)
        mask = F.max_pool2d(x, 3, 1, 1) > 0
        detached = F.interpolate(x, scale_factor=1.05, mode="bicubic").detach()
        with torch.no_grad():
            frozen = F.avg_pool2d(x, 3, 1, 1)
        self.auxiliary = F.max_pool1d(x[0], 2).relu_()
        direct = nvt.avg_pool2d(x, 2), nvt.avg_pool2d(x, 3)
        return Output((x * mask + detached + frozen).sum() + direct[0].sum())


@pytest.mark.parametrize("reentrant", [None, False, True])
def test_the_rows_are_the_launches_of_a_real_step(reentrant):
    model = Branches(reentrant)
    rows = nvt.profile_layers(model, X, backward=True)
    with runtime.recording() as plans:
        (nvt.accelerate(model)(X).features + model.auxiliary.sum()).backward()
    real = sorted(runtime.price(plan).latency_us for plan in plans)
    assert sorted(row.latency_us for row in rows) == real
    assert sum(row.operator.endswith("_backward") for row in rows) == 4


def test_a_frozen_model_has_no_gradients_unless_its_input_needs_them():
    model = Net().requires_grad_(False)
    assert len(operators(model, X, backward=True)) == 2
    x = X.clone().requires_grad_()
    with torch.no_grad():
        assert len(operators(model, x, backward=True)) == 4
    assert len(operators(model, x)) == 2 and x.grad is None


def test_the_total_compiles_each_launch_once():
    pools = nn.Sequential(*(nn.AvgPool2d(3, 1, 1) for _ in range(3)), nn.MaxPool2d(2))
    rows = nvt.profile_layers(pools, X)
    first, _, _, last = rows
    assert rows.total.latency_us == pytest.approx(3 * first.latency_us + last.latency_us)
    assert rows.total.ratio == pytest.approx(rows.total.latency_us / sum(r.floor_us for r in rows))
    assert rows.total.instructions == 3 * first.instructions + last.instructions
    compile_s = runtime.compile_seconds(first.instructions + last.instructions, launches=2)
    assert rows.total.compile_s == pytest.approx(compile_s)
    header, *_, total = (line.split() for line in str(rows).splitlines())
    assert header[-2:] == ["instructions", "compile_s"]
    assert (total[0], total[-2]) == ("total", str(rows.total.instructions))
    assert str(pickle.loads(pickle.dumps(rows))) == str(rows)
    assert nvt.profile_layers(nn.Identity(), X).total.latency_us == 0


def test_the_copy_of_a_strided_input_has_a_row():
    """As SAM 2 pools its queries, a third of one projection."""
    projection = torch.empty(1024, 8, 8, 3, 192, device="meta")
    pool = Lambda(lambda qkv: F.max_pool2d(qkv[..., 0, :].permute(0, 3, 1, 2), 2))
    copied, pooled = nvt.profile_layers(pool, projection)
    assert (copied.operator, copied.shape) == ("copy", pooled.shape)
    assert copied.latency_us == Target(TRN1).floor_us(2 * projection.nbytes // 3)


@pytest.mark.parametrize(
    ("x", "function", "want"),
    [
        (X.to(memory_format=torch.channels_last), nn.AvgPool2d(2), ["avg_pool2d"]),
        (X.mT, nn.AvgPool2d(2), ["copy", "avg_pool2d"]),
        (X[..., ::2], nn.Upsample(scale_factor=2), ["copy", "interpolate"]),
        (
            noise(VOLUME).to(memory_format=torch.channels_last_3d),
            nn.AvgPool3d(2),
            ["avg_pool3d", "copy"],
        ),
    ],
)
def test_only_real_copies_have_rows(x, function, want):
    assert operators(function, x) == want


def test_calls_that_launch_nothing_have_no_row():
    def function(x):
        return F.interpolate(x, x.shape[2:]), F.max_pool2d(x.double(), 2), F.pixel_shuffle(x, 1)

    def checkpointed(x):
        return checkpoint(F.avg_pool2d, x.clone().requires_grad_(), 2, use_reentrant=False)

    assert operators(function, X) == operators(checkpointed, X, backward=True) == []
    assert operators(nvt.accelerate(Net(), skip="stem"), X) == ["interpolate"]


def test_layout_and_autocast_reach_the_price():
    with torch.autocast("cpu"):
        pool, _ = nvt.profile_layers(Net(), X.to(memory_format=torch.channels_last))
    x = np.zeros((2, 9, 11, 4), "bfloat16")
    want = nv.profile(nv.max_pool2d, x, 3, 2, 1, data_format="channels_last")
    assert (pool.dtype, pool.latency_us) == (torch.bfloat16, want.latency_us)


@pytest.mark.parametrize("backward", [False, True])
def test_an_accelerated_model_is_left_as_it_was(backward):
    model = nvt.accelerate(nn.Sequential(Net(), nn.BatchNorm2d(4), nn.Dropout(), nvt.AvgPool2d(2)))
    state, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    rows = nvt.profile_layers(model, X, backward=backward)
    assert [row.layer for row in rows[:: 1 + backward]] == ["0.stem.1", "0", "3"]
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random) and nvt.report(model) == ()
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    assert all(weight.grad is None for weight in model.parameters())


def test_inside_a_block_it_launches_nothing():
    with nvt.accelerated() as calls, runtime.recording() as plans:
        assert len(operators(Net(), X)) == 2
    assert len(calls) == len(plans) == 0


def test_a_layers_name_stays_text():
    model = nn.Sequential()
    model.add_module("two\nlines\x1b[2J", nn.MaxPool2d(2))
    table = str(nvt.profile_layers(model, X))
    assert len(table.splitlines()) == 3 and "\x1b" not in table


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "trn9"}, "trn9.*trn1"),
        ({"cores": 2}, "cores=2.*trn1 runs on 1;"),
        ({"target": "trn2", "cores": 0}, "cores=0.*1 or 2"),
        ({"target": "trn2", "cores": True}, "cores=True"),
    ],
)
def test_a_wrong_target_is_refused_before_the_model_runs(options, words):
    with pytest.raises(ValueError, match=words):
        nvt.profile_layers(nn.Module(), X, **options)


def test_only_a_module_can_be_profiled():
    with pytest.raises(TypeError, match=r"a function, and must be a torch\.nn\.Module"):
        nvt.profile_layers(F.interpolate, X, 4)
