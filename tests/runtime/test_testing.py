"""baremetal, benchmark and static_cast."""

import numpy as np
import pytest

import nki_vision as nv
from nki_vision import runtime
from nki_vision.testing import baremetal, benchmark, bfloat16, static_cast
from tests.runtime.calls import IMAGE, assert_pooled, pool
from tests.support.compare import assert_exact

GRAD = IMAGE[:, :, ::2, ::2].copy()
BYTES = np.arange(12, dtype=np.uint8).reshape(3, 4)

CALLS = [
    # The last argument has the output's very shape and dtype.
    ("select_and_scatter_kernel", (IMAGE, IMAGE), {"window_strides": 1}),
    ("max_pool2d_backward", (GRAD, IMAGE), {"kernel_size": 2}),
    ("interpolate", (IMAGE,), {"scale_factor": 1}),
    # The last argument is an array, and no tensor.
    ("select_and_scatter", (IMAGE, GRAD, 3, 2, np.array([[1, 0], [1, 0]])), {}),
    ("interpolate", (IMAGE, np.array([5, 7])), {}),
    ("interpolate", (IMAGE, None, np.array([2.0, 0.5])), {}),
    ("interpolate_backward", (GRAD, np.array(IMAGE.shape)), {"size": (4, 5)}),
    # The output has two axes and holds integers, as a padding does.
    ("max_pool1d", (BYTES, 2, 2), {}),
    ("adaptive_avg_pool2d", (IMAGE, 3), {}),
]


@pytest.mark.parametrize("wrap", [baremetal, benchmark(warmup=0, iters=1)])
@pytest.mark.parametrize(("name", "args", "kwargs"), CALLS)
def test_an_output_is_told_from_an_argument(wrap, name, args, kwargs):
    operator, image = getattr(nv, name), IMAGE.copy()
    expected = operator(*args, **kwargs)
    assert_exact(wrap(operator)(*args, **kwargs), expected)
    output = np.full_like(expected, 77)
    with runtime.recording() as plans:
        assert wrap(operator)(*args, output, **kwargs) is None
    assert len(plans) == 1
    assert_exact(output, expected)
    assert_exact(IMAGE, image)


def test_a_strided_output_is_filled():
    output = np.zeros((2, 3, 4, 10), np.float32)
    baremetal()(nv.max_pool2d)(IMAGE, 2, output[..., ::2])
    assert_pooled(output[..., ::2])
    assert not output[..., 1::2].any()


@pytest.mark.parametrize(
    ("outputs", "error", "message"),
    [
        ([np.zeros((2, 3, 5, 4), np.float32)], ValueError, r"shape \(2, 3, 5, 4\)"),
        ([np.zeros((1, 2, 3, 4, 5), np.float32)], ValueError, r"np.empty\(\(2, 3, 4, 5\)"),
        ([np.zeros(GRAD.shape, np.int32)], TypeError, "dtype int32"),
        ([np.broadcast_to(np.float32(0), GRAD.shape)], ValueError, "read-only"),
        ([np.zeros_like(GRAD), np.zeros_like(GRAD)], TypeError, "2 output arrays"),
    ],
)
def test_a_wrong_output_is_refused_before_any_launch(outputs, error, message):
    with runtime.recording() as plans, pytest.raises(error, match=message):
        baremetal(nv.max_pool2d)(IMAGE, 2, *outputs)
    assert not plans
    assert not any(output.any() for output in outputs)


def test_off_a_device_the_latency_is_the_models_and_says_so():
    bench = benchmark(warmup=5, iters=10)(pool)
    assert_pooled(bench())
    assert bench.benchmark_result.source == "modelled"
    latency = bench.benchmark_result.nc_latency
    assert latency.get_latency_percentile(99) == nv.profile(pool).latency_us
    with pytest.raises(ValueError, match="0 to 100"):
        latency.get_latency_percentile(101)


def test_a_failed_call_leaves_no_stale_result():
    bench = benchmark(pool)
    bench()
    with pytest.raises(TypeError):
        bench(IMAGE.astype(np.float64))
    assert bench.benchmark_result is None


@pytest.mark.parametrize("counts", [{"iters": 0}, {"warmup": -1}, {"iters": 2.5}])
def test_bad_counts_are_refused(counts):
    with pytest.raises(ValueError, match=next(iter(counts))):
        benchmark(**counts)


def test_static_cast_rounds_to_nearest_even():
    rounded = static_cast(np.float32([1 + 2**-8, 1 + 3 * 2**-8]), bfloat16)
    assert rounded.dtype == bfloat16
    assert static_cast(rounded, np.float32).tolist() == [1, 1 + 2**-6]
