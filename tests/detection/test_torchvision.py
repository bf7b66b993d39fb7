"""The detection operators against real torchvision, which `scripts/test-xla` installs."""

import copy
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torchvision")

import torch
from torchvision import ops

import nki_vision.torch as nvt
from nki_vision import runtime
from tests.contract.tensors import accelerated
from tests.detection import scenes
from tests.detection.scenes import IMAGE_SHAPES, assert_same, step
from tests.torch.helpers import launches, left, noise, ran, saved_and_loaded

ROOT = Path(__file__).parents[2]
X, ROWS = noise((2, 5, 12, 16)), scenes.rows(11, 48, 64)
# Reversed, a point, on the edges at which the rule jumps, and far outside.
ODD_ROWS = torch.tensor(
    [
        [0, 40, 30, 8, 4],
        [1, 9, 9, 9, 9],
        [0, -8, -8, 0, 0],
        [1, 60, 44, 68, 52],
        [0, 900, 9, 930, 20.0],
    ]
)


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


def assert_like_stock(function, tensors, name, tolerance=1e-4):
    """`function(module, *tensors)`, on our function and routed: one launch each way, and a row."""
    want = step(lambda *args: function(ops, *args), *tensors)
    routed = accelerated(lambda *args: function(ops, *args))
    for ours in (lambda *args: function(nvt, *args), routed):
        with runtime.recording() as plans:
            got = step(ours, *tensors)
        assert_same(got, want, tolerance)
        assert len(plans) == 2
    assert got[0].stride() == want[0].stride()
    assert ran(routed) == {("", name): 1} and left(routed) == {}


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize(
    ("ratio", "layout"), [(2, torch.clone), (3, channels_last), (-1, torch.clone)]
)
def test_roi_align(ratio, layout, aligned):
    def pool(module, x):
        return module.roi_align(x, torch.cat([ROWS, ODD_ROWS]), (3, 4), 0.25, ratio, aligned)

    assert_like_stock(pool, [layout(X)], "roi_align")


def test_a_list_of_boxes():
    boxes = [ROWS[:0, 1:], ROWS[:, 1:]]
    assert_like_stock(lambda module, x: module.RoIAlign(2, 0.25, 0)(x, boxes), [X], "roi_align")


def pyramid_step(pool, boxes, **features):
    features = scenes.pyramid() | features
    return step(lambda *x: pool(dict(zip(features, x)), boxes, IMAGE_SHAPES), *features.values())


@pytest.mark.parametrize(
    ("names", "ratio"), [("012", 2), ("012", -1), ("02", 2), ("1", 2)], ids=str
)
def test_multi_scale_roi_align_is_one_launch_each_way(names, ratio):
    negative_area = torch.tensor([[30, 5, 10, 40.0]])
    boxes = [torch.cat([scenes.boxes(9, 90, 128), negative_area]), scenes.boxes(12, 96, 120, 1)]
    stock, ours = (
        m.MultiScaleRoIAlign([*names], (3, 2), ratio, canonical_scale=48) for m in (ops, nvt)
    )
    fresh = nvt.accelerate(copy.deepcopy(stock))
    want = pyramid_step(stock, boxes)
    assert all(want[1 + int(name)].any() for name in names)
    used = saved_and_loaded(nvt.accelerate(copy.deepcopy(stock)))
    for pool in (ours, fresh, used):
        with runtime.recording() as plans:
            got = pyramid_step(pool, boxes)
        assert_same(got, want)
        assert len(plans) == 2 and got[0].is_contiguous()
    assert ran(fresh) == {("", "roi_align"): 1}
    with nvt.accelerated() as calls:
        assert launches(stock, scenes.pyramid(), boxes, IMAGE_SHAPES) == 1
    assert list(ran(calls).values()) == [1] and launches(pyramid_step, stock, boxes) == 0


def test_a_pyramid_with_no_boxes():
    stock, boxes = ops.MultiScaleRoIAlign(["0", "1"], 2, 2), [torch.zeros(0, 4)] * 2
    assert_same(
        pyramid_step(nvt.accelerate(copy.deepcopy(stock)), boxes), pyramid_step(stock, boxes)
    )


@pytest.mark.parametrize(
    ("groups", "offset_groups", "window", "outputs", "layout"),
    [
        (1, 1, {}, (5, 8), torch.clone),
        (2, 3, {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 3)}, (4, 10), torch.clone),
        (1, 2, {"padding": 1}, (7, 10), channels_last),
    ],
)
def test_deform_conv2d(groups, offset_groups, window, outputs, layout):
    def convolve(module, x, offset, weight, bias, mask):
        return module.deform_conv2d(x, offset, weight, bias, **window, mask=mask)

    x, *rest = scenes.deformable(groups, offset_groups, outputs=outputs)
    assert_like_stock(convolve, [layout(x), *rest], "deform_conv2d")


def test_offsets_start_at_zero_with_torchvisions_gradient():
    """There the slope jumps, and the padding puts taps on the rim."""
    x, offset, weight, *_ = scenes.deformable(outputs=(9, 12))
    assert_like_stock(
        lambda module, *args: module.deform_conv2d(*args, padding=2),
        [x, 0 * offset, weight],
        "deform_conv2d",
    )


def test_the_deformable_module_loads_torchvisions_weights():
    stock, ours = ops.DeformConv2d(6, 4, (3, 2), groups=2), nvt.DeformConv2d(6, 4, (3, 2), groups=2)
    ours.load_state_dict(stock.state_dict())
    x, offset, *_, mask = scenes.deformable()
    assert_same(ours(x, offset, mask), stock(x, offset, mask))


class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolve = ops.DeformConv2d(6, 4, (3, 2))
        self.pool = ops.MultiScaleRoIAlign(["0", "1"], 2, 2, canonical_scale=32)

    def forward(self, x, offset, boxes):
        level = self.convolve(x, offset)
        pooled = self.pool({"0": level, "1": level[..., ::2, ::2]}, [boxes, boxes], [(20, 32)])
        return pooled + ops.roi_align(level, [boxes, boxes], 2, 0.25)


HEAD = Head()


def head_step(model, count=5, dtype=torch.float32):
    x, offset, *_ = scenes.deformable()
    return step(lambda *args: model(*args, scenes.boxes(count, 20, 32)), x.to(dtype), offset)


def test_autocast_works_in_float32_and_keeps_the_inputs_dtype():
    model = torch.autocast("cpu")(nvt.accelerate(copy.deepcopy(HEAD)).forward)
    want = head_step(torch.autocast("cpu")(HEAD.forward))
    assert_same(head_step(model), want)
    # On the CPU, torchvision's deformable convolution takes no bfloat16.
    assert_same(head_step(model, dtype=torch.bfloat16)[0], want[0].bfloat16(), 2**-5)
    with torch.autocast("cpu"):
        got, want = (module.roi_align(X.bfloat16(), ROWS, 2, 0.25) for module in (nvt, ops))
    assert_same(got, want, 2**-6)


@pytest.mark.parametrize("whole", [False, True], ids=["with breaks", "one graph"])
def test_compile(whole):
    model = nvt.accelerate(Head())
    model.load_state_dict(HEAD.state_dict())
    compiled = torch.compile(model, fullgraph=whole, backend="aot_eager")
    with torch._dynamo.config.patch(capture_scalar_outputs=whole):
        for count in (5, 9):
            with runtime.recording() as plans:
                got = head_step(compiled, count)
            assert_same(got, head_step(HEAD, count))
            assert len(plans) == 6
    assert left(model) == {}
    torch.compiler.reset()


def test_skip_and_float64_leave_the_calls_to_torchvision():
    skipping = nvt.accelerate(copy.deepcopy(HEAD), skip=["roi_align", "deform_conv2d"])
    assert launches(head_step, skipping) == 0 and set(left(skipping).values()) == {"named in skip"}
    stock = copy.deepcopy(HEAD).double()
    model, (x, offset, *_) = nvt.accelerate(copy.deepcopy(stock)), scenes.deformable()
    args = x.double(), offset.double(), scenes.boxes(5, 20, 32).double()
    assert torch.equal(model(*args), stock(*args))
    assert ran(model) == {} and all("float64" in reason for reason in left(model).values())


def test_a_wrong_call_raises_torchvisions_error():
    x, offset, weight, *_ = scenes.deformable()
    with nvt.accelerated(), pytest.raises(RuntimeError, match="offset output dims"):
        ops.deform_conv2d(x, offset[..., 1:], weight)


def test_profile_layers():
    x, offset, *_ = scenes.deformable()
    costs = nvt.profile_layers(HEAD, x, offset, scenes.boxes(5, 20, 32), backward=True)
    names = {row.operator.removesuffix("_backward") for row in costs} - {"copy"}
    assert names == {"deform_sample", "multi_scale_roi_align", "roi_align"}


def python(*args):
    done = subprocess.run([sys.executable, *args], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_torchvision_may_be_imported_after_us_and_is_not_by_us():
    program = """
import sys, torch, nki_vision.torch as nvt
x, boxes = torch.ones(1, 1, 4, 4), [torch.ones(1, 4)]
with nvt.accelerated():
    nvt.MultiScaleRoIAlign("ab", 1, 1)({"a": x, "b": x}, boxes, [(4, 4)])
assert "torchvision" not in sys.modules
import torchvision
with nvt.accelerated() as calls:
    torchvision.ops.roi_align(x, boxes, 1)
print(*[row.ran_on for row in calls])
"""
    assert python("-c", program) == "nki_vision\n"


def test_mask_rcnn():
    output = python("-m", "examples.mask_rcnn", "--size", "128", "--boxes", "14")
    errors = dict(re.findall(r"(.+) differs from stock PyTorch by (\S+)", output))
    assert {"boxes", "masks", "loss_mask", "gradient of backbone"} <= errors.keys()
    assert all(float(error) < 1e-4 for error in errors.values()), output
    assert "pytorch" not in output and output.count("roi_align") >= 3
