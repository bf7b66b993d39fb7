"""The NumPy function for a linear operator's gradient, made from the forward one."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, Protocol

import numpy as np

P = ParamSpec("P")


class Adjoint(Protocol[P]):
    def __call__(
        self, grad_output: np.ndarray, input_shape: Sequence[int], *args: P.args, **kwargs: P.kwargs
    ) -> np.ndarray: ...


def adjoint_of(forward: Callable[Concatenate[Any, P], Any], body: Callable[..., Any]) -> Adjoint[P]:
    """It takes the other arguments of `forward`, and passes them all to `body` by name."""
    name = f"{forward.__name__}_backward"

    def function(*args: Any, **kwargs: Any) -> Any:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{name}() {error}") from None
        bound.apply_defaults()
        return body(**bound.arguments)

    _, *own, _, _ = inspect.signature(Adjoint.__call__).parameters.values()
    _, *others = inspect.signature(forward).parameters.values()
    vars(function)["__signature__"] = signature = inspect.Signature([*own, *others])
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"The gradient of `{forward.__name__}` for an input of `input_shape`."
    return function
