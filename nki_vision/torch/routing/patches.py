"""Replace attributes of other libraries for as long as someone needs it, in any thread."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

_ABSENT = object()
# Reentrant, as a garbage collection may withdraw patches at any point.
_lock = threading.RLock()
_swaps: dict[tuple[Any, str], "_Swap"] = {}


class AttributePatch(NamedTuple):
    """`replace(original)` stands in for an attribute of a class or a Python module.

    It must behave as the original does in a thread that has no router.
    """

    owner: Any
    name: str
    replace: Callable[[Any], Any]


@dataclass(slots=True)
class _Swap:
    original: Any
    replacement: Any
    holders: int = 0


class Patches(list[AttributePatch]):
    """A patch stays until all who have applied it, as a `with` block does, have withdrawn it."""

    def apply(self) -> None:
        with _lock:
            for owner, name, replace in self:
                if (owner, name) not in _swaps:
                    replacement = replace(getattr(owner, name, None))
                    _swaps[owner, name] = _Swap(vars(owner).get(name, _ABSENT), replacement)
                    setattr(owner, name, replacement)
                _swaps[owner, name].holders += 1

    def withdraw(self, *_: Any) -> None:
        with _lock:
            for owner, name, _replace in self:
                swap = _swaps[owner, name]
                swap.holders -= 1
                if swap.holders:
                    continue
                del _swaps[owner, name]
                if vars(owner).get(name) is not swap.replacement:
                    continue  # Someone has since put their own there.
                if swap.original is _ABSENT:
                    delattr(owner, name)
                else:
                    setattr(owner, name, swap.original)

    __enter__, __exit__ = apply, withdraw
