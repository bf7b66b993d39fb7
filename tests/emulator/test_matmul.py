from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nki_vision.emulator import KernelError
from nki_vision.hardware import TRN1, TRN2
from tests.emulator.harness import (
    assert_refused,
    compute,
    cost,
    counting,
    nisa,
    nl,
    price,
    psum,
    row,
    sbuf,
)

LEFT, RIGHT = counting(5, 3), counting(5, 4) - 7
PRODUCT = LEFT.T @ RIGHT
in_psum = partial(compute, buffer=nl.psum)
half = partial(sbuf, dtype=nl.bfloat16)
matmul = partial(nisa.nc_matmul, accumulate=False)


class TestMatmul:
    def test_mixed_halves_sum_in_float32(self):
        left, right = np.ones((128, 1), nl.bfloat16), np.full((128, 1), 2047, nl.float16)
        assert in_psum(matmul, (1, 1), nl.float32, left, right) == 128 * 2047

    @pytest.mark.parametrize(
        ("flags", "times"), [((False, True, True), 3), ((False, True, False), 1)]
    )
    def test_accumulate(self, flags, times):
        def body(dst, left, right):
            for flag in flags:
                nisa.nc_matmul(dst, left, right, accumulate=flag)

        assert_array_equal(in_psum(body, (3, 4), nl.float32, LEFT, RIGHT), times * PRODUCT)

    def test_a_zero_weight_does_not_hide_infinity(self):
        got = in_psum(matmul, (2, 2), nl.float32, row(0, 1), row(np.inf, 1))
        assert_array_equal(got, [[np.nan, 0], [np.inf, 1]])

    @pytest.mark.parametrize("dtype", [nl.float32, nl.bfloat16])
    def test_sums_overflow_and_opposite_infinities_make_nan(self, dtype):
        def body(dst, plus, minus, flags):
            nisa.nc_matmul(dst, plus, flags[:, :4], accumulate=False)
            nisa.nc_matmul(dst, minus, flags[:, 4:], accumulate=True)

        huge, flags = row(2.0**127, dtype=dtype), row(0, 2, 0, 2, 0, 0, 2, 2, dtype=dtype)
        got = in_psum(body, (1, 4), nl.float32, huge, -huge, flags)
        assert_array_equal(got, [[0, np.inf, -np.inf, np.nan]])

    def test_a_broken_onezero_promise_is_refused(self):
        body = partial(matmul, is_stationary_onezero=True)
        with pytest.raises(KernelError, match="is_stationary_onezero is set"):
            in_psum(body, (3, 4), nl.float32, LEFT, RIGHT)

    def test_accumulate_is_a_bool(self):
        assert_refused(self.sums((0, 1)), "True or False")

    @staticmethod
    def sums(*steps):
        """Each step is a first column of one PSUM tile, and `accumulate` or "memset"."""

        def body():
            tile = psum(3, 1024)
            for column, step in steps:
                dst = tile[:, column : column + 4]
                if step == "memset":
                    nisa.memset(dst, 0.0)
                else:
                    nisa.nc_matmul(dst, sbuf(5, 3), sbuf(5, 4), accumulate=step)

        return body

    @pytest.mark.parametrize(
        "steps", [[(0, True)], [(0, "memset"), (0, True)], [(0, False), (3, "memset"), (0, True)]]
    )
    def test_adds_only_onto_a_running_sum(self, steps):
        assert_refused(self.sums(*steps), "nc_matmul: .*not a running sum")

    @pytest.mark.parametrize(
        "steps",
        [
            [(0, "memset"), (0, False), (0, True)],
            [(0, False), (4, "memset"), (0, True)],
            [(0, False), (4, False), (512, False)],
        ],
    )
    def test_other_writes_leave_a_sum_running(self, steps):
        assert price(self.sums(*steps)).instructions == 3

    @pytest.mark.parametrize(
        "steps",
        [
            [(0, False), (0, True), (4, False)],
            [(4, False), (0, False), (0, True)],
            [(0, False), (0, True), (512, False), (512, True)],
        ],
    )
    def test_a_sum_must_have_its_tile_to_itself(self, steps):
        assert_refused(self.sums(*steps), "give each sum a tile of its own")

    @pytest.mark.parametrize(
        ("args", "message"),
        [
            (lambda: (sbuf(3, 4), sbuf(5, 3), sbuf(5, 4)), "must be in PSUM"),
            (lambda: (psum(3, 4), sbuf(5, 3), psum(5, 4)), "must be in SBUF"),
            (lambda: (psum(3, 4), sbuf(5, 3), sbuf(6, 4)), "agree in partitions"),
            (lambda: (psum(4, 3), sbuf(5, 3), sbuf(5, 4)), r"float32\[3, 4\]"),
            (lambda: (psum(128, 4), sbuf(5, 129), sbuf(5, 4)), r"float32\[129, 4\]"),
            (lambda: (psum(3, 4, dtype=nl.bfloat16), half(5, 3), half(5, 4)), "must be float32"),
            (lambda: (psum(3, 4), sbuf(5, 3), sbuf(5, 1, 1, 2, 2)), "at most 3"),
            (lambda: (psum(3, 513), sbuf(5, 3), sbuf(5, 513)), "over 512"),
            (lambda: (psum(3, 4), half(5, 3), sbuf(5, 4)), "both float32"),
            (lambda: (psum(3, 3), *[sbuf(5, 3, dtype=nl.uint8)] * 2), "both float32"),
            (lambda: (psum(3, 600)[:, 510:514], sbuf(5, 3), sbuf(5, 4)), "one PSUM bank"),
        ],
    )
    def test_refused(self, args, message):
        assert_refused(lambda: matmul(*args()), f"nc_matmul: .*{message}")

    @pytest.mark.parametrize(
        ("make", "m", "n", "cycles"),
        [(half, 128, 512, 512), (sbuf, 128, 512, 2048), (sbuf, 128, 8, 256), (sbuf, 20, 8, 80)],
    )
    def test_price(self, make, m, n, cycles):
        assert cost(lambda: matmul(psum(m, n), make(7, m), make(7, n))) == ("tensor", cycles)


class TestTranspose:
    def test_trn1_spreads_an_infinity_over_its_partition_and_trn2_does_not(self):
        data = np.float32([[1, np.inf], [3, 4]])
        on_trn1 = in_psum(nisa.nc_transpose, (2, 2), nl.float32, data)
        assert_array_equal(on_trn1, [[1, 3], [np.inf, np.nan]])
        assert_array_equal(in_psum(nisa.nc_transpose, (2, 2), nl.float32, data, chip=TRN2), data.T)

    @pytest.mark.parametrize(
        ("args", "chip", "message"),
        [
            (lambda: (psum(5, 3), sbuf(5, 3)), TRN1, "the transpose of"),
            (lambda: (sbuf(3, 5), sbuf(5, 3)), TRN1, "must be in PSUM"),
            (lambda: (psum(3, 5, dtype=nl.bfloat16), half(5, 3)), TRN1, "must be float32"),
            (lambda: (psum(3, 5), half(5, 3)), TRN2, "must be bfloat16"),
            (lambda: (psum(3, 5), sbuf(5, 3, dtype=nl.int32)), TRN1, "must hold floats"),
        ],
    )
    def test_refused(self, args, chip, message):
        assert_refused(lambda: nisa.nc_transpose(*args()), message, chip=chip)

    @pytest.mark.parametrize(
        ("make", "chip", "cycles"), [(sbuf, TRN1, 400), (sbuf, TRN2, 200), (half, TRN1, 100)]
    )
    def test_price(self, make, chip, cycles):
        got = cost(lambda: nisa.nc_transpose(psum(80, 100), make(100, 80)), chip)
        assert got == ("tensor", cycles)
