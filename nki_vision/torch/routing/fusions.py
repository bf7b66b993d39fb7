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
    one. `agrees` tries the original. A module may keep the function as its attribute `kept_as`.
    """

    request: Callable[..., OpRequest]
    agrees: Callable[[Callable[..., Any]], bool] = lambda original: True
    kept_as: str = ""


# By the name of the module's class.
FUSED_MODULES = {
    "MultiScaleDeformableAttention": Fusion(attention.of_a_module, attention.agrees_as_a_module),
    "MultiScaleRoIAlign": Fusion(boxes.of_a_pyramid, boxes.is_torchvisions),
}
# By the name under which a module's `forward` finds the function.
FUSED_FUNCTIONS = {
    "multi_scale_deformable_attention": Fusion(attention.by_level, attention.agrees_by_level),
    "multi_scale_deformable_attention_v2": Fusion(
        attention.by_point, attention.agrees_by_point, "ms_deformable_attn_core"
    ),
}
_offerings: set[Callable[..., Any]] = set()


def fused_forward(kind: Any) -> Callable[..., Any] | None:
    """The `forward` of a class, wrapped to offer its calls, if that class is one to fuse."""
    fusion = FUSED_MODULES.get(kind.__name__)
    return fusion and _offering(fusion, kind.forward)


def class_patches(kind: Any) -> Iterator[AttributePatch]:
    """What fuses the modules of a class that are not accelerated themselves."""
    if fused_forward(kind):
        yield AttributePatch(kind, "forward", partial(_offering, FUSED_MODULES[kind.__name__]))


def function_patches(kind: Any) -> Iterator[AttributePatch]:
    """What fuses the functions that the `forward` of a class calls."""
    home = sys.modules.get(getattr(kind.forward, "__module__", None) or "")
    for name, fusion in FUSED_FUNCTIONS.items():
        function = home and vars(home).get(name)
        if function is not None:
            used = getattr(getattr(inspect.unwrap(kind.forward), "__code__", None), "co_names", ())
            if name in used and _offering(fusion, function):
                yield AttributePatch(home, name, partial(_offering, fusion))
            elif fusion.kept_as in used and (offering := _offering(fusion, function)):
                yield AttributePatch(kind, fusion.kept_as, partial(_kept, fusion.kept_as, offering))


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


def _kept(name: str, offering: Any, _: Any) -> property:
    """A property hides what the module keeps, which copies and pickles still find there."""

    def get(module: Any) -> Any:
        function = module.__dict__[name]
        return offering if function is offering.__wrapped__ else function

    def put(module: Any, function: Any) -> None:
        vars(module)[name] = offering.__wrapped__ if function is offering else function

    return property(get, put)
