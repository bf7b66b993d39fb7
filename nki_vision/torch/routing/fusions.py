"""Other libraries' modules and Python functions whose whole work is one of our operators.

A mode sees neither, so they are wrapped to offer their calls to the router. They are recognised by
name, signature and a trial call: their libraries need not be imported, and people copy and edit
them.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial, wraps
from typing import Any, NamedTuple

from nki_vision.torch.ops.requests import OpRequest
from nki_vision.torch.routing import attention, boxes
from nki_vision.torch.routing.patches import AttributePatch
from nki_vision.torch.routing.router import active_router
from nki_vision.torch.tracing.context import unobserved


class Fusion(NamedTuple):
    """`request` has the parameters of the function, or those of the `forward` with its `self`.

    Where a request is skipped or refused the original runs, and the calls in it are routed one by
    one. `agrees` tries the original.
    """

    request: Callable[..., OpRequest]
    agrees: Callable[[Callable[..., Any]], bool] = attention.agrees


# By the name of the module's class.
FUSED_MODULES = {
    "MultiScaleDeformableAttention": Fusion(attention.of_a_module),
    "MultiScaleRoIAlign": Fusion(boxes.of_a_pyramid, boxes.is_torchvisions),
}
# By the name under which a module's `forward` finds the function.
FUSED_FUNCTIONS = {
    "multi_scale_deformable_attention": Fusion(attention.by_level),
    "multi_scale_deformable_attention_v2": Fusion(attention.by_point),
}
_KEPT_AS = "ms_deformable_attn_core"  # the attribute in which D-FINE's module keeps its function
_offerings: set[Callable[..., Any]] = set()


def fused_forward(kind: Any) -> Callable[..., Any] | None:
    """The `forward` of a class, wrapped to offer its calls, if that class is one to fuse."""
    fusion = FUSED_MODULES.get(kind.__name__)
    return fusion and _offering(fusion, kind.forward)


def patches_for(kind: Any, with_forward: bool = False) -> Iterator[AttributePatch]:
    """What fuses the functions that a class calls, and its `forward` if it is not accelerated."""
    if with_forward and fused_forward(kind):
        yield AttributePatch(kind, "forward", partial(_offering, FUSED_MODULES[kind.__name__]))
    home = sys.modules.get(getattr(kind.forward, "__module__", None) or "")
    used = getattr(getattr(inspect.unwrap(kind.forward), "__code__", None), "co_names", ())
    for name, fusion in FUSED_FUNCTIONS.items():
        is_kept = _KEPT_AS in used and fusion.request is attention.by_point
        function = home and (name in used or is_kept) and vars(home).get(name)
        offering = function and _offering(fusion, function)
        if offering and name in used:
            yield AttributePatch(home, name, partial(_offering, fusion))
        elif offering:
            yield AttributePatch(kind, _KEPT_AS, partial(_kept, offering))


@cache  # Dynamo compiles again for each new function.
def _offering(fusion: Fusion, original: Callable[..., Any]) -> Callable[..., Any] | None:
    """None if `original` only has the name of what `fusion` stands for."""
    if original in _offerings:
        return original
    ours, theirs = (list(inspect.signature(x).parameters) for x in (fusion.request, original))
    if ours != theirs or not unobserved(fusion.agrees, original):
        return None

    @wraps(original)
    def offering(*args: Any, **kwargs: Any) -> Any:
        router = active_router()
        if router is None:
            return original(*args, **kwargs)
        return router.route(fusion.request(*args, **kwargs), original, args, kwargs)

    _offerings.add(offering)
    return offering


def _kept(offering: Any, _: Any) -> property:
    """A property hides what the module keeps, which copies and pickles still find there."""

    def get(module: Any) -> Any:
        function = module.__dict__[_KEPT_AS]
        return offering if function is offering.__wrapped__ else function

    def put(module: Any, function: Any) -> None:
        vars(module)[_KEPT_AS] = offering.__wrapped__ if function is offering else function

    return property(get, put)
