"""interpolate and its backward against golden: every trap, and each trap's whole kind."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nki_vision as nv
from tests.resize.checks import check, check_backward, check_forward, resize
from tests.support.cases import CASES
from tests.support.compare import assert_exact, assert_same_bits
from tests.support.data import FLOATS, fill, noise
from tests.support.layouts import DATA_FORMATS, LAYOUTS, STORAGE
from tests.support.strategies import NEAREST_MODES, examples, filters, label, resizes

pytestmark = pytest.mark.numeric

TRAPS = [case for case in CASES if case.op == "interpolate" and not case.raises]
EVERY_FILTER = [(rank, options) for rank in (1, 2, 3) for options in filters(rank)]
BYTE_FILTERS = [
    (rank, options)
    for rank, options in EVERY_FILTER
    if options["mode"] not in ("linear", "trilinear", "area")
]
ONE_OF_EACH_FILTER = [
    *({"mode": mode} for mode in (*NEAREST_MODES, "area", "bilinear", "bicubic")),
    {"mode": "bicubic", "align_corners": True},
    {"mode": "bilinear", "align_corners": True, "antialias": True},
    {"mode": "lanczos", "antialias": True},
]
# One axis grows, one shrinks and one does neither by a whole factor. The last `rank` are used.
MIXED_FROM, MIXED_TO = (5, 19, 11), (7, 8, 26)

# name: (spatial shape, how it is sized), for 2-D
GEOMETRIES = {
    "same size": ((6, 7), {"size": (6, 7)}),
    "one axis kept": ((6, 7), {"size": (6, 16)}),
    "from one pixel": ((1, 1), {"size": (5, 4)}),
    "to one pixel": ((6, 11), {"size": 1}),
    "to one column": ((9, 7), {"size": (4, 1)}),
    "unit axis kept": ((6, 1), {"size": (13, 1)}),
    "scale keeps the size": ((6, 7), {"scale_factor": 1.1}),
    "scale doubles the size": ((4, 3), {"scale_factor": 2.2}),
    "scale floors in double": ((49, 25), {"scale_factor": (64 / 49, 1.16)}),
    "scale recomputed": ((7, 9), {"scale_factor": 1.5, "recompute_scale_factor": True}),
    "centres on boundaries": ((2, 26), {"size": (41, 22)}),
    "steep reduction": ((301, 140), {"size": (2, 3)}),
    "just past a tile": ((129, 130), {"size": (131, 127)}),
}


@pytest.mark.parametrize("layout", DATA_FORMATS)
@pytest.mark.parametrize("case", TRAPS, ids=lambda case: case.name)
def test_trap(case, layout):
    y = check_forward(case, case.input(), layout)
    if case.backward:
        check_backward(case, noise(y.shape, y.dtype, seed=1), layout)


@pytest.mark.parametrize(("dtype", "layout"), STORAGE)
@pytest.mark.parametrize(("rank", "options"), EVERY_FILTER, ids=label)
def test_every_mode_rank_dtype_and_layout(rank, options, dtype, layout):
    check(resize((2, 3, *MIXED_FROM[-rank:]), size=MIXED_TO[-rank:], **options), dtype, layout)


@pytest.mark.parametrize("layout", DATA_FORMATS)
@pytest.mark.parametrize(("rank", "options"), BYTE_FILTERS, ids=label)
def test_uint8(rank, options, layout):
    check(resize((2, 3, *MIXED_FROM[-rank:]), size=MIXED_TO[-rank:], **options), np.uint8, layout)


@pytest.mark.parametrize("options", ONE_OF_EACH_FILTER, ids=label)
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_awkward_geometry(geometry, options):
    spatial, sizing = GEOMETRIES[geometry]
    check(resize((1, 3, *spatial), **sizing, **options))


@pytest.mark.parametrize("layout", DATA_FORMATS)
@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
@pytest.mark.parametrize("leading", [(1, 1), (3, 19), (2, 130), (1, 1000), (300, 1)], ids=label)
def test_any_batch_and_channel_count(leading, mode, layout):
    check(resize((*leading, 7, 10), size=(12, 9), mode=mode), layout=layout)


@examples(80)
@given(resizes(), st.sampled_from(FLOATS), st.sampled_from(LAYOUTS))
def test_random_calls(problem, dtype, layout):
    check(problem, dtype, layout)


@examples(60)
@given(resizes(NEAREST_MODES), st.sampled_from(FLOATS), st.sampled_from(LAYOUTS))
def test_nearest_copies_every_bit_pattern(problem, dtype, layout):
    """Random bits hold subnormals, huge values and NaNs, which any arithmetic would alter."""
    x = fill("bytes", (*problem.shape, dtype.itemsize), np.uint8).view(dtype)[..., 0]
    x.flat[:4] = [-0.0, np.inf, -np.inf, np.nan]
    check_forward(problem, x, layout)


@pytest.mark.parametrize("options", [each for rank, each in BYTE_FILTERS if rank == 2], ids=label)
def test_uint8_overshoot_clamps_and_does_not_wrap(options):
    squares = (np.indices((1, 1, 24, 24)) // 3).sum(axis=0) % 2
    check_forward(resize(squares.shape, size=(61, 17), **options), squares.astype(np.uint8) * 255)


def test_uint8_rounds_and_does_not_truncate():
    x = np.array([[[[0, 1, 254, 255]]]], np.uint8)
    y = nv.interpolate(x, (1, 10), mode="bilinear", align_corners=True)
    assert y.ravel().tolist() == [0, 0, 1, 1, 85, 170, 254, 254, 255, 255]


@pytest.mark.parametrize("dtype", FLOATS[1:], ids=label)
@pytest.mark.parametrize("mode", ["nearest", "area", "bilinear"])
def test_16_bit_sums_accumulate_in_float32(mode, dtype):
    """A running sum of ones stalls at 256 in bfloat16 and at 2048 in float16."""
    problem = resize((1, 2, 1, 2), size=(64, 128), mode=mode)
    check_backward(problem, np.ones((1, 2, 64, 128), dtype))


def test_float16_near_its_limit_does_not_overflow_on_the_way():
    x = abs(fill("huge", (1, 2, 40, 40), np.float16))
    check_forward(resize(x.shape, size=3, mode="area"), x)
    check_forward(resize(x.shape, size=(13, 77), mode="bilinear", antialias=True), x)


def test_the_default_mode_is_nearest_and_arguments_go_in_pytorchs_order():
    x = noise((1, 2, 5, 6), np.float32)
    assert_exact(nv.interpolate(x, None, 2), x.repeat(2, axis=2).repeat(2, axis=3))
    keywords = {"scale_factor": 0.7, "mode": "bicubic", "align_corners": False}
    keywords |= {"recompute_scale_factor": True, "antialias": True}
    y = check_forward(resize(x.shape, **keywords), x)
    dx = check_backward(resize(x.shape, **keywords), y)
    assert_exact(nv.interpolate(x, None, *keywords.values()), y)
    assert_exact(nv.interpolate_backward(y, x.shape, None, *keywords.values()), dx)


@pytest.mark.parametrize(
    "sizing",
    [
        {"size": 8},
        {"size": [8, 8]},
        {"size": np.int64(8)},
        {"size": (np.int32(8), np.uint8(8))},
        {"size": np.array([8, 8])},
        {"size": 8, "recompute_scale_factor": False},
        {"size": 8, "recompute_scale_factor": 0, "antialias": None},
        {"scale_factor": 2},
        {"scale_factor": [2, 2.0]},
        {"scale_factor": np.float32(2)},
        {"scale_factor": np.array([2.0, 2.0])},
    ],
    ids=label,
)
def test_spellings_of_a_size(sizing):
    x = noise((1, 2, 4, 4), np.float32)
    y = nv.interpolate(x, **sizing)
    assert_exact(y, x.repeat(2, axis=2).repeat(2, axis=3))
    assert_exact(nv.interpolate_backward(np.ones_like(y), list(x.shape), **sizing), x * 0 + 4)


def test_backward_is_deterministic():
    dy = noise((2, 3, 90, 70), np.float32)
    first, second = (
        nv.interpolate_backward(dy, (2, 3, 9, 11), (90, 70), mode="bicubic") for _ in range(2)
    )
    assert_same_bits(first, second)
