"""The dtype and the strides that the result of PyTorch's own function has.

Autocast's rules differ by device and by release, so PyTorch is asked for each.

A model's `view` may depend on the strides. They are contiguous unless the input's channels are
innermost in memory. Then each function has a rule for whether they stay there, which the tests
compare with PyTorch itself.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from nki_vision.specification.operator import Operator
from nki_vision.torch.ops.schemas import as_tuple
from nki_vision.torch.ops.tensors import FLOATS, is_channels_last
from nki_vision.torch.tracing import context, private

# What a tiny call is given, if the function has such an option.
_TINY = {"scale_factor": 2.0, "kernel_size": 1, "output_size": 2}


def autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    """The dtype that autocast narrows to on the tensor's device, if it is on."""
    device = tensor.device.type
    enabled = device != "meta" and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if enabled else None


def dtypes(
    operator: Operator, tensors: Sequence[Tensor], options: Mapping[str, Any]
) -> list[torch.dtype]:
    """The dtypes of `tensors` in which the function of `torch.nn.functional` would run."""
    own, low, rule = [x.dtype for x in tensors], autocast_dtype(tensors[0]), operator.autocast
    if low is None or rule == "unchanged" or any(kind not in FLOATS for kind in own):
        return own
    dtype = torch.float32
    if rule == "stock":
        # Modes and flags may choose another of PyTorch's kernels; sizes do not.
        arguments = {name: value for name, value in options.items() if type(value) in (str, bool)}
        arguments.pop("assume_finite", None)
        arguments |= {name: size for name, size in _TINY.items() if name in options}
        function = operator.function.format(rank=options["rank"])
        if function == "grid_sample":
            arguments["align_corners"] = False  # Without it, PyTorch would warn.
        kinds = tuple([(x.dim(), x.dtype) for x in tensors])
        dtype = _dtype(function, tuple(arguments.items()), kinds, tensors[0].device, low)
    # Coordinates are widened, but never narrowed.
    return [dtype] * len(own) if dtype == torch.float32 else [dtype, *own[1:]]


@torch.compiler.assume_constant_result
def _dtype(*call: Any) -> torch.dtype:
    return context.unobserved(_probe, *call)


def _probe(
    function: str, options: Any, kinds: Any, device: torch.device, low: torch.dtype
) -> torch.dtype:
    # As long as there are spatial axes, so that a grid's last axis fits too.
    length = max(kinds[0][0] - 2, 2)
    # Outside inference mode, torch-xla's own autograd kernels would be given the fake tensor.
    with torch.inference_mode(), private.FakeTensorMode(), torch.autocast(device.type, low):
        tensors = [torch.empty((length,) * axes, dtype=kind, device=device) for axes, kind in kinds]
        return as_tuple(getattr(torch.nn.functional, function)(*tensors, **dict(options)))[0].dtype


def laid_out(name: str, image: Tensor, rank: int, results: Sequence[Tensor]) -> Sequence[Tensor]:
    """The results of the op `name`, copied if PyTorch would have laid them out otherwise."""
    with private.jit_trace_paused():
        keeps = _keeps_layout(name, image, rank, results[0])
        we_keep = rank > 1 and image.dim() == rank + 2
        if keeps == we_keep or not _has_channels_innermost(image, rank):
            return results
    dense = torch.contiguous_format
    if not keeps:
        return [result.clone(memory_format=dense) for result in results]
    stored = [result.movedim(-rank - 1, -1).clone(memory_format=dense) for result in results]
    return [result.movedim(-1, -rank - 1) for result in stored]


def _keeps_layout(name: str, image: Tensor, rank: int, result: Tensor) -> bool:
    is_batch = image.dim() == rank + 2
    if name in ("grid_sample", "roi_align"):
        return False
    if name == "max_pool" and rank == 1 and not torch.compiler.is_compiling():
        # Without a gradient, the CPU has a kernel of its own for it.
        return is_batch and (result.requires_grad or not image.is_cpu)
    if name.startswith("max_pool"):
        return is_batch or rank == 3
    if name == "adaptive_avg_pool" and all(statically_known_true(n == 1) for n in result.shape[2:]):
        return is_batch  # It is a mean.
    return (is_batch and rank < 3) if "pool" in name else rank > 1


def _has_channels_innermost(image: Tensor, rank: int) -> bool:
    """PyTorch pools a line as an image of one row, and asks only whether a lone volume is dense."""
    if image.dim() == rank + 2:
        return is_channels_last(image.unsqueeze(2) if rank == 1 else image, max(rank, 2))
    is_dense = image[None].is_contiguous(memory_format=torch.channels_last_3d)
    return is_dense and not image.is_contiguous()
