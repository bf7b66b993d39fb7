"""Route the calls of a `with` block."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import FunctionType
from typing import Any

from torch import nn

from nki_vision.specification.arguments import flag
from nki_vision.torch.reports.calls import BlockReport
from nki_vision.torch.reports.log import counting_in
from nki_vision.torch.routing import fusions, patches
from nki_vision.torch.routing.fast_paths import FAST_PATHS
from nki_vision.torch.routing.router import Router, RoutingScope, active_router
from nki_vision.torch.routing.skip import Skip, parse_skip
from nki_vision.torch.routing.subclasses import Accelerated
from nki_vision.torch.tracing import checkpoints


@contextmanager
def accelerated(*, skip: Skip = (), assume_finite: bool = False) -> Iterator[BlockReport]:
    """Run the pooling, resize and sampling calls that this thread makes in a block on the kernels.

    Gives the block's report, a sequence of rows as from `report`. The operators that `skip` names
    are left to PyTorch, and `assume_finite` trades PyTorch's exact infinities and NaN for speed.
    An accelerated model keeps its own settings.
    """
    operators, _ = parse_skip("accelerated", skip)
    flag("accelerated", "assume_finite", assume_finite)
    calls = BlockReport(threading.Event())
    with ExitStack() as stack, patched_classes(), counting_in(calls):
        router = active_router() or stack.enter_context(Router(RoutingScope()))
        stack.callback(setattr, router, "scope", router.scope)
        router.scope = RoutingScope(router.scope.log, operators, assume_finite, checkpoints.depth())
        yield calls


def patched_classes() -> AbstractContextManager[None]:
    """Patches for every class of module that exists, as a block cannot know which will run."""
    needed = list(FAST_PATHS)
    for kind in _subclasses(nn.Module):
        if isinstance(vars(kind).get("forward"), FunctionType):
            needed += [*fusions.class_patches(kind), *fusions.function_patches(kind)]
    return patches.applied(needed)


def _subclasses(kind: type[nn.Module]) -> Iterator[Any]:
    for subclass in kind.__subclasses__():
        if not issubclass(subclass, Accelerated):
            yield subclass
            yield from _subclasses(subclass)
