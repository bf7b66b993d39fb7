"""Code that works in stock PyTorch works the same once accelerated, for every routed operator."""

import io
import itertools
from dataclasses import replace

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad, functional

import nki_vision.torch as nvt
from nki_vision import runtime
from nki_vision.bench.cases import Case
from tests.contract.calls import each
from tests.contract.tensors import (
    FIRST_STOCK,
    STOCK,
    Model,
    accelerated,
    as_tuple,
    assert_same,
    function_of,
    tensors_of,
    with_gradients,
)
from tests.torch.helpers import left, noise, ran

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

aten = torch.ops.aten
IS_OLD = torch.__version__ < "2.13"
X = noise((2, 3, 6, 8))
LINE, IMAGE, VOLUME = (2, 3, 6), (2, 3, 4, 6), (2, 3, 4, 2, 6)


def assert_routed_like_stock(function, *args):
    model = accelerated(function)
    assert_same(model(*args), function(*args))
    assert ran(model) and left(model) == {}


def sized_by_the_input(module):
    """Calls that take a size from a shape."""
    return {
        "avg_pool2d": lambda x: module.avg_pool2d(x, x.shape[2:]),
        "avg_pool2d-mixed": lambda x: module.avg_pool2d(x, (x.size(2) // 2, 2), x.size(3) // 4),
        "avg_pool1d": lambda x: module.avg_pool1d(x.flatten(2), x.size(3), padding=x.size(2) // 4),
        "avg_pool3d": lambda x: module.avg_pool3d(x[None], (1, *x.shape[2:])),
        "max_pool2d": lambda x: module.max_pool2d(x, x.shape[2:]),
        "indices": lambda x: module.max_pool2d(x, x.size(2) // 2, return_indices=True)[1],
        "size": lambda x: module.interpolate(x[..., 1:, ::2], x.shape[2:], mode="bilinear"),
        "size-scalar": lambda x: module.interpolate(x, 2 * x.size(3), antialias=None),
        "scale_factor": lambda x: module.interpolate(x, scale_factor=1.5, mode="bicubic"),
        "adaptive": lambda x: module.adaptive_avg_pool2d(x, (x.size(2) // 2, 3)),
        "adaptive-None": lambda x: module.adaptive_avg_pool2d(x, (None, 1)),
        "adaptive3d-None": lambda x: module.adaptive_avg_pool3d(x[None], (None, 2, None)),
    }


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
@pytest.mark.parametrize("direct", [False, True], ids=["accelerated", "direct"])
@pytest.mark.parametrize("name", sized_by_the_input(F))
def test_jit_trace_follows_sizes_that_come_from_a_shape(name, direct):
    stock = sized_by_the_input(F)[name]
    model = Model(sized_by_the_input(nvt)[name]) if direct else accelerated(stock)
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(model, noise((1, 1, 4, 4)), check_trace=False), file)
    traced = torch.jit.load(io.BytesIO(file.getvalue()))
    with runtime.recording() as plans:
        assert_same(traced(X), stock(X))
    assert len(plans) == 1


def test_a_trace_passes_its_own_check_and_has_gradients():
    model = nn.Sequential(nn.AdaptiveAvgPool2d((None, 4)), nn.MaxPool2d(2))
    x = X.clone().requires_grad_()
    want = with_gradients(model, [x])
    traced = torch.jit.trace(nvt.accelerate(model), noise((1, 1, 4, 5)).requires_grad_())
    with runtime.recording() as plans:
        assert_same(with_gradients(traced, [x]), want)
    assert len(plans) == 4


@each(STOCK)
def test_every_function_can_be_traced(case):
    tensors, stock = tuple(tensors_of(case, channels_last=True)), function_of(F, case)
    traced = torch.jit.trace(accelerated(stock), tensors, check_trace=False)
    assert "nki_vision::" in str(traced.inlined_graph)
    assert_same(traced(*tensors), stock(*tensors))


def test_a_trace_leaves_to_pytorch_what_the_kernels_refuse():
    model = accelerated(lambda x: F.adaptive_avg_pool2d(x, (x.size(2), 0)))
    assert torch.jit.trace(model, X[..., :3, :], check_trace=False)(X).shape == (2, 3, 6, 0)
    assert list(left(model)) == ["adaptive_avg_pool2d"]


def every_kind_of_call():
    for shape in (LINE, IMAGE, VOLUME):
        rank, spatial = len(shape) - 2, shape[2:]
        for size in (1, 2, spatial):
            kernel = {1: spatial, 2: 2, spatial: 1}[size]
            yield Case(f"max_pool{rank}d", [shape], kwargs={"kernel_size": kernel})
            yield Case(f"avg_pool{rank}d", [shape], kwargs={"kernel_size": kernel})
            yield Case(f"adaptive_avg_pool{rank}d", [shape], kwargs={"output_size": size})
            for mode in ("nearest", "area", ["linear", "bilinear", "trilinear"][rank - 1]):
                yield Case("interpolate", [shape], kwargs={"size": size, "mode": mode})


@each([*every_kind_of_call(), *STOCK])
def test_results_have_stocks_strides(case):
    stock, model = function_of(F, case), accelerated(function_of(F, case))
    x, *rest = [tensor.detach() for tensor in tensors_of(case)]
    last = x.movedim(1, -1).contiguous().movedim(-1, 1)
    inputs = [x, last, last[:, :1], last[:, 1:], x[:, :1], x.mT.contiguous().mT]
    if "{rank}" in case.forward.operator.function:
        inputs += [x[0], last[0]]
    if not rest:  # A batch of one, whose axis was added last, or has a stride just too short.
        inputs.append(last[0][..., None].movedim(-1, 0))
        inputs.append(last.as_strided(last[:1].shape, (last.stride(0) - 1, *last.stride()[1:])))
    for input, needs_gradient in itertools.product(inputs, (False, True)):
        input = input.detach().requires_grad_(needs_gradient)
        with runtime.dry_run(runtime.current_target()):
            pairs = zip(as_tuple(model(input, *rest)), as_tuple(stock(input, *rest)), strict=True)
        for got, want in pairs:
            assert got.stride() == want.stride(), (input.shape, input.stride(), needs_gradient)
    assert_same(model(last, *rest), stock(last, *rest))
    assert left(model) == {}


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_result_can_be_viewed_as_stocks(dynamic):
    def function(volume, line):
        return F.avg_pool3d(volume, 2).view(2, -1), F.avg_pool1d(line.mT, 2).mT.view(2, -1)

    args = noise(VOLUME).to(memory_format=torch.channels_last_3d), noise((2, 6, 3))
    model = torch.compile(accelerated(function), fullgraph=True, dynamic=dynamic, backend="eager")
    with runtime.recording() as plans:
        assert_same(model(*args), function(*args))
    assert len(plans) == 2


@pytest.mark.parametrize(
    "wrap", [torch.tensor, lambda size: torch.tensor([size])], ids=["0d", "1d"]
)
@pytest.mark.parametrize(
    "call",
    [
        lambda x, n: F.interpolate(x, size=(n(5), n(7))),
        lambda x, n: F.interpolate(x, size=n(5), mode="bilinear"),
        lambda x, n: F.max_pool2d(x, (n(3), n(2)), (n(1), n(2)), (n(1), 0), (n(1), 1)),
        lambda x, n: F.avg_pool2d(x, (n(3), n(2)), divisor_override=n(2).squeeze()),
        lambda x, n: F.avg_pool1d(x[0], (n(3),)),
        lambda x, n: F.adaptive_avg_pool2d(x, (n(3), n(2))),
    ],
)
def test_sizes_may_be_tensors(call, wrap):
    assert_routed_like_stock(lambda x: call(x, wrap), X)


@pytest.mark.parametrize("factors", [(1.16, 3.0), (2, 3)], ids=["float", "int"])
def test_a_scale_factor_from_item_compiles(factors):
    def function(x, k):
        return F.interpolate(x.sin(), scale_factor=k.item(), mode="bilinear").cos()

    x = noise((1, 2, 25, 6)).requires_grad_()
    model = torch.compile(accelerated(function), fullgraph=True, backend="aot_eager")
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        for k in map(torch.tensor, factors):
            with runtime.recording() as plans:
                got = with_gradients(lambda x, k=k: model(x, k), [x])
            assert_same(got, with_gradients(lambda x, k=k: function(x, k), [x]))
            assert len(plans) == 2


def test_a_scale_factor_from_a_dynamic_shape_compiles():
    def function(x):
        return F.interpolate(x, scale_factor=(x.size(2) // 3, x.size(3) / 5))

    model = torch.compile(accelerated(function), fullgraph=True, dynamic=True, backend="aot_eager")
    for x in (X, noise((2, 3, 9, 7))):
        assert_same(model(x), function(x))


SIZE = {"output_size": [5, 7], "scale_factors": None}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: aten.upsample_bilinear2d.vec(x, align_corners=True, **SIZE),
        lambda x: aten.upsample_bicubic2d.vec(input=x, align_corners=False, **SIZE),
        lambda x: aten._upsample_bilinear2d_aa.vec(x, align_corners=False, **SIZE),
        lambda x: aten.upsample_nearest2d.vec(x, None, scale_factors=[2.0, 1.5]),
        lambda x: aten._upsample_nearest_exact2d.vec(input=x, **SIZE),
        lambda x: aten.avg_pool2d.default(self=x, kernel_size=[2, 2], divisor_override=3),
        lambda x: aten.max_pool2d(self=x, kernel_size=[2, 2], dilation=[2, 1]),
        lambda x: aten.max_pool2d_with_indices.default(x, kernel_size=[3, 3], ceil_mode=True),
        lambda x: aten.adaptive_avg_pool2d(x, output_size=[2, 3]),
    ],
)
def test_aten_ops_take_their_keywords(function):
    assert_routed_like_stock(function, X)


def small(case):
    """One plane, so that a Hessian has few rows."""
    image, *rest = case.shapes
    return replace(
        case, shapes=[(1, 1, *[min(n, 5) for n in image[2:]]), *[(1, *s[1:]) for s in rest]]
    )


@pytest.mark.parametrize("derivative", [functional.jacobian, functional.hessian])
@each([*FIRST_STOCK, *(case for case in STOCK if case.op in ("max_pool1d", "max_pool3d"))])
def test_vectorized_derivatives(case, derivative):
    def total(function):
        return lambda *tensors: as_tuple(function(*tensors))[0].sin().sum()

    if IS_OLD and (case.op, derivative) == ("grid_sample", functional.hessian):
        pytest.skip("this PyTorch has no second derivative of grid_sample to compare with")
    case = small(case)
    stock, tensors = function_of(F, case), tuple(tensors_of(case))
    model = accelerated(stock)
    got, want = (derivative(total(each), tensors, vectorize=True) for each in (model, stock))
    assert_same(got, want)
    assert left(model) == {}


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@each(FIRST_STOCK)
def test_vmap_over_backward(case):
    def rows(function):
        result = function(*tensors)
        upstream = noise((3, *result.shape))
        return torch.vmap(lambda row: torch.autograd.grad(result, tensors, row))(upstream)

    stock, tensors = function_of(F, case), tensors_of(case)
    assert_same(rows(accelerated(stock)), rows(stock))


@each(FIRST_STOCK)
def test_a_tangent_that_comes_back_from_a_later_layer(case):
    """A Hessian-vector product for the last layer's weights, forward mode over reverse."""

    def tangents(function):
        result = function(*tensors)
        with forward_ad.dual_level():
            weights = forward_ad.make_dual(noise(result.shape), noise(result.shape, seed=1))
            (gradient,) = torch.autograd.grad((result * weights).sum(), tensors[0])
            return tuple(forward_ad.unpack_dual(gradient))

    stock, tensors = function_of(F, case), tensors_of(case)
    result = stock(*tensors)
    upstream = [noise(result.shape, seed=seed) for seed in (0, 1)]
    want = [torch.autograd.grad(result, tensors[0], x, retain_graph=True)[0] for x in upstream]
    assert_same(tangents(accelerated(stock)), want)


@pytest.mark.skipif(IS_OLD, reason="PyTorch 2.9 cannot lay out a pooled tensor of such a size")
@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: F.avg_pool1d(x[0, :, :, 0], n),
        lambda x, n: F.max_pool2d(x, n),
        lambda x, n: F.interpolate(x, n, mode="area"),
        lambda x, n: F.avg_pool1d(x.flatten(2).mT[:n], 2),
    ],
)
def test_a_size_from_item_compiles(function):
    model = accelerated(lambda x, k: function(x, k.item()))
    with torch._dynamo.config.patch(capture_scalar_outputs=True), runtime.recording() as plans:
        got = torch.compile(model, fullgraph=True, backend="eager")(X, torch.tensor([2]))
    assert_same(got, function(X, 2))
    assert len(plans) == 1


UNCHANGED = [
    ("interpolate", {"size": (4, 6), "mode": "bicubic"}),
    ("interpolate", {"size": (4, 6), "mode": "bilinear", "align_corners": True}),
    ("interpolate", {"size": (4, 6), "mode": "area"}),
    ("interpolate", {"scale_factor": 1}),
    ("interpolate", {"scale_factor": 1.1, "mode": "bicubic", "recompute_scale_factor": True}),
    ("max_pool2d", {"kernel_size": 1, "dilation": 3}),
    ("avg_pool2d", {"kernel_size": 1}),
    ("adaptive_avg_pool2d", {"output_size": (None, 6)}),
]
CHANGED = [
    ("interpolate", {"scale_factor": 1.1, "mode": "bicubic"}),
    ("max_pool2d", {"kernel_size": 3, "stride": 1, "padding": 1}),
    ("max_pool2d", {"kernel_size": 1, "return_indices": True}),
    ("avg_pool2d", {"kernel_size": 1, "divisor_override": 2}),
]


@pytest.mark.usefixtures("no_launch")
@pytest.mark.parametrize("channels_last", [False, True])
@each([Case(op, [IMAGE], kwargs=kwargs) for op, kwargs in UNCHANGED])
def test_a_call_that_changes_nothing_launches_nothing(case, channels_last):
    stock, (x,) = function_of(F, case), tensors_of(case, channels_last)
    for function in (accelerated(stock), function_of(nvt, case)):
        assert_same(with_gradients(function, [x]), with_gradients(stock, [x]))
        result, before = function(x), x.detach().clone()
        assert result.stride() == stock(x).stride()
        result.zero_()
        assert torch.equal(x, before)


@each([Case(op, [IMAGE], kwargs=kwargs) for op, kwargs in CHANGED])
def test_a_call_that_only_keeps_its_size_is_launched(case):
    stock, tensors = function_of(F, case), tensors_of(case)
    with runtime.recording() as plans:
        assert_same(accelerated(stock)(*tensors), stock(*tensors))
    assert len(plans) == 1
