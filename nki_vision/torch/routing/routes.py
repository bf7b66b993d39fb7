"""Turn a call into a request, under every name by which a model can reach the function."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nki_vision.families.sample.grid_sample import MODES, PADDING_MODES
from nki_vision.specification.operator import RANKS
from nki_vision.torch.ops.binders import BINDERS
from nki_vision.torch.ops.requests import OpRequest
from nki_vision.torch.routing import boxes, deformable
from nki_vision.torch.routing.lp_pool import lp_pool
from nki_vision.torch.tracing import private

Routes = dict[Any, Callable[..., OpRequest]]

# By the name that `nki_vision.torch`, a report and `skip` have for it.
FUNCTIONS: dict[str, Callable[..., OpRequest]] = {
    **BINDERS,
    **{f"lp_pool{rank}d": partial(lp_pool, rank) for rank in RANKS},
    "roi_align": boxes.roi_align,
    "deform_conv2d": deformable.deform_conv2d,
}
del FUNCTIONS["multi_scale_roi_align"], FUNCTIONS["deform_sample"]  # which serve those two

_aten = torch.ops.aten
_interpolate = FUNCTIONS["interpolate"]
_grid_sample = FUNCTIONS["grid_sample"]


def _with_indices(route: Callable[..., OpRequest], /, *args: Any, **kwargs: Any) -> OpRequest:
    return route(*args, **{**kwargs, "return_indices": True})


def _by_name() -> Routes:
    routes: Routes = {}
    for name, route in FUNCTIONS.items():
        spellings: Routes = {name: route, f"{name}_with_indices": partial(_with_indices, route)}
        for spelling, bind in spellings.items():
            if hasattr(F, spelling):
                routes[getattr(F, spelling)] = bind
            if name.startswith("adaptive_max_pool"):  # Outside F, it always gives indices.
                bind = spellings[f"{name}_with_indices"]
            for space in (torch, private.nn_functions, _aten):
                if hasattr(space, spelling):
                    routes[getattr(space, spelling)] = bind
            if hasattr(_aten, spelling):
                routes[getattr(_aten, spelling).default] = bind
    return routes


def _nearest(mode: str, input: Tensor, output_size: Any, scale_factors: Any) -> OpRequest:
    return _interpolate(input, output_size, scale_factors, mode)


def _filtered(
    mode: str, aa: bool, input: Tensor, output_size: Any, align_corners: bool, scale_factors: Any
) -> OpRequest:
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


def _warned(*args: Any, **kwargs: Any) -> OpRequest:
    """PyTorch warns of `align_corners=None`. An empty call has it do so, as filters expect."""
    request = _grid_sample(*args, **kwargs)
    is_eager = not torch.compiler.is_compiling() and not torch.jit.is_tracing()
    if is_eager and request.options["align_corners"] is None:
        nothing = torch.empty(0, 1, 1, 2, dtype=torch.float32, device="cpu")
        F.grid_sample(nothing, nothing)
    return request


def _numbered(
    rank: int | None,
    input: Tensor,
    grid: Tensor,
    interpolation_mode: int,
    padding_mode: int,
    align_corners: bool,
) -> OpRequest:
    mode = dict(enumerate(MODES)).get(interpolation_mode)
    padding = dict(enumerate(PADDING_MODES)).get(padding_mode)
    request = _grid_sample(input, grid, mode, padding, align_corners)
    request.rank = rank
    return request


def _sampling() -> Routes:
    """`F.grid_sample`, and what it calls and `torch.export` makes of it."""
    routes: Routes = {F.grid_sample: _warned}
    for name, rank in (("grid_sampler", None), ("grid_sampler_2d", 2), ("grid_sampler_3d", 3)):
        for function in (getattr(torch, name), getattr(_aten, name), getattr(_aten, name).default):
            routes[function] = partial(_numbered, rank)
    return routes


# By function; or by "namespace.name", for the op of a library that may be imported after us.
ROUTES = _by_name() | _upsampling() | _sampling()
ROUTES["torchvision.roi_align"] = boxes.of_torchvisions_op
ROUTES["torchvision.deform_conv2d"] = deformable.of_torchvisions_op
