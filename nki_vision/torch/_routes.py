"""PyTorch's pooling and resize functions, under every name by which a model can reach them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nki_vision.torch import _requests as requests
from nki_vision.torch._requests import Request

Route = Callable[..., Request]

_aten = torch.ops.aten


def _with_indices(rank: int, *args: Any, **kwargs: Any) -> Request:
    return requests.max_pool(rank, *args[:6], **{**kwargs, "return_indices": True})


def _nearest(mode: str, input: Tensor, output_size: Any, scale_factors: Any) -> Request:
    return requests.interpolate(input, output_size, scale_factors, mode)


def _filtered(
    mode: str, antialias: bool, input: Tensor, size: Any, align_corners: bool, scales: Any
) -> Request:
    return requests.interpolate(input, size, scales, mode, align_corners, None, antialias)


def _pooling_routes(rank: int) -> dict[Any, Route]:
    routes: dict[str, Route] = {
        f"max_pool{rank}d": partial(requests.max_pool, rank),
        f"max_pool{rank}d_with_indices": partial(_with_indices, rank),
        f"avg_pool{rank}d": partial(requests.avg_pool, rank),
        f"adaptive_avg_pool{rank}d": partial(requests.adaptive_avg_pool, rank),
    }
    found = {}
    for name, route in routes.items():
        found[getattr(_aten, name).default] = route
        for space in (F, torch, torch._C._nn, _aten):
            if hasattr(space, name):
                found[getattr(space, name)] = route
    return found


def _resize_routes() -> dict[Any, Route]:
    """`F.interpolate`, which `F.upsample` and its kin call, and what `torch.export` makes of it."""
    routes: dict[Any, Route] = {F.interpolate: requests.interpolate}
    for rank, linear in ((1, "linear"), (2, "bilinear"), (3, "trilinear")):
        for name, route in (
            ("upsample_nearest", partial(_nearest, "nearest")),
            ("_upsample_nearest_exact", partial(_nearest, "nearest-exact")),
            (f"upsample_{linear}", partial(_filtered, linear, False)),
        ):
            routes[getattr(_aten, f"{name}{rank}d").vec] = route
    routes[_aten.upsample_bicubic2d.vec] = partial(_filtered, "bicubic", False)
    routes[_aten._upsample_bilinear2d_aa.vec] = partial(_filtered, "bilinear", True)
    routes[_aten._upsample_bicubic2d_aa.vec] = partial(_filtered, "bicubic", True)
    return routes


ROUTES = _resize_routes() | _pooling_routes(1) | _pooling_routes(2) | _pooling_routes(3)

# Relatives without a kernel, so that the report can list them as left to PyTorch.
UNROUTED = {
    function: name
    for space in (F, torch, torch._C._nn)
    for name, function in vars(space).items()
    if ("pool" in name or "upsample_" in name) and callable(function) and function not in ROUTES
}
