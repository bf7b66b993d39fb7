"""Running a test for each of several workloads, under their names."""

import pytest


def each_of(workloads):
    return pytest.mark.parametrize("workload", workloads, ids=lambda workload: workload.name)


def layout_pairs(workloads):
    """`first` and `last`: each channels-first workload that has a channels-last twin."""
    pairs = {}
    for each in sorted(workloads, key=lambda each: each.layout):
        call = (each.op, each.shape, each.dtype, each.direction, repr(each.kwargs))
        pairs.setdefault(call, {})[each.layout] = each
    twins = [tuple(pair.values()) for pair in pairs.values() if len(pair) == 2]
    return pytest.mark.parametrize(("first", "last"), twins, ids=[last.name for _, last in twins])
