"""XLA's window arguments, checked and turned into one `Window` for each axis."""

from collections.abc import Sequence
from typing import Any

from nki_vision.hardware import MAX_KERNEL_INT
from nki_vision.planning.window import Window
from nki_vision.specification.arguments import ArgumentValueError, Ints, integer, spread
from nki_vision.specification.windows import check_windows_fit, positive_per_axis

Padding = str | int | Sequence[int | Sequence[int]]
_FORMS = 'pass an int, an int or a (low, high) pair for each axis, "SAME" or "VALID".'


def _named(op: str, name: str, length: int, size: int, stride: int) -> tuple[int, int]:
    if name.upper() not in ("SAME", "VALID"):
        raise ArgumentValueError(f"{op}: padding={name!r} is unknown; {_FORMS}")
    # SAME keeps ceil(length / stride) windows, and puts an odd position at the high end.
    total = max(0, (length - 1) // stride * stride + size - length) if name.upper() == "SAME" else 0
    return total // 2, total - total // 2


def window_rank(axes: int, dimensions: Any) -> int | None:
    """The spatial axes of an operand. It is unbatched if the window spans all but its channels."""
    unbatched = len(spread(dimensions, 1)) == axes - 1 and 2 <= axes <= 4
    return axes - 1 if unbatched else axes - 2 if 3 <= axes <= 5 else None


def sides(padding: Any, rank: int) -> list[tuple[Any, ...]]:
    """Explicit padding as a (low, high) pair for each axis, unchecked."""
    entries = spread(padding, rank)
    if rank == 1 and len(entries) == 2:
        return [entries]  # With one axis, two ints can only be its low and high.
    return [tuple(pad) if isinstance(pad, (tuple, list)) else (pad, pad) for pad in entries]


def _explicit(op: str, padding: Any, rank: int) -> list[tuple[int, int]]:
    pairs = sides(padding, rank)
    if len(pairs) != rank or any(len(pair) != 2 for pair in pairs):
        raise ArgumentValueError(
            f"{op}: padding={padding!r} does not suit {rank} spatial axes; {_FORMS}"
        )
    pads = [(integer(op, "padding", low), integer(op, "padding", high)) for low, high in pairs]
    if not all(0 <= side <= MAX_KERNEL_INT for pair in pads for side in pair):
        raise ArgumentValueError(
            f"{op}: padding={padding!r} is out of range; use 0 to {MAX_KERNEL_INT:,}."
        )
    return pads


def xla_windows(
    op: str, spatial: tuple[int, ...], dimensions: Ints, strides: Ints, padding: Padding
) -> tuple[Window, ...]:
    rank = len(spatial)
    sizes = positive_per_axis(op, "window_dimensions", dimensions, rank)
    steps = positive_per_axis(op, "window_strides", strides, rank)
    if isinstance(padding, str):
        pads = [_named(op, padding, *axis) for axis in zip(spatial, sizes, steps)]
    else:
        pads = _explicit(op, padding, rank)
    windows = tuple(
        Window.slide(length, size, step, low, high, dilation=1, ceil=False)
        for length, size, step, (low, high) in zip(spatial, sizes, steps, pads)
    )
    check_windows_fit(op, windows)
    return windows
