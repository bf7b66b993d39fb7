from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nki_vision.hardware import TRN1, TRN2, TRN3
from tests.emulator.harness import assert_refused, compute, cost, nisa, nl, normal, row, sbuf

A, B, COLUMN = normal(3, 2, 4), normal(3, 2, 4, seed=1), normal(3, 1, seed=2)
PER_ROW = COLUMN[:, :, None]


def tile(dtype=nl.float32, buffer=nl.sbuf, step=1):
    return nl.ndarray((3, 400 * step), dtype, buffer=buffer)[:, ::step]


bf16, f16, i32, u8 = (partial(tile, d) for d in (nl.bfloat16, nl.float16, nl.int32, nl.uint8))
in_psum = partial(tile, buffer=nl.psum)


@pytest.mark.parametrize(
    ("instruction", "dtype", "most"),
    [
        (lambda t: nisa.activation(t, nl.copy, t), nl.float32, 3),
        (lambda t: nisa.tensor_copy_predicated(t, t, t), nl.uint8, 3),
        (lambda t: nisa.tensor_tensor(t, t, t, nl.add), nl.float32, 3),
        (lambda t: nisa.scalar_tensor_tensor(t, t, nl.add, 1, nl.add, t), nl.float32, 2),
    ],
)
def test_each_instruction_has_its_own_limit_on_free_dimensions(instruction, dtype, most):
    def with_dims(count):
        return lambda: instruction(sbuf(3, *[2] * count, dtype=dtype))

    assert cost(with_dims(most))[1] == 32
    assert_refused(with_dims(most + 1), f"free dimensions; at most {most}")


class TestTensorCopy:
    @pytest.mark.parametrize(
        ("args", "chip", "want"),
        [
            (lambda: (bf16(), bf16()), TRN1, ("vector", 400)),
            (lambda: (bf16(), f16()), TRN2, ("vector", 100)),
            (lambda: (bf16(), bf16(step=2)), TRN2, ("vector", 200)),
            (lambda: (bf16(), bf16(nl.psum)), TRN3, ("vector", 200)),
            (lambda: (bf16(step=2), bf16(nl.psum)), TRN2, ("vector", 400)),
            (lambda: (bf16(), tile()), TRN2, ("vector", 400)),
            (lambda: (bf16(), bf16(), nisa.engine.gpsimd), TRN2, ("gpsimd", 400)),
        ],
    )
    def test_price(self, args, chip, want):
        assert cost(lambda: nisa.tensor_copy(*args()), chip) == want


class TestTensorCopyPredicated:
    def test_copies_where_chosen(self):
        def body(dst, kept, src, predicate):
            nisa.tensor_copy(dst, kept)
            nisa.tensor_copy_predicated(dst, src, predicate)

        src = np.where(A > 0, np.nan, B)
        got = compute(body, A.shape, nl.float32, A, src, (B > 0).astype(np.uint16) * 256)
        assert_array_equal(got, np.where(B > 0, src, A))

    @pytest.mark.parametrize(
        ("args", "message"),
        [
            (lambda: (tile(), 0.0, u8()), "must be a tile"),
            (lambda: (tile(), bf16(), u8()), "dtype of dst"),
            (lambda: (tile(), tile(), i32()), "uint8, uint16 or uint32"),
            (lambda: (tile(), in_psum(), u8(nl.psum)), "both in PSUM"),
        ],
    )
    def test_refused(self, args, message):
        assert_refused(lambda: nisa.tensor_copy_predicated(*args()), message)

    def test_there_is_no_reverse_pred(self):
        with pytest.raises(TypeError, match="reverse_pred"):
            cost(lambda: nisa.tensor_copy_predicated(tile(), tile(), u8(), reverse_pred=True))

    def test_price(self):
        assert cost(lambda: nisa.tensor_copy_predicated(in_psum(), tile(), u8())) == ("vector", 800)
        assert cost(lambda: nisa.tensor_copy_predicated(tile(), in_psum(), u8())) == ("vector", 400)


class TestActivation:
    @pytest.mark.parametrize(
        ("op", "function"),
        [
            (nl.copy, lambda x: x),
            (nl.relu, lambda x: x * (x > 0)),
            (nl.abs, abs),
            (nl.sign, lambda x: x / abs(x)),
        ],
    )
    def test_applies_scale_then_bias_then_op(self, op, function):
        def body(dst, data, bias):
            nisa.activation(dst, op, data, bias=bias, scale=0.3)

        want = function(A * np.float32(0.3) + PER_ROW)
        assert_array_equal(compute(body, A.shape, nl.float32, A, COLUMN, chip=TRN2), want)

    def test_a_constant_bias_needs_trn2(self):
        def body(dst, data, scale):
            nisa.activation(dst, nl.copy, data, bias=2.0, scale=scale)

        got = compute(body, A.shape, nl.float32, A, COLUMN, chip=TRN2)
        assert_array_equal(got, A * PER_ROW + 2)
        assert_refused(lambda: body(tile(), tile(), 1.0), "drop the bias")
        assert_refused(lambda: nisa.activation(tile(), nl.relu, tile(), 2.0), "must be a tile")

    def test_refused(self):
        assert_refused(lambda: nisa.activation(tile(), nl.add, tile()), "one of .nl.copy")
        assert_refused(
            lambda: nisa.activation(tile(), nl.copy, tile(), sbuf(3, 1)), "drop the bias"
        )
        assert_refused(
            lambda: nisa.activation(tile(), nl.copy, tile(), scale=bf16()[:, 0]), "must be float32"
        )

    def test_price(self):
        assert cost(lambda: nisa.activation(bf16(), nl.copy, bf16()), TRN2) == ("scalar", 400)


class TestTensorScalar:
    def test_two_steps_cast_once(self):
        def body(dst, data, column):
            nisa.tensor_scalar(dst, data, nl.multiply, column, op1=nl.subtract, operand1=3.0)

        got = compute(body, A.shape, nl.float16, A, COLUMN)
        assert_array_equal(got, (A * PER_ROW - 3).astype(np.float16))

    @pytest.mark.parametrize(
        ("args", "message"),
        [
            (lambda: (i32(), i32(), nl.multiply, 2), "int32 data"),
            (lambda: (u8(), u8(), nl.bitwise_and, 1), "op0 is nl.bitwise_and"),
            (lambda: (tile(), tile(), nl.add, i32()[:, 0]), "must be float32"),
        ],
    )
    def test_refused(self, args, message):
        assert_refused(lambda: nisa.tensor_scalar(*args()), message)

    @pytest.mark.parametrize("second", [{"op1": nl.add}, {"operand1": 1}])
    def test_half_a_second_step(self, second):
        assert_refused(lambda: nisa.tensor_scalar(u8(), u8(), nl.add, 1, **second), "1 is None")

    def test_price(self):
        def body():
            nisa.tensor_scalar(bf16(), bf16(), nl.add, 1.0)

        assert (cost(body), cost(body, TRN2)) == (("vector", 400), ("vector", 100))


class TestScalarTensorTensor:
    @pytest.mark.parametrize(
        ("data", "op", "operand", "message"),
        [
            (tile, np.add, lambda: 1.0, "must be one of"),
            (tile, nl.add, lambda: np.float32(1), "Python number"),
            (tile, nl.add, lambda: 2**31, "32 bits"),
            (tile, nl.add, lambda: sbuf(1, 1), r"shape \(3, 1\)"),
            (tile, nl.add, lambda: i32()[:, 0], "must be float32"),
            (i32, nl.multiply, lambda: 2, "int32 data"),
            (tile, nl.bitwise_xor, lambda: 1, "must be one of"),
        ],
    )
    def test_a_bad_first_step(self, data, op, operand, message):
        assert_refused(
            lambda: nisa.scalar_tensor_tensor(data(), data(), op, operand(), nl.add, data()),
            message,
        )

    def test_casts_once(self):
        def body(dst, data, column, other):
            nisa.scalar_tensor_tensor(dst, data, nl.multiply, column, nl.subtract, other)

        got = compute(body, A.shape, nl.float16, A, COLUMN, B)
        assert_array_equal(got, (A * PER_ROW - B).astype(np.float16))

    @pytest.mark.parametrize(
        ("args", "message"),
        [
            (lambda: (tile(), in_psum(), nl.add, 1.0, nl.add, in_psum()), "both in PSUM"),
            (lambda: (u8(), u8(), nl.add, 1, nl.bitwise_xor, u8()), "op1 is nl.bitwise_xor"),
            (lambda: (tile(), tile(), nl.add, 1.0, nl.add, sbuf(3, 1)), "nothing broadcasts"),
        ],
    )
    def test_refused(self, args, message):
        assert_refused(lambda: nisa.scalar_tensor_tensor(*args()), message)

    def test_price(self):
        def body(data=tile):
            nisa.scalar_tensor_tensor(tile(), data(), nl.add, 1.0, nl.add, tile())

        assert cost(body) == ("vector", 800)
        assert cost(lambda: body(in_psum)) == ("vector", 400)
        assert cost(body, TRN2) == ("vector", 400)


class TestTensorTensor:
    @pytest.mark.parametrize(
        ("op", "want"),
        [
            (nl.subtract, (-1, 0, 2, np.nan)),
            (nl.maximum, (1, 2, 2, 1)),
            (nl.greater_equal, (0, 1, 1, 0)),
            (nl.not_equal, (1, 0, 1, 1)),
        ],
    )
    def test_values(self, op, want):
        body = partial(nisa.tensor_tensor, op=op)
        got = compute(body, (1, 4), nl.float32, row(0, 2, 2, np.nan), row(1, 2, 0, 1))
        assert_array_equal(got, [want])

    @pytest.mark.parametrize(
        ("engine", "want"), [(nisa.engine.unknown, 2**30 + 2), (nisa.engine.vector, 2**30)]
    )
    def test_int32_is_exact_only_on_gpsimd(self, engine, want):
        body, data = (
            partial(nisa.tensor_tensor, op=nl.add, engine=engine),
            row(2**29 + 1, dtype="i4"),
        )
        assert compute(body, (1, 1), nl.int32, data, data) == want

    @pytest.mark.parametrize(
        ("args", "message"),
        [
            (lambda: (tile(), in_psum(), in_psum(), nl.add), "both in PSUM"),
            (lambda: (i32(), i32(), i32(), nl.add, nisa.engine.gpsimd), "nisa.engine.vector"),
            (lambda: (tile(), tile(), sbuf(35, 400)[32:], nl.add), "start at one partition"),
            (lambda: (i32(), i32(), u8(), nl.bitwise_and), "one integer dtype"),
        ],
    )
    def test_refused(self, args, message):
        assert_refused(lambda: nisa.tensor_tensor(*args()), message)

    @pytest.mark.parametrize(
        ("args", "chip", "want"),
        [
            (lambda: (in_psum(), tile(), tile(), nl.add), TRN1, ("vector", 800)),
            (lambda: (tile(), tile(), in_psum(), nl.add), TRN1, ("vector", 400)),
            (lambda: (bf16(), bf16(), bf16(), nl.add), TRN1, ("vector", 400)),
            (lambda: (bf16(), bf16(), bf16(step=2), nl.add), TRN1, ("vector", 800)),
            (lambda: (bf16(), bf16(), bf16(), nl.maximum), TRN1, ("vector", 800)),
            (lambda: (f16(), f16(), f16(), nl.add), TRN1, ("vector", 800)),
            (lambda: (f16(), bf16(), f16(step=2), nl.maximum), TRN2, ("vector", 400)),
            (lambda: (f16(), bf16(), f16(), nl.maximum), TRN2, ("vector", 200)),
            (lambda: (f16(), f16(), f16(nl.psum), nl.add), TRN2, ("vector", 400)),
            (lambda: (tile(), tile(), tile(), nl.add), TRN3, ("vector", 400)),
            (lambda: (i32(), i32(), i32(), nl.add), TRN2, ("gpsimd", 800)),
            (lambda: (i32(), i32(), i32(), nl.add), TRN1, ("gpsimd", 800)),
            (lambda: (i32(), i32(), i32(nl.psum), nl.add), TRN1, ("vector", 400)),
            (lambda: (i32(), i32(), i32(), nl.bitwise_xor), TRN1, ("vector", 800)),
        ],
    )
    def test_price(self, args, chip, want):
        assert cost(lambda: nisa.tensor_tensor(*args()), chip) == want
