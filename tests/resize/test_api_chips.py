"""Every chip and core count gives golden's results. The emulator can stand in for them all."""

import pytest

from tests.resize.checks import check, resize
from tests.support.layouts import FIRST, LAST
from tests.support.strategies import Problem, label
from tests.support.targets import TARGETS, emulating

pytestmark = pytest.mark.numeric


@pytest.mark.parametrize(("chip", "cores"), TARGETS)
@pytest.mark.parametrize(
    ("problem", "dtype", "layout"),
    [
        (resize((1, 1, 1, 1), size=1, mode="bilinear"), "float32", FIRST),
        (resize((1, 3, 150, 170), size=(233, 97), mode="bicubic"), "float32", FIRST),
        (resize((1, 1, 301, 280), size=(431, 399), mode="bilinear"), "bfloat16", FIRST),
        (resize((1, 3, 200, 160), size=57, mode="lanczos", antialias=True), "uint8", LAST),
        (resize((3, 67, 14, 14), scale_factor=2, mode="bilinear"), "float16", LAST),
        (resize((301, 1, 7, 7), size=(10, 11), mode="bilinear"), "float32", FIRST),
        (resize((3, 5, 33, 47), size=(71, 20)), "float32", LAST),
        (resize((3, 45, 16, 16), scale_factor=2), "bfloat16", FIRST),
        (resize((1, 3, 9001), size=11285, mode="linear"), "float32", FIRST),
        (resize((1, 3, 9, 20, 20), size=(14, 31, 13), mode="trilinear"), "float32", LAST),
        (Problem("avg_pool2d", (3, 43, 17, 17), {"kernel_size": 3, "stride": 2}), "float32", FIRST),
        (Problem("adaptive_avg_pool2d", (3, 130, 7, 7), {"output_size": 1}), "bfloat16", LAST),
    ],
    ids=label,
)
def test_chip(problem, dtype, layout, chip, cores):
    with emulating(chip, cores):
        check(problem, dtype, layout)
