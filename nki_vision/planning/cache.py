"""One cache for the plans of every family, bounded by the memory that they hold."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import wraps
from typing import ParamSpec

from nki_vision.planning.plan import Plan
from nki_vision.planning.records import held_bytes

P = ParamSpec("P")

MAX_BYTES = 256 << 20  # thousands of ordinary plans, which hold tens of KiB each


class PlanCache:
    """Drops the plans that were used longest ago. The newest stays, however large it is."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.nbytes = 0
        self._plans: dict[Hashable, Plan] = {}
        # Each plan's key and bytes, in order of use. Hashing a key would take microseconds.
        self._entries: OrderedDict[Plan, tuple[Hashable, int]] = OrderedDict()
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._plans)

    def __call__(self, planner: Callable[P, Plan]) -> Callable[P, Plan]:
        """Decorate a planner, whose arguments must be hashable and whose plans its own."""

        @wraps(planner)
        def cached(*args: P.args, **kwargs: P.kwargs) -> Plan:
            key = (planner, args, *kwargs.items())
            with self._lock:
                if plan := self._plans.get(key):
                    self._entries.move_to_end(plan)
                    return plan
            plan = planner(*args, **kwargs)
            # The runtime keeps a second copy of the program, in the SDK's classes.
            nbytes = plan.table_bytes + 2 * held_bytes(plan.program)
            with self._lock:
                if self._plans.setdefault(key, plan) is plan:  # unless another thread was first
                    self._entries[plan] = key, 0
                    self.charge(plan, nbytes)
                return self._plans[key]

        return cached

    def charge(self, plan: Plan, nbytes: int) -> None:
        """Count memory that lives as long as `plan`, such as its tables on a device."""
        with self._lock:
            if plan in self._entries:
                key, before = self._entries[plan]
                self._entries[plan] = key, before + nbytes
                self.nbytes += nbytes
            while self.nbytes > self.max_bytes and len(self._plans) > 1:
                _, (key, freed) = self._entries.popitem(last=False)
                del self._plans[key]
                self.nbytes -= freed

    def clear(self) -> None:
        with self._lock:
            self._plans.clear()
            self._entries.clear()
            self.nbytes = 0


cached_plans = PlanCache(MAX_BYTES)
