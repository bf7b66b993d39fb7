"""The comparisons that find one stage's maxima, along its axis alone.

They form a network of nodes, each the maximum of at most three sources for a range of windows.
Nothing is padded: windows at an edge get nodes of their own, without the sources that they lack. A
later source wins only where it is greater than the earlier ones' maximum, so the first maximum
wins.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from nki_vision.families.max_pool.plan.passes import Kind, MaxPass
from nki_vision.families.max_pool.plan.stages import MaxStage, Range
from nki_vision.hardware import BFLOAT16
from nki_vision.planning.patterns import ceil_div

# Pulling positions further apart than this together costs Scalar more than Vector gains.
_LONGEST_PACKED_STEP = 4
_LONGEST_REDUCED_GAP = 4  # in bfloat16, as instructions slow down at strides of over 8 bytes


class AxisStrip(NamedTuple):
    """Every `step`-th position of the buffer `name` along the axis, from `start`."""

    name: str
    start: int = 0
    step: int = 1

    def shifted(self, count: int) -> "AxisStrip":
        return self._replace(start=self.start + count * self.step)

    def alternate(self, first: int) -> "AxisStrip":
        return self.shifted(first)._replace(step=2 * self.step)

    def positions(self, count: int) -> np.ndarray:
        return self.start + self.step * np.arange(count)


class MaxNode(NamedTuple):
    """`result` is the maximum of `sources` in `length` windows; with none, they are all padding.

    The first source may be the result itself. If the node `is_final`, no other compares its result.
    If it `reduces`, `tensor_reduce` gives the result. Its `sharers` run in its own sweep.
    """

    length: int
    result: AxisStrip
    sources: tuple[AxisStrip, ...]
    is_final: bool
    reduces: bool = False
    sharers: tuple["MaxNode", ...] = ()

    @property
    def masks(self) -> int:
        """Each source but that of rank 0 has one. The highest rank whose mask is 1 has won."""
        return len(self.sources) - 1

    def rank(self, at: int) -> int:
        return self.masks - at if self.reduces else at


class Network:
    """The nodes that pool the buffer `source` into `result`, and the buffers between the two.

    The nodes of a layer read only earlier layers. `is_real` marks the positions of each buffer that
    hold a value. In a block, `inner` elements lie between two positions.
    """

    def __init__(
        self, job: MaxPass, axis: int, stage: MaxStage, source: str, result: str, inner: int
    ) -> None:
        self.layers: list[list[MaxNode]] = []
        self.is_real = {source: np.arange(stage.in_len) < stage.limit}
        self.source, self.result = source, result
        self._new(stage.out_len, result)
        # Wide masks cannot be read two at a time, as bytes can.
        self._most_sources = 2 if job.has_wide_masks else 3
        is_innermost = inner == 1 and axis != job.band_axis
        self._packs = job.is_double_rate and is_innermost and job.kind is not Kind.INDICES
        # On trn1 a reduction beats strided bfloat16 operands, and leaves PSUM to Scalar's copies.
        # Only a later source can beat a band's padding, and a long window's nodes vary by block.
        can_reduce = job.chip.is_trn1 and job.dtype == BFLOAT16 and axis != job.band_axis
        can_reduce &= stage.size <= 3 or stage.is_paired or not job.is_canonical
        most_inner = prod(dim.out_len for dim in job.dims[axis + 1 :])
        self._longest_gap = _LONGEST_REDUCED_GAP // most_inner if can_reduce else 0
        can_share = not (self._packs or job.has_wide_masks or job.kind is Kind.INDICES)
        can_share &= not job.is_canonical  # Who shares with whom depends on the block.
        start = AxisStrip(source, -stage.low, stage.stride)
        if stage.is_paired:
            self._pool_by_pairs(stage, start)
        elif can_share and (stage.size, stage.stride, stage.dilation) == (3, 1, 1):
            self._pool_sharing_pairs(stage, start)
        else:
            first, end = stage.real_offsets(stage.out_len - 1)[0], stage.real_offsets(0)[1]
            shifts = range(first * stage.dilation, end * stage.dilation, stage.dilation)
            sources = [start._replace(start=start.start + shift) for shift in shifts]
            self._maximum(AxisStrip(result), sources, stage.out_len)
        for first, end in ranges_of(~self.is_real[result]):
            self.layers.append([MaxNode(end - first, AxisStrip(result, first), (), True)])

    def backward(self) -> Iterator[MaxNode]:
        """Each node that has sources, before those whose results it reads."""
        for node in chain(*reversed(self.layers)):
            yield from node.sharers
            if node.sources:
                yield node

    def _pool_sharing_pairs(self, stage: MaxStage, start: AxisStrip) -> None:
        """Two windows of three at a time: the left ends with a pair that starts the right."""
        inside, layer = stage.whole_windows(), []
        if (count := len(inside) // 2) > 0:
            x0, x1, x2, x3 = (start.alternate(inside.start + at) for at in range(4))
            y0, y1 = (AxisStrip(self.result, inside.start + at, 2) for at in range(2))
            pair = self._new(count)
            self.is_real[self.result][inside] = True
            left, right = MaxNode(count, y0, (x0, pair), True), MaxNode(count, y1, (pair, x3), True)
            layer.append(MaxNode(count, pair, (x1, x2), False, sharers=(left, right)))
        first = inside.start if count else 0
        for low, high in ((0, first), (first + 2 * count, stage.out_len)):
            sources = [start.shifted(low + offset) for offset in range(3)]
            layer += self._nodes(AxisStrip(self.result, low), sources, high - low, True)
        self.layers.append(layer)

    def _pool_by_pairs(self, stage: MaxStage, start: AxisStrip) -> None:
        """An even window and the next share all their pairs, which are pooled at half the rate."""
        phase, half = stage.phase, stage.size // 2
        count = ceil_div(stage.out_len + phase, 2)
        x0, x1, x2, last = (start.alternate(at - phase) for at in (0, 1, 2, stage.size))
        pairs = self._new(count + half - 1)
        self._maximum(pairs, [x1, x2], count + half - 1)
        shared = self._sliding(pairs, half, count)
        even, odd = AxisStrip(self.result, phase, 2), AxisStrip(self.result, 1 - phase, 2)
        self._maximum(even, [x0.shifted(phase), shared.shifted(phase)], count - phase)
        self._maximum(odd, [shared, last], (stage.out_len + phase) // 2)

    def _sliding(self, source: AxisStrip, size: int, count: int) -> AxisStrip:
        """The maxima of `count` windows at stride 1; a long one is that of its two halves."""
        shifts = list(range(size))
        if size > 3:
            source = self._sliding(source, size - size // 2, count + size // 2)
            shifts = [0, size // 2]
        result = self._new(count)
        self._maximum(result, [source.shifted(shift) for shift in shifts], count)
        return result

    def _new(self, length: int, name: str = "") -> AxisStrip:
        name = name or f"{self.result}.{len(self.is_real)}"
        self.is_real[name] = np.zeros(length, bool)
        return AxisStrip(name)

    def _maximum(self, result: AxisStrip, sources: Sequence[AxisStrip], count: int) -> None:
        is_final, written = result.name == self.result, result
        if count < 1:
            return
        if self._packs:
            sources = [self._packed(source) for source in sources]
            written = result if result.step == 1 else self._new(count)
        while len(sources) > self._most_sources:
            self.layers.append([*self._nodes(written, sources[: self._most_sources], count)])
            sources = [written, *sources[self._most_sources :]]
        self.layers.append([*self._nodes(written, sources, count, is_final)])
        if written != result:
            self.layers.append([*self._nodes(result, [written], count, is_final)])

    def _packed(self, strip: AxisStrip) -> AxisStrip:
        """The same positions in a buffer that holds only every `step`-th one."""
        if not 1 < strip.step <= _LONGEST_PACKED_STEP:
            return strip
        start, residue = divmod(strip.start, strip.step)
        name = f"{strip.name}[{residue}::{strip.step}]"
        if name not in self.is_real:
            count = len(self.is_real[strip.name][residue :: strip.step])
            packed, source = self._new(count, name), strip._replace(start=residue)
            self.layers.append([*self._nodes(packed, [source], count)])
        return AxisStrip(name, start)

    def _nodes(
        self, result: AxisStrip, sources: Sequence[AxisStrip], count: int, is_final: bool = False
    ) -> Iterator[MaxNode]:
        """A node for each range of windows in which the same sources are real."""
        is_real = np.zeros((len(sources), count), bool)
        for row, source in zip(is_real, sources):
            positions, in_buffer = source.positions(count), self.is_real[source.name]
            inside = (positions >= 0) & (positions < len(in_buffer))
            row[inside] = in_buffer[positions[inside]]
        self.is_real[result.name][result.positions(count)] = is_real.any(axis=0)
        changes = np.flatnonzero((is_real[:, 1:] != is_real[:, :-1]).any(axis=0)) + 1
        for first, end in pairwise([0, *changes.tolist(), count] if count else []):
            real = tuple(s.shifted(first) for s, row in zip(sources, is_real) if row[first])
            if real not in ((), (result.shifted(first),)):
                gaps = {later.start - earlier.start for earlier, later in pairwise(real)}
                is_even = len(gaps) == len({(strip.name, strip.step) for strip in real}) == 1
                reduces = is_even and 0 < max(gaps) <= self._longest_gap
                yield MaxNode(end - first, result.shifted(first), real, is_final, reduces)


def ranges_of(flags: np.ndarray) -> Iterator[Range]:
    """Each longest range `[first, end)` in which `flags` is set."""
    bounds = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return zip(bounds[::2], bounds[1::2])
