"""Planes and rows far larger than SBUF."""

import pytest

from tests.resize.checks import check, resize
from tests.support.layouts import FIRST, LAST
from tests.support.strategies import Problem, label

pytestmark = pytest.mark.numeric

UHD, HD = (2160, 3840), (1080, 1920)


@pytest.mark.parametrize(
    ("problem", "dtype", "layout"),
    [
        (resize((1, 3, *UHD), size=224, mode="bilinear", antialias=True), "float32", FIRST),
        (resize((1, 3, *UHD), size=224, mode="lanczos", antialias=True), "uint8", LAST),
        (resize((1, 3, *UHD), size=224, mode="nearest-exact"), "uint8", LAST),
        (resize((1, 1, *UHD), size=224, mode="bilinear"), "float16", FIRST),
        (resize((1, 1, *HD), size=UHD, mode="bicubic"), "float32", FIRST),
        (resize((1, 3, *HD), size=UHD, mode="bilinear"), "bfloat16", LAST),
        (resize((1, 1, *HD), size=UHD, mode="nearest"), "float32", FIRST),
        (resize((1, 1, 1_000_000), size=1_378_125, mode="linear"), "float32", FIRST),
        (resize((1, 2, 1_000_000), size=362_812, mode="nearest"), "float32", LAST),
        (resize((1, 1, 1_000_000), size=7, mode="area"), "float32", FIRST),
        (resize((1, 1, 3), size=1_000_000, mode="linear"), "float32", FIRST),
        (resize((1, 2, 128, 128, 128), size=(75, 150, 99), mode="trilinear"), "float32", FIRST),
        (Problem("avg_pool2d", (1, 1, *UHD), {"kernel_size": 3, "stride": 2}), "float32", FIRST),
        (Problem("adaptive_avg_pool2d", (1, 3, *HD), {"output_size": 1}), "float32", LAST),
    ],
    ids=label,
)
def test_large(problem, dtype, layout):
    check(problem, dtype, layout)
