"""A gradient in bands, which pass their halos between partitions instead of loading them.

Each band of the outermost pooled axis takes a partition, next to its neighbours'. It pools its own
rows along the other axes, and gets the pooled rows of its halo by DMA. Their gradient goes back the
same way. All bands are alike: rows beyond the image are -inf, and windows beyond it have no dy.
"""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from nki_vision.families.max_pool.plan.comparisons import AxisStrip, MaxNode
from nki_vision.families.max_pool.plan.cuts import Block, Cut, Range, Series
from nki_vision.families.max_pool.plan.maxima import Masks
from nki_vision.families.max_pool.plan.passes import MaxMethod, MaxPass
from nki_vision.families.max_pool.plan.stages import MaxStage
from nki_vision.families.max_pool.plan.sweeps import (
    BoxView,
    Frame,
    Sweep,
    SweepOp,
    fill,
    in_block,
    sweep_of,
)
from nki_vision.hardware import PARTITIONS
from nki_vision.planning.patterns import ceil_div


class Halo(NamedTuple):
    """The rows that a band's windows reach `before` its own, and `after` them."""

    before: int
    after: int

    @classmethod
    def of(cls, stage: MaxStage) -> "Halo":
        return cls(stage.low, max(0, stage.span - stage.stride - stage.low))

    def sent_first(self, rows: int) -> list[Range]:
        """A band's own rows in two parts. Work on the second hides the transfers of the first."""
        if self.before:
            return [(rows - self.before, rows), (0, rows - self.before)]
        return [(0, self.after), (self.after, rows)]


def can_band(job: MaxPass) -> bool:
    """Bands pay where channels fill the blocks.

    Only the first row may follow padding in a window, as it alone is made to win there.
    """
    (stage, *later), *others = (dim.stages for dim in job.dims if dim.stages)
    is_plain = not later and not stage.is_paired and stage.dilation == 1
    has_halo = 0 <= stage.low < stage.size and any(Halo.of(stage))
    is_whole = not any(dim.stages and dim.part for dim in job.dims)
    return bool(others) and not job.dims[-1].stages and is_plain and has_halo and is_whole


def band_cuts(stage: MaxStage, room: int) -> tuple[Cut, ...]:
    """For each number of bands that a tile can hold, the thinnest. Only the last may be short."""
    halo, found = Halo.of(stage), []
    for windows in sorted(
        {ceil_div(stage.in_len, stage.stride * n) for n in range(2, PARTITIONS + 1)}
    ):
        rows = windows * stage.stride
        count, held = ceil_div(stage.in_len, rows), rows + sum(halo)
        if (
            max(halo) <= rows <= room
            and 0 < (count - 1) * windows <= stage.out_len <= count * windows
        ):
            local = stage._replace(in_len=held, out_len=windows, low=0, limit=held)
            block = Block(rows, windows, (local,), 0, rows, windows)
            found.append((Series(block, count, 0, 0, rows, windows),))
    return tuple(found)


class Exchange(NamedTuple):
    """The sweeps around the bands' stage, whose `source` has `rows` and halos."""

    method: MaxMethod
    frame: Frame
    source: str
    halo: Halo
    rows: int

    def fetch(self) -> Iterator[Sweep]:
        for count, outside, inside, towards, _ in self._sides():
            halo, own = (self._view(at, "") for at in (outside, inside))
            yield self.frame.sweep(count, [fill(self.method, halo, -inf)])
            yield self._transfer(count, towards, halo, own)

    def beat_padding(self, masks: dict[MaxNode, Masks]) -> Iterator[Sweep]:
        """In the first band the first row wins over what precedes it, even if it is -inf too."""
        for node, of_node in masks.items():
            for rank, strip in enumerate(node.sources):
                window, between = divmod(self.halo.before - strip.start, strip.step)
                if rank and strip.name == self.source and not between and 0 <= window < node.length:
                    mask = of_node.one(self.frame, node, rank, window)
                    op = SweepOp("sign", "scalar", mask, mask, value=1.0, bias="is_first")
                    yield self.frame.sweep(1, [op])

    def give_back(self) -> Iterator[Sweep]:
        for count, outside, inside, _, back in self._sides():
            halo, own = (self._view(at, "d") for at in (outside, inside))
            returned = in_block("dhalo", self.method.sum_dtype, 0, own.strides)
            yield self.frame.sweep(count, [fill(self.method, returned, 0)])
            yield self._transfer(count, back, returned, halo)
            yield self.frame.sweep(count, [SweepOp("add", "vector", own, own, returned)])

    def _sides(self) -> Iterator[tuple[int, int, int, str, str]]:
        """Each halo's rows, their place here and in the neighbour, and the ways there and back."""
        before, after = self.halo
        if before:
            yield before, 0, self.rows, "next", "previous"
        if after:
            yield after, before + self.rows, before, "previous", "next"

    def _view(self, row: int, prefix: str) -> BoxView:
        dtype = self.method.sum_dtype if prefix else self.method.dtype
        return self.frame.view(AxisStrip(self.source, row), dtype, prefix)

    def _transfer(self, count: int, towards: str, dst: BoxView, src: BoxView) -> Sweep:
        box = self.frame.box(count)
        return sweep_of(box, box, [SweepOp(towards, "dma", dst, src)])
