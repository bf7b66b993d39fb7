"""The error that a broken rule raises, and the checks of Python values that all layers share."""

from typing import Any

from nki_vision.hardware import MAX_KERNEL_INT


class KernelError(Exception):
    """A kernel did something that the chip or its compiler refuses or leaves undefined."""


def check_int(value: Any, role: str) -> int:
    if type(value) is not int:
        raise KernelError(f"{role} is {value!r}; it must be a Python int")
    if not -MAX_KERNEL_INT - 1 <= value <= MAX_KERNEL_INT:
        raise KernelError(f"{role} is {value}; a kernel's ints have 32 bits")
    return value


def check_ints(values: Any, role: str) -> tuple[int, ...]:
    if not isinstance(values, (tuple, list)):
        raise KernelError(f"{role} is {values!r}; it must be a tuple of ints")
    for value in values:
        if type(value) is not int or not 0 <= value <= MAX_KERNEL_INT:
            check_int(value, f"an entry of {role} {values}")
    return tuple(values)


def split_pattern(pattern: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The strides and the counts of a list of `[stride, count]` pairs."""
    try:
        strides, counts = zip(*pattern, strict=True)
    except (TypeError, ValueError):
        raise KernelError(f"pattern {pattern!r} must be a list of [stride, count] pairs") from None
    return check_ints(strides, "the pattern's strides"), check_ints(counts, "the pattern's counts")
