"""Where a stage's network lies in a block: the views of its nodes, and of their masks."""

from collections.abc import Iterable
from dataclasses import replace
from math import prod
from typing import NamedTuple

from nki_vision import cost
from nki_vision.families.max_pool.plan import ops
from nki_vision.families.max_pool.plan.comparisons import AxisStrip, MaxNode, Network
from nki_vision.families.max_pool.plan.ops import BoxView, Sweep, SweepOp
from nki_vision.families.max_pool.plan.passes import MaxPass
from nki_vision.planning.patterns import ceil_div, packed_strides

_SBUF_IN_CHUNKS = 80  # Five temporaries of 4-byte elements then take a quarter of SBUF at most.


def chunk_limit(job: MaxPass, stride: int = 2) -> int:
    """Longer where 16-bit data runs at double rate, and for trn1's work on winners at stride 1.

    Elsewhere they would keep the engines waiting for each other, or for a load.
    """
    is_dense = job.chip.is_trn1 and job.kind.has_masks and stride == 1
    longest = 2 * ops.CHUNK if job.is_double_rate or is_dense else ops.CHUNK
    return min(longest, ceil_div(job.chip.sbuf_bytes, _SBUF_IN_CHUNKS))


class Frame(NamedTuple):
    """A stage sees each buffer as `[rows, length, inner]`, and works on some of the `rows`.

    `masks` has the buffer and the start of each node's masks. In the network's result, `lead`
    elements precede the rows. Unless it `keeps_result`, a final node only compares.
    """

    job: MaxPass
    network: Network
    rows: range
    inner: int
    chunk_size: int
    masks: dict[MaxNode, tuple[str, int]]
    keeps_result: bool
    lead: int = 0

    def box(self, length: int) -> tuple[int, int, int]:
        return len(self.rows), length, self.inner

    def sweep(self, length: int, steps: Iterable[SweepOp]) -> Sweep:
        return ops.sweep(self.box(length), steps, ops.slab(self.box(length), self.chunk_size))

    def is_large(self, node: MaxNode, cycles: float = 1) -> bool:
        """Whether so many cycles saved on each element outweigh the wait for one more result."""
        cycles *= 2 if node.length == self.inner == 1 else 1  # A lone column has a long stride.
        return cycles * prod(self.box(node.length)) >= cost.RESULT_CYCLES

    def view(self, strip: AxisStrip, prefix: str = "") -> BoxView:
        """`strip` in its own buffer, or in one of the same shape whose name has a `prefix`."""
        row = len(self.network.is_real[strip.name]) * self.inner
        lead = self.lead if strip.name == self.network.result else 0
        offset = lead + self.rows.start * row + strip.start * self.inner
        return ops.view(self.job, prefix + strip.name, (row, strip.step * self.inner, 1), offset)

    def views(self, node: MaxNode, prefix: str = "") -> list[BoxView]:
        """Its result, and then its sources."""
        return [self.view(strip, prefix) for strip in (node.result, *node.sources)]

    def mask(self, node: MaxNode, rank: int, window: int = 0) -> BoxView:
        """A window's masks lie side by side."""
        buffer, start = self.masks[node]
        strides = [stride * node.masks for stride in packed_strides(self.box(node.length))]
        offset = start + self.rows.start * strides[0] + window * strides[1] + rank - 1
        return ops.view(self.job, buffer, strides, offset)

    def code(self, node: MaxNode) -> BoxView:
        """0 where rank 0 won, 1 where rank 1 did, and else 256 or more.

        Two bytes read as one uint16, which is how Scalar, with its one input, can combine them.
        """
        first = self.mask(node, 1)
        if node.masks == 1:
            return first
        strides = tuple(packed_strides(self.box(node.length)))
        return replace(first, dtype="uint16", offset=first.offset // 2, strides=strides)
