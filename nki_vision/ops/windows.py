"""PyTorch's pooling arguments, checked and turned into one `Window` for each axis."""

from collections.abc import Sequence

from nki_vision.hardware import MAX_KERNEL_INT
from nki_vision.ops.arguments import Ints, flag, is_sequence, per_axis
from nki_vision.plan.window import Window


def positive_per_axis(op: str, name: str, value: Ints, rank: int) -> tuple[int, ...]:
    values = per_axis(op, name, value, rank)
    if min(values) < 1 or max(values) > MAX_KERNEL_INT:
        raise ValueError(f"{op}: {name}={value!r} is out of range; use 1 to {MAX_KERNEL_INT:,}.")
    return values


def check_windows_fit(op: str, windows: Sequence[Window]) -> None:
    if any(window.out_len < 1 for window in windows):
        spans = tuple(w.dilation * (w.size - 1) + 1 for w in windows)
        padded = tuple(w.in_len + w.low + w.high for w in windows)
        raise ValueError(
            f"{op}: a window spanning {spans} does not fit the padded input {padded}, so the "
            "output would be empty; use a smaller window or more padding."
        )


def pooling_windows(
    op: str,
    spatial: tuple[int, ...],
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
) -> tuple[Window, ...]:
    rank = len(spatial)
    sizes = positive_per_axis(op, "kernel_size", kernel_size, rank)
    if stride is None or (is_sequence(stride) and len(stride) == 0):  # type: ignore[arg-type]
        stride = sizes
    strides = positive_per_axis(op, "stride", stride, rank)
    dilations = positive_per_axis(op, "dilation", dilation, rank)
    pads = per_axis(op, "padding", padding, rank)
    most = tuple(size // 2 for size in sizes)
    if min(pads) < 0:
        raise ValueError(f"{op}: padding={pads} is negative; use 0 to {most}.")
    if any(pad > limit for pad, limit in zip(pads, most)):
        raise ValueError(
            f"{op}: padding={pads} is more than half of kernel_size={sizes}; "
            f"use padding of at most {most}, or a larger window."
        )
    ceil = flag(op, "ceil_mode", ceil_mode)
    windows = tuple(
        Window.slide(length, size, step, pad, pad, gap, ceil)
        for length, size, step, pad, gap in zip(spatial, sizes, strides, pads, dilations)
    )
    check_windows_fit(op, windows)
    return windows
