"""Turn a call into a request, under every name by which a model can reach the function."""

import re
from collections.abc import Callable
from functools import partial
from math import inf, prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nki_vision.families.sample.grid_sample import MODES, PADDING_MODES
from nki_vision.specification.arguments import ArgumentTypeError, Ints, plain, spread
from nki_vision.specification.operator import RANKS
from nki_vision.torch.ops.requests import BINDERS, OpRequest
from nki_vision.torch.ops.tensors import check_is_tensor
from nki_vision.torch.routing import boxes, deformable
from nki_vision.torch.tracing import private

Route = Callable[..., OpRequest]


def lp_pool(
    rank: int,
    input: Tensor,
    norm_type: float | Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
    *,
    assume_finite: bool = False,
) -> OpRequest:
    """`torch.nn.functional.lp_pool{rank}d`: PyTorch's power and root around our average pool.

    `norm_type` may be a tensor, as GeM learns it. Only its infinities take absolute values.
    """
    name = f"lp_pool{rank}d"
    check_is_tensor(name, "input", input)
    power = norm_type if isinstance(norm_type, Tensor) else plain(norm_type)
    if not isinstance(power, (int, float, Tensor)):
        raise ArgumentTypeError(f"{name}: norm_type={power!r} is not a number; pass a float.")
    options = {"stride": stride, "ceil_mode": ceil_mode, "assume_finite": assume_finite}

    def root(mean: Tensor) -> Tensor:
        volume = prod(spread(request.options["kernel_size"], rank))
        # The root's slope is infinite at 0, where PyTorch takes the gradient to be 0.
        return (torch.where(mean == 0, 0, mean) * volume).pow(1.0 / power)

    if isinstance(power, Tensor) or abs(power) != inf:
        request = BINDERS[f"avg_pool{rank}d"](input.pow(power), kernel_size, **options)
        request.finish = root
    elif power > 0:
        request = BINDERS[f"max_pool{rank}d"](input.abs(), kernel_size, **options)
    else:
        request = BINDERS[f"max_pool{rank}d"](-input.abs(), kernel_size, **options)
        request.finish = torch.neg
    if not isinstance(power, Tensor) and power == 0:
        request.declined = "norm_type=0 has no root"
    request.name = name
    return request


# By the name that `nki_vision.torch`, a report and `skip` have for it.
FUNCTIONS: dict[str, Route] = {
    **BINDERS,
    **{f"lp_pool{rank}d": partial(lp_pool, rank) for rank in RANKS},
    "roi_align": boxes.roi_align,
    "deform_conv2d": deformable.deform_conv2d,
}
del FUNCTIONS["multi_scale_roi_align"], FUNCTIONS["deform_sample"]  # which serve those two

# The functions that pool, resize or sample. The report lists those that have no route too.
_FAMILY = re.compile(
    r"pool(\dd|_|$)|upsample|interpolat|pixel_(un)?shuffle|grid_sampl|affine_grid|roi_align|deform"
)
_NAMES = {
    function: f"{namespace}.{name}"
    for namespace, module in (("aten", private.nn_functions), ("aten", torch), ("F", F))
    for name, function in vars(module).items()
    if callable(function) and _FAMILY.search(name)
}


def full_name(function: Any) -> str | None:
    """As "F.interpolate" or "aten.upsample_nearest2d.vec", if the function is of this family."""
    return _op_name(function) if isinstance(function, private.OP_TYPES) else _NAMES.get(function)


@torch.compiler.assume_constant_result
def _op_name(op: Any) -> str | None:
    name = str(op).removesuffix(".default")
    return (
        name if _FAMILY.search(name.split(".")[1]) and not name.startswith("nki_vision") else None
    )


def _with_indices(route: Route, /, *args: Any, **kwargs: Any) -> OpRequest:
    return route(*args, **{**kwargs, "return_indices": True})


def _nearest(mode: str, input: Tensor, output_size: Any, scale_factors: Any) -> OpRequest:
    return BINDERS["interpolate"](input, output_size, scale_factors, mode)


def _filtered(
    mode: str, aa: bool, input: Tensor, output_size: Any, align_corners: bool, scale_factors: Any
) -> OpRequest:
    return BINDERS["interpolate"](input, output_size, scale_factors, mode, align_corners, None, aa)


def _warned(*args: Any, **kwargs: Any) -> OpRequest:
    """PyTorch warns of `align_corners=None`. An empty call has it do so, as filters expect."""
    request = BINDERS["grid_sample"](*args, **kwargs)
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
    request = BINDERS["grid_sample"](input, grid, mode, padding, align_corners)
    request.options["rank"] = rank
    return request


def _routes() -> dict[str, Route]:
    routes: dict[str, Route] = {}
    for name, route in FUNCTIONS.items():
        indexed = partial(_with_indices, route)
        routes[f"F.{name}"] = route
        routes[f"aten.{name}"] = indexed if name.startswith("adaptive_max_pool") else route
        routes[f"F.{name}_with_indices"] = routes[f"aten.{name}_with_indices"] = indexed
    # What `torch.export` makes of `F.interpolate`.
    for rank, linear in zip(RANKS, ("linear", "bilinear", "trilinear")):
        routes[f"aten.upsample_nearest{rank}d.vec"] = partial(_nearest, "nearest")
        routes[f"aten._upsample_nearest_exact{rank}d.vec"] = partial(_nearest, "nearest-exact")
        routes[f"aten.upsample_{linear}{rank}d.vec"] = partial(_filtered, linear, False)
    return routes | {
        "aten.upsample_bicubic2d.vec": partial(_filtered, "bicubic", False),
        "aten._upsample_bilinear2d_aa.vec": partial(_filtered, "bilinear", True),
        "aten._upsample_bicubic2d_aa.vec": partial(_filtered, "bicubic", True),
        "F.grid_sample": _warned,
        "aten.grid_sampler": partial(_numbered, None),
        "aten.grid_sampler_2d": partial(_numbered, 2),
        "aten.grid_sampler_3d": partial(_numbered, 3),
        "torchvision.roi_align": boxes.of_torchvisions_op,
        "torchvision.deform_conv2d": deformable.of_torchvisions_op,
    }


# By `full_name`, so that a library may be imported after us.
ROUTES = _routes()
