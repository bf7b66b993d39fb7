"""Every specification as a PyTorch op: its schema, fake, autograd and autocast."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import nki_vision as nv
import nki_vision.torch as nvt
from nki_vision import runtime
from nki_vision.bench.cases import Case
from nki_vision.specification.operator import OPERATORS, Work
from nki_vision.torch.ops.second_derivatives import SECOND_DERIVATIVES
from tests.contract import calls
from tests.contract.calls import FIRST, FORWARD, each
from tests.contract.tensors import (
    FIRST_STOCK,
    STOCK,
    accelerated,
    as_tuple,
    assert_same,
    function_of,
    leaves,
    tensors_of,
    with_gradients,
)

# Large enough for its plan to save the winners.
POOL_IN_TRAINING = Case("max_pool2d", [(128, 2, 32, 32)], kwargs={"kernel_size": 3, "stride": 2})
BY_DATA = [5, 7], [1.25, 1.75], "bilinear", None, None, False


class Spy(TorchDispatchMode):
    """Keeps the first arguments that each of our ops is called with."""

    def __init__(self):
        super().__init__()
        self.seen = {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "nki_vision":
            self.seen.setdefault(func.name().split("::")[1], args)
        return func(*args, **kwargs or {})


@pytest.fixture(scope="module", params=[False, True], ids=["contiguous", "channels_last"])
def op_arguments(request):
    with Spy() as spy, runtime.dry_run(runtime.current_target()):
        for case in (*FORWARD, POOL_IN_TRAINING):
            function, tensors = function_of(nvt, case), tensors_of(case, request.param)
            with torch.no_grad():
                function(*tensors)
            for create_graph in (False, True):
                total = as_tuple(function(*tensors))[0].sum()
                if case.forward.operator.gradient:
                    torch.autograd.grad(total, leaves(tensors), create_graph=create_graph)
        x = torch.ones(2, 3, 4, 4, requires_grad=True)
        torch.ops.nki_vision.interpolate_by_data(x, *BY_DATA).sum().backward()
    return spy.seen


@pytest.mark.parametrize("name", OPERATORS)
def test_opcheck(name, op_arguments):
    differentiable = bool(OPERATORS[name].gradient) or name in SECOND_DERIVATIVES
    args = [
        torch.rand_like(arg).requires_grad_(differentiable)
        if isinstance(arg, torch.Tensor) and arg.is_floating_point()
        else arg
        for arg in op_arguments[name]
    ]
    results = torch.library.opcheck(getattr(torch.ops.nki_vision, name), args)
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("channels_last", [False, True])
@each([*calls.with_gradients(FORWARD), POOL_IN_TRAINING])
def test_results_and_gradients_are_goldens_in_the_launches_of_a_step(case, channels_last):
    tensors = tensors_of(case, channels_last)
    with runtime.recording() as plans:
        got = with_gradients(function_of(nvt, case), tensors)
    step = replace(case, direction="step")
    upstream = torch.randn(got[0].shape, generator=torch.Generator().manual_seed(1))
    want = step.expected(nv.golden, case.arrays(seed=0) | {"grad_output": upstream.numpy()})
    assert_same(got, [torch.from_numpy(each) for each in want.values()])
    assert len(plans) == len(step.plans(runtime.current_target()))


@each([case for case in calls.with_gradients(FIRST) if len(case.needs) > 1])
def test_a_gradient_that_nobody_needs_is_not_computed(case):
    function, tensors = function_of(nvt, case), tensors_of(case)
    _, *every = with_gradients(function, tensors)
    for at, tensor in enumerate(tensors):
        args = [each if each is tensor else each.detach() for each in tensors]
        with runtime.recording() as plans:
            _, got = with_gradients(lambda _, args=args: function(*args), [tensor])
        assert_same(got, every[at])
        assert len(plans[1].outputs) == 1


def test_a_gradient_can_be_priced_for_another_chip_than_the_forward_ran_on():
    total = function_of(nvt, POOL_IN_TRAINING)(*tensors_of(POOL_IN_TRAINING)).sum()
    backward = replace(POOL_IN_TRAINING, direction="backward")
    other = "trn2" if runtime.current_target().chip.name == "trn3" else "trn3"
    want = nv.profile(backward.run, backward.arrays(), target=other)
    assert nv.profile(total.backward, target=other) == want


def test_pytorchs_private_names_are_in_one_file():
    private = re.compile(r"(?<![\w.])torch(\.\w+)*\._[A-Za-z]|from torch\S* import _")
    files = Path(nvt.__file__).parent.rglob("*.py")
    assert [each.name for each in files if private.search(each.read_text())] == ["private.py"]


@pytest.mark.usefixtures("no_launch")
@each(FIRST)
def test_an_empty_batch(case):
    empty = replace(case, shapes=[(0, *shape[1:]) for shape in case.shapes])
    tensors = tensors_of(empty)
    result = function_of(nvt, empty)(*tensors)
    assert result.shape == empty.forward.results["output"].shape
    if case.forward.operator.gradient:
        assert_same(torch.autograd.grad(result.sum(), leaves(tensors)), tuple(leaves(tensors)))


@each(FORWARD)
def test_meta_tensors_get_the_shapes(case):
    results = as_tuple(function_of(nvt, case)(*[x.to("meta") for x in tensors_of(case)]))
    assert [each.shape for each in results] == [x.shape for x in case.forward.results.values()]


@each(FIRST)
def test_a_result_can_be_changed_in_place(case):
    function, tensors = function_of(nvt, case), tensors_of(case, channels_last=True)
    assert_same(function(*tensors).relu_(), function(*tensors).relu())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@each(STOCK)
def test_autocast_gives_pytorchs_dtype(case, dtype):
    first, *rest = tensors_of(case)
    # PyTorch's CPU kernels have no 16-bit antialias, and its fake ones do.
    stock_input = first.to(torch.float32 if case.kwargs.get("antialias") else dtype)
    with torch.autocast("cpu"), runtime.dry_run(runtime.current_target()):
        for function in (function_of(nvt, case), accelerated(function_of(F, case))):
            got, want = function(stock_input, *rest), function_of(F, case)(stock_input, *rest)
            assert as_tuple(got)[0].dtype == as_tuple(want)[0].dtype


@pytest.mark.parametrize("error", [ValueError, TypeError])
@pytest.mark.parametrize("place", ["check", "planner", "gradient's planner"])
@each(FIRST_STOCK)
def test_a_fault_of_ours_never_becomes_a_fallback(case, place, error, monkeypatch):
    def fault(*args, **kwargs):
        raise error("min() arg is an empty sequence")

    def with_faulty_planner(given, **options):
        check(given, **options)
        return Work(fault)

    operator = case.forward.operator
    operator = operator.backward if place == "gradient's planner" else operator
    check = operator.check
    assert operator.options  # which are read from the real check's signature
    monkeypatch.setitem(vars(operator), "check", fault if place == "check" else with_faulty_planner)
    monkeypatch.setitem(vars(case.forward.operator), "in_training", None)
    # A batch that no other call has, so that nothing is cached from before or for later.
    batch = 101 + 2 * ["check", "planner", "gradient's planner"].index(place) + (error is TypeError)
    tensors = [torch.zeros(batch, *shape[1:], requires_grad=True) for shape in case.shapes]
    model = accelerated(function_of(F, case))
    with pytest.raises(error, match="empty sequence"):
        model(*tensors)
    assert nvt.report(model) == ()


@each(FIRST_STOCK)
def test_a_size_limit_does(case):
    tensors = [torch.empty(2**31, *shape[1:], device="meta") for shape in case.shapes]
    model = accelerated(function_of(F, case))
    assert model(*tensors).shape[0] == 2**31
    assert ["elements" in row.reason for row in nvt.report(model)] == [True]
