"""lp_pool and adaptive max-pool against PyTorch's. tests/contract has more of the second."""

from math import inf

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from torch import nn

import nki_vision.torch as nvt
from tests.detection.scenes import assert_same, step
from tests.torch.helpers import IMAGE, LINE, VOLUME, Lambda, launches, left, noise, ran

aten = torch.ops.aten


@pytest.mark.parametrize("power", [1, 2, 3, 0.5, -2, inf, -inf])
@pytest.mark.parametrize(
    ("shape", "window"),
    [(LINE, (3, 2)), (IMAGE, ((2, 3), None, True)), (VOLUME, (2, (1, 2, 3), True))],
    ids=["1d", "2d", "3d"],
)
def test_lp_pool(shape, window, power):
    name, x = f"lp_pool{len(shape) - 2}d", noise(shape).mul(2).round()
    x[0, 0], x[0, 1] = 0, x[0, 1].abs() + 1  # Sums of zero, and sums that have a root.
    if abs(power) == inf and torch.__version__ < "2.13":
        pytest.skip("this PyTorch has no infinite norms to compare with")
    if power == 3:
        x = x.abs() * x[..., :1, :1].sign() if x.dim() > 3 else x.abs()  # Cubes must not cancel.
    stock = Lambda(lambda x: getattr(F, name)(x, power, *window))
    want = step(stock, x)
    assert_same(step(lambda x: getattr(nvt, name)(x, power, *window), x), want)
    assert_same(step(nvt.accelerate(stock), x), want)
    assert ran(stock) == {("", name): 1} and left(stock) == {}


def test_gem_learns_its_power():
    def gem(module):
        return lambda x, power: module.lp_pool2d(x.clamp(min=1e-6), power, x.shape[2:])

    tensors = noise(IMAGE), torch.tensor([3.0])
    assert_same(step(gem(nvt), *tensors), step(gem(F), *tensors))


def test_a_power_without_a_root():
    with pytest.raises(NotImplementedError, match="lp_pool2d: norm_type=0"):
        nvt.lp_pool2d(noise(IMAGE), 0, 2)
    with pytest.raises(TypeError, match="norm_type='2'"):
        nvt.lp_pool2d(noise(IMAGE), "2", 2)
    with pytest.raises(ZeroDivisionError), nvt.accelerated():
        F.lp_pool2d(noise(IMAGE), 0, 2)


@pytest.mark.parametrize(
    ("name", "args", "shape"),
    [
        ("LPPool1d", (2, 3, 2), LINE),
        ("LPPool2d", (2, 2, None, True), IMAGE),
        ("LPPool3d", (2, 2), VOLUME),
        ("AdaptiveMaxPool1d", (5, True), LINE),
        ("AdaptiveMaxPool2d", ((None, 4),), IMAGE),
        ("AdaptiveMaxPool3d", (3, True), VOLUME),
    ],
)
def test_modules_have_stocks_results_layouts_and_autocast(name, args, shape):
    stock, x = getattr(nn, name)(*args), noise(shape).movedim(1, -1).contiguous().movedim(-1, 1)
    routed = nvt.accelerate(getattr(nn, name)(*args))
    for ours in (getattr(nvt, name)(*args), routed):
        assert launches(ours, x) > 0
        assert_same(ours(x), stock(x))
        with torch.autocast("cpu"):
            assert_same(ours(x.bfloat16()), stock(x.bfloat16()), 2**-6)
    torch.testing.assert_close(routed(x), stock(x), check_stride=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: aten.adaptive_max_pool2d.default(x, [4, 3]),
        lambda x: torch.adaptive_max_pool1d(x[0], [4]),
        lambda x: F.adaptive_max_pool3d_with_indices(x, (2, 4, None)),
    ],
)
def test_the_spellings_that_always_give_indices(function):
    model = nvt.accelerate(Lambda(function))
    assert_same(model(noise(IMAGE)), function(noise(IMAGE)))
    assert [name.endswith("with_indices") for _, name in ran(model)] == [True]


def test_both_compile():
    def head(module):
        return lambda x: module.adaptive_max_pool2d(module.lp_pool2d(x, 2, 2, 1), (5, 4))

    routed = nvt.accelerate(Lambda(head(F)))
    for function in (routed, head(nvt)):
        compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
        assert_same(step(compiled, noise(IMAGE)), step(head(F), noise(IMAGE)))
    assert len(ran(routed)) == 2 and left(routed) == {}
    torch.compiler.reset()
