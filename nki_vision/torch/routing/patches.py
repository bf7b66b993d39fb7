"""Replace attributes of other libraries for as long as someone needs it, in any thread."""

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

_ABSENT = object()
# Reentrant, as a garbage collection may end a lease at any point.
_lock = threading.RLock()
_holders: Counter[tuple[Any, str]] = Counter()
_swaps: dict[tuple[Any, str], tuple[Any, Any]] = {}  # the original and its replacement


class AttributePatch(NamedTuple):
    """`replace(original)` stands in for an attribute of a class or a Python module.

    It must behave as the original does in a thread that has no router.
    """

    owner: Any
    name: str
    replace: Callable[[Any], Any]


class Lease:
    """Keeps patches in place until its `end()` is called, or it is deleted."""

    def __init__(self, patches: Iterable[AttributePatch]) -> None:
        places = []
        for owner, name, replace in list(patches):
            place = owner, name
            with _lock:
                _holders[place] += 1
                if _holders[place] == 1:
                    replacement = replace(getattr(owner, name, None))
                    _swaps[place] = vars(owner).get(name, _ABSENT), replacement
                    setattr(owner, name, replacement)
            places.append(place)
        self.end = weakref.finalize(self, _release, places)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: Any) -> None:
        self.end()


def _release(places: Iterable[tuple[Any, str]]) -> None:
    with _lock:
        for owner, name in places:
            _holders[owner, name] -= 1
            if _holders[owner, name]:
                continue
            del _holders[owner, name]
            original, replacement = _swaps.pop((owner, name))
            if vars(owner).get(name) is not replacement:
                continue  # Someone has since put their own there.
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
