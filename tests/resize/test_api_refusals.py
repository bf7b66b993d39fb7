"""Bad input to the resizes and average pools is refused by name, before any launch."""

import numpy as np
import pytest

import nki_vision as nv
from tests.resize.checks import resize
from tests.support.cases import CASES
from tests.support.data import zeros
from tests.support.memory import little_memory
from tests.support.strategies import Problem, label

pytestmark = pytest.mark.usefixtures("no_launch")

SIGNAL, IMAGE, VOLUME = (1, 2, 8), (1, 2, 8, 6), (1, 2, 8, 6, 5)

# (problem, error, what the message must mention)
BAD_SIZES = [
    (resize(IMAGE), ValueError, "scale_factor"),
    (resize(IMAGE, size=4, scale_factor=2), ValueError, "scale_factor"),
    (resize(IMAGE, size=[4]), ValueError, "size"),
    (resize(IMAGE, size=()), ValueError, "size"),
    (resize(IMAGE, size=(4, 4, 4)), ValueError, "size"),
    (resize(IMAGE, size=(4, 0)), ValueError, "0"),
    (resize(IMAGE, size=-4), ValueError, "-4"),
    (resize(IMAGE, size=4.0), TypeError, "4.0"),
    (resize(IMAGE, size=(4, None)), TypeError, "None"),
    (resize(IMAGE, size="4"), TypeError, "size"),
    (resize(IMAGE, scale_factor=[2]), ValueError, "scale_factor"),
    (resize(IMAGE, scale_factor=(2, 2, 2)), ValueError, "scale_factor"),
    (resize(IMAGE, scale_factor=0), ValueError, "scale_factor"),
    (resize(IMAGE, scale_factor=0.15), ValueError, "0.15"),
    (resize(IMAGE, scale_factor=-2), ValueError, "-2"),
    (resize(IMAGE, scale_factor=float("nan")), ValueError, "nan"),
    (resize(IMAGE, scale_factor=float("inf")), ValueError, "inf"),
    (resize(IMAGE, scale_factor=1e308), ValueError, "scale_factor"),
    (resize(IMAGE, scale_factor="2"), TypeError, "scale_factor"),
    (resize((8, 6), size=4), ValueError, r"\(8, 6\)"),
    (resize((1, 1, 2, 2, 2, 2), size=4), ValueError, "axes"),
    (resize((1, 0, 8, 6), size=4), ValueError, r"\(1, 0, 8, 6\)"),
    (resize((1, 2, 0, 6), size=4), ValueError, r"\(1, 2, 0, 6\)"),
    (resize((0, 2, 8, 6), size=0), ValueError, "0"),
    (resize(IMAGE, size=4, data_format="NHWC"), ValueError, "NHWC"),
]
BAD_MODES = [
    (IMAGE, {"mode": "cubic"}, "cubic"),
    (IMAGE, {"mode": "linear"}, "linear"),
    (IMAGE, {"mode": "trilinear"}, "trilinear"),
    (SIGNAL, {"mode": "bilinear"}, "bilinear"),
    (SIGNAL, {"mode": "bicubic"}, "bicubic"),
    (VOLUME, {"mode": "bicubic"}, "bicubic"),
    (VOLUME, {"mode": "lanczos", "antialias": True}, "lanczos"),
    (IMAGE, {"mode": "lanczos"}, "antialias"),
    (IMAGE, {"mode": "lanczos", "antialias": True, "align_corners": True}, "align_corners"),
    (IMAGE, {"mode": "nearest", "align_corners": False}, "align_corners"),
    (IMAGE, {"mode": "nearest-exact", "align_corners": True}, "align_corners"),
    (IMAGE, {"mode": "area", "align_corners": False}, "align_corners"),
    (IMAGE, {"mode": "nearest", "antialias": True}, "antialias"),
    (IMAGE, {"mode": "area", "antialias": True}, "antialias"),
    (SIGNAL, {"mode": "linear", "antialias": True}, "antialias"),
    (IMAGE, {"recompute_scale_factor": True}, "recompute_scale_factor"),
]
BAD_POOLS = [
    ("avg_pool2d", IMAGE, {"kernel_size": 0}, "kernel_size"),
    ("avg_pool2d", IMAGE, {"kernel_size": (2, 2, 2)}, "kernel_size"),
    ("avg_pool2d", IMAGE, {"kernel_size": 7}, "7"),
    ("avg_pool2d", IMAGE, {"kernel_size": 2, "stride": 0}, "stride"),
    ("avg_pool2d", IMAGE, {"kernel_size": 3, "padding": 2}, "padding"),
    ("avg_pool2d", IMAGE, {"kernel_size": 3, "padding": -1}, "padding"),
    ("avg_pool2d", IMAGE, {"kernel_size": 2, "divisor_override": 0}, "divisor_override"),
    ("avg_pool3d", VOLUME, {"kernel_size": 6, "padding": 1}, "6"),
    ("avg_pool1d", IMAGE, {"kernel_size": 2}, "axes"),
    ("avg_pool3d", SIGNAL, {"kernel_size": 2}, "axes"),
    ("adaptive_avg_pool1d", SIGNAL, {"output_size": -1}, "output_size"),
    ("adaptive_avg_pool2d", IMAGE, {"output_size": (2, 2, 2)}, "output_size"),
    ("adaptive_avg_pool2d", IMAGE, {"output_size": [2]}, "output_size"),
    ("adaptive_avg_pool2d", VOLUME, {"output_size": 2}, "axes"),
]
BAD_CALLS = [
    *BAD_SIZES,
    *((resize(shape, size=4, **kwargs), ValueError, word) for shape, kwargs, word in BAD_MODES),
    *((Problem(*row), ValueError, word) for *row, word in BAD_POOLS),
]
# Each takes a (1, 2, 8, 6) input to (1, 2, 4, 3).
HALVINGS = [
    resize(IMAGE, size=(4, 3), mode="bilinear"),
    Problem("avg_pool2d", IMAGE, {"kernel_size": 2}),
    Problem("adaptive_avg_pool2d", IMAGE, {"output_size": (4, 3)}),
]


def forward(problem, x):
    return getattr(nv, problem.op)(x, **problem.kwargs)


def backward(problem, dy):
    return getattr(nv, f"{problem.op}_backward")(dy, problem.shape, **problem.kwargs)


@pytest.mark.parametrize(
    "case",
    [case for case in CASES if case.op == "interpolate" and case.raises],
    ids=lambda case: case.name,
)
def test_trap(case):
    with pytest.raises(ValueError, match="interpolate"):
        forward(case, case.input())


@pytest.mark.parametrize("direction", [forward, backward])
@pytest.mark.parametrize(("problem", "error", "word"), BAD_CALLS, ids=label)
def test_bad_arguments(problem, error, word, direction):
    with pytest.raises(error, match=f"{problem.op}.*{word}"):
        direction(problem, zeros(problem.shape))


@pytest.mark.parametrize("name", ["interpolate_output_shape", "interpolate_flops"])
@pytest.mark.parametrize(("problem", "error", "word"), BAD_SIZES, ids=label)
def test_bad_sizes_have_no_shape_and_no_flops(problem, error, word, name):
    with pytest.raises(error, match=word):
        getattr(nv, name)(problem.shape, **problem.kwargs)


@pytest.mark.parametrize("dtype", ["float64", "int64", "int32", "bool", "complex64", ">f4"])
@pytest.mark.parametrize("problem", HALVINGS, ids=label)
def test_other_dtypes_are_told_what_to_cast_to(problem, dtype):
    with pytest.raises(TypeError, match=r"cast.*float32"):
        forward(problem, zeros(IMAGE, dtype))
    with pytest.raises(TypeError, match=r"cast.*float32"):
        backward(problem, zeros((1, 2, 4, 3), dtype))


@pytest.mark.parametrize(
    "problem",
    [
        resize(SIGNAL, size=4, mode="linear"),
        resize(VOLUME, size=4, mode="trilinear"),
        resize(IMAGE, size=4, mode="area"),
        *HALVINGS[1:],
    ],
    ids=label,
)
def test_uint8_is_refused_where_pytorch_refuses_it(problem):
    with pytest.raises(TypeError, match="uint8"):
        forward(problem, zeros(problem.shape, np.uint8))


@pytest.mark.parametrize("problem", HALVINGS, ids=label)
class TestArrays:
    def test_uint8_has_no_gradient(self, problem):
        with pytest.raises(TypeError, match="uint8"):
            backward(problem, zeros((1, 2, 4, 3), np.uint8))

    @pytest.mark.parametrize("shape", [(1, 2, 3, 4), (2, 1, 4, 3), (2, 4, 3), (0, 2, 4, 3), IMAGE])
    def test_a_gradient_of_the_wrong_shape(self, problem, shape):
        with pytest.raises(ValueError, match=r"\(1, 2, 4, 3\)"):
            backward(problem, zeros(shape))

    def test_a_list_is_not_an_array(self, problem):
        with pytest.raises(TypeError, match="list"):
            forward(problem, zeros(IMAGE).tolist())


@pytest.mark.parametrize(
    "problem",
    [
        resize(IMAGE, scale_factor=1e9),
        resize(SIGNAL, scale_factor=1e9, mode="linear"),
        resize(IMAGE, size=2**70, mode="bicubic"),
        resize((4096, 1024, 8, 8), size=1000, mode="bilinear"),
        resize((1, 1, 50_000, 50_000), size=224, mode="bilinear", antialias=True),
        resize(SIGNAL, size=2**25 + 1, mode="linear"),
        Problem("avg_pool1d", (1, 1, 10**6), {"kernel_size": 10**5, "stride": 1}),
        Problem("avg_pool1d", (1, 1, 2**32), {"kernel_size": 2}),
        Problem("adaptive_avg_pool2d", IMAGE, {"output_size": 10**9}),
    ],
    ids=label,
)
def test_a_huge_call_is_refused_before_allocating(problem):
    with little_memory(), pytest.raises(ValueError, match=problem.op):
        forward(problem, zeros(problem.shape))
