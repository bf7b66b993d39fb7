"""What each instruction waits for.

The graph's nodes are the instructions, in program order, and then joins. A join stands for a set of
nodes, so that many instructions can wait for many others without an edge for each pair. Node `n`
has two moments: `2 * n`, when it frees its engine, and `2 * n + 1`, when its result is ready.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from nki_vision.emulator.machine.core import Core
from nki_vision.emulator.machine.storage import Footprint
from nki_vision.emulator.timing.extents import ExtentGroups, group_extents
from nki_vision.emulator.timing.placement import place_tiles

# Longer lists of earlier users are replaced by a join for each engine.
_DIRECT_WAITS_MAX = 6

Users = defaultdict[int, list[int]]  # nodes, by group of extents


def find_waits(core: Core) -> list[list[int]]:
    """For each node, the moments that it waits for."""
    graph = _Graph(core)
    for footprint in core.footprints:
        graph.order_accesses(footprint)
    for tile, previous in place_tiles(core):
        if previous:
            graph.hand_over(previous, tile)
    return graph.waits


class _Graph:
    def __init__(self, core: Core) -> None:
        self.engines = [instruction.engine for instruction in core.instructions]
        self.waits: list[list[int]] = [[] for _ in core.instructions]
        self._group = cache(group_extents)  # a loop's tiles are all used alike
        self._deaths: dict[Footprint, int] = {}

    def order_accesses(self, footprint: Footprint) -> None:
        """Wait for earlier users of overlapping extents, when either side writes."""
        on_chip = footprint.buffer.on_chip
        if not on_chip and all(writes for _, _, writes in footprint.accesses):
            return
        groups = self._group(frozenset([extent for _, extent, _ in footprint.accesses]))
        readers: Users = defaultdict(list)
        writers: Users = defaultdict(list)
        # An instruction's accesses are entered after its last, so that it never waits for itself.
        current = -1
        own: list[tuple[ExtentGroups, bool]] = []
        for node, extent, writes in footprint.accesses:
            if node != current:
                _enter(current, own, readers, writers, on_chip)
                current, own = node, []
            found = groups[extent]
            own.append((found, writes))
            if not writes:
                self._wait(node, found, writers, None)
            elif on_chip:
                engine = self.engines[node]
                in_order = None if engine == "dma" else engine
                self._wait(node, found, writers, in_order)
                self._wait(node, found, readers, in_order)

    def hand_over(self, previous: list[Footprint], tile: Footprint) -> None:
        """Every user of `tile` waits for every user of the tiles that had its room."""
        for dead in previous:
            if dead not in self._deaths:
                self._deaths[dead] = self._join(_users(dead))
        moment = 2 * self._join([self._deaths[dead] for dead in previous]) + 1
        for node in _users(tile):
            self.waits[node].append(moment)

    def _wait(self, node: int, found: ExtentGroups, users: Users, in_order: str | None) -> None:
        """Wait for the users' results; for those on the engine `in_order`, only for the engine."""
        waits, engines = self.waits[node], self.engines
        for group in found.overlapped:
            earlier = users[group]
            if len(earlier) > _DIRECT_WAITS_MAX:
                earlier = users[group] = self._join_by_engine(earlier)
            for other in earlier:
                waits.append(2 * other if engines[other] == in_order else 2 * other + 1)

    def _join_by_engine(self, nodes: list[int]) -> list[int]:
        by_engine = defaultdict(list)
        for node in nodes:
            by_engine[self.engines[node]].append(node)
        return [self._join(members, engine) for engine, members in by_engine.items()]

    def _join(self, nodes: Iterable[int], engine: str = "") -> int:
        moments = [2 * node + 1 for node in nodes]
        if len(moments) == 1:
            return moments[0] // 2
        self.engines.append(engine)
        self.waits.append(moments)
        return len(self.waits) - 1


def _users(tile: Footprint) -> set[int]:
    return {node for node, _, _ in tile.accesses}


def _enter(
    node: int,
    accesses: list[tuple[ExtentGroups, bool]],
    readers: Users,
    writers: Users,
    on_chip: bool,
) -> None:
    for found, writes in accesses:
        if writes and on_chip:
            # Whoever would wait for these waits for this write, which has waited for them.
            for group in found.contained:
                readers[group].clear()
                writers[group].clear()
        for group in found.joined:
            (writers if writes else readers)[group].append(node)
