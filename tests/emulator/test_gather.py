import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nki_vision.emulator import KernelError
from tests.emulator.harness import assert_refused, compute, cost, counting, nisa, nl, psum, sbuf


def picks(*shape):
    return sbuf(*shape, dtype=nl.uint32)


def gathered(indices):
    return compute(nisa.nc_n_gather, (2, 2), nl.float32, counting(2, 2, 3), np.uint32(indices))


def test_each_partition_picks_from_its_own_flattened_elements():
    assert_array_equal(gathered([[5, 0], [1, 1]]), [[5, 0], [7, 7]])


def test_an_index_past_the_end_is_refused():
    with pytest.raises(KernelError, match="nc_n_gather: index 6 must be below"):
        gathered([[6, 0], [1, 1]])


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (lambda: (sbuf(2, 4), sbuf(2, 9), sbuf(2, 4, dtype=nl.int32)), "must be uint32"),
        (lambda: (sbuf(2, 4), sbuf(2, 9), picks(2, 5)), "free size"),
        (lambda: (sbuf(2, 4), sbuf(3, 9), picks(2, 4)), "partitions and dtype"),
        (lambda: (sbuf(2, 4), picks(2, 9), picks(2, 4)), "partitions and dtype"),
        (lambda: (sbuf(2, 513), sbuf(2, 9), picks(2, 513)), "more than 512 results"),
        (lambda: (sbuf(2, 4), psum(2, 9), picks(2, 4)), "cannot touch PSUM"),
    ],
)
def test_refused(args, message):
    assert_refused(lambda: nisa.nc_n_gather(*args()), message)


def test_price():
    want = ("gpsimd", 150 + 55 * 512)
    assert cost(lambda: nisa.nc_n_gather(sbuf(2, 512), sbuf(2, 9), picks(2, 512))) == want
