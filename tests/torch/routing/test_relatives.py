"""The report lists the functions of our family that have no kernel."""

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from torch import nn

import nki_vision.torch as nvt
from tests.torch.helpers import IMAGE, Lambda, left, noise

X, THETA = noise(IMAGE), noise((2, 2, 3))
aten = torch.ops.aten

# Registered after nki_vision.torch was imported, and called as torchvision calls its own.
library = torch.library.Library("like_torchvision", "FRAGMENT")
for name in ("roi_align", "ps_roi_pool", "deform_conv2d", "nms"):
    library.define(f"{name}(Tensor input) -> Tensor")
    library.impl(name, torch.neg, "CompositeExplicitAutograd")
vision = torch.ops.like_torchvision

RELATIVES = [
    ("affine_grid", lambda x: F.affine_grid(THETA, x.shape, align_corners=False)),
    ("affine_grid", lambda x: F.affine_grid(theta=THETA, size=x.shape, align_corners=True)),
    ("affine_grid_generator", lambda x: aten.affine_grid_generator.default(THETA, IMAGE, True)),
    ("roi_align", lambda x: vision.roi_align(x)),
    ("roi_align", lambda x: vision.roi_align.default(input=x)),
    ("ps_roi_pool", lambda x: vision.ps_roi_pool(x)),
    ("deform_conv2d", lambda x: vision.deform_conv2d(x)),
    ("max_unpool2d", lambda x: F.max_unpool2d(x, torch.arange(99).view(9, 11).expand(IMAGE), 2)),
    ("pixel_unshuffle", lambda x: F.pixel_unshuffle(x[..., :8, :8], 2)),
]


@pytest.mark.parametrize(("name", "function"), RELATIVES)
def test_a_relative_has_a_row(name, function):
    model = nvt.accelerate(Lambda(function))
    assert torch.equal(model(X), function(X))
    assert left(model) == {name: "there is no kernel for this function"}


def test_relatives_have_rows_in_a_compiled_graph():
    model = nvt.accelerate(Lambda(lambda x: [function(x) for _, function in RELATIVES]))
    torch.compile(model, backend="eager", fullgraph=True)(X)
    torch.compiler.reset()
    assert left(model).keys() == {name for name, _ in RELATIVES}


def test_a_stock_layer_is_listed_under_its_own_name():
    model = nvt.accelerate(nn.Sequential(nn.PixelShuffle(1), nn.LPPool2d(2, 2)))
    model(X)
    rows = [(row.layer, row.operator) for row in nvt.report(model)]
    assert rows == [("0", "pixel_shuffle"), ("1", "lp_pool2d")]


def test_other_functions_and_our_own_ops_have_none():
    def function(x):
        pooled = torch.ops.nki_vision.adaptive_avg_pool(x, 2, [2, 2])
        return vision.nms(pooled).resize_(4), aten.relu(x)

    model = nvt.accelerate(Lambda(function))
    model(X)
    assert nvt.report(model) == ()
