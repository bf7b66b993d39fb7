"""The ways to hand an operator the same channels-first tensor. `rank` counts spatial axes."""

import numpy as np

DATA_FORMATS = ("channels_first", "channels_last")
# "transposed" has channels-first axes over channels-last memory, like PyTorch's channels_last.
LAYOUTS = (*DATA_FORMATS, "transposed")
FIRST, LAST = DATA_FORMATS
# The 16-bit dtypes are planned alike, so they share the two layouts between them.
STORAGE = [("float32", FIRST), ("float32", LAST), ("bfloat16", FIRST), ("float16", LAST)]
# Each keeps the shape, and leaves the array contiguous in neither storage order.
ODD_STRIDES = {
    "every other": lambda array: array.repeat(2, axis=-1)[..., ::2],
    "cropped": lambda array: np.pad(array, 1)[(slice(1, -1),) * array.ndim],
    "reversed": lambda array: array[..., ::-1],
    "fortran": np.asfortranarray,
    "broadcast": lambda array: np.broadcast_to(array[..., :1], array.shape),
}


def data_format_of(layout):
    return "channels_first" if layout == "transposed" else layout


def to_layout(array, layout, rank):
    """A channels-first `array`, batched or not, as an argument in one of the `LAYOUTS`."""
    assert layout in LAYOUTS
    if layout == "channels_first":
        return np.ascontiguousarray(array)
    stored = np.ascontiguousarray(np.moveaxis(array, -rank - 1, -1))
    return stored if layout == "channels_last" else np.moveaxis(stored, -1, -rank - 1)


def from_layout(array, layout, rank):
    """A result in `layout`, seen with channels-first axes."""
    assert layout in LAYOUTS
    return np.moveaxis(array, -1, -rank - 1) if layout == "channels_last" else array


def shape_in_layout(shape, layout, rank):
    if layout != "channels_last":
        return tuple(shape)
    return (*shape[: -rank - 1], *shape[-rank:], shape[-rank - 1])
