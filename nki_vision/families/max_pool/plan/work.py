"""What a partition computes on one block: its stages' sweeps, and the buffers that they use.

The block's input is the buffer "x" and its output "y". A buffer's gradient has "d" before its name,
its indices "index_", and its flags of NaN "nan_".
"""

from collections.abc import Iterator, Sequence
from itertools import chain, product
from math import inf, prod

from nki_vision import cost
from nki_vision.families.max_pool.plan import maxima, nans
from nki_vision.families.max_pool.plan.bands import Exchange, Halo
from nki_vision.families.max_pool.plan.comparisons import MaxNode, Network, SharedPair, parts_of
from nki_vision.families.max_pool.plan.cuts import Block
from nki_vision.families.max_pool.plan.gradients import scatter_gradient
from nki_vision.families.max_pool.plan.maxima import Masks
from nki_vision.families.max_pool.plan.passes import Kind, MaxPass, axis_order
from nki_vision.families.max_pool.plan.stages import MaxStage
from nki_vision.families.max_pool.plan.sweeps import (
    CHUNK,
    FlatBuffer,
    Frame,
    Sweep,
    chunk_limit,
    fill,
    in_block,
    over,
    price,
    sweep_of,
    views,
)
from nki_vision.hardware import BFLOAT16, INT32
from nki_vision.planning.patterns import packed_strides


class BlockWork:
    """The sweeps for a block with these extents. A sample's stage may not be the first or last."""

    def __init__(
        self, job: MaxPass, blocks: Sequence[Block], is_first: bool = True, is_last: bool = True
    ) -> None:
        self.job, self.method, self.blocks = job, job.method, blocks
        self.band_axis, self.banded = job.band_axis, ""
        self.first_needed = 0  # Where in "x" the sweeps start
        self.finding: list[Sweep] = []
        self.scattering: list[Sweep] = []
        self.lengths, source = [block.in_len for block in blocks], "x"
        self.sizes = {"x": prod(self.lengths)}
        self.mask_sizes: dict[str, int] = {}
        if any(block.out_len == 0 for block in blocks):  # No window reaches these inputs.
            if self.method.kind.scatters:
                dx = FlatBuffer("dx", self.sizes["x"], self.method.sum_dtype.name)
                self.scattering.append(over(dx, "fill", "vector"))
            return
        stages = [(axis, stage) for axis in axis_order(job) for stage in blocks[axis].stages]
        if self.band_axis is not None:
            self.banded = f"max{len(stages) - 1}"  # The buffer that holds the halos
            self.halo = Halo.of(*job.dims[self.band_axis].stages)
            rows = blocks[self.band_axis].in_len
            self.first_needed = self.halo.sent_first(rows)[0][0] * self.sizes["x"] // rows
        for at, (axis, stage) in enumerate(stages, 1):
            result = "y" if at == len(stages) else f"max{at}"
            follows_load, ends = is_first and source == "x", is_last and result == "y"
            if self.method.reduces:
                ends_axis = result == "y" or stages[at][0] != axis
                self._reduce(axis, stage, source, result, ends_axis, follows_load)
            else:
                self._compare(axis, stage, source, result, follows_load, ends)
            self.lengths[axis], source = stage.out_len, result
        if self.method.patches_nan:
            lengths = [block.in_len for block in blocks]
            steps = list(nans.pool_flags(self.method, lengths, stages, is_last))
            self.sizes |= {name: size for name, size, _ in steps}
            *sums, patches = (sweeps for _, _, sweeps in steps)
            self.finding = [*chain(*sums), *self.finding, *patches]

    def sweeps(self) -> list[Sweep]:
        if self.method.patches_nan and self.finding:
            others = price(self.method.chip, self.finding)
            return [*nans.flag_inputs(self.method, self.sizes["x"], others), *self.finding]
        return self.finding + self.scattering

    def padding(self) -> Iterator[Sweep]:
        """What the last band does not load: dy, and x if a window reaches it."""
        if self.band_axis is None or not self.finding:
            return
        (stage,), band = self.job.dims[self.band_axis].stages, self.blocks[self.band_axis]
        earlier = (stage.in_len - 1) // band.in_len
        ends = [("dy", "y", 0.0, band.out_len, stage.out_len - earlier * band.out_len)]
        if stage.reach(0, stage.out_len)[1] > stage.in_len:
            ends.append(("x", "x", -inf, band.in_len, stage.in_len - earlier * band.in_len))
        for name, like, value, rows, loaded in ends:
            row = self.sizes[like] // rows
            if loaded < rows:
                rest = in_block(name, self.method.dtype, loaded * row, (1,))
                yield sweep_of([(rows - loaded) * row], [CHUNK], [fill(self.method, rest, value)])

    def buffers(self, sweeps: Sequence[Sweep]) -> dict[str, FlatBuffer]:
        """Those that the sweeps use. Their sizes are even, so that they can be read as words."""
        method = self.method
        shapes = {name: (size, method.mask_dtype) for name, size in self.mask_sizes.items()}
        for name, size in self.sizes.items():
            size += size % 2
            shapes[name], shapes[f"index_{name}"] = (size, method.dtype), (size, INT32)
            shapes[f"d{name}"] = size, self.job.dy_dtype if name == "y" else method.sum_dtype
            shapes[f"nan_{name}"] = size, BFLOAT16
        used = {view.name for sweep in sweeps for view in views(sweep)}
        if method.kind is not Kind.REPLAY:  # The SDK needs a tensor, even if all is padding.
            used.add("dy" if "dx" in used and "y" in self.sizes else "x")
        return {
            name: FlatBuffer(name, size, dtype.name)
            for name, (size, dtype) in shapes.items()
            if name in used
        }

    def _frame(self, axis: int, lengths: dict[str, int], chunk: int = CHUNK) -> Frame:
        """For buffers of these lengths along the axis, whose sizes are noted."""
        rows, inner = prod(self.lengths[:axis]), prod(self.lengths[axis + 1 :])
        self.sizes |= {name: rows * length * inner for name, length in lengths.items()}
        return Frame(0, rows, inner, lengths, chunk, {})

    def _reduce(
        self, axis: int, stage: MaxStage, source: str, result: str, ends: bool, follows_load: bool
    ) -> None:
        _, rows, inner, *_ = self._frame(axis, {result: stage.out_len})
        lead = prod(self.lengths[: min(axis_order(self.job))])
        if source == "x" and inner > 1:
            source, self.sizes["transposed"] = "transposed", self.sizes["x"]
            box = lead, rows * stage.in_len // lead, inner
            self.finding.append(maxima.transpose(self.method, "x", source, box))
        step = maxima.ReductionStep(source, result, lead, rows * inner // lead, ends)
        self.finding += maxima.reduce_stage(self.method, stage, step, follows_load)

    def _compare(
        self, axis: int, stage: MaxStage, source: str, result: str, follows_load: bool, ends: bool
    ) -> None:
        method, inner = self.method, prod(self.lengths[axis + 1 :])
        network = Network(method, stage, source, result, inner == 1 and axis != self.band_axis)
        lengths = {name: len(is_real) for name, is_real in network.is_real.items()}
        frame = self._frame(axis, lengths, chunk_limit(method, stage.stride))
        nodes = [node for layer in network.layers for node in layer]
        gaps = {node: self._reduction_gap(axis, stage, node) for node in nodes}
        masks = self._masks(f"masks{axis}", frame, gaps) if method.kind.has_masks else {}
        keeps_result = not (ends and method.kind is Kind.GRADIENT)
        finding, scattering = [], []
        layers = network.layers if method.kind is not Kind.REPLAY else []
        for (part, _), layer in product(self._parts(axis, frame, result), layers):
            # Edges reach over a whole buffer. They would keep the middle from following the load
            # if they came first, and the store from following the middle if they came last.
            for node in sorted(layer, key=lambda node: node.length, reverse=follows_load):
                finding.append(maxima.find(method, part, node, masks, gaps[node], keeps_result))
        dtype = self.job.dy_dtype if result == "y" else method.sum_dtype
        for _, owned in self._parts(axis, frame, result)[::-1] if method.kind.scatters else ():
            scattering += scatter_gradient(method, owned, network, masks, dtype)
        if axis == self.band_axis:
            exchange = Exchange(method, frame, source, self.halo, self.blocks[axis].in_len)
            finding = [*exchange.fetch(), *finding, *exchange.beat_padding(masks)]
            scattering += exchange.give_back()
            self.sizes["halo"] = max(self.halo) * inner
        self.finding += [sweep for sweep in finding if sweep.ops]
        self.scattering[:0] = scattering

    def _parts(self, axis: int, frame: Frame, result: str) -> list[tuple[Frame, Frame]]:
        """A stage's rows, and those that get a gradient: halos only help to find later winners.

        The stage that a band's halos come from goes in two parts.
        """
        outer, ranges = self.blocks[:axis], [(0, frame.rows)]
        strides = list(zip(outer, packed_strides([block.in_len for block in outer])))
        skipped = sum(block.halo * stride for block, stride in strides)
        left = frame.rows - skipped - 1 - sum((b.in_owned - 1) * stride for b, stride in strides)
        if result == self.banded and self.band_axis is not None:
            band, stride = strides[self.band_axis]
            ranges = [
                (a * stride, b * stride) for a, b in self.halo.sent_first(band.in_len) if a < b
            ]
            lead = self.halo.before * stride * frame.lengths[result] * frame.inner
            frame = frame._replace(leads={result: lead})
        return [
            (
                frame._replace(first_row=first, rows=end - first),
                frame._replace(first_row=first + skipped, rows=end - first - skipped - left),
            )
            for first, end in ranges
        ]

    def _reduction_gap(self, axis: int, stage: MaxStage, node: MaxNode | SharedPair) -> int:
        """How far apart the sources lie, if `tensor_reduce` should give the result, or else 0.

        In bfloat16 it beats strided operands, and on trn1 leaves PSUM free for Scalar's copies.
        """
        method, inner = self.method, prod(self.lengths[axis + 1 :])
        if isinstance(node, SharedPair) or len(node.sources) < 2 or method.dtype != BFLOAT16:
            return 0
        if axis == self.band_axis:  # Only a later source can be made to beat the padding.
            return 0
        first, second = node.sources[:2]
        is_useful = method.chip.is_trn1 or (method.kind is Kind.VALUES and first.step > 1)
        if method.is_canonical:  # The choice may not depend on the block.
            is_useful = method.chip.is_trn1 and (stage.size <= 3 or stage.is_paired)
            inner = prod(dim.out_len for dim in self.job.dims[axis + 1 :])
        gap = second.start - first.start
        evenly = [first._replace(start=first.start + at * gap) for at in range(len(node.sources))]
        is_fast = cost.stride_factor(gap * inner * BFLOAT16.itemsize) == 1
        return gap if is_useful and is_fast and list(node.sources) == evenly else 0

    def _masks(
        self, name: str, frame: Frame, gaps: dict[MaxNode | SharedPair, int]
    ) -> dict[MaxNode, Masks]:
        """Give each node that compares its room in the axis's buffer of masks."""
        masks = {}
        for node, gap in gaps.items():
            for part in (part for part in parts_of(node) if len(part.sources) > 1):
                start, count = self.mask_sizes.get(name, 0), len(part.sources) - 1
                masks[part] = Masks(name, self.method.mask_dtype, start, count, gap > 0)
                size = prod(frame.box(part.length)) * count
                self.mask_sizes[name] = start + size + size % 2  # A uint16 must be aligned.
        return masks
