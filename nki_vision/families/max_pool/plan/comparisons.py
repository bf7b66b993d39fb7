"""The comparisons that find one stage's maxima, along its axis alone.

They form a network of nodes, each the maximum of at most three sources for a range of windows.
Nothing is padded: windows at an edge get nodes of their own, without the sources that they lack. A
later source wins only where it is greater than the earlier ones' maximum, so the first maximum
wins.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nki_vision.families.max_pool.plan.passes import Kind, MaxMethod
from nki_vision.families.max_pool.plan.stages import MaxStage
from nki_vision.planning.patterns import ceil_div

# Pulling positions further apart than this together costs Scalar more than Vector gains.
_LONGEST_PACKED_STEP = 4


class AxisStrip(NamedTuple):
    """Every `step`-th position of the buffer `name` along the axis, from `start`."""

    name: str
    start: int = 0
    step: int = 1

    def shifted(self, count: int) -> "AxisStrip":
        return self._replace(start=self.start + count * self.step)

    def positions(self, count: int) -> np.ndarray:
        return self.start + self.step * np.arange(count)


class MaxNode(NamedTuple):
    """`result` is the maximum of `sources` in `length` windows; with none, they are all padding.

    The first source may be the result itself. If the node `is_final`, no other compares its result.
    """

    length: int
    result: AxisStrip
    sources: tuple[AxisStrip, ...]
    is_final: bool


class SharedPair(NamedTuple):
    """Windows of three at stride 1, two at a time: `left` ends with `pair`, and `right` starts."""

    pair: MaxNode
    left: MaxNode
    right: MaxNode

    @property
    def length(self) -> int:
        return self.pair.length


class Network:
    """The nodes that pool the buffer `source` into `result`, and the buffers between the two.

    The nodes of a layer read only earlier layers. `is_real` marks the positions of each buffer that
    hold a value. If the axis `is_innermost`, steps along it are the strides that instructions see.
    """

    def __init__(
        self, method: MaxMethod, stage: MaxStage, source: str, result: str, is_innermost: bool
    ) -> None:
        self.layers: list[list[MaxNode | SharedPair]] = []
        self.is_real = {source: np.arange(stage.in_len) < stage.limit}
        self.source, self.result = source, result
        self._new(stage.out_len, result)
        # Wide masks cannot be read two at a time, as bytes can.
        self._most_sources = 2 if method.has_wide_masks else 3
        needs_stride_1 = method.is_double_rate and is_innermost and method.kind is not Kind.INDICES
        self._packs = needs_stride_1
        can_share = not (needs_stride_1 or method.has_wide_masks or method.kind is Kind.INDICES)
        can_share &= not method.is_canonical  # Who shares with whom depends on the block.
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
        empty = ranges_of(~self.is_real[result])
        self.layers.append(
            [MaxNode(end - first, AxisStrip(result, first), (), True) for first, end in empty]
        )

    def _pool_sharing_pairs(self, stage: MaxStage, start: AxisStrip) -> None:
        first, end = stage.real_windows(0)[0], stage.real_windows(2)[1]
        count = max(0, end - first) // 2
        first, end = (first, first + 2 * count) if count else (0, 0)
        layer: list[MaxNode | SharedPair] = []
        if count:
            x, y = start.shifted(first), AxisStrip(self.result, first)
            x0, x1, x2, x3 = (x.shifted(at)._replace(step=2) for at in range(4))
            y0, y1 = (y.shifted(at)._replace(step=2) for at in range(2))
            pair = self._new(count)
            self.is_real[self.result][first:end] = True
            left, right = MaxNode(count, y0, (x0, pair), True), MaxNode(count, y1, (pair, x3), True)
            layer.append(SharedPair(MaxNode(count, pair, (x1, x2), False), left, right))
        for low, high in ((0, first), (end, stage.out_len)):
            sources = [start.shifted(low + offset) for offset in range(3)]
            layer += self._nodes(AxisStrip(self.result, low), sources, high - low, True)
        self.layers.append(layer)

    def _pool_by_pairs(self, stage: MaxStage, start: AxisStrip) -> None:
        """An even window and the next share all their pairs, which are pooled at half the rate."""
        phase, half = stage.phase, stage.size // 2
        count = ceil_div(stage.out_len + phase, 2)
        x0, x1, x2, last = (
            start.shifted(at - phase)._replace(step=2) for at in (0, 1, 2, stage.size)
        )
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
            source, shifts = (
                self._sliding(source, size - size // 2, count + size // 2),
                [0, size // 2],
            )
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
        head, more = self._most_sources, self._most_sources - 1
        self._add(written, sources[:head], count, is_final and len(sources) <= head)
        for at in range(head, len(sources), more):
            is_last = at + more >= len(sources)
            self._add(written, [written, *sources[at : at + more]], count, is_final and is_last)
        if written != result:
            self._add(result, [written], count, is_final)

    def _packed(self, strip: AxisStrip) -> AxisStrip:
        """The same positions in a buffer that holds only every `step`-th one."""
        if not 1 < strip.step <= _LONGEST_PACKED_STEP:
            return strip
        start, residue = divmod(strip.start, strip.step)
        name = f"{strip.name}[{residue}::{strip.step}]"
        if name not in self.is_real:
            count = len(self.is_real[strip.name][residue :: strip.step])
            self._add(self._new(count, name), [strip._replace(start=residue)], count, False)
        return AxisStrip(name, start)

    def _add(
        self, result: AxisStrip, sources: Sequence[AxisStrip], count: int, is_final: bool
    ) -> None:
        self.layers.append([*self._nodes(result, sources, count, is_final)])

    def _nodes(
        self, result: AxisStrip, sources: Sequence[AxisStrip], count: int, is_final: bool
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
                yield MaxNode(end - first, result.shifted(first), real, is_final)


def parts_of(node: MaxNode | SharedPair) -> list[MaxNode]:
    """Plain nodes, each before those whose results it reads."""
    return [node] if isinstance(node, MaxNode) else [node.left, node.right, node.pair]


def ranges_of(flags: np.ndarray) -> Iterator[tuple[int, int]]:
    """Each longest range `[first, end)` in which `flags` is set."""
    bounds = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return zip(bounds[::2], bounds[1::2])
