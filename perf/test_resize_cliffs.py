"""A resize or an average pool is about as far from its floor as the same call one size up."""

import numpy as np
import pytest

from perf.pricing import price
from perf.unlisted import both_ways
from tests.support.layouts import FIRST, LAST

pytestmark = pytest.mark.perf

# On every other size, each of these leaves its last column unused.
KINDS = {
    "average-2": ("avg_pool2d", {"kernel_size": 2}),
    "average-3-stride-2": ("avg_pool2d", {"kernel_size": 3, "stride": 2}),
    "average-2-3d": ("avg_pool3d", {"kernel_size": 2}),
    "average-2-1d": ("avg_pool1d", {"kernel_size": 2}),
    "nearest-half": ("interpolate", {"scale_factor": 0.5}),
    "bilinear-half": ("interpolate", {"scale_factor": 0.5, "mode": "bilinear"}),
}
ELEMENTS = 256 * 256 * 7 * 7


def drawn(seed):
    """The size, channels, dtype and layout of a call."""
    rng = np.random.default_rng(seed)
    size = int(np.exp(rng.uniform(np.log(4), np.log(120))))
    dtype, layout = str(rng.choice(["bfloat16", "float32"])), (FIRST, FIRST, LAST)[seed % 3]
    return size, int(rng.choice([3, 24, 64, 100, 256])), dtype, layout


@pytest.mark.parametrize(
    ("kind", "size", "channels", "dtype", "layout"),
    [
        (kind, *call)
        for at, kind in enumerate(KINDS)
        for call in [(7, 256, "bfloat16", FIRST), *(drawn(6 * at + n) for n in range(6))]
    ],
)
def test_one_size_up(kind, size, channels, dtype, layout):
    op, kwargs = KINDS[kind]
    rank = int(op[-2]) if "pool" in op else 2
    batch = max(ELEMENTS // (channels * size**rank), 1)
    smaller, larger = (
        both_ways(kind, op, (batch, channels, *[length] * rank), dtype, [layout], **kwargs)
        for length in (size, size + 1)
    )
    for pair in zip(smaller, larger):
        nearer, further = sorted(price(call).ratio for call in pair)
        assert further <= 1.5 * nearer, pair[0].name
