"""The functions and modules against PyTorch's own."""

import inspect
import pickle
import typing

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import nki_vision as nv
import nki_vision.torch as nvt
from nki_vision import runtime
from tests.torch.helpers import (
    BILINEAR,
    CASES,
    IMAGE,
    LINE,
    MAX_POOL,
    ONE_OF_EACH,
    VOLUME,
    assert_close,
    noise,
    with_gradient,
)

FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}
BATCHED = [case for case in CASES if case.shape in (IMAGE, VOLUME)]


@pytest.fixture
def launches(monkeypatch):
    """The addresses that each launch read and wrote."""
    seen, launch = [], runtime.launch

    def spy(plan, arrays):
        outputs = launch(plan, arrays)
        seen.append([array.ctypes.data for array in (*arrays, *outputs)])
        return outputs

    monkeypatch.setattr(runtime, "launch", spy)
    return seen


@pytest.mark.parametrize("case", CASES, ids=str)
def test_result_and_gradient_are_pytorchs_in_one_launch_each(case):
    x = noise(case.shape)
    with runtime.recording() as plans:
        got = with_gradient(case.ours, x)
    assert_close(got, with_gradient(case.stock, x))
    assert len(plans) == 2
    assert all(each.is_contiguous() for each in got)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("case", ONE_OF_EACH, ids=str)
def test_half_precision_is_the_float32_result_rounded(case, dtype):
    x = noise(case.shape, dtype)
    want = with_gradient(case.stock, x.float(), upstream_dtype=dtype)
    assert_close(with_gradient(case.ours, x), [each.to(dtype) for each in want])


def test_uint8():
    x = (noise(IMAGE).sigmoid() * 255).byte()
    torch.testing.assert_close(MAX_POOL.ours(x), MAX_POOL.stock(x))
    want = (BILINEAR.stock(x.float()) + 0.5).byte()
    torch.testing.assert_close(BILINEAR.ours(x), want, rtol=0, atol=1)


@pytest.mark.parametrize("case", BATCHED, ids=str)
def test_channels_last_is_kept(case):
    x, layout = noise(case.shape), FORMATS[len(case.shape)]
    got = with_gradient(case.ours, x.to(memory_format=layout))
    assert_close(got, with_gradient(case.stock, x))
    assert all(each.is_contiguous(memory_format=layout) for each in got)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("case", [BILINEAR, MAX_POOL], ids=str)
def test_no_tensor_is_copied(case, dtype, layout, launches):
    x = noise(case.shape, dtype).to(memory_format=layout).requires_grad_()
    y = case.ours(x)
    upstream = torch.ones_like(y)
    (gradient,) = torch.autograd.grad(y, x, upstream)
    assert launches[0][:2] == [x.data_ptr(), y.data_ptr()]
    assert launches[1][-2:] == [upstream.data_ptr(), gradient.data_ptr()]


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, :, ::2],
        lambda x: x.transpose(2, 3),
        lambda x: x[:1].expand(3, -1, -1, -1),
        lambda x: x.to(memory_format=torch.channels_last)[:, 1:],
        lambda x: x[:, :1].to(memory_format=torch.channels_last),
        lambda x: x[:, :, :1, :1].to(memory_format=torch.channels_last),
    ],
)
@pytest.mark.parametrize("case", [BILINEAR, MAX_POOL], ids=str)
def test_other_strides_give_pytorchs_layout(case, view):
    x = view(noise(case.shape))
    got, want = case.ours(x), case.stock(x)
    assert_close(got, want)
    assert got.stride() == want.stride()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("case", ONE_OF_EACH, ids=str)
def test_an_expanded_gradient(case, layout):
    x = noise(case.shape).to(memory_format=layout).requires_grad_()
    (got,), (want,) = (torch.autograd.grad(f(x).sum(), x) for f in (case.ours, case.stock))
    assert_close(got, want)
    assert got.is_contiguous(memory_format=layout)


@pytest.mark.parametrize("shape", [LINE, IMAGE, VOLUME])
def test_indices(shape):
    name = f"max_pool{len(shape) - 2}d"
    x = noise(shape).round().requires_grad_()
    got, want = (getattr(each, name)(x, 3, 2, 1, return_indices=True) for each in (nvt, F))
    torch.testing.assert_close(got, want, rtol=0, atol=0)
    assert_close(*(torch.autograd.grad(each[0], x, noise(got[0].shape)) for each in (got, want)))


@pytest.mark.parametrize("case", ONE_OF_EACH, ids=str)
def test_backward_saves_at_most_the_input_and_the_winners(case):
    x, saved = noise(case.shape).requires_grad_(), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: x):
        y = case.ours(x)
    assert [each.data_ptr() for each in saved[:1]] == [x.data_ptr()] * (case is MAX_POOL)
    assert sum(each.nbytes for each in saved[1:]) <= 8 * y.numel()


@pytest.mark.parametrize("case", ONE_OF_EACH, ids=str)
def test_a_gradient_penalty(case):
    def penalty(function):
        return lambda x: torch.autograd.grad(function(x).pow(3).sum(), x, create_graph=True)[0]

    x = noise(case.shape)
    assert_close(with_gradient(penalty(case.ours), x), with_gradient(penalty(case.stock), x))


def test_a_window_wholly_in_padding_has_no_second_derivative():
    x, upstream = noise((1, 1, 2)).requires_grad_(), torch.ones(1, 1, 1, requires_grad=True)
    y = nvt.max_pool1d(x, 2, stride=1, padding=1, dilation=3)
    (first,) = torch.autograd.grad(y, x, upstream, create_graph=True)
    assert torch.autograd.grad(first.sum(), upstream)[0].item() == 0


@pytest.mark.parametrize(
    ("shape", "window", "strides", "padding"),
    [
        (IMAGE, (3, 3), (2, 2), (1, 1)),
        (IMAGE, (2, 4), (1, 3), "SAME"),
        (IMAGE, 3, 2, "VALID"),
        (IMAGE[1:], (3, 2), (2, 2), ((2, 0), 1)),
        (LINE, (3,), (2,), [(0, 2)]),
        (IMAGE, 2, 1, ((3, 2), (1, 4))),
        (VOLUME, 2, 2, 1),
    ],
)
def test_select_and_scatter_and_its_gradient(shape, window, strides, padding):
    operand = noise(shape).round().where(noise(shape, seed=2) > 0, -torch.inf)
    spans = np.broadcast_to(window, max(np.size(window), len(shape) - 2))
    pads = {"SAME": [(0, 1), (1, 1)], "VALID": 0}[padding] if isinstance(padding, str) else padding
    pads = [pads] * len(spans) if isinstance(pads, int) else pads
    padded = np.add(shape[-len(spans) :], [np.broadcast_to(pad, 2).sum() for pad in pads])
    source = noise((*shape[: -len(spans)], *((padded - spans) // strides + 1)))
    options = window, strides, padding

    got, gradient = with_gradient(lambda s: nvt.select_and_scatter(operand, s, *options), source)

    def golden(source):
        return torch.tensor(nv.golden.select_and_scatter(operand.numpy(), source.numpy(), *options))

    assert_close(got, golden(source))
    direction = noise(source.shape, seed=3)
    want = (golden(direction) * noise(shape, seed=1)).sum()
    torch.testing.assert_close((gradient * direction).sum(), want, rtol=1e-4, atol=1e-4)


def test_autocast_is_followed_where_it_widens():
    x = noise(VOLUME, torch.bfloat16)
    with torch.autocast("cpu"):
        y, gradient = with_gradient(lambda x: nvt.avg_pool3d(x, 2), x)
        for size in (1, 2):
            assert nvt.adaptive_avg_pool3d(x, size).dtype == F.adaptive_avg_pool3d(x, size).dtype
            got, want = (each.interpolate(x, size, mode="area") for each in (nvt, F))
            assert got.dtype == want.dtype
    assert (y.dtype, gradient.dtype) == (torch.float32, torch.bfloat16)


def test_pytorch_is_not_asked_for_the_dtype_of_a_wrong_call(monkeypatch):
    """It would log a traceback."""
    monkeypatch.setattr("nki_vision.torch.ops.stock._dtype", lambda *_: pytest.fail("it was asked"))
    with torch.autocast("cpu"), pytest.raises(ValueError, match="needs 4 axes"):
        nvt.max_pool2d(torch.zeros(5), 2)


@pytest.mark.parametrize(
    "size", [np.int64(5), np.array([5, 5]), (torch.tensor(5), 5), torch.Size([5, 5])]
)
def test_sizes_of_other_types(size):
    assert_close(nvt.interpolate(noise(IMAGE), size), F.interpolate(noise(IMAGE), 5))


@pytest.mark.parametrize(
    ("shape", "options", "flops"),
    [((8, 3, 32, 32), {"size": 64}, 98304), ((1, 4, 20, 20), {"scale_factor": (0.7, 1.9)}, 2128)],
)
def test_flop_counter(shape, options, flops):
    with FlopCounterMode(display=False) as counter:
        nvt.interpolate(noise(shape), **options)
    assert counter.get_total_flops() == nv.interpolate_flops(shape, **options) == flops


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: nvt.max_pool2d(x.double(), 2), TypeError, "max_pool2d.*float64.*cast it"),
        (lambda x: nvt.interpolate(x.long(), 2), TypeError, "int64.*cast it"),
        (lambda x: nvt.interpolate(x.numpy(), 2), TypeError, "ndarray.*torch.Tensor"),
        (lambda x: nvt.interpolate(x), ValueError, "size"),
        (lambda x: nvt.interpolate(x, 2.5), TypeError, "2.5"),
        (lambda x: nvt.interpolate(x, (2,)), ValueError, "size"),
        (lambda x: nvt.interpolate(x, 4, mode="trilinear"), ValueError, "trilinear"),
        (lambda x: nvt.interpolate(x, scale_factor=1e9), ValueError, "interpolate"),
        (lambda x: nvt.interpolate(x, scale_factor=float("nan")), ValueError, "nan"),
        (lambda x: nvt.max_pool2d(x, 3, padding=2), ValueError, "more than half"),
        (lambda x: nvt.max_pool2d(x, None), TypeError, "kernel_size"),
        (lambda x: nvt.max_pool2d(x, 2, 0), ValueError, "stride"),
        (lambda x: nvt.avg_pool1d(x, 2), ValueError, "axes"),
        (lambda x: nvt.adaptive_avg_pool2d(x, (2, 2, 2)), ValueError, "output_size"),
        (lambda x: nvt.select_and_scatter(x, x), ValueError, "source"),
        (lambda x: nvt.select_and_scatter(x, x.to("meta"), 1, 1, 0), ValueError, "cpu and meta"),
        (lambda x: nvt.max_pool2d(x.to_sparse(), 2), NotImplementedError, "dense"),
        (torch.func.grad(lambda x: nvt.max_pool2d(x, 2).sum()), NotImplementedError, "torch.func"),
    ],
)
def test_the_functions_raise_rather_than_fall_back(call, error, words):
    with runtime.recording() as plans, pytest.raises(error, match=words):
        call(noise(IMAGE))
    assert plans == []


def test_a_float_is_refused_after_the_equal_int_has_run():
    nvt.max_pool2d(noise(IMAGE), 2)
    with pytest.raises(TypeError, match=r"kernel_size holds 2\.0"):
        nvt.max_pool2d(noise(IMAGE), 2.0)


@pytest.mark.parametrize(
    ("name", "stock"),
    [
        ("interpolate", F.interpolate),
        *((f"max_pool{rank}d", getattr(F, f"max_pool{rank}d_with_indices")) for rank in (1, 2, 3)),
        ("adaptive_avg_pool2d", F.adaptive_avg_pool2d),
        ("adaptive_max_pool2d", F.adaptive_max_pool2d_with_indices),
        ("lp_pool2d", F.lp_pool2d),
        ("grid_sample", F.grid_sample),
    ],
)
def test_signatures(name, stock):
    ours, theirs = (inspect.signature(x).parameters for x in (getattr(nvt, name), stock))
    assert [(p.name, p.default) for p in ours.values()] == [
        (p.name, p.default) for p in theirs.values()
    ] + [("assume_finite", False)]


@pytest.mark.parametrize(
    ("name", "shape", "args"),
    [
        ("MaxPool1d", LINE, (3, 2, 1, 2)),
        ("MaxPool2d", IMAGE, (2, None, 0, 1, False, True)),
        ("MaxPool3d", VOLUME, (2,)),
        ("AvgPool1d", LINE, (3, 2, 1, True, False)),
        ("AvgPool2d", IMAGE, (3, 2, 1, False, True, 5)),
        ("AvgPool3d", VOLUME, (2, 1, 1, False, True, 3)),
        ("AdaptiveAvgPool1d", LINE, (4,)),
        ("AdaptiveAvgPool2d", IMAGE, ((None, 3),)),
        ("AdaptiveAvgPool3d", VOLUME, (2,)),
        ("Upsample", IMAGE, (None, 1.7, "bilinear", False, True)),
        ("UpsamplingNearest2d", IMAGE, (None, 2)),
        ("UpsamplingBilinear2d", IMAGE, ((12, 5),)),
    ],
)
def test_modules(name, shape, args):
    ours, stock, x = getattr(nvt, name)(*args), getattr(nn, name)(*args), noise(shape)
    with runtime.recording() as plans:
        assert_close(ours(x), stock(x))
    assert len(plans) == 1
    assert isinstance(ours, type(stock)) and repr(ours) == repr(stock)
    assert type(pickle.loads(pickle.dumps(ours))) is type(ours)


@pytest.mark.parametrize("name", ["UpsamplingNearest2d", "UpsamplingBilinear2d"])
def test_the_upsampling_modules_are_upsamples(name):
    layer = getattr(nvt, name)(scale_factor=2, assume_finite=True)
    assert isinstance(layer, nvt.Upsample) and repr(layer).count("assume_finite=True") == 1


@pytest.mark.parametrize("name", ["roi_align", "deform_conv2d"])
def test_a_composed_function_is_annotated_with_its_result(name):
    assert typing.get_type_hints(getattr(nvt, name))["return"] is torch.Tensor


def test_a_module_can_be_subclassed():
    class Halving(nvt.AvgPool2d):
        def __init__(self):
            super().__init__(2, assume_finite=True)

    assert_close(Halving()(noise(IMAGE)), F.avg_pool2d(noise(IMAGE), 2))
    assert repr(Halving()).startswith("Halving(kernel_size=2") and Halving().assume_finite
