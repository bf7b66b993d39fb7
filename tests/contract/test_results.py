"""Every operator gives golden's results in each dtype and layout."""

import inspect
from dataclasses import replace
from enum import Enum

import numpy as np
import pytest

import nki_vision as nv
from nki_vision import runtime
from nki_vision.bench.cases import functions
from nki_vision.specification.operator import OPERATORS
from tests.contract.calls import (
    FIRST,
    FORWARD,
    assert_golden,
    both_ways,
    checked,
    each,
    with_gradients,
)
from tests.support.layouts import DATA_FORMATS, STORAGE
from tests.support.linear import assert_adjoint
from tests.support.targets import TARGETS, emulating

pytestmark = pytest.mark.numeric


@pytest.mark.parametrize(("dtype", "layout"), STORAGE)
@each(both_ways(FORWARD))
def test_against_golden(case, dtype, layout):
    case = replace(case, dtype=dtype, layout=layout)
    with runtime.recording() as plans:
        checked(case, case.arrays(seed=0))
    assert plans == case.plans(runtime.current_target())


@pytest.mark.parametrize(("chip", "cores"), TARGETS)
@each(with_gradients(FIRST))
def test_a_training_step_on_every_chip(case, chip, cores):
    step = replace(case, direction="step")
    arrays = step.arrays(seed=0)
    with emulating(chip, cores) as plans:
        assert_golden(step, arrays, step.run(arrays))
    assert len(plans) == sum(len(call.steps) for call in step.public_calls)


@each(with_gradients(FORWARD))
def test_the_gradient_is_the_adjoint(case):
    """Each operator is linear in its first tensor, or piecewise so."""
    step = replace(case, direction="step")
    arrays = step.arrays(seed=1)
    results, name = step.expected(nv, arrays), next(iter(arrays))
    assert_adjoint(arrays[name], results["output"], arrays["grad_output"], results[f"grad_{name}"])


@each([case for case in with_gradients(FIRST) if len(case.needs) > 1])
def test_only_the_gradients_that_are_needed_are_computed(case):
    for name in case.forward.operator.differentiable:
        one = replace(case, direction="backward", gradients=[name])
        with runtime.recording() as plans:
            assert list(checked(one, one.arrays(seed=0))) == [f"grad_{name}"]
        assert [len(plan.outputs) for plan in plans] == [1]


@pytest.mark.usefixtures("no_launch")
@pytest.mark.parametrize("layout", DATA_FORMATS)
@each(both_ways(FORWARD))
def test_an_empty_batch_launches_nothing(case, layout):
    shapes = [(0, *shape[1:]) for shape in case.shapes]
    empty = replace(case, shapes=shapes, dtype="float16", layout=layout)
    assert all(result.size == 0 for result in checked(empty, empty.arrays(seed=0)).values())


@pytest.mark.parametrize("layout", DATA_FORMATS)
@each(both_ways([case for case in FORWARD if "{rank}" in case.forward.operator.function]))
def test_a_pool_needs_no_batch_axis(case, layout):
    case = replace(case, shapes=[(1, *shape[1:]) for shape in case.shapes], layout=layout)
    arrays = case.arrays(seed=0)
    ((function, kwargs),) = case.invocations(nv, arrays)
    lone = {name: kwargs[name][0] for name in arrays}
    if "input_shape" in kwargs:
        lone["input_shape"] = kwargs["input_shape"][1:]
    got = function(**kwargs | lone)
    for result, want in zip(
        got if isinstance(got, tuple) else [got], checked(case, arrays).values()
    ):
        np.testing.assert_array_equal(result, want[0], strict=True)


def as_enum(value):
    return Enum("Option", {"MEMBER": value}, type=type(value)).MEMBER


def as_subclass(value):
    return type("Option", (type(value),), {"__str__": lambda _: "?", "__repr__": str})(value)


@pytest.mark.parametrize("disguise", [as_enum, as_subclass])
@each(both_ways(FORWARD))
def test_enums_and_subclasses_are_their_values(case, disguise):
    def disguised(value):
        if isinstance(value, tuple):
            return tuple(map(disguised, value))
        return disguise(value) if type(value) in (str, int, float) else value

    ((function, kwargs),) = case.invocations(nv, case.arrays())
    target = runtime.current_target()
    with runtime.dry_run(target) as plans:
        function(**{name: disguised(value) for name, value in kwargs.items()})
    assert plans == case.plans(target)


@pytest.mark.parametrize("name", nv.golden.__all__)
def test_golden_takes_the_same_arguments(name):
    def parameters(module):
        found = inspect.signature(getattr(module, name)).parameters.values()
        return [(arg.name, arg.kind, arg.default) for arg in found if arg.name != "assume_finite"]

    assert parameters(nv.golden) == parameters(nv)


def test_every_function_has_an_example_and_the_defaults_of_its_specification():
    assert {case.op for case in FORWARD} == set(functions())
    specified = {name for operator in OPERATORS.values() for name in operator.functions}
    assert specified <= set(nv.__all__) & set(nv.golden.__all__)
    for name, (operator, _) in functions().items():
        for option in inspect.signature(getattr(nv, name)).parameters.values():
            assert operator.options.get(option.name, option).default == option.default, name
