"""The columns of a matmul job: a run of blocks on each axis, loaded and stored together."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from nki_vision.plan.common.patterns import balanced, ceil_div
from nki_vision.plan.resize.dims import Dim, box
from nki_vision.plan.resize.taps.cuts import Cut


class Stretch(NamedTuple):
    """A span along one axis. Each block is (input offset, output offset, kind) within it."""

    in_len: int
    out_len: int
    blocks: tuple[tuple[int, int, int], ...]


Span = tuple[Stretch, ...]


class Spans:
    """Spans of `runs[i]` blocks on axis `i`. The lengths and boxes are those of the largest."""

    def __init__(self, cuts: Sequence[Cut], runs: Sequence[int]) -> None:
        self.cuts, self.runs = cuts, runs
        pairs = list(zip(cuts, runs))
        in_lens = [cut.run_window(run) for cut, run in pairs]
        out_lens = [min(run * cut.longest, cut.axis.out_len) for cut, run in pairs]
        self.in_len, self.out_len = prod(in_lens), prod(out_lens)
        self.in_box, self.out_box = self.boxes(in_lens, out_lens)
        self.count = prod(ceil_div(cut.blocks, run) for cut, run in pairs)
        self.blocks = prod(runs)
        self.kinds = prod(min(run, len(cut.counts)) for cut, run in pairs)
        # The last span of an axis may be short: these are the means, as shares of the largest.
        self.block_share = prod(cut.blocks for cut in cuts) / (self.count * self.blocks)
        self.out_share = prod(cut.axis.out_len for cut in cuts) / (self.count * self.out_len)

    def boxes(self, in_lens: Sequence[int], out_lens: Sequence[int]) -> tuple[list[Dim], list[Dim]]:
        axes = [cut.axis for cut in self.cuts]
        return box(in_lens, [a.src_stride for a in axes]), box(
            out_lens, [a.dst_stride for a in axes]
        )

    def __iter__(self) -> Iterator[tuple[Span, int, int]]:
        """Each span, with its offsets in the input and the output."""
        for each in product(*map(_stretches, self.cuts, self.runs)):
            stretches, src, dst = zip(*each)
            yield stretches, sum(src), sum(dst)


def _stretches(cut: Cut, run: int) -> list[tuple[Stretch, int, int]]:
    found = []
    for first in range(0, cut.blocks, run):
        mine = slice(first, first + run)
        src, dst = int(cut.in_start[mine].min()), int(cut.out_start[first])
        starts = cut.in_start[mine] - src
        blocks = np.column_stack([starts, cut.out_start[mine] - dst, cut.kinds[mine]]).tolist()
        lengths = int((starts + cut.in_len[mine]).max()), int(cut.out_len[mine].sum())
        stretch = Stretch(*lengths, tuple(map(tuple, blocks)))
        found.append((stretch, src * cut.axis.src_stride, dst * cut.axis.dst_stride))
    return found


def widest_runs(
    cuts: Sequence[Cut], in_bytes: float, out_bytes: float, room: float
) -> tuple[int, ...]:
    """Runs that fit `room` at so many bytes an element. Leading axes give way first, for DMA."""
    runs = [cut.blocks for cut in cuts]
    in_len = prod(cut.run_window(cut.blocks) for cut in cuts)
    out_len = prod(cut.axis.out_len for cut in cuts)
    for at, cut in enumerate(cuts):
        other_in, other_out = in_len // cut.run_window(cut.blocks), out_len // cut.axis.out_len
        while runs[at] > 1 and (nbytes := in_len * in_bytes + out_len * out_bytes) > room:
            run = max(min(int(runs[at] * room / nbytes), runs[at] - 1), 1)
            runs[at] = run = balanced(cut.blocks, run)
            in_len, out_len = other_in * cut.run_window(run), other_out * run * cut.longest
    return tuple(runs)
