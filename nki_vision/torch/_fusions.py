"""Other libraries' modules whose whole `forward` is one of our operators.

They are recognised by name, signature and a trial call, so their libraries need not be imported.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from nki_vision.torch import _attention
from nki_vision.torch._requests import Request


class Fusion(NamedTuple):
    """`request` takes the arguments of `forward`, by the same names and without `self`.

    `operator` is the name of its requests. Where one is skipped or refused, the module's own
    `forward` runs, and the calls in it are routed one by one. `agrees` tries a class's `forward`.
    """

    operator: str
    request: Callable[..., Request]
    agrees: Callable[[Callable[..., Any]], bool] = lambda forward: True


# By the name of the module's class.
FUSIONS: dict[str, Fusion] = {
    "MultiScaleDeformableAttention": Fusion(
        "ms_deform_attn", _attention.request, _attention.computes_it
    ),
}


def is_fused(kind: Any) -> bool:
    """Libraries use one name for different modules, so parameters and results must match too."""
    fusion = FUSIONS.get(kind.__name__)
    if fusion is None or _parameters(kind.forward)[1:] != _parameters(fusion.request):
        return False
    return fusion.agrees(kind.forward)


def _parameters(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)
