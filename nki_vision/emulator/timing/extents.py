"""Which of a tensor's extents overlap, in far less than one entry for each pair.

The extents are the leaves of a binary tree, and each node of it is a group. The extents that
overlap any one of them then make up a few whole groups.
"""

from typing import NamedTuple

from nki_vision.emulator.machine.storage import Extent


class ExtentGroups(NamedTuple):
    """For one extent, the groups that it overlaps in full, contains in full, and belongs to."""

    overlapped: list[int]
    contained: list[int]
    joined: list[int]


class _Node(NamedTuple):
    group: int
    hull: Extent  # spans every member
    core: Extent  # the latest starts and earliest ends: to overlap it is to overlap every member
    children: tuple["_Node", ...]


def group_extents(extents: frozenset[Extent]) -> dict[Extent, ExtentGroups]:
    # Long extents among short ones would stretch every hull, so like lengths go together.
    ordered = sorted(extents, key=lambda e: (e[0], e[1], (e[3] - e[2]).bit_length(), e[2], e[3]))
    root = _build(ordered, 1)
    groups = {extent: _search(root, extent) for extent in ordered}
    wanted = {group for found in groups.values() for group in found.overlapped}
    pending = [root]
    while pending:
        node = pending.pop()
        pending += node.children
        if not node.children:
            ancestors = (node.group >> level for level in range(node.group.bit_length()))
            groups[node.hull].joined.extend(wanted.intersection(ancestors))
    return groups


def _build(extents: list[Extent], group: int) -> _Node:
    """Groups are numbered as in a heap, so halving a number gives the parent's."""
    if len(extents) == 1:
        return _Node(group, extents[0], extents[0], ())
    half = len(extents) // 2
    left, right = _build(extents[:half], 2 * group), _build(extents[half:], 2 * group + 1)
    a, b, c, d = left.hull, right.hull, left.core, right.core
    hull = min(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), max(a[3], b[3])
    core = max(c[0], d[0]), min(c[1], d[1]), max(c[2], d[2]), min(c[3], d[3])
    return _Node(group, hull, core, (left, right))


def _search(root: _Node, extent: Extent) -> ExtentGroups:
    top, bottom, start, end = extent
    found = ExtentGroups([], [], [])
    pending = [root]
    while pending:
        group, hull, core, children = pending.pop()
        if start < core[3] and core[2] < end and top < core[1] and core[0] < bottom:
            found.overlapped.append(group)
            if start <= hull[2] and hull[3] <= end and top <= hull[0] and hull[1] <= bottom:
                found.contained.append(group)
        elif start < hull[3] and hull[2] < end and top < hull[1] and hull[0] < bottom:
            pending += children
    return found
