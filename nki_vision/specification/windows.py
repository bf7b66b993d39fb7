"""PyTorch's pooling arguments, checked and turned into one `Window` for each axis."""

from collections.abc import Sequence
from typing import Annotated, Any

from nki_vision.hardware import MAX_KERNEL_INT, TensorSpec
from nki_vision.planning.window import Window
from nki_vision.specification.arguments import (
    ArgumentValueError,
    Given,
    Ints,
    flag,
    integer,
    per_axis,
    spread,
)

Stride = Annotated[Ints | None, "None or an empty sequence stands for the kernel size"]
Sizes = int | Sequence[int | None]


def slide(
    given: Given, kernel_size: Ints, stride: Stride, padding: Ints, dilation: Ints, ceil_mode: bool
) -> tuple[Window, ...]:
    """Arithmetic alone, so that symbolic sizes pass."""
    steps = kernel_size if stride is None or not spread(stride, 1) else stride
    axes = (spread(option, given.rank) for option in (kernel_size, steps, padding, dilation))
    return tuple(
        Window.slide(length, size, step, pad, pad, gap, ceil_mode)
        for length, size, step, pad, gap in zip(given.spatial, *axes, strict=True)
    )


def pooled(given: Given, dilation: Ints = 1, **options: Any) -> tuple[TensorSpec, ...]:
    """The `shapes` of a pool."""
    window = options["kernel_size"], options["stride"], options["padding"], dilation
    return (given.resized([axis.out_len for axis in slide(given, *window, options["ceil_mode"])]),)


def changes_nothing(windows: Sequence[Window]) -> bool:
    """Padding can give as many windows of one as inputs, in other places."""
    return all(w.size == 1 and w.out_len == w.in_len and w.low == w.high == 0 for w in windows)


def positive_per_axis(op: str, name: str, value: Ints, rank: int) -> tuple[int, ...]:
    values = per_axis(op, name, value, rank)
    if min(values) < 1 or max(values) > MAX_KERNEL_INT:
        raise ArgumentValueError(
            f"{op}: {name}={value!r} is out of range; use 1 to {MAX_KERNEL_INT:,}."
        )
    return values


def check_windows_fit(op: str, windows: Sequence[Window]) -> None:
    if any(window.out_len < 1 for window in windows):
        spans = tuple(w.dilation * (w.size - 1) + 1 for w in windows)
        padded = tuple(w.in_len + w.low + w.high for w in windows)
        raise ArgumentValueError(
            f"{op}: a window spanning {spans} does not fit the padded input {padded}, so the "
            "output would be empty; use a smaller window or more padding."
        )


def pooling_windows(
    given: Given, kernel_size: Ints, stride: Stride, padding: Ints, dilation: Ints, ceil_mode: bool
) -> tuple[Window, ...]:
    op, rank = given.op, given.rank
    sizes = positive_per_axis(op, "kernel_size", kernel_size, rank)
    if stride is not None and stride != ():
        positive_per_axis(op, "stride", stride, rank)
    positive_per_axis(op, "dilation", dilation, rank)
    pads = per_axis(op, "padding", padding, rank)
    most = tuple(size // 2 for size in sizes)
    if min(pads) < 0:
        raise ArgumentValueError(f"{op}: padding={pads} is negative; use 0 to {most}.")
    if any(pad > limit for pad, limit in zip(pads, most)):
        raise ArgumentValueError(
            f"{op}: padding={pads} is more than half of kernel_size={sizes}; "
            f"use padding of at most {most}, or a larger window."
        )
    windows = slide(given, sizes, stride, pads, dilation, flag(op, "ceil_mode", ceil_mode))
    check_windows_fit(op, windows)
    return windows


def output_lengths(output_size: Sizes, lengths: Sequence[int]) -> list[int]:
    """Those of an adaptive pool. None keeps an axis's length."""
    sizes = spread(output_size, len(lengths))
    return [length if size is None else size for size, length in zip(sizes, lengths)]


def adapted(given: Given, output_size: Sizes) -> tuple[TensorSpec, ...]:
    """The `shapes` of an adaptive pool."""
    return (given.resized(output_lengths(output_size, given.spatial)),)


def adaptive_lengths(given: Given, output_size: Sizes, least: int) -> tuple[int, ...]:
    """`output_lengths`, checked."""
    op, rank = given.op, given.rank
    count = len(output_size) if isinstance(output_size, tuple) else rank
    if output_size is None:
        integer(op, "output_size", output_size)
    lengths = output_lengths(output_size, given.spatial)
    sizes = tuple(integer(op, "output_size", length) for length in lengths)
    if count != rank or min(sizes) < least:
        raise ArgumentValueError(
            f"{op}: output_size={output_size!r} does not give {rank} sizes of at least {least}; "
            "pass one int, or for each spatial axis an int or None, which keeps its length."
        )
    return sizes
