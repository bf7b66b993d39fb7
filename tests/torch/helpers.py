"""Calls, models and comparisons that the PyTorch tests share."""

import copy
import io
import pickle
from collections import Counter
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

import nki_vision.torch as nvt
from nki_vision import runtime
from tests.support.compare import tolerance


class Case(NamedTuple):
    name: str
    shape: tuple
    options: dict

    def ours(self, x):
        return getattr(nvt, self.name)(x, **self.options)

    def stock(self, x):
        return getattr(F, self.name)(x, **self.options)

    def __str__(self):
        return "-".join(map(str, (self.name, f"{len(self.shape)}axes", *self.options.values())))


LINE, IMAGE, VOLUME = (2, 3, 13), (2, 3, 9, 11), (2, 3, 5, 6, 7)
WINDOW = {"kernel_size": 3, "stride": 2, "padding": 1}
BILINEAR = Case("interpolate", IMAGE, {"scale_factor": 1.7, "mode": "bilinear"})
MAX_POOL = Case("max_pool2d", IMAGE, WINDOW)
ONE_OF_EACH = (
    BILINEAR,
    MAX_POOL,
    Case("avg_pool2d", IMAGE, {**WINDOW, "count_include_pad": False}),
    Case("adaptive_avg_pool2d", IMAGE, {"output_size": (4, None)}),
)
CASES = (
    *ONE_OF_EACH,
    Case("interpolate", LINE, {"size": 20, "mode": "linear", "align_corners": True}),
    Case("interpolate", IMAGE, {"scale_factor": 2}),
    Case("interpolate", IMAGE, {"size": (5, 17), "mode": "nearest-exact"}),
    Case("interpolate", IMAGE, {"size": [12, 7], "mode": "bicubic"}),
    Case("interpolate", IMAGE, {"size": 4, "mode": "bicubic", "antialias": True}),
    Case("interpolate", IMAGE, {"scale_factor": (0.6, 1.3), "mode": "area"}),
    Case("interpolate", IMAGE, {**BILINEAR.options, "recompute_scale_factor": True}),
    Case("interpolate", VOLUME, {"scale_factor": 1.5, "mode": "trilinear"}),
    Case("max_pool1d", LINE, {"kernel_size": 3, "dilation": 2}),
    Case("max_pool2d", IMAGE, {"kernel_size": (2, 3), "stride": [], "ceil_mode": True}),
    Case("max_pool2d", IMAGE[1:], {"kernel_size": [2]}),
    Case("max_pool3d", VOLUME, WINDOW),
    Case("max_pool3d", VOLUME[1:], {"kernel_size": 2}),
    Case("avg_pool1d", LINE, {"kernel_size": 4, "ceil_mode": True}),
    Case("avg_pool2d", IMAGE[1:], {"kernel_size": 2, "divisor_override": 3}),
    Case("avg_pool3d", VOLUME, WINDOW),
    Case("adaptive_avg_pool1d", LINE[1:], {"output_size": 5}),
    Case("adaptive_avg_pool2d", IMAGE, {"output_size": 1}),
    Case("adaptive_avg_pool3d", VOLUME, {"output_size": (2, 4, 3)}),
)


class Net(nn.Module):
    """Pools by a nested module and resizes by a function."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 1), nn.MaxPool2d(3, 2, 1), nn.ReLU(inplace=True))

    def forward(self, x):
        return F.interpolate(self.stem(x), scale_factor=2.0, mode="bilinear")


ONE_PASS = {("", "interpolate"): 1, ("stem.1", "max_pool2d"): 1}


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def noise(shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def with_gradient(function, x, upstream_dtype=None):
    """The result, and the input's gradient for a random upstream one."""
    x = x.detach().requires_grad_()
    y = function(x)
    upstream = noise(y.shape, upstream_dtype or y.dtype, seed=1).to(y)
    return y.detach(), torch.autograd.grad(y, x, upstream)[0]


def assert_close(got, want):
    """Tensors, or sequences of them, within the tolerance for sums in their dtype."""
    for one, other in (
        [(got, want)] if isinstance(got, torch.Tensor) else zip(got, want, strict=True)
    ):
        name = str(other.dtype).removeprefix("torch.")
        allowed = tolerance(name, max(other.shape)) * other.abs().max().item()
        torch.testing.assert_close(one.cpu(), other, rtol=0, atol=allowed)


def ran(model):
    counts = Counter()
    for row in nvt.report(model):
        if row.ran_on == "nki_vision":
            counts[row.layer, row.operator] += row.calls
    return dict(counts)


def left(model):
    return {row.operator: row.reason for row in nvt.report(model) if row.ran_on == "pytorch"}


def our_ops(graph_module):
    """The names of our ops in a graph and its subgraphs."""
    graphs = [each.graph for each in graph_module.modules() if hasattr(each, "graph")]
    targets = [str(node.target).split(".") for graph in graphs for node in graph.nodes]
    return sorted(target[1] for target in targets if target[0] == "nki_vision")


def launches(function, *args):
    with runtime.recording() as plans:
        function(*args)
    return len(plans)


def nothing_is_active():
    x = noise(IMAGE)
    return not torch.overrides.has_torch_function((x,)) and not launches(F.max_pool2d, x, 2)


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


DUPLICATES = copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)), saved_and_loaded
