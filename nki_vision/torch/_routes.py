"""The functions of the catalogue, under every name by which a model can reach PyTorch's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nki_vision.torch import _private
from nki_vision.torch._requests import FUNCTIONS, Request, Route

Routes = dict[Any, Callable[..., Request]]

_aten = torch.ops.aten
_interpolate = FUNCTIONS["interpolate"]


def _with_indices(route: Route, /, *args: Any, **kwargs: Any) -> Request:
    return route(*args, **{**kwargs, "return_indices": True})


def _by_name() -> Routes:
    routes: Routes = {}
    for name, route in FUNCTIONS.items():
        spellings: Routes = {name: route, f"{name}_with_indices": partial(_with_indices, route)}
        for spelling, each in spellings.items():
            for space in (F, torch, _private.nn_functions, _aten):
                if hasattr(space, spelling):
                    routes[getattr(space, spelling)] = each
            if hasattr(_aten, spelling):
                routes[getattr(_aten, spelling).default] = each
    return routes


def _nearest(mode: str, input: Tensor, output_size: Any, scale_factors: Any) -> Request:
    return _interpolate(input, output_size, scale_factors, mode)


def _filtered(
    mode: str, aa: bool, input: Tensor, output_size: Any, align_corners: bool, scale_factors: Any
) -> Request:
    return _interpolate(input, output_size, scale_factors, mode, align_corners, None, aa)


def _upsampling() -> Routes:
    """What `torch.export` makes of `F.interpolate`."""
    routes: Routes = {}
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


ROUTES = _by_name() | _upsampling()
