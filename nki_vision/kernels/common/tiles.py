"""Turning a plan's names and patterns into dtypes and views."""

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


def pairs(lead: list, pattern: list) -> list:
    """`lead`, and then a plan's (stride, count) pairs, as the lists that `ap` takes."""
    for pair in pattern:
        lead.append(list(pair))
    return lead


def view(tile: nl.NkiTensor, partitions: int, offset: int, pattern: list) -> nl.NkiTensor:
    """The first `partitions` partitions of a whole 2-D tile, with `pattern` over the free axis."""
    return tile.ap(pattern=pairs([[tile.shape[1], partitions]], pattern), offset=offset)
