"""Route the calls of a `with` block."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial, wraps
from typing import Any

from torch import nn

from nki_vision.torch import _checkpoints, _skip
from nki_vision.torch._forward import run_fused
from nki_vision.torch._fusions import FUSIONS, is_fused
from nki_vision.torch._router import Router
from nki_vision.torch._usage import LOG, BlockReport, Scope, active_recorder, block_report


@contextmanager
def accelerated(*, skip: _skip.Skip = ()) -> Iterator[BlockReport]:
    """Run the pooling, resize and sampling calls that this thread makes in a block on the kernels.

    Gives the block's report, a sequence of rows as from `report`. The operators that `skip` names
    are left to PyTorch, except in an accelerated model, which keeps its own `skip`.
    """
    operators, _ = _skip.parse("accelerated", skip)
    with ExitStack() as stack:
        router = active_recorder() or stack.enter_context(Router(Scope()))
        stack.callback(setattr, router, "scope", router.scope)
        router.scope = Scope(router.scope.key, operators, _checkpoints.depth())
        stack.enter_context(fused_classes())
        yield stack.enter_context(block_report())


_lock = threading.Lock()
_open_blocks = 0
_own_forwards: dict[Any, Callable[..., Any]] = {}


@contextmanager
def fused_classes() -> Iterator[None]:
    """Offer the router the modules of `FUSIONS` that are not accelerated.

    A mode does not see modules, and a hook cannot replace a `forward`. So their classes are patched
    while any thread needs it; in a thread with no router they behave as before.
    """
    global _open_blocks
    with _lock:
        _open_blocks += 1
        for kind in _subclasses(nn.Module) if FUSIONS else ():
            if is_fused(kind) and "forward" in vars(kind) and kind not in _own_forwards:
                _own_forwards[kind] = kind.forward
                kind.forward = _offering(kind.__name__, kind.forward)
    try:
        yield
    finally:
        with _lock:
            _open_blocks -= 1
            while _own_forwards and not _open_blocks:
                kind, forward = _own_forwards.popitem()
                kind.forward = forward


def _subclasses(kind: type[nn.Module]) -> Iterator[Any]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


@cache  # Dynamo compiles again for each new function.
def _offering(name: str, own_forward: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(own_forward)
    def forward(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if hasattr(module, LOG) or active_recorder() is None:
            return own_forward(module, *args, **kwargs)
        return run_fused(name, partial(own_forward, module), *args, **kwargs)

    return forward
