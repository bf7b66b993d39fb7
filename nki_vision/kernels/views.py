"""Views of a whole 2-D tile, by a plan's patterns or by pairs that a kernel works out itself."""

import nki.isa as nisa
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


def ap_pairs(lead: list, pattern: list) -> list:
    """`lead`, and then a plan's (stride, count) pairs, as the lists that `ap` takes."""
    for pair in pattern:
        lead.append(list(pair))
    return lead


def planned_view(tile: nl.NkiTensor, partitions: int, offset: int, pattern: list) -> nl.NkiTensor:
    """The first `partitions` partitions of a whole 2-D tile, with `pattern` over the free axis."""
    return tile.ap(pattern=ap_pairs([[tile.shape[1], partitions]], pattern), offset=offset)


def merged(pairs: list) -> list:
    """The same elements in the same order, in the fewest `[stride, count]` pairs."""
    result = [[1, 1]]
    for pair in pairs:
        stride, count = pair
        last = len(result) - 1
        last_stride, last_count = result[last]
        if last_count == 1:
            result[last] = [stride if count > 1 else 1, count]
        elif count > 1 and last_stride == stride * count:
            result[last] = [stride, last_count * count]
        elif count > 1:
            result.append([stride, count])
    return result


def size_of(pairs: list) -> int:
    size = 1
    for pair in pairs:
        size *= pair[1]
    return size


def view(tile_sb: nl.NkiTensor, pairs: list, offset: int = 0) -> nl.NkiTensor:
    """All partitions of a whole 2-D tile, with `pairs` over the free axis."""
    return tile_sb.ap([[tile_sb.shape[1], tile_sb.shape[0]]] + merged(pairs), offset=offset)


def reduce_last(dst: nl.NkiTensor, op: object, tile_sb: nl.NkiTensor, pairs: list) -> None:
    """Reduce a whole 2-D tile over the last of `pairs`."""
    pattern = [[tile_sb.shape[1], tile_sb.shape[0]]] + merged(pairs[:-1]) + [pairs[-1]]
    nisa.tensor_reduce(dst, op, tile_sb.ap(pattern, offset=0), axis=len(pattern) - 1)
