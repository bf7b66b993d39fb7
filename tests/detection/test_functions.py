"""Our roi_align and deform_conv2d, as far as they can be tested without torchvision."""

import random

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F

import nki_vision.torch as nvt
from nki_vision import golden, runtime
from nki_vision.specification.call import Call
from tests.detection import scenes
from tests.detection.scenes import IMAGE_SHAPES, assert_same, step
from tests.torch.helpers import Lambda, noise

X = noise((2, 3, 12, 16))


def golden_step(x, rows, *options):
    y = torch.from_numpy(golden.roi_align(x.numpy(), rows.numpy(), *options))
    dy = noise(y.shape, seed=9).numpy()
    return y, torch.from_numpy(golden.roi_align_backward(dy, x.shape, rows.numpy(), *options))


@pytest.mark.parametrize("ratio", [2, -1])
@pytest.mark.parametrize("count", [0, 1, 7])
def test_roi_align_and_its_module(count, ratio):
    rows, options = scenes.rows(count, 48, 64), ((3, 2), 0.25, ratio, True)
    rows = rows[rows[:, 0].argsort(stable=True)]
    listed = [rows[rows[:, 0] == item, 1:] for item in range(2)]
    want = golden_step(X, rows, *options)
    assert_same(step(lambda x: nvt.roi_align(x, rows, *options), X), want)
    assert_same(step(lambda x: nvt.RoIAlign(*options)(x, listed), X), want)


def test_the_boxes_that_are_added_touch_nothing():
    x, rows = X.clone(), torch.tensor([[0, 5, 5, 9, 9.0], [1, 2, 2, 8, 8]])
    x[:, :, 0, 0] = x[:, :, -1, -1] = torch.nan
    assert_same(step(lambda x: nvt.roi_align(x, rows, 2, 1, 2), x), golden_step(X, rows, 2, 1, 2))


def test_a_list_of_16_bit_boxes_numbers_a_large_batch():
    x = torch.arange(300.0).view(300, 1, 1, 1).expand(300, 1, 2, 2)
    boxes = [torch.tensor([[0, 0, 1, 1]], dtype=torch.bfloat16)] * 300
    assert nvt.roi_align(x, boxes, 1, 1, 1).flatten().round().tolist() == list(range(300))


@pytest.mark.parametrize("kind", ["fixed", "adaptive", "pyramid"])
def test_200_steps_share_at_most_12_launches_each_way(kind):
    pool, draw = nvt.MultiScaleRoIAlign(["0", "1"], 1, 1), random.Random(0)
    features = {name: x.requires_grad_() for name, x in scenes.pyramid().items()}
    counts = [1, 1000, *(draw.randint(1, 1000) for _ in range(198))]
    with runtime.dry_run(runtime.current_target()) as plans:
        for seed, count in enumerate(counts):
            if kind == "pyramid":
                y = pool(features, scenes.boxes(count, 96, 128, seed).tensor_split(2), IMAGE_SHAPES)
            else:
                ratio = 2 if kind == "fixed" else -1
                y = nvt.roi_align(features["2"], scenes.rows(count, 6, 8, seed), 3, 1.0, ratio)
            assert len(y) == count
            y.sum().backward()
    assert len(plans) == 400 and len(set(plans[::2])) <= 12 and len(set(plans[1::2])) <= 12


def test_large_boxes_take_turns_in_one_launch(monkeypatch):
    masks, whole = torch.zeros(1, 1, 800, 1216), torch.tensor([[0, 0, 0, 1216, 800.0]] * 128)
    with runtime.dry_run(runtime.current_target()) as plans:
        assert len(nvt.roi_align(masks, whole, 28)) == 128
    assert len(plans) == 128 and len(set(plans)) == 1

    monkeypatch.setattr("nki_vision.torch.routing.boxes._MOST_SAMPLES", 600)
    rows = scenes.rows(9, 12, 16)
    pool = Lambda(lambda x: nvt.roi_align(x, rows, 2))
    with runtime.recording() as plans:
        assert_same(step(pool, X), golden_step(X, rows, 2))
    costs = nvt.profile_layers(pool, X.clone().requires_grad_(), backward=True)
    assert len(plans) == len(costs) > 2


@pytest.mark.parametrize("ratio", [2, -1])
def test_one_graph_serves_any_boxes(ratio):
    def pool(x, rows):
        return nvt.roi_align(x, rows, 2, 1.0, ratio)

    compiled = torch.compile(pool, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(capture_scalar_outputs=True, recompile_limit=1):
        for count, size in ((6, 2), (9, 8), (130, 4)):
            rows = scenes.rows(count, size, size)
            got = step(lambda x, rows=rows: compiled(x, rows), X)
            assert_same(got, golden_step(X, rows, 2, 1.0, ratio))
    torch.compiler.reset()


def test_a_pyramid_pools_each_box_from_its_level():
    sides = torch.tensor([5.0, 31.9, 32, 63, 64, 500])
    boxes, features = F.pad(sides[:, None].repeat(1, 2), (2, 0)) + 4, scenes.pyramid()
    pool = nvt.MultiScaleRoIAlign(["0", "1", "2"], 2, 2, canonical_scale=64)
    got = pool(features, [boxes[:0], boxes], IMAGE_SHAPES)
    for box, level, pooled in zip(F.pad(boxes, (1, 0), value=1), [0, 0, 1, 1, 2, 2], got):
        assert_same(
            pooled, golden_step(features[str(level)], box[None], 2, 0.25 / 2**level, 2)[0][0]
        )


@pytest.mark.parametrize("assume_finite", [False, True])
def test_the_modules_pass_on_assume_finite(assume_finite, monkeypatch):
    told, launch = [], Call.launch
    monkeypatch.setattr(
        Call, "launch", lambda call, *args: told.append(call) or launch(call, *args)
    )
    setting, boxes = {"assume_finite": assume_finite}, [scenes.boxes(3, 12, 16)]
    nvt.RoIAlign(2, 1.0, 2, **setting)(X, boxes)
    nvt.MultiScaleRoIAlign(["0", "1"], 2, 2, **setting)(scenes.pyramid(), boxes, IMAGE_SHAPES)
    nvt.DeformConv2d(6, 4, (3, 2), **setting)(*scenes.deformable()[:2])
    assert [call.given.assume_finite for call in told] == [assume_finite] * 3


def test_whole_offsets_are_a_convolution_of_the_shifted_input():
    x, offset, *_ = scenes.deformable(outputs=(4, 7))
    layer = nvt.DeformConv2d(6, 4, (3, 2), stride=(2, 1), padding=(1, 0), dilation=(1, 2), groups=2)
    x[:, :, :, :1], offset[:, ::2], offset[:, 1::2] = 0, 0, 1
    stock = torch.nn.Conv2d.forward
    want = step(lambda x: 2 * stock(layer, F.pad(x, (-1, 1))) - layer.bias[:, None, None], x)
    assert_same(step(lambda x: layer(x, offset, torch.full((2, 6, 4, 7), 2.0)), x), want)


@pytest.mark.usefixtures("no_launch")
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"input": X[0]}, "input has shape"),
        ({"offset": noise((2, 12, 5, 7))}, r"offset has shape.*pass \(2, 12, 5, 8\)"),
        ({"offset": noise((2, 48, 5, 8))}, "4 groups do not divide 6"),
        ({"mask": noise((2, 12, 5, 8))}, r"mask has shape.*pass \(2, 6, 5, 8\)"),
        ({"weight": noise((4, 4, 3, 2))}, "no groups of 6"),
        ({"weight": noise((4, 6, 3, 2)).half()}, "float16; cast it"),
        ({"bias": noise((3,))}, "bias has shape"),
        ({"bias": [0.0] * 4}, "bias is a list"),
        ({"stride": 0}, "stride="),
        ({"padding": "same"}, "padding="),
    ],
)
def test_a_wrong_deformable_convolution(changes, words):
    arguments = dict(zip(("input", "offset", "weight", "bias", "mask"), scenes.deformable()))
    with pytest.raises((ValueError, TypeError), match=f"^deform_conv2d: .*{words}"):
        nvt.deform_conv2d(**arguments | changes)


@pytest.mark.usefixtures("no_launch")
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"boxes": torch.ones(3, 4)}, r"boxes has shape \(3, 4\)"),
        ({"boxes": [torch.ones(3, 5)]}, r"boxes\[0\] has shape"),
        ({"boxes": [[0, 0, 1, 1]]}, r"boxes\[0\] is a list"),
        ({"boxes": torch.ones(3, 5).long()}, "int64"),
        ({"output_size": 0}, "output_size"),
        ({"output_size": (2, 2, 2)}, "output_size"),
        ({"output_size": 2.5}, "output_size"),
        ({"spatial_scale": "1"}, "spatial_scale"),
        ({"sampling_ratio": None}, "sampling_ratio"),
    ],
)
def test_a_wrong_roi_align(changes, words):
    arguments = {"input": X, "boxes": scenes.rows(3, 12, 16), "output_size": 2}
    with pytest.raises((ValueError, TypeError), match=f"^roi_align: .*{words}"):
        nvt.roi_align(**arguments | changes)


def test_a_pyramid_without_its_levels():
    with pytest.raises(ValueError, match=r"features named \['p2'\]"):
        nvt.MultiScaleRoIAlign(["p2"], 2, 2)(scenes.pyramid(), [torch.ones(1, 4)], IMAGE_SHAPES)
