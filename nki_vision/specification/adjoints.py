"""The NumPy function for a linear operator's gradient, made from the forward one."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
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
    _, *own, _, _ = inspect.signature(Adjoint.__call__).parameters.values()
    _, *others = inspect.signature(forward).parameters.values()
    signature = inspect.Signature([*own, *others])
    defaults = {other.name: other.default for other in others}

    @cache  # Binding would add a third to the host time of every call.
    def check_form(positional: int, *keywords: str) -> None:
        try:
            signature.bind(*range(positional), **dict.fromkeys(keywords))
        except TypeError as error:
            raise TypeError(f"{name}() {error}") from None

    def function(*args: Any, **kwargs: Any) -> Any:
        check_form(len(args), *kwargs)
        return body(**(defaults | dict(zip(signature.parameters, args)) | kwargs))

    vars(function)["__signature__"] = signature
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"The gradient of `{forward.__name__}` for an input of `input_shape`."
    return function
