"""lp_pool, as PyTorch's power and root around our average pool."""

from math import inf, prod
from typing import Any

import torch
from torch import Tensor

from nki_vision.specification.arguments import ArgumentTypeError, plain, spread
from nki_vision.torch.ops.binders import BINDERS, check_is_tensor
from nki_vision.torch.ops.requests import OpRequest


def lp_pool(
    rank: int,
    input: Tensor,
    norm_type: Any,
    kernel_size: Any,
    stride: Any = None,
    ceil_mode: bool = False,
) -> OpRequest:
    """`norm_type` may be a tensor, as GeM learns it. Only its infinities take absolute values."""
    name = f"lp_pool{rank}d"
    check_is_tensor(name, "input", input)
    power = norm_type if isinstance(norm_type, Tensor) else plain(norm_type)
    if not isinstance(power, (int, float, Tensor)):
        raise ArgumentTypeError(f"{name}: norm_type={power!r} is not a number; pass a float.")
    window = {"kernel_size": kernel_size, "stride": stride, "ceil_mode": ceil_mode}

    def root(mean: Tensor) -> Tensor:
        volume = prod(spread(request.options["kernel_size"], rank))
        # The root's slope is infinite at 0, where PyTorch takes the gradient to be 0.
        return (torch.where(mean == 0, 0, mean) * volume).pow(1.0 / power)

    if isinstance(power, Tensor) or abs(power) != inf:
        request = BINDERS[f"avg_pool{rank}d"](input.pow(power), **window)
        request.finish = root
    elif power > 0:
        request = BINDERS[f"max_pool{rank}d"](input.abs(), **window)
    else:
        request = BINDERS[f"max_pool{rank}d"](-input.abs(), **window)
        request.finish = torch.neg
    if not isinstance(power, Tensor) and power == 0:
        request.declined = "norm_type=0 has no root"
    request.name = name
    return request
