import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.emulator.harness import assert_refused, compute, cost, nisa, nl, psum, sbuf


class TestMemset:
    @pytest.mark.parametrize(
        ("dtype", "value"), [(nl.bfloat16, -np.inf), (nl.float32, 3), (nl.int32, 2**31 - 1)]
    )
    def test_fills(self, dtype, value):
        assert (compute(lambda dst: nisa.memset(dst, value), (2, 3), dtype) == value).all()

    @pytest.mark.parametrize(
        ("args", "message"),
        [
            (lambda: (sbuf(1, 1, dtype=nl.int32), 1.0), "Python int"),
            (lambda: (sbuf(1, 1, dtype=nl.uint8), 256), "outside the range"),
            (lambda: (sbuf(1, 1), 0.0, nisa.engine.tensor), "engine is"),
        ],
    )
    def test_refused(self, args, message):
        assert_refused(lambda: nisa.memset(*args()), f"memset: .*{message}")

    def test_price(self):
        assert cost(lambda: nisa.memset(sbuf(9, 300), 0.0)) == ("vector", 300)
        assert cost(lambda: nisa.memset(sbuf(9, 300), 0.0, nisa.engine.gpsimd)) == ("gpsimd", 300)


class TestIota:
    @pytest.mark.parametrize(("dtype", "offset"), [(nl.int32, 2**30), (nl.float32, -3)])
    def test_counts_in_exact_integers(self, dtype, offset):
        got = compute(lambda dst: nisa.iota(dst, [[10, 2], [-1, 2]], offset, 100), (2, 4), dtype)
        assert_array_equal(got, offset + np.array([[0, -1, 10, 9], [100, 99, 110, 109]]))

    def test_a_step_may_fill_16_bits(self):
        got = compute(lambda dst: nisa.iota(dst, [[32767, 2], [-32768, 2]]), (1, 4), nl.int32)
        assert_array_equal(got, [[0, -32768, 32767, -1]])

    @pytest.mark.parametrize(
        ("args", "message"),
        [
            (lambda: (sbuf(1, 4), [[1, 3]]), "counts multiply"),
            (lambda: (sbuf(1, 1), [[1, 1]] * 5), "up to 4 pairs"),
            (lambda: (sbuf(2, 4, dtype=nl.uint8), [[1, 4]], 0, 253), "256 is outside the range"),
            (lambda: (sbuf(1, 4, dtype=nl.uint32), [[-1, 4]]), "-3 is outside the range"),
            (lambda: (sbuf(1, 4), [[2, 4]], 2**31 - 4), "32 bits"),
            (lambda: (sbuf(1, 4), [[32768, 2], [1, 2]]), "step outside 16 bits"),
            (lambda: (sbuf(1, 4), [[1, 2], [-32769, 2]]), "step outside 16 bits"),
            (lambda: (psum(1, 4), [[1, 4]]), "cannot touch PSUM"),
        ],
    )
    def test_refused(self, args, message):
        assert_refused(lambda: nisa.iota(*args()), f"iota: .*{message}")

    def test_price(self):
        assert cost(lambda: nisa.iota(sbuf(9, 300), [[1, 300]])) == ("gpsimd", 450)


class TestAffineSelect:
    def test_keeps_the_elements_where_the_comparison_holds(self):
        def body(dst, tile):
            nisa.affine_select(dst, [[-1, 3]], 1, tile, -5.0, nl.greater_equal)

        got = compute(body, (3, 3), nl.float32, np.ones((3, 3), np.float32))
        assert_array_equal(got, [[1, -5, -5], [1, 1, -5], [1, 1, 1]])

    @pytest.mark.parametrize(
        ("args", "message"),
        [
            (lambda: (sbuf(1, 4), [[1, 3]], 0, sbuf(1, 4), 0.0), "counts multiply"),
            (lambda: (sbuf(1, 4), [[1, 4]], 0, psum(1, 4), 0.0), "cannot touch PSUM"),
            (lambda: (sbuf(1, 4), [[1, 4]], 0, sbuf(1, 4), 0.0, nl.add), "one of .nl.equal"),
            (lambda: (sbuf(1, 4), [[1, 4]], 0, sbuf(1, 4), sbuf(1, 1)), "Python number"),
        ],
    )
    def test_refused(self, args, message):
        assert_refused(lambda: nisa.affine_select(*args()), message)

    def test_price(self):
        def body():
            nisa.affine_select(sbuf(9, 300), [[1, 300]], 0, sbuf(9, 300), 0.0)

        assert cost(body) == ("gpsimd", 450)
