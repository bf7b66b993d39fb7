"""Turning a plan's tuples into dtypes and views."""

import nki.language as nl


def dtype_named(name: str) -> object:
    if name == "float32":
        return nl.float32
    if name == "bfloat16":
        return nl.bfloat16
    if name == "float16":
        return nl.float16
    assert name == "uint8"
    return nl.uint8


def pairs(pattern: tuple) -> list:
    """(stride, count) pairs as the lists that `ap` takes."""
    lists = []
    for pair in pattern:
        lists.append([pair[0], pair[1]])
    return lists


def view(tile: nl.NkiTensor, partitions: int, offset: int, pattern: tuple) -> nl.NkiTensor:
    """The first `partitions` partitions of a whole 2-D tile, with `pattern` over the free axis."""
    dims = pairs(pattern)
    dims.insert(0, [tile.shape[1], partitions])
    return tile.ap(pattern=dims, offset=offset)
