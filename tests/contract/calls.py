"""The calls on which every operator is held to the contract: its specification's examples."""

from dataclasses import replace

import numpy as np
import pytest

import nki_vision as nv
from nki_vision.bench.cases import examples
from nki_vision.specification.operator import Image
from tests.support.compare import assert_close, assert_exact

FORWARD = examples()
# The first example of each operator.
FIRST = list({case.forward.operator.function: case for case in reversed(FORWARD)}.values())


def with_gradients(cases):
    return [case for case in cases if case.forward.operator.gradient]


def both_ways(cases):
    return [*cases, *(replace(case, direction="backward") for case in with_gradients(cases))]


def with_images(cases):
    return [case for case in cases if case.forward.operator.image]


def each(cases):
    def name(case):
        return "-".join(map(str, (case.op, case.direction, *case.kwargs.values()))).replace(" ", "")

    return pytest.mark.parametrize("case", cases, ids=name)


def images(case):
    """The names of the arguments and results that follow the layout."""
    (call,) = case.public_calls
    roles = {**call.operator.inputs, **call.operator.results}
    return {name for name, role in roles.items() if isinstance(role, Image)}


def assert_golden(case, arrays, got):
    want = case.expected(nv.golden, arrays)
    assert got.keys() == want.keys()
    for name, result in got.items():
        if np.issubdtype(result.dtype, np.signedinteger):
            assert_exact(result, want[name])
        else:
            assert_close(result, want[name], max(case.shapes[0]))


def checked(case, arrays):
    """The public function's results by name, having compared them with golden's."""
    got = case.expected(nv, arrays)
    assert_golden(case, arrays, got)
    return got
