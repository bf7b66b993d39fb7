"""The exported functions, made from what an operator states once for all ranks and directions."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

Reference = Callable[..., Any]


class LinearMap(Protocol):
    """y = W x and dx = Wᵀ dy, for inputs of one shape."""

    def forward(self, x: np.ndarray) -> np.ndarray: ...

    def backward(self, dy: np.ndarray) -> np.ndarray: ...


def of_rank(reference: Reference, rank: int) -> Reference:
    def function(*args: Any, **kwargs: Any) -> Any:
        return reference(rank, *args, **kwargs)

    function.__doc__ = reference.__doc__
    vars(function)["__signature__"] = inspect.signature(partial(reference, rank))
    return function


def linear(map_for: Callable[..., LinearMap]) -> tuple[Reference, Reference]:
    """The operator whose map is `map_for(input_shape, *options)`, and its adjoint."""

    def forward(input: np.ndarray, *args: Any, **kwargs: Any) -> np.ndarray:
        return map_for(input.shape, *args, **kwargs).forward(input)

    def backward(
        grad_output: np.ndarray, input_shape: Sequence[int], *args: Any, **kwargs: Any
    ) -> np.ndarray:
        return map_for(input_shape, *args, **kwargs).backward(grad_output)

    _, *options = inspect.signature(map_for).parameters.values()
    for function in (forward, backward):
        *own, _, _ = inspect.signature(function).parameters.values()
        vars(function)["__signature__"] = inspect.Signature([*own, *options])
    forward.__doc__, backward.__doc__ = map_for.__doc__, f"The adjoint of this: {map_for.__doc__}"
    return forward, backward
