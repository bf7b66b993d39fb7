"""The arguments of `torch.nn.functional`, put in the form of an operator's schema.

Nothing is checked here: a wrong argument passes through, for the operator's checks to name.
"""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from nki_vision.torch import _gradients  # noqa: F401
from nki_vision.torch import _operators as operators
from nki_vision.torch._operator import Operator


class Request(NamedTuple):
    """`operator(*tensors, *options)`, which stands for the function `name`.

    `probe` holds the arguments of a tiny call of PyTorch's own function that autocast treats as
    it would this one.
    """

    name: str
    operator: Operator
    tensors: tuple[Tensor, ...]
    options: tuple[Any, ...]
    probe: tuple[Any, ...] | None


def _plain(value: Any) -> Any:
    """Sizes come as NumPy values too, and as tensors from `torch.jit.trace`."""
    if isinstance(value, (Tensor, np.ndarray, np.generic)):
        return value.tolist()
    if isinstance(value, (list, tuple)):
        return [_plain(each) for each in value]
    return value


def _each_axis(value: Any, rank: int) -> Any:
    value = _plain(value)
    return value if value is None or isinstance(value, list) else [value] * rank


def _window(value: Any, rank: int) -> Any:
    values = _each_axis(value, rank)
    return values * rank if values is not None and len(values) == 1 else values


def _pooling(rank: int, kernel_size: Any, stride: Any, padding: Any) -> tuple[Any, ...]:
    sizes = _window(kernel_size, rank)
    return rank, sizes, _window(stride, rank) or sizes, _window(padding, rank)


def _axes(op: str, name: str, tensor: Any) -> int:
    if not isinstance(tensor, Tensor):
        raise TypeError(
            f"{op}: {name} is a {type(tensor).__name__}, and must be a torch.Tensor; convert it "
            "with torch.as_tensor, or use nki_vision itself for NumPy arrays."
        )
    return tensor.dim()


def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Request:
    rank = _axes("interpolate", "input", input) - 2
    size, scale_factor = _each_axis(size, rank), _each_axis(scale_factor, rank)
    options = size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    probe = 2, None, mode, None, None, antialias
    return Request("interpolate", operators.interpolate, (input,), options, probe)


def max_pool(
    rank: int,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Request:
    name = f"max_pool{rank}d"
    _axes(name, "input", input)
    options = *_pooling(rank, kernel_size, stride, padding), _window(dilation, rank), ceil_mode
    if return_indices:
        operator = operators.max_pool_with_indices
        return Request(f"{name}_with_indices", operator, (input,), options, (1,))
    return Request(name, operators.max_pool, (input,), options, (1,))


def avg_pool(
    rank: int,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Request:
    name = f"avg_pool{rank}d"
    _axes(name, "input", input)
    window = _pooling(rank, kernel_size, stride, padding)
    options = *window, ceil_mode, count_include_pad, _plain(divisor_override)
    return Request(name, operators.avg_pool, (input,), options, (1,))


def adaptive_avg_pool(rank: int, input: Tensor, output_size: Any) -> Request:
    name = f"adaptive_avg_pool{rank}d"
    axes = _axes(name, "input", input)
    sizes = _each_axis(output_size, rank)
    if sizes is not None and len(sizes) == rank <= axes:
        sizes = [kept if size is None else size for size, kept in zip(sizes, input.shape[-rank:])]
    return Request(name, operators.adaptive_avg_pool, (input,), (rank, sizes), (2,))


def select_and_scatter(
    operand: Tensor, source: Tensor, window_dimensions: Any, window_strides: Any, padding: Any
) -> Request:
    name = "select_and_scatter"
    rank = _axes(name, "operand", operand) - 2
    _axes(name, "source", source)
    if isinstance(window_dimensions, (list, tuple)) and len(window_dimensions) == rank + 1:
        rank += 1
    named = padding if isinstance(padding, str) else None
    pads = _window(padding if named is None else 0, rank) or []
    pads = [pads] if rank == 1 and len(pads) == 2 else pads
    pairs = [pad if isinstance(pad, list) and len(pad) == 2 else [pad, pad] for pad in pads]
    low, high = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    window = _window(window_dimensions, rank), _window(window_strides, rank)
    options = rank, *window, low, high, named
    return Request(name, operators.select_and_scatter, (operand, source), options, None)
