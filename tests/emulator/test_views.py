import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.emulator.harness import assert_refused, counting, hbm, loaded, nl, run, sbuf, stored

X = counting(4, 6, 8)


@pytest.mark.parametrize("on_chip", [False, True])
@pytest.mark.parametrize(
    ("view", "want"),
    [
        (lambda t: t[1:3, 2], X[1:3, 2]),
        (lambda t: t[:, :, 7], X[..., -1]),
        (lambda t: t[::2, 1:5:3, nl.ds(2, 5)], X[::2, 1:-1:3, 2:7]),
        (lambda t: t[1:][1:, :, 1::2][:, 3], X[2:, 3, 1::2]),
        (lambda t: t.ap([[48, 2], [0, 3], [9, 2]], offset=49), X[1:3, [0, 1], [1, 2]][:, None]),
        (lambda t: t.ap([[48, 4], [1, 48]], dtype=nl.int32), X.reshape(4, 48).view("i4")),
        (lambda t: t[:, 1:, 2:4].view(nl.uint16), X.view("u2")[:, 1:, 4:8]),
        (lambda t: t.view(nl.uint8)[:, :, 4:].view(nl.int32), X.view("i4")[:, :, 1:]),
    ],
)
def test_a_view_picks_what_numpy_does(view, want, on_chip):
    (got,) = run(lambda x: stored(view(loaded(x) if on_chip else x)), X)
    assert_array_equal(got, np.broadcast_to(want, got.shape))


def test_a_tile_keeps_its_partitions_and_a_free_dimension():
    def kernel():
        assert sbuf(4, 6, 8)[1].shape == (1, 6, 8)
        assert sbuf(4, 6)[:, 2].shape == (4, 1)
        assert hbm(4, 6)[1].shape == (6,)
        assert hbm(4, 6)[1, 2].shape == (1,)
        view = sbuf(4, 6, 8)[2:, 1::2]
        assert (view.strides, view.offset, view.ndim, view.size) == ((48, 16, 1), 104, 3, 48)

    run(kernel)


def indirect():
    return hbm(8, 4).ap([[4, 2], [1, 4]], vector_offset=sbuf(2, 1, dtype=nl.int32))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda: sbuf(129, 1), "at most 128 partitions"),
        (lambda: sbuf(8), "a free dimension"),
        (lambda: sbuf(8, 0), "empty dimension"),
        (lambda: hbm(1, 1, 1, 1, 1, 1), "1 to 5 dimensions"),
        (lambda: hbm(2**31), "32 bits"),
        (lambda: hbm(np.int64(4)), "Python int"),
        (lambda: nl.ndarray(4, nl.float32), "tuple of ints"),
        (lambda: sbuf(1, 1, dtype=np.dtype("f8")), "not one of nl's dtypes"),
        (lambda: nl.ndarray((1, 1), nl.float32, buffer="sbuf"), "named buffers"),
        (lambda: bool(sbuf(1, 1)), "no branch can see"),
        (lambda: sbuf(4, 8)[:, :9], "inside a dimension of 8"),
        (lambda: sbuf(4, 8)[:, 3:3], "non-empty"),
        (lambda: sbuf(4, 8)[:, ::-1], "step of at least 1"),
        (lambda: sbuf(4, 8)[:, 8], "inside a dimension of 8"),
        (lambda: sbuf(4, 8)[:, 1.0], "must be an int"),
        (lambda: sbuf(4, 8)[0, 0, 0], "more indices"),
        (lambda: sbuf(4, 8)[:, nl.ds(-2, 1)], "inside a dimension of 8"),
        (lambda: sbuf(4, 8)[:, -1], "inside a dimension of 8"),
        (lambda: sbuf(4, 8)[:, :4].ap([[8, 4], [1, 2]]), "whole tensor"),
        (lambda: hbm(4, 8)[:2].ap([[1, 2]]), "whole tensor"),
        (lambda: sbuf(4, 8).ap([[16, 2], [1, 2]]), "allocation's free size, 8"),
        (lambda: sbuf(4, 8).ap([[8, 4]]), "a free pair"),
        (lambda: sbuf(4, 8).ap([[8, 2], [1, 4]], offset=5), "leaves its partition"),
        (lambda: sbuf(4, 8).ap([[8, 4], [1, 4]], offset=8), "out of bounds"),
        (lambda: hbm(32).ap([[1, 4]], offset=29), "out of bounds"),
        (lambda: hbm(32).ap([[1, 4]], offset=-1), "out of bounds"),
        (lambda: hbm(32).ap([[-1, 4]], offset=8), "negative"),
        (lambda: hbm(32).ap([[2**31, 1]]), "32 bits"),
        (lambda: hbm(32).ap([[1, 1]], offset=2**31), "32 bits"),
        (lambda: hbm(32).ap([1, 4]), "pairs"),
        (lambda: hbm(32).ap([[1, 4]], indirect_dim=1), "must be 0"),
        (lambda: hbm(32).ap([[1, 4]], vector_offset=sbuf(4, 1)), "int32 or uint32"),
        (lambda: hbm(32).ap([[1, 4]], vector_offset=sbuf(2, 1, dtype=nl.int32)), r"\(4, 1\)"),
        (lambda: sbuf(4, 8).ap([[8, 4], [1, 8]], vector_offset=sbuf(4, 1)), "only HBM"),
        (lambda: indirect()[0], "no view of an indirect view"),
        (lambda: indirect().view(nl.int32), "no view of an indirect view"),
        (lambda: sbuf(4, 8)[:, ::2].view(nl.uint8), "contiguous"),
        (lambda: sbuf(4, 6, dtype=nl.uint8).view(nl.int32), "divide evenly"),
    ],
)
def test_refused(body, message):
    assert_refused(body, message)
