"""A wrong sampling call is refused before any launch, in words that name what is wrong."""

import numpy as np
import pytest

import nki_vision as nv
from tests.support.data import zeros

pytestmark = pytest.mark.usefixtures("no_launch")

GRID_SAMPLE = {"input": zeros((2, 3, 4, 5)), "grid": zeros((2, 6, 7, 2))}
ATTENTION = {
    "value": zeros((2, 17, 3, 4)),
    "spatial_shapes": [(3, 5), (2, 1)],
    "sampling_locations": zeros((2, 6, 3, 2, 5, 2)),
    "attention_weights": zeros((2, 6, 3, 2, 5)),
}
VOLUME = {"input": zeros((2, 3, 4, 5, 6)), "grid": zeros((2, 1, 6, 7, 3))}


def assert_refused(op, arguments, upstream, error, message):
    with pytest.raises(error, match=f"^{op}: .*{message}.*; "):
        getattr(nv, op)(**arguments)
    with pytest.raises(error, match=f"^{op}_backward: .*{message}.*; "):
        getattr(nv, f"{op}_backward")(upstream, **arguments)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"mode": "trilinear"}, ValueError, "mode='trilinear'"),
        ({"mode": 0}, ValueError, "mode=0"),
        ({"padding_mode": "reflect"}, ValueError, "padding_mode='reflect'"),
        ({"align_corners": "no"}, TypeError, "align_corners='no'"),
        ({"data_format": "NHWC"}, ValueError, "data_format='NHWC'"),
        ({**VOLUME, "mode": "bicubic"}, ValueError, "volume"),
        ({"input": zeros((2, 3, 4)), "grid": zeros((2, 6, 1))}, ValueError, "2 to 3 spatial axes"),
        ({"input": zeros((2, 3, 1, 1, 4, 5))}, ValueError, "2 to 3 spatial axes"),
        ({"input": zeros((2, 3, 0, 5))}, ValueError, "may be empty"),
        ({"grid": VOLUME["grid"]}, ValueError, "needs 4 axes"),
        ({"grid": zeros(())}, ValueError, "needs 4 axes"),
        ({"grid": zeros((2, 2, 6, 7))}, ValueError, "last of length 2"),
        ({**VOLUME, "grid": zeros((2, 1, 6, 7, 2))}, ValueError, "last of length 3"),
        ({"grid": zeros((1, 6, 7, 2))}, ValueError, "batch of 1 and the input of 2"),
        ({"grid": [[[[0.0, 0.0]]]]}, TypeError, "grid is a list"),
        ({"input": zeros((2, 3, 4, 5), np.uint8)}, TypeError, "input has dtype uint8"),
        ({"grid": zeros((2, 6, 7, 2), np.float64)}, TypeError, "grid has dtype float64"),
        ({"grid": zeros((2, 6, 7, 2), np.float16)}, TypeError, "float16 and input float32"),
    ],
)
def test_grid_sample(change, error, message):
    assert_refused("grid_sample", GRID_SAMPLE | change, zeros((2, 3, 6, 7)), error, message)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"spatial_shapes": [(3, 5), (2, 2)]}, ValueError, "19 pixels, and value has 17"),
        ({"spatial_shapes": [(3, 5), (1, 1)]}, ValueError, "16 pixels, and value has 17"),
        ({"spatial_shapes": [(3, 5), (-2, -1)]}, ValueError, "at least 1"),
        ({"spatial_shapes": [(17, 1), (0, 4)]}, ValueError, "at least 1"),
        ({"spatial_shapes": [(3, 5, 1), (2,)]}, ValueError, "pairs"),
        ({"spatial_shapes": []}, ValueError, "pairs"),
        ({"spatial_shapes": (17, 1)}, TypeError, "pairs"),
        ({"spatial_shapes": None}, TypeError, "pairs"),
        ({"spatial_shapes": [(3.0, 5), (2, 1)]}, TypeError, "integers"),
        ({"spatial_shapes": [(17, 1)]}, ValueError, "sampling_locations has shape"),
        ({"value": zeros((2, 17, 12))}, ValueError, "needs 4 axes"),
        ({"value": zeros((1, 17, 3, 4))}, ValueError, "sampling_locations has shape"),
        ({"value": zeros((2, 17, 4, 3))}, ValueError, "sampling_locations has shape"),
        ({"sampling_locations": zeros((2, 6, 3, 10, 2))}, ValueError, "sampling_locations has"),
        ({"sampling_locations": zeros((2, 6, 3, 2, 5, 3))}, ValueError, "sampling_locations has"),
        ({"attention_weights": zeros((2, 6, 3, 10))}, ValueError, "attention_weights has shape"),
        ({"value": zeros((2, 17, 3, 4), np.float64)}, TypeError, "value has dtype float64"),
        ({"sampling_locations": zeros((2, 6, 3, 2, 5, 2), "float16")}, TypeError, "same or"),
        ({"attention_weights": zeros((2, 6, 3, 2, 5), "bfloat16")}, TypeError, "same or"),
    ],
)
def test_ms_deform_attn(change, error, message):
    assert_refused("ms_deform_attn", ATTENTION | change, zeros((2, 6, 12)), error, message)


@pytest.mark.parametrize("mask", [[True], [1, 0], True])
def test_a_mask_that_is_not_a_bool_for_each_gradient(mask):
    with pytest.raises(ValueError, match="output_mask"):
        nv.grid_sample_backward(zeros((2, 3, 6, 7)), **GRID_SAMPLE, output_mask=mask)


@pytest.mark.parametrize(
    ("shape", "points", "message"),
    [
        ((1, 1, 1, 2**24 + 1), (1, 1), "an axis"),
        ((1, 1, 64, 64), (20_000, 20_000), "instructions"),
        ((1, 4, 64, 64), (30_000, 30_000), "elements"),
    ],
)
def test_a_call_past_a_limit(shape, points, message):
    arguments = {"input": zeros(shape), "grid": zeros((1, *points, 2))}
    assert_refused("grid_sample", arguments, zeros((*shape[:2], *points)), ValueError, message)
