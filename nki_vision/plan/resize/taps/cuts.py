"""Cutting an axis into blocks of outputs, each with the window of inputs that it reads.

Block `i` of a cut makes `out_len[i]` outputs from `out_start[i]` on, and reads a window likewise.
Blocks with equal taps are of one *kind*, and can share instructions and tables. `kinds` numbers
them in order of appearance. For each kind, `counts` has its blocks, `lengths` its window and
outputs, `spacing` its (blocks, elements between them or -1 if uneven) in input and output, and
`table` its taps. `run_window(n)` is the most inputs that a run of `n` blocks reads.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np

from nki_vision.plan.resize.taps.table import Taps


class Axis:
    """An axis of a tensor in HBM. It is given its taps or, if it is left unchanged, its length."""

    def __init__(self, source: Taps | int, src_stride: int, dst_stride: int) -> None:
        self.taps = source if isinstance(source, Taps) and not source.is_identity else None
        self.in_len = source.in_len if isinstance(source, Taps) else source
        self.out_len = source.out_len if isinstance(source, Taps) else source
        self.src_stride, self.dst_stride = src_stride, dst_stride
        self._cuts: dict[tuple[int, bool], Cut] = {}

    def cut(self, length: int, even: bool = False) -> "Cut":
        """Blocks of `length` outputs. If `even`, every window is widened to the longest."""
        length = min(length, self.out_len)
        if (length, even) not in self._cuts:
            self._cuts[length, even] = (
                TapCut(self, np.arange(0, self.out_len, length), even)
                if self.taps
                else _PlainCut(self, length, even)
            )
        return self._cuts[length, even]

    @cached_property
    def by_source(self) -> "Cut":
        """A block for each input, with the outputs that start at it."""
        assert self.taps is not None
        return TapCut(self, np.flatnonzero(np.diff(self.taps.first, prepend=-1)))

    def longest_block(self, window: int) -> int:
        if self.taps is None:
            return max(min(window, self.out_len), 1)
        return self.taps.longest_block(window)


class _PlainCut:
    """An unchanged axis. It may be a huge batch, so only a chosen cut lists its blocks."""

    distinct_outputs = 1

    def __init__(self, axis: Axis, length: int, even: bool) -> None:
        full, rest = divmod(axis.out_len, length)
        self.axis, self.blocks = axis, full + (rest > 0)
        self.longest, self.window, self.last = length, length, rest or length
        self.counts, self.lengths = [full], [(length, length)]
        steps = (length * each if full > 1 else -1 for each in (axis.src_stride, axis.dst_stride))
        self.spacing = [tuple((full, step) for step in steps)]
        if rest:
            self.counts.append(1)
            self.lengths.append((length if even else rest, rest))
            self.spacing.append(((1, -1), (1, -1)))

    @cached_property
    def kinds(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def in_len(self) -> np.ndarray:
        return np.repeat([window for window, _ in self.lengths], self.counts)

    @cached_property
    def out_len(self) -> np.ndarray:
        return np.repeat([outputs for _, outputs in self.lengths], self.counts)

    @cached_property
    def out_start(self) -> np.ndarray:
        return np.arange(0, self.axis.out_len, self.longest)

    @cached_property
    def in_start(self) -> np.ndarray:
        return np.minimum(self.out_start, self.axis.in_len - self.lengths[-1][0])

    def run_window(self, run: int) -> int:
        return min(run * self.window, self.axis.in_len)

    def table(self, kind: int) -> Taps:
        window, outputs = self.lengths[kind]
        return Taps.copying(window, np.arange(window - outputs, window))


class TapCut:
    """A resized axis, with a block from each `out_start` on."""

    def __init__(self, axis: Axis, out_start: np.ndarray, even: bool = False) -> None:
        assert axis.taps is not None
        self.axis, self._taps, self.out_start = axis, axis.taps, out_start
        self.out_len = np.diff(out_start, append=axis.out_len)
        starts = np.minimum.reduceat(axis.taps.bounds[0], out_start)
        ends = np.maximum.reduceat(axis.taps.bounds[1], out_start)
        self.in_start = np.where(ends > 0, starts, axis.taps.first[out_start])
        self.in_len = np.maximum(ends - starts, 0)
        self.blocks = len(out_start)
        self.longest, self.last = int(self.out_len.max()), int(self.out_len[-1])
        self.window = max(int(self.in_len.max()), 1)
        if even:
            self.in_start = np.minimum(self.in_start, axis.in_len - self.window)
            self.in_len = np.full(self.blocks, self.window)
        self._tables: dict[int, Taps] = {}
        self._run_windows: dict[int, int] = {}

    def run_window(self, run: int) -> int:
        if run not in self._run_windows:
            firsts = np.arange(0, self.blocks, run)
            ends = np.maximum.reduceat(self.in_start + self.in_len, firsts)
            self._run_windows[run] = int((ends - np.minimum.reduceat(self.in_start, firsts)).max())
        return self._run_windows[run]

    @cached_property
    def kinds(self) -> np.ndarray:
        taps = self._taps
        if self.blocks == 1:
            return np.zeros(1, np.int64)
        # The step into a block is no part of it; where it starts within its window is.
        edges = [*(self.out_start * 4 * (taps.width + 1)).tolist(), len(taps.records)]
        places = (taps.first[self.out_start] - self.in_start).tolist()
        keys = zip(places, (taps.records[start + 4 : end] for start, end in pairwise(edges)))
        seen: dict[tuple[int, bytes], int] = {}
        return np.array([seen.setdefault(key, len(seen)) for key in keys])

    @cached_property
    def counts(self) -> list[int]:
        return np.bincount(self.kinds).tolist()

    @cached_property
    def _examples(self) -> np.ndarray:
        """The first block of each kind."""
        return np.unique(self.kinds, return_index=True)[1]

    @cached_property
    def lengths(self) -> list[tuple[int, int]]:
        firsts = self._examples
        return list(zip(self.in_len[firsts].tolist(), self.out_len[firsts].tolist()))

    @cached_property
    def spacing(self) -> list[tuple[tuple[int, int], ...]]:
        def spaced(starts: np.ndarray) -> tuple[int, int]:
            steps = np.diff(starts)
            return len(starts), int(steps[0]) if len(steps) and (steps == steps[0]).all() else -1

        sides = (self.in_start * self.axis.src_stride, self.out_start * self.axis.dst_stride)
        kinds = range(len(self.counts))
        return [tuple(spaced(starts[self.kinds == kind]) for starts in sides) for kind in kinds]

    @cached_property
    def distinct_outputs(self) -> int:
        """About how many different sets of weights the commonest kind of block has."""
        return len(np.unique(self.table(self.counts.index(max(self.counts))).weights[:, 0]))

    def table(self, kind: int) -> Taps:
        if kind not in self._tables:
            block, taps = self._examples[kind], self._taps
            outs = np.arange(self.out_len[block]) + self.out_start[block]
            count = taps.count[outs]
            weights = taps.weights[outs, : max(count.max(), 1)]
            first = np.maximum(taps.first[outs] - self.in_start[block], 0)
            self._tables[kind] = Taps(int(self.in_len[block]), first, count, weights)
        return self._tables[kind]


Cut = _PlainCut | TapCut
