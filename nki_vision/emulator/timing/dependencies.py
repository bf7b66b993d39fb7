"""What each instruction waits for.

Instruction `n` has two moments: `2 * n`, when it frees its engine, and `2 * n + 1`, when its result
is ready. A graph of all waits could grow with the square of a tensor's users. So an instruction
watches one moment at a time, and looks for the next only among those that have no result yet.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from sys import maxsize

from nki_vision.emulator.machine.core import Core
from nki_vision.emulator.machine.storage import Extent, History, overlap
from nki_vision.emulator.timing.placement import place_tiles

START = -1  # the moment at which the launch begins
_ALL = (0, maxsize, 0, maxsize)


class Dependencies:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._previous = place_tiles(core)
        self._passed = [False] * (2 * len(core.instructions) + 1)  # The last is START.
        self._waits = [self._moments(number) for number in range(len(core.instructions))]
        self._watchers = defaultdict(list, {START: list(range(len(core.instructions)))})

    def reach(self, now: int) -> Iterator[int]:
        """Let a moment pass, and yield the instructions that have nothing left to wait for."""
        self._passed[now] = True
        for number in self._watchers.pop(now, ()):
            for moment in self._waits[number]:
                if not self._passed[moment]:
                    self._watchers[moment].append(number)
                    break
            else:
                yield number

    def _moments(self, number: int) -> Iterator[int]:
        """Those that an instruction waits for, but for some that have passed."""
        instructions, operands = self._core.instructions, self._core.operands[number]
        # Room comes first: until there is some, the histories below hold much that is unsettled.
        for tile, _ in operands:
            if previous := self._previous.get(tile):
                for dead in reversed(previous):
                    for other in self._unsettled(dead.accesses, number):
                        yield 2 * other + 1
                previous.clear()  # for the tile's other users
        (dst, written), *inputs = operands
        if dst.buffer.on_chip:  # A write to HBM waits for no earlier use.
            engine = instructions[number].engine
            for other in self._unsettled(dst.accesses, number, written):
                in_order = instructions[other].engine == engine != "dma"
                yield 2 * other if in_order else 2 * other + 1
        for source, read in inputs:
            for other in self._unsettled(source.writes, number, read):
                yield 2 * other + 1

    def _unsettled(self, history: History, number: int, extent: Extent = _ALL) -> Iterator[int]:
        """Earlier users that overlap `extent`, latest first, until the rest have their results."""
        at = bisect_left(history, (number,))
        while at > history.settled:
            if self._passed[2 * history[history.settled][0] + 1]:
                history.settled += 1
                continue
            at -= 1
            other, theirs, end = history[at]
            if end <= extent[2]:  # as for each next piece of a tile that is filled in order
                return
            if overlap(extent, theirs):
                yield other
