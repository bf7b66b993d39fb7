"""Pooling, resize and sampling functions, by name, so that the report can list the unrouted."""

import re
from typing import Any

import torch
from torch.nn import functional as F

from nki_vision.torch.tracing import private

_FAMILY = re.compile(
    r"pool(\dd|_|$)|upsample|interpolat|pixel_(un)?shuffle|grid_sampl|affine_grid|roi_align|deform"
)
_FUNCTIONS = {
    function: name
    for space in (private.nn_functions, torch, F)
    for name, function in vars(space).items()
    if callable(function) and _FAMILY.search(name)
}

# The homes of the stock layers that call them.
STOCK_LAYERS = tuple(
    f"torch.nn.modules.{home}" for home in ("pooling", "upsampling", "pixelshuffle")
)


def relative_name(function: Any) -> str | None:
    """The name of a function of this family. Libraries add ops, as "torchvision.roi_align"."""
    if isinstance(function, private.OP_TYPES):
        return _op_name(function)
    return _FUNCTIONS.get(function)


@torch.compiler.assume_constant_result
def _op_name(op: Any) -> str | None:
    namespace, name = str(op).split(".")[:2]
    is_ours = namespace.startswith("nki_vision")
    return f"{namespace}.{name}" if _FAMILY.search(name) and not is_ours else None
