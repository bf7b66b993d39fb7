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
        # In order of use. It goes by plan, as hashing a key takes microseconds.
        self._keys: OrderedDict[Plan, Hashable] = OrderedDict()
        self._sizes: dict[Plan, int] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._plans)

    def __call__(self, planner: Callable[P, Plan]) -> Callable[P, Plan]:
        """Decorate a planner, whose arguments must be hashable and whose plans its own."""

        @wraps(planner)
        def cached(*args: P.args, **kwargs: P.kwargs) -> Plan:
            key = (planner, args, *kwargs.items())
            with self._lock:
                plan = self._plans.get(key)
                if plan is not None:
                    self._keys.move_to_end(plan)
                    return plan
            return self._add(key, planner(*args, **kwargs))

        return cached

    def charge(self, plan: Plan, nbytes: int) -> None:
        """Count memory that lives as long as `plan`, such as its tables on a device."""
        with self._lock:
            if plan in self._sizes:
                self._sizes[plan] += nbytes
                self.nbytes += nbytes
                self._trim()

    def clear(self) -> None:
        with self._lock:
            self._plans.clear()
            self._keys.clear()
            self._sizes.clear()
            self.nbytes = 0

    def _add(self, key: Hashable, plan: Plan) -> Plan:
        # The runtime keeps a second copy of the program, in the SDK's classes.
        nbytes = plan.table_bytes + 2 * held_bytes(plan.program)
        with self._lock:
            if key in self._plans:  # Another thread planned the same call meanwhile.
                return self._plans[key]
            self._plans[key], self._keys[plan], self._sizes[plan] = plan, key, nbytes
            self.nbytes += nbytes
            self._trim()
        return plan

    def _trim(self) -> None:
        while self.nbytes > self.max_bytes and len(self._plans) > 1:
            plan, key = self._keys.popitem(last=False)
            del self._plans[key]
            self.nbytes -= self._sizes.pop(plan)


cached_plans = PlanCache(MAX_BYTES)
