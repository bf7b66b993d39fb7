"""A pool's functions for 1, 2 and 3 spatial axes, stated once."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def of_rank(rank: int, pool: Callable[Concatenate[int, P], T]) -> Callable[P, T]:
    """`max_pool2d_backward` of `_max_pool_backward`, say. The docstring may hold `{rank}`."""
    digit = str(rank)  # With dynamic shapes, Dynamo would make a symbol of an int in a closure.

    def function(*args: P.args, **kwargs: P.kwargs) -> T:
        return pool(int(digit), *args, **kwargs)

    # A TypeError for wrong arguments gives this name, which is the manual's.
    pool.__qualname__ = pool.__name__.lstrip("_").replace("pool", "poolNd")
    name = pool.__qualname__.replace("N", digit)
    # Dynamo limits the recompilations of each code object.
    function.__code__ = function.__code__.replace(co_name=name)
    function.__name__ = function.__qualname__ = name
    function.__doc__ = pool.__doc__ and pool.__doc__.format(rank=rank)
    vars(function)["__signature__"] = inspect.signature(partial(pool, rank))
    return function
