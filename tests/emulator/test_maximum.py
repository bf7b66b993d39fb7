"""Every instruction that takes a maximum or a minimum follows the chosen meaning on NaN."""

import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from nki_vision import emulator
from tests.emulator.harness import compute, nisa, nl, row

both_ops = pytest.mark.parametrize("op", [nl.maximum, nl.minimum], ids=repr)

# Of (NaN, 2), (1, NaN) and (NaN, NaN).
PAIRS = {"nan": [nan, nan, nan], "other": [2, 1, nan], "second": [2, nan, nan]}
INSTRUCTIONS = {
    "tensor_tensor": lambda op, dst, a, b: nisa.tensor_tensor(dst, a, b, op),
    "tensor_scalar": lambda op, dst, a, b: nisa.tensor_scalar(dst, a, op, b),
    "second step": lambda op, dst, a, b: nisa.tensor_scalar(dst, a, nl.add, 0, op1=op, operand1=b),
    "with a scalar": lambda op, dst, a, b: nisa.scalar_tensor_tensor(dst, a, nl.add, 0, op, b),
}


@both_ops
@pytest.mark.parametrize("instruction", INSTRUCTIONS)
def test_a_pair(maximum_meaning, instruction, op):
    def body(dst, first, second):
        INSTRUCTIONS[instruction](op, dst, first, second)

    first, second = row(nan, 1, nan).T.copy(), row(2, nan, nan).T.copy()
    assert_array_equal(
        compute(body, (3, 1), nl.float32, first, second).T[0], PAIRS[maximum_meaning]
    )


@pytest.mark.parametrize(("op", "sign"), [(nl.maximum, 1), (nl.minimum, -1)])
@pytest.mark.parametrize("length", [4, 100])
def test_a_reduction_runs_from_first_to_last(maximum_meaning, op, sign, length):
    windows = np.ones((4, length), np.float32)
    windows[:, 0] = 5
    windows[1, 1] = windows[2, -1] = windows[3] = nan
    expected = {"nan": [5, nan, nan, nan], "other": [5, 5, 5, nan], "second": [5, 1, nan, nan]}
    result = compute(
        lambda dst, data: nisa.tensor_reduce(dst, op, data, 1), (4, 1), nl.float32, sign * windows
    )
    assert_array_equal(sign * result[:, 0], expected[maximum_meaning])


def test_relu_is_a_maximum_with_zero(maximum_meaning):
    result = compute(
        lambda dst, data: nisa.activation(dst, nl.relu, data), (1, 3), nl.float32, row(-1, 2, nan)
    )
    assert_array_equal(result[0], [0, 2, nan if maximum_meaning == "nan" else 0])


def test_an_unknown_meaning_is_refused():
    with pytest.raises(ValueError, match="'first'"), emulator.maximum_gives("first"):
        pass
