"""select_and_scatter: the full-size case in the idiom of NKI kernel tests, and XLA's padding."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nki_vision as nv
from nki_vision import golden, select_and_scatter_kernel
from nki_vision.testing import baremetal, bfloat16, static_cast
from tests.support.compare import assert_close, assert_exact
from tests.support.data import FLOATS, fill, noise
from tests.support.layouts import LAYOUTS, data_format_of, to_layout
from tests.support.strategies import examples

pytestmark = pytest.mark.numeric


def resnet_stem(dtype):
    rng = np.random.default_rng(0)
    operand = static_cast(rng.random((8, 64, 112, 112), np.float32), dtype)
    return operand, static_cast(rng.random((8, 64, 56, 56), np.float32), dtype)


def test_resnet_stem_in_float32():
    operand, source = resnet_stem(np.float32)
    output = np.full(operand.shape, np.nan, np.float32)
    baremetal(select_and_scatter_kernel)(operand, source, output)
    assert np.allclose(output, golden.select_and_scatter(operand, source))


def test_resnet_stem_in_bfloat16():
    operand, source = resnet_stem(bfloat16)
    output = baremetal(select_and_scatter_kernel)(operand, source)
    assert_close(output, golden.select_and_scatter(operand, source), 1)


def check(operand, pooled, *window, layout="channels_first"):
    source = noise((*operand.shape[: -len(pooled)], *pooled), operand.dtype, seed=1)
    arrays = [to_layout(array, layout, len(pooled)) for array in (operand, source)]
    got, want = (
        module.select_and_scatter(*arrays, *window, data_format=data_format_of(layout))
        for module in (nv, golden)
    )
    assert_close(got, want, 1)


@pytest.mark.parametrize(
    ("shape", "size", "stride", "padding", "pooled"),
    [
        ((2, 3, 10), (3,), (2,), "SAME", (5,)),
        ((2, 3, 10), 3, 2, (2, 0), (5,)),
        ((2, 3, 10, 11), (3, 4), (2, 3), "SAME", (5, 4)),
        ((2, 3, 10, 11), (3, 4), (2, 3), "VALID", (4, 3)),
        ((2, 3, 10, 11), 3, 2, 1, (5, 6)),
        ((2, 3, 10, 11), (3, 3), (2, 2), (0, 2), (4, 7)),
        ((2, 3, 10, 11), (3, 3), (2, 2), ((0, 1), 2), (5, 7)),
        ((3, 10, 11), (3, 3), (2, 2), (1, 1), (5, 6)),
        ((1, 2, 5, 6, 7), (2, 3, 2), (1, 2, 3), "SAME", (5, 3, 3)),
    ],
)
def test_spellings_of_padding(shape, size, stride, padding, pooled):
    check(fill("negative", shape, np.float32), pooled, size, stride, padding)


def test_the_first_maximum_wins_and_padding_never_does():
    operand = np.array([[[-3, -1, -1, -np.inf, -np.inf]]], np.float32)
    source = np.array([[[1, 2, 4, 8, 16]]], np.float32)
    got = nv.select_and_scatter(operand, source, 2, 2, [(3, 2)])
    assert_exact(got, np.array([[[2, 4, 0, 8, 0]]], np.float32))


@pytest.mark.parametrize(("padding", "expected"), [((1, 1), [0, 2, 0]), ((0, 2), [1, 0, 2])])
def test_a_padded_window_of_one_is_no_copy(padding, expected):
    torch = pytest.importorskip("torch")
    import nki_vision.torch as nvt

    source = torch.tensor([[[1.0, 2.0, 3.0]]])
    got = nvt.select_and_scatter(torch.zeros_like(source), source, 1, 2, [padding])
    assert got.ravel().tolist() == expected


@examples(60)
@given(st.data(), st.integers(1, 3), st.sampled_from(FLOATS), st.sampled_from(LAYOUTS))
def test_any_padding(data, rank, dtype, layout):
    axes = []
    for _ in range(rank):
        length, low, high, stride = (data.draw(st.integers(1, most)) for most in (12, 6, 6, 4))
        padded = length + low + high - 2
        size = data.draw(st.integers(1, min(7, padded)))
        axes.append((length, (padded - size) // stride + 1, size, stride, (low - 1, high - 1)))
    spatial, *rest = zip(*axes)
    check(fill("ties", (2, 3, *spatial), dtype), *rest, layout=layout)
