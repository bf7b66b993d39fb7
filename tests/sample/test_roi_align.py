"""roi_align against golden and against sums worked out from its definition."""

import numpy as np
import pytest

import nki_vision as nv
from nki_vision import golden, runtime
from nki_vision.families.sample.roi_align import ROI_ALIGN, adaptive_ratio
from nki_vision.specification.arrays import run
from tests.support.compare import assert_close, assert_exact
from tests.support.data import noise
from tests.support.targets import emulating

pytestmark = pytest.mark.numeric

LAST = {"data_format": "channels_last"}
PYRAMID = {
    "spatial_shapes": ((12, 14), (6, 7), (1, 1)),
    "corners": ((0, 0), (12, 1), (17, 13)),
    "spatial_scales": (0.5, 0.25, 0.125),
}
WILD = (np.nan, np.inf, -np.inf, 3e38, -3e38, 1e20, -1e10, 2.0**31)


def boxes_in(batch, count, extent, seed=0):
    """Some are inverted or hang over an edge. Half are in whole numbers, which hit the edges."""
    rng = np.random.default_rng(seed)
    ends = rng.uniform(-0.3 * extent, 1.3 * extent, (count, 4))
    ends[::2] = ends[::2].round()
    return np.column_stack([rng.integers(0, batch, count), ends]).astype(np.float32)


def check(x, *arguments, op="roi_align", spoil=None, **options):
    """The result and the gradient, having compared both with golden's."""
    y = getattr(nv, op)(x, *arguments, **options)
    assert_close(y, getattr(golden, op)(x, *arguments, **options), 1)
    dy = noise(y.shape, y.dtype, 1)
    if spoil is not None:
        dy.reshape(-1)[:: dy.size // 7] = spoil
    backward = dy, x.shape, *arguments
    dx = getattr(nv, f"{op}_backward")(*backward, **options)
    assert_close(dx, getattr(golden, f"{op}_backward")(*backward, **options), 1)
    return y, dx


@pytest.mark.parametrize("ratio", [-1, 1, 3])
def test_a_ramp_gives_the_centres_of_the_bins(ratio):
    y, x = np.mgrid[:12, :16].astype(np.float32)
    boxes = np.array([[0, 4, 6, 28, 18]], np.float32)
    result = nv.roi_align(np.stack([y, x])[None], boxes, (2, 3), 0.5, ratio, aligned=True)
    assert_close(result[0, 0, :, 0], np.float32([4, 7]), 1)
    assert_close(result[0, 1, 0], np.float32([3.5, 7.5, 11.5]), 1)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [0, 1, 2, 5])
@pytest.mark.parametrize("shape", [(2, 3, 9, 11), (3, 1, 1, 6), (1, 2, 1, 1)])
def test_against_golden(shape, ratio, aligned):
    check(noise(shape, "float32"), boxes_in(shape[0], 12, 20), (3, 2), 0.5, ratio, aligned)


@pytest.mark.parametrize("bins", [3, 7, 14])
@pytest.mark.parametrize("ratio", [-1, 3])
def test_samples_exactly_on_the_limits_count(bins, ratio):
    """A product with a rounded reciprocal would put some past -1 or 10, or add one to the ratio."""
    starts, steps = np.meshgrid(np.arange(-8, 4) / 2, [1, 2, 3, 6])
    ends = starts + bins * steps
    boxes = np.stack([0 * starts, starts, 0 * starts, ends, 0 * starts + 1], axis=-1)
    check(np.ones((1, 1, 2, 10), np.float32), boxes.reshape(-1, 5).astype("f"), (1, bins), 1, ratio)


@pytest.mark.parametrize(("chip", "cores"), [("trn1", 1), ("trn2", 2)])
@pytest.mark.parametrize("layout", [{}, LAST], ids=["first", "last"])
@pytest.mark.parametrize(("channels", "count", "ratio"), [(130, 9, 3), (2, 700, 2), (1300, 2, -1)])
def test_many_boxes_channels_and_sweeps(channels, count, ratio, layout, chip, cores):
    shape = (2, 5, 6, channels) if layout else (2, channels, 5, 6)
    with emulating(chip, cores):
        check(noise(shape, "bfloat16"), boxes_in(2, count, 6), 2, 1.0, ratio, **layout)


def test_a_list_has_the_boxes_of_each_item():
    x, boxes = noise((3, 2, 6, 6), "float16"), boxes_in(1, 5, 6).astype(np.float16)
    boxes[3:, 0] = 2
    listed = [boxes[:3, 1:], boxes[:0, 1:], boxes[3:, 1:]]
    for got, want in zip(check(x, listed, 2), check(x, boxes, 2)):
        assert_exact(got, want)
    assert nv.roi_align(x, [], 2).shape == (0, 2, 2, 2)


@pytest.mark.parametrize("ratio", [-1, 2])
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.usefixtures("maximum_meaning")
def test_a_wild_box_harms_no_other(ratio, aligned):
    """The emulator refuses any index that leaves its tensor."""
    x, boxes = noise((2, 2, 5, 6), "float32"), boxes_in(2, 40, 6)
    for at, (value, column) in enumerate(np.ndindex(len(WILD), 4)):
        boxes[at, 1 + column] = WILD[value]
    y, _ = check(x, boxes, 2, 1.0, ratio, aligned)
    assert np.isfinite(y).all()


@pytest.mark.parametrize("extent", [40, 3000])
def test_an_adaptive_bin_far_longer_than_the_image_takes_only_the_samples_near_it(extent):
    boxes = np.array([[0, -extent, -extent / 3, extent / 7, extent]], np.float32)
    with runtime.recording() as plans:
        y, _ = check(noise((1, 2, 7, 9), "float32"), boxes, (1, 2))
    assert y.any()
    assert plans[0].program.levels[0].points * plans[0].program.sweeps < 20 * 20


@pytest.mark.usefixtures("maximum_meaning")
def test_an_item_that_is_not_in_the_batch_gives_nan_and_no_gradient():
    boxes = boxes_in(1, 10, 6)
    boxes[:, 0] = -0.5, 1.9, 2, -1, *WILD[:6]
    y, dx = check(noise((2, 2, 5, 6), "float32"), boxes, 2, sampling_ratio=2)
    assert np.isfinite(y[:2]).all() and np.isnan(y[2:]).all() and np.isfinite(dx).all()


@pytest.mark.parametrize("value", WILD[:3])
def test_what_is_not_finite_reaches_its_taps_alone(value):
    x, boxes = noise((2, 2, 12, 14), "float32"), boxes_in(2, 12, 14)[1::2]
    x[0, 0, 5, 6] = x[1, 1, 7, 7] = value
    y, dx = check(x, boxes, 3, sampling_ratio=2, spoil=value)
    assert 0.5 < np.isfinite(y).mean() < 1 and 0.5 < np.isfinite(dx).mean() < 1


@pytest.mark.parametrize("ratio", [-1, 2])
def test_each_box_reads_its_own_level_and_nothing_beside_it(ratio):
    boxes, levels = boxes_in(2, 30, 28), np.arange(30, dtype=np.int32) % 5 - 1
    x, expected = np.full((2, 3, 18, 14), np.nan, np.float32), np.full((30, 3, 2, 2), np.nan, "f")
    for level, ((height, width), (top, left), scale) in enumerate(zip(*PYRAMID.values())):
        own = x[..., top : top + height, left : left + width]
        own[...] = noise(own.shape, "float32", level)
        expected[levels == level] = golden.roi_align(own, boxes[levels == level], 2, scale, ratio)
    y, dx = check(x, boxes, levels, 2, op="multi_scale_roi_align", sampling_ratio=ratio, **PYRAMID)
    assert_close(y, expected, 1)
    assert not dx[np.isnan(x)].any()


def test_empty_boxes_with_no_gradient_can_pad_a_call():
    x, boxes = noise((2, 3, 5, 6), "float32"), boxes_in(2, 5, 6)
    y, dx = check(x, boxes, 2)
    dy = np.pad(noise(y.shape, y.dtype, 1), [(0, 3), (0, 0), (0, 0), (0, 0)])
    boxes = np.pad(boxes, [(0, 3), (0, 0)])
    assert_close(nv.roi_align(x, boxes, 2)[:5], y, 1)
    assert_close(nv.roi_align_backward(dy, x.shape, boxes, 2), dx, 1)


def test_a_box_that_needs_more_than_the_stated_ratio_is_nan_and_with_none_all_are_served():
    x, boxes = noise((1, 2, 9, 9), "float32"), np.float32([[0, 0, 0, 4, 4], [0, 0, 0, 9, 4]])
    want = golden.roi_align(x, boxes, 2)
    assert adaptive_ratio(boxes, 2, 1.0, False) == (2, 6)
    assert_close(run(ROI_ALIGN, input=x, boxes=boxes, output_size=2), want, 1)
    want[1] = np.nan
    assert_close(run(ROI_ALIGN, input=x, boxes=boxes, output_size=2, max_ratio=2), want, 1)


@pytest.mark.usefixtures("no_launch")
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"input": np.zeros((1, 1, 2, 18, 14), "f")}, "needs 2 spatial axes"),
        ({"input": np.zeros((0, 1, 18, 14), "f")}, "no box has an item"),
        ({"boxes": np.zeros((2, 4), "f")}, "needs 5 columns"),
        ({"boxes": [np.zeros((2, 5), "f")]}, r"boxes\[0\] has shape \(2, 5\)"),
        ({"boxes": [np.zeros((2, 4))]}, "boxes has dtype float64"),
        ({"boxes": np.zeros((2, 5), np.float16)}, "same or float32"),
        ({"levels": np.zeros(3, np.int32)}, "one for each box"),
        ({"output_size": (2, 0)}, "below 1"),
        ({"sampling_ratio": 2.0}, "integers only"),
        ({"spatial_scales": (1, 1, np.nan)}, "must be finite"),
        ({"spatial_scales": (1, 1)}, "3, 3 and 2 entries"),
        ({"corners": ((0, 0), (13, 0), (0, 0))}, "leaves the input's"),
    ],
)
def test_refusals(changes, message):
    arrays = {
        "input": np.zeros((1, 1, 18, 14), "f"),
        "boxes": np.zeros((2, 5), "f"),
        "levels": np.zeros(2, np.int32),
    }
    with pytest.raises((ValueError, TypeError), match=message):
        nv.multi_scale_roi_align(**arrays | PYRAMID | {"output_size": 2} | changes)
