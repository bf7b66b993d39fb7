"""Views of a tile for one stage of a max-pool.

A stage sees each partition as `[rows, length, inner]` and pools along `length`. Its `shape` is
`(rows, in_len, out_len, inner, stride)`. A *box* `(row, rows, first, count, col, cols)` is a part
of its output: `count` windows from `first`, in some rows and columns. A *chunk* is a contiguous
box that fits in PSUM.
"""

import nki.language as nl

from nki_vision.kernels.common.tiles import view


def box_view(tile: nl.NkiTensor, box: tuple, strides: tuple, offset: int) -> nl.NkiTensor:
    """A box of a tile, given the strides of rows, windows and columns."""
    row, rows, first, count, col, cols = box
    row_stride, window_stride, col_stride = strides
    pattern = []
    # Dimensions of one are left out: their strides may be past what an instruction can hold.
    if rows > 1:
        pattern.append([row_stride, rows])
    if count > 1:
        pattern.append([window_stride, count])
    if cols > 1 or len(pattern) == 0:
        pattern.append([col_stride, cols])
    start = offset + row * row_stride + first * window_stride + col * col_stride
    return view(tile, tile.shape[0], start, pattern)


def at_tap(tile: nl.NkiTensor, shape: tuple, box: tuple, shift: int) -> nl.NkiTensor:
    """In a tile shaped like the input, position `i * stride + shift` for each window `i`."""
    _, in_len, _, inner, stride = shape
    return box_view(tile, box, (in_len * inner, stride * inner, 1), shift * inner)


def part(tile: nl.NkiTensor, held: tuple, box: tuple, lane: int = 0) -> nl.NkiTensor:
    """`box`, in a tile that holds the box `held`, or in one `lane` of several interleaved."""
    row, _, first, count, col, cols = held
    lanes = tile.shape[1] // box_size(held)
    start = ((row * count + first) * cols + col) * lanes
    return box_view(tile, box, (count * cols * lanes, cols * lanes, lanes), lane - start)


def stretch(tile: nl.NkiTensor, windows: tuple, chunk: tuple) -> nl.NkiTensor:
    """A chunk of a tile that holds all `windows`."""
    start = (chunk[0] * windows[3] + chunk[2]) * windows[5] + chunk[4]
    return tile[:, start : start + box_size(chunk)]


def box_size(box: tuple) -> int:
    return box[1] * box[3] * box[5]


def clip(chunk: tuple, first: int, end: int) -> list:
    """The part of `chunk` in windows `[first, end)`: one box, or none."""
    row, rows, chunk_first, count, col, cols = chunk
    low = max(first, chunk_first)
    high = min(end, chunk_first + count)
    if low >= high:
        return []
    return [(row, rows, low, high - low, col, cols)]


def outside(chunk: tuple, first: int, end: int) -> list:
    """The parts of `chunk` before and after windows `[first, end)`."""
    boxes = clip(chunk, 0, first)
    boxes.extend(clip(chunk, end, chunk[2] + chunk[3]))
    return boxes


def whole(shape: tuple) -> tuple:
    """The box of all windows."""
    rows, _, out_len, inner, _ = shape
    return (0, rows, 0, out_len, 0, inner)
