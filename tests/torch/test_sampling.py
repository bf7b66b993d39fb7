"""The sampling functions on tensors, and `F.grid_sample` once it is routed, against stock."""

import itertools
import warnings
from functools import partial

import pytest

pytest.importorskip("torch")

import numpy as np
import torch
import torch.nn.functional as F

import nki_vision as nv
import nki_vision.torch as nvt
from nki_vision import runtime
from tests.sample.traps import TRAPS, assert_matches, with_gradients
from tests.support import data
from tests.support.compare import assert_exact
from tests.support.sampling import MODES, PADDINGS
from tests.torch.helpers import assert_close, left, noise, ran
from tests.torch.sampling import (
    SAMPLERS,
    Calling,
    derivatives,
    grid_arguments,
    stock_attention,
    stock_grid_sample,
)

ROUTED = {("", "grid_sample"): 1}
needs_double_backward = pytest.mark.skipif(
    torch.__version__ < "2.13", reason="PyTorch's grid_sample has no second derivative to compare"
)


def as_tensor(array):
    return torch.from_numpy(array.astype(np.float32)).to(getattr(torch, array.dtype.name))


@pytest.mark.parametrize("trap", TRAPS, ids=str)
def test_trap(trap):
    arrays = trap.arrays()
    tensors = {name: as_tensor(each).requires_grad_() for name, each in arrays.items()}
    stock = F.grid_sample if trap.op == "grid_sample" else stock_attention
    if trap.raises:
        with pytest.raises(ValueError, match=trap.op):
            getattr(nvt, trap.op)(**tensors, **trap.kwargs)
        with pytest.raises(RuntimeError, match="bicubic"), nvt.accelerated():
            stock(**tensors, **trap.kwargs)
        return

    def results(function, tensors):
        result = function(**tensors, **trap.kwargs)
        upstream = as_tensor(data.noise(result.shape, trap.dtype, seed=3)).to(result.dtype)
        found = result, *torch.autograd.grad(result, [*tensors.values()], upstream)
        return [
            each.detach().float().numpy().astype(like.dtype)
            for each, like in zip(found, [next(iter(arrays.values())), *arrays.values()])
        ]

    got = results(getattr(nvt, trap.op), tensors)
    if trap.is_finite:
        widened = {name: each.float() for name, each in tensors.items()}
        assert_matches(got, results(stock, widened), max(trap.shape))
    else:
        for pair in zip(got, with_gradients(nv, trap.op, arrays, **trap.kwargs), strict=True):
            assert_exact(*pair)


@pytest.mark.parametrize("operator", SAMPLERS)
@pytest.mark.parametrize("through", [lambda leaf: leaf, torch.neg], ids=["leaf", "computed"])
def test_only_the_gradient_that_autograd_is_asked_for_is_computed(operator, through):
    ours, stock, arguments = SAMPLERS[operator]
    leaves = [each.clone().requires_grad_() for each in arguments]

    def gradient(function, leaf):
        return torch.autograd.grad(function(*map(through, leaves)).square().sum(), leaf)

    for leaf in leaves:
        with runtime.recording() as plans:
            assert_close(gradient(ours, leaf), gradient(stock, leaf))
        assert [spec.size for spec in plans[1].outputs] == [leaf.numel()]


@needs_double_backward
@pytest.mark.parametrize(
    ("rank", "mode", "padding_mode", "aligned"),
    [
        *((2, *each, at % 2 == 0) for at, each in enumerate(itertools.product(MODES, PADDINGS))),
        (3, "bilinear", "reflection", False),
        (3, "bilinear", "border", True),
    ],
)
def test_second_derivatives_of_grid_sample(rank, mode, padding_mode, aligned):
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": aligned}
    stock, arguments = partial(F.grid_sample, **options), grid_arguments(rank)
    got = derivatives(nvt.accelerate(Calling(stock)), arguments, order=2)
    assert_close(got, derivatives(stock, arguments, order=2))


@needs_double_backward
@pytest.mark.parametrize(
    ("operator", "needs"),
    [
        ("grid_sample", (True, False)),
        ("grid_sample", (False, True)),
        ("ms_deform_attn", (True, True, True)),
        ("ms_deform_attn", (False, False, True)),
    ],
    ids=str,
)
def test_second_derivatives_of_some_arguments(operator, needs):
    ours, stock, arguments = SAMPLERS[operator]
    assert_close(*(derivatives(each, arguments, needs, order=2) for each in (ours, stock)))


@needs_double_backward
def test_a_penalty_on_the_image_of_a_warp_that_it_predicts():
    """The grid is computed from the image, and only the image's gradient is differentiated."""

    def warp(function, image):
        return function(image, image.movedim(1, -1)[..., :2].tanh())

    def adjoint(function, image, grid):
        return torch.autograd.grad(function(image, grid).sin().sum(), image, create_graph=True)[0]

    image, grid = grid_arguments()
    for outer, arguments, order in ((warp, [image], 2), (adjoint, [image, grid], 1)):
        functions = partial(outer, nvt.grid_sample), partial(outer, stock_grid_sample)
        assert_close(*(derivatives(each, arguments, order=order) for each in functions))


@needs_double_backward
@pytest.mark.parametrize("operator", SAMPLERS)
def test_a_vectorised_hessian(operator):
    ours, stock, (image, points, *rest) = SAMPLERS[operator]

    def hessian(function):
        def loss(x):
            return function(image * x[0], points + x[1], *rest).square().sum()

        return torch.autograd.functional.hessian(loss, torch.tensor([0.9, 0.03]), vectorize=True)

    assert_close(hessian(ours), hessian(stock))


@pytest.mark.parametrize("rank", [2, 3])
def test_channels_last_is_kept_by_our_function_and_dropped_as_stock_drops_it(rank):
    image, grid = grid_arguments(rank)
    layout = torch.channels_last if rank == 2 else torch.channels_last_3d
    arguments = image.contiguous(memory_format=layout), grid
    want = derivatives(stock_grid_sample, arguments)
    direct = derivatives(nvt.grid_sample, arguments)
    routed = derivatives(nvt.accelerate(Calling(stock_grid_sample)), arguments)
    assert_close(direct + routed, want + want)
    assert all(each.is_contiguous(memory_format=layout) for each in direct[:2])
    assert routed[0].stride() == want[0].stride()


@pytest.mark.parametrize("operator", SAMPLERS)
def test_autocast_gives_stocks_dtypes(operator):
    ours, stock, (image, *rest) = SAMPLERS[operator]
    with torch.autocast("cpu"), warnings.catch_warnings():
        warnings.simplefilter("error")
        got, want = (derivatives(each, [image.bfloat16(), *rest]) for each in (ours, stock))
    assert_close(got, want)


@pytest.mark.parametrize(
    ("rank", "function"),
    [
        (2, lambda x, g: F.grid_sample(grid=g, input=x, mode="nearest", align_corners=True)),
        (3, lambda x, g: torch.grid_sampler(x, g, 1, 2, False)),
        (2, lambda x, g: torch.grid_sampler_2d(x, g, 2, padding_mode=1, align_corners=True)),
        (2, lambda x, g: torch.ops.aten.grid_sampler.default(x, g, 0, 1, False)),
        (3, lambda x, g: torch.ops.aten.grid_sampler_3d(x, g, 0, 0, align_corners=True)),
    ],
)
def test_every_spelling_is_routed(rank, function):
    model, arguments = nvt.accelerate(Calling(function)), grid_arguments(rank)
    assert_close(model(*arguments), function(*arguments))
    assert ran(model) == ROUTED


@pytest.mark.parametrize(
    "function",
    [
        lambda x, g: F.grid_sample(x, g, "area", align_corners=True),
        lambda x, g: F.grid_sample(x, g[:1], align_corners=True),
        lambda x, g: F.grid_sample(x, g.numpy(), align_corners=True),
        lambda x, g: torch.grid_sampler_3d(x, g, 0, 0, True),
    ],
)
def test_a_wrong_call_gets_stocks_kind_of_error(function):
    with pytest.raises((RuntimeError, TypeError, ValueError)) as stock:
        function(*grid_arguments())
    with pytest.raises(stock.type):
        nvt.accelerate(Calling(function))(*grid_arguments())


def test_the_default_of_align_corners_warns_as_stock_does():
    def run(function):
        with pytest.warns(UserWarning) as caught:
            return function(*grid_arguments()), [str(each.message) for each in caught]

    model = nvt.accelerate(Calling(F.grid_sample))
    (got, ours), (want, stock) = run(model), run(F.grid_sample)
    assert_close(got, want)
    assert ours == stock and ran(model) == ROUTED


def test_what_the_kernels_cannot_take_is_left_to_stock():
    image, grid = grid_arguments()
    for function, reason in (
        (torch.vmap(stock_grid_sample), "torch.func"),
        (lambda x, g: stock_grid_sample(x[0].double(), g[0].double()), "float64"),
    ):
        model = nvt.accelerate(Calling(function))
        assert torch.equal(model(image[None], grid[None]), function(image[None], grid[None]))
        assert reason in left(model)["grid_sample"]


def exported(model, arguments):
    free = dict.fromkeys((0, 2), torch.export.Dim.DYNAMIC)
    return torch.export.export(model, arguments, dynamic_shapes=((free, free),)).module()


TRACERS = {
    "trace": partial(torch.jit.trace, check_trace=False),
    "export": exported,
    "compile": lambda model, _: torch.compile(
        model, backend="aot_eager", fullgraph=True, dynamic=True
    ),
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_traced_grid_sample_takes_other_sizes(tracer):
    stock = partial(F.grid_sample, padding_mode="border")
    model = nvt.accelerate(Calling(lambda x, g: F.grid_sample(x, g, padding_mode="border")))
    traced = TRACERS[tracer](model, grid_arguments())
    others = noise((3, 3, 7, 5)), noise((3, 3, 9, 2), seed=1)
    with runtime.recording() as plans, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert_close(derivatives(traced, others), derivatives(stock, others))
    torch.compiler.reset()
    assert len(plans) == 2


def test_an_exported_stock_model_can_be_accelerated():
    arguments = grid_arguments()
    model = nvt.accelerate(exported(Calling(stock_grid_sample), arguments))
    assert_close(model(*arguments), stock_grid_sample(*arguments))
    assert ran(model) == ROUTED


SCHEMAS = {
    "grid_sample": "(Tensor input, Tensor grid, {filter}) -> Tensor",
    "grid_sample_backward": "(Tensor grad_output, Tensor input, Tensor grid, {filter}, "
    "bool[] output_mask) -> (Tensor, Tensor)",
    "ms_deform_attn": "({attention}) -> Tensor",
    "ms_deform_attn_backward": "(Tensor grad_output, {attention}, bool[] output_mask) -> "
    "(Tensor, Tensor, Tensor)",
}


@pytest.mark.parametrize("name", SCHEMAS)
def test_the_schemas_that_exported_programs_hold(name):
    assert str(getattr(torch.ops.nki_vision, name).default._schema) == f"nki_vision::{name}" + (
        SCHEMAS[name]
        .format(
            filter="str mode, str padding_mode, bool? align_corners",
            attention="Tensor value, Tensor sampling_locations, Tensor attention_weights, "
            "SymInt[] spatial_shapes",
        )
        .replace(") ->", ", bool assume_finite=False) ->")
    )
