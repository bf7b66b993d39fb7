"""Scale factors in a compiled graph, where the `float[]` of a schema cannot be symbolic.

For one that comes from `item()`, PyTorch's own function breaks the graph. We cannot, as Dynamo
(2.13) loses a symbolic float at a break under a function mode.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false, guard_or_true, guard_scalar

from nki_vision.torch.tracing import private

_NUMBERS = (int, float, torch.SymInt, torch.SymFloat)


def for_a_graph(input: Tensor, options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The op's name and options. The graph is made for one factor, unless that depends on data."""
    given = options["scale_factor"]
    factors = given if isinstance(given, list) else [given] * (input.dim() - 2)
    if options["size"] is not None or not all(isinstance(factor, _NUMBERS) for factor in factors):
        return "interpolate", dict(options)  # which refuses it
    # These two agree on whatever the tracer has an example of.
    if all(guard_or_true(factor % 2 == 0) == guard_or_false(factor % 2 == 0) for factor in factors):
        known = [guard_scalar(factor) for factor in factors]
        return "interpolate", {**options, "scale_factor": known}
    # Inductor miscompiles a size that is an expression in such a float, so each is read back.
    size = [
        (torch.scalar_tensor(factor, dtype=torch.float64) * length).long().item()
        for factor, length in zip(factors, input.shape[2:])
    ]
    for length in size:
        private.assume(length >= 1)
    return "interpolate_by_data", {**options, "size": size, "scale_factor": factors}
