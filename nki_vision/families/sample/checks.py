"""Checks of arguments that several sampling operators share."""

from typing import Any

from nki_vision.specification.arguments import ArgumentTypeError, ArgumentValueError, Given, integer


def check_flat(given: Given) -> None:
    if given.rank != 2:
        raise ArgumentValueError(
            f"{given.op}: the input has shape {given.shape}, and needs 2 spatial axes; pass images."
        )


def pairs(op: str, name: str, value: Any, least: int, meaning: str) -> tuple[tuple[int, int], ...]:
    """An option with two integers for each level."""
    stated = f"{op}: {name}={value!r}"
    way_out = f"pass {meaning} for each level, such as [(80, 80), (40, 40)]."
    if not isinstance(value, tuple) or any(type(level) is not tuple for level in value):
        raise ArgumentTypeError(f"{stated} is not a sequence of pairs; {way_out}")
    sizes = [integer(op, name, size) for level in value for size in level]
    if {len(level) for level in value} != {2} or min(sizes) < least:
        raise ArgumentValueError(
            f"{stated} does not give pairs of sizes of at least {least}; {way_out}"
        )
    return value
