"""Turning a plan's names and patterns into dtypes and views."""

import nki.language as nl


def dtype_named(name: str) -> object:
    dtypes = {
        "float32": nl.float32,
        "bfloat16": nl.bfloat16,
        "float16": nl.float16,
        "int32": nl.int32,
        "uint32": nl.uint32,
        "uint16": nl.uint16,
        "uint8": nl.uint8,
    }
    return dtypes[name]


def pairs(lead: list, pattern: list) -> list:
    """`lead`, and then a plan's (stride, count) pairs, as the lists that `ap` takes."""
    for pair in pattern:
        lead.append(list(pair))
    return lead


def view(tile: nl.NkiTensor, partitions: int, offset: int, pattern: list) -> nl.NkiTensor:
    """The first `partitions` partitions of a whole 2-D tile, with `pattern` over the free axis."""
    return tile.ap(pattern=pairs([[tile.shape[1], partitions]], pattern), offset=offset)
