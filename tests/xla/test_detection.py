"""The detection operators in lazy graphs."""

import pytest
import torch

import nki_vision.torch as nvt
from tests.detection import scenes
from tests.detection.scenes import IMAGE_SHAPES, assert_same
from tests.torch.helpers import noise
from tests.xla.stand_in import XLA, activity

POOL = nvt.MultiScaleRoIAlign(["0", "1"], 2, 2, canonical_scale=48)
FINE, COARSE, *_ = scenes.pyramid().values()
CALLS = {
    "roi_align": (
        lambda x, rows: nvt.roi_align(x, rows, 2, 0.25, 2),
        FINE,
        scenes.rows(5, 96, 128),
    ),
    "pyramid": (
        lambda x, coarse, boxes: POOL({"0": x, "1": coarse}, [boxes, boxes], IMAGE_SHAPES),
        *(FINE, COARSE, scenes.boxes(5, 96, 128)),
    ),
    "deform_conv2d": (nvt.deform_conv2d, *scenes.deformable()[:4]),
    "pools": (lambda x: nvt.adaptive_max_pool2d(nvt.lp_pool2d(x, 2, 2), (5, 7)), FINE),
}


def step(function, x, *rest):
    x = x.detach().requires_grad_()
    y = function(x, *rest)
    return y.detach(), *torch.autograd.grad(y.square().sum(), x)


@pytest.mark.parametrize("name", CALLS)
def test_nothing_is_read_back(name, nki):
    function, *tensors = CALLS[name]
    on_device = [tensor.to(XLA) for tensor in tensors]
    step(function, *on_device)
    with nki.lazily():
        activity()
        got = step(function, *on_device)
        done = activity()
    assert (done["downloads"], done["on the CPU"], done["stock"]) == (0, [], [])
    assert_same([tensor.cpu() for tensor in got], step(function, *tensors))


def test_an_adaptive_ratio_reads_the_boxes():
    x, rows = noise((2, 3, 12, 16)), scenes.rows(5, 12, 16)
    assert_same(nvt.roi_align(x.to(XLA), rows.to(XLA), 2).cpu(), nvt.roi_align(x, rows, 2))
