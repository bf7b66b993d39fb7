"""Running a test for each of several workloads, under their names."""

import pytest


def each_of(workloads, short_of=None):
    """`short_of` gives the figure of each workload that misses its budget, by name."""
    return pytest.mark.parametrize(
        "workload",
        [pytest.param(each, id=each.name, marks=missed(short_of, each.name)) for each in workloads],
    )


def missed(short_of, key):
    if key not in (short_of or {}):
        return ()
    return pytest.mark.xfail(reason=short_of[key], raises=AssertionError, strict=True)


def layout_pairs(workloads):
    """`first` and `last`: each channels-first workload that has a channels-last twin."""
    pairs = {}
    for each in sorted(workloads, key=lambda each: each.layout):
        call = (each.op, each.shape, each.dtype, each.direction, repr(each.kwargs))
        pairs.setdefault(call, {})[each.layout] = each
    twins = [tuple(pair.values()) for pair in pairs.values() if len(pair) == 2]
    return pytest.mark.parametrize(("first", "last"), twins, ids=[last.name for _, last in twins])
