"""A gradient in bands, which pass their halos between partitions instead of loading them.

Each band of the outermost pooled axis takes a partition, next to its neighbours'. It pools its own
rows along the other axes, and gets the pooled rows of its halo by DMA. Their gradient goes back the
same way. All bands are alike: rows beyond the image are -inf, and windows beyond it have no dy.
"""

from collections.abc import Iterator, Sequence
from math import inf, prod

from nki_vision.families.max_pool import records
from nki_vision.families.max_pool.plan import ops
from nki_vision.families.max_pool.plan.comparisons import AxisStrip
from nki_vision.families.max_pool.plan.cuts import BlockSide, Cut, Series
from nki_vision.families.max_pool.plan.frames import Frame
from nki_vision.families.max_pool.plan.ops import BoxView, Sweep, SweepOp
from nki_vision.families.max_pool.plan.passes import MaxPass
from nki_vision.families.max_pool.plan.stages import MaxStage
from nki_vision.hardware import PARTITIONS
from nki_vision.planning.patterns import ceil_div

_IS_FIRST = BoxView("is_first", "float32", "block", 0, ops.EVERYWHERE)  # 1 in an image's first band


def can_band(job: MaxPass) -> bool:
    """Bands pay where channels fill the blocks.

    Only the first row may follow padding in a window, as it alone is made to win there.
    """
    (stage, *later), *others = (dim.stages for dim in job.dims if dim.stages)
    is_plain = not later and not stage.is_paired and stage.dilation == 1
    has_halo = 0 <= stage.low < stage.size and any(stage.halo)
    is_whole = not any(dim.stages and dim.part for dim in job.dims)
    return bool(others) and not job.dims[-1].stages and is_plain and has_halo and is_whole


def band_cuts(stage: MaxStage, room: int) -> Iterator[Cut]:
    """For each number of bands that a tile can hold, the thinnest. Only the last may be short."""
    choices = {ceil_div(stage.in_len, stage.stride * count) for count in range(2, PARTITIONS + 1)}
    for windows in sorted(choices):
        rows = windows * stage.stride
        count, held = ceil_div(stage.in_len, rows), rows + sum(stage.halo)
        covers = 0 < (count - 1) * windows <= stage.out_len <= count * windows
        if covers and max(stage.halo) <= rows <= room:
            local = stage._replace(in_len=held, out_len=windows, low=0, limit=held)
            x = BlockSide(stage.in_len, 0, rows, rows, rows)
            y = BlockSide(stage.out_len, 0, windows, windows, windows)
            yield (Series(count, (local,), x, y),)


class Band:
    """What a block that is a band along `axis` does besides its stages."""

    def __init__(self, job: MaxPass, blocks: Sequence[Series], axis: int) -> None:
        self.job, self.blocks, self.rows = job, blocks[axis:], blocks[axis].x.held
        (self.stage,) = job.dims[axis].stages
        self.before, after = self.stage.halo
        # Each halo's rows, their place here and in the neighbour, and the ways there and back.
        self.halos = [(self.before, 0, self.rows, "next", "previous")] if self.before else []
        if after:
            self.halos.append((after, self.before + self.rows, self.before, "previous", "next"))
        # The rows to send are pooled first, so that work on the others hides their transfer.
        cut = self.rows - self.before if self.before else after
        self.parts = [(cut, self.rows), (0, cut)] if self.before else [(0, cut), (cut, self.rows)]

    def turn_of(self, load: records.Move) -> tuple[bool, bool]:
        """Loads go in the order in which their rows are pooled."""
        first = self.parts[0][0] * prod(block.x.held for block in self.blocks[1:])
        return load.buffer != "x", load.buffer == "x" and load.transfers[0].sbuf_offset < first

    def setup(self) -> Iterator[Sweep]:
        if self.before:
            yield ops.sweep([1], [ops.vector("fill", _IS_FIRST, value=1.0)])
            yield ops.sweep([1], [SweepOp("next", "dma", _IS_FIRST, ops.constant(0))])

    def padding(self) -> Iterator[Sweep]:
        """What the last band does not load: dy, and x if a window reaches it."""
        ends = [("dy", 0.0, [block.y for block in self.blocks])]
        if self.stage.reach(0, self.stage.out_len)[1] > self.stage.in_len:
            ends.append(("x", -inf, [block.x for block in self.blocks]))
        for name, value, (band, *inner) in ends:
            row = prod(side.held for side in inner)
            if (loaded := band.length - (self.blocks[0].blocks - 1) * band.step) < band.held:
                rest = ops.fill(ops.view(self.job, name, [1], loaded * row), value)
                yield ops.sweep([(band.held - loaded) * row], [rest], [ops.CHUNK])

    def feeding(self, frame: Frame) -> list[Frame]:
        """The parts of the stage before the band's, whose result leaves room for the halo."""
        step, row = len(frame.rows) // self.rows, frame.view(AxisStrip(frame.network.result))
        frame = frame._replace(lead=self.before * step * row.strides[0])
        return [frame._replace(rows=range(a * step, b * step)) for a, b in self.parts if a < b]

    def fetch(self, frame: Frame) -> Iterator[Sweep]:
        source = AxisStrip(frame.network.source)
        for count, outside, inside, towards, _ in self.halos:
            halo, own = (frame.view(source.shifted(at)) for at in (outside, inside))
            yield frame.sweep(count, [ops.fill(halo, -inf)])
            yield ops.sweep(frame.box(count), [SweepOp(towards, "dma", halo, own)])

    def beat_padding(self, frame: Frame) -> Iterator[Sweep]:
        """In the first band the first row wins over what precedes it, even if it is -inf too."""
        for node in frame.masks:
            for rank, strip in enumerate(node.sources[1:], 1):
                window, between = divmod(self.before - strip.start, strip.step)
                if strip.name == frame.network.source and not between and 0 <= window < node.length:
                    mask = frame.mask(node, rank, window)
                    yield frame.sweep(1, [SweepOp("sign", "scalar", mask, mask, _IS_FIRST, 1.0)])

    def give_back(self, frame: Frame) -> Iterator[Sweep]:
        source = AxisStrip(frame.network.source)
        for count, outside, inside, _, back in self.halos:
            halo, own = (frame.view(source.shifted(at), "d") for at in (outside, inside))
            returned = ops.view(self.job, "dhalo", own.strides)
            yield frame.sweep(count, [ops.fill(returned, 0)])
            yield ops.sweep(frame.box(count), [SweepOp(back, "dma", returned, halo)])
            yield frame.sweep(count, [ops.vector("add", own, own, returned)])
