"""What `maximum`, `minimum` and `relu` make of NaN, which nobody has measured on a chip."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

# With NaN on one side, the result is NaN; or the other operand; or the second, whichever it is.
MAXIMUM_MEANINGS = ("nan", "other", "second")

_IGNORING_NAN = {np.maximum: np.fmax, np.minimum: np.fmin}
# By default the one that the compiler's simulator is reported to have, and the least forgiving.
_meaning = ContextVar("maximum", default="second")


@contextmanager
def maximum_gives(meaning: str) -> Iterator[None]:
    """Run this thread's kernels under one of `MAXIMUM_MEANINGS`."""
    if meaning not in MAXIMUM_MEANINGS:
        raise ValueError(f"maximum_gives: meaning={meaning!r}; use one of {MAXIMUM_MEANINGS}.")
    token = _meaning.set(meaning)
    try:
        yield
    finally:
        _meaning.reset(token)


def combine(ufunc: np.ufunc, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`ufunc(first, second)`, under the current meaning if it is a maximum or a minimum."""
    if ufunc not in _IGNORING_NAN or _meaning.get() == "nan":
        return ufunc(first, second)
    if _meaning.get() == "other":
        return _IGNORING_NAN[ufunc](first, second)
    result = ufunc(first, second)
    np.copyto(result, second, where=np.isnan(first))
    return result


def fold(ufunc: np.ufunc, values: np.ndarray) -> np.ndarray:
    """`combine` along the last axis, from first to last."""
    result = ufunc.reduce(values, axis=-1)
    if ufunc not in _IGNORING_NAN or _meaning.get() == "nan" or not np.isnan(result).any():
        return result
    if _meaning.get() == "second":  # A NaN displaces all that came before it.
        displaced = np.logical_or.accumulate(np.isnan(values)[..., ::-1], axis=-1)[..., ::-1]
        values = np.where(displaced, np.float32("nan"), values)
    return _IGNORING_NAN[ufunc].reduce(values, axis=-1)
