"""What a partition computes on one block: the sweeps of its stages."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise, product
from math import prod

from nki_vision.families.max_pool.plan import nans, ops
from nki_vision.families.max_pool.plan.bands import Band
from nki_vision.families.max_pool.plan.comparisons import MaxNode, Network
from nki_vision.families.max_pool.plan.cuts import Series
from nki_vision.families.max_pool.plan.frames import Frame, chunk_limit
from nki_vision.families.max_pool.plan.gradients import scatter_gradient
from nki_vision.families.max_pool.plan.maxima import Finding, reduce_block
from nki_vision.families.max_pool.plan.passes import Kind, MaxPass
from nki_vision.families.max_pool.plan.stages import MaxStage


class BlockWork:
    """The sweeps for a block with these extents. A sample's stage may not be the first or last."""

    def __init__(
        self, job: MaxPass, blocks: Sequence[Series], is_first: bool = True, is_last: bool = True
    ) -> None:
        self.job, self.blocks, self.is_first, self.is_last = job, blocks, is_first, is_last
        self.finding: list[ops.Sweep] = []
        self.scattering: list[ops.Sweep] = []
        self.mask_sizes = Counter[str]()
        self.band = None if job.band_axis is None else Band(job, blocks, job.band_axis)
        lengths = [block.x.held for block in blocks]
        stages = [(axis, stage) for axis in job.axis_order for stage in blocks[axis].stages]
        if any(block.y.held == 0 for block in blocks):  # No window reaches these inputs.
            if job.kind.scatters:
                zeros = ops.vector("fill", ops.view(job, "dx", [1]), value=0.0)
                self.scattering.append(ops.sweep([prod(lengths)], [zeros]))
        elif job.reduces:
            self.finding += reduce_block(job, lengths, stages, is_first)
        else:
            self._compare(list(lengths), stages)
        if job.patches_nan and self.finding:
            *sums, patches = nans.pool_flags(job, lengths, stages, "y" if is_last else "nan_y")
            self.finding = [*chain(*sums), *self.finding, *patches]

    def sweeps(self) -> Iterator[ops.Sweep]:
        if self.job.patches_nan and self.finding:
            inputs = prod(block.x.held for block in self.blocks)
            yield from nans.flag_inputs(self.job, inputs, ops.price(self.job.chip, self.finding))
        yield from self.finding + self.scattering

    def _compare(self, lengths: list[int], stages: Sequence[tuple[int, MaxStage]]) -> None:
        job, buffers = self.job, ["x", *(f"max{at}" for at in range(1, len(stages))), "y"]
        for (axis, stage), (source, result) in zip(stages, pairwise(buffers)):
            rows, inner = prod(lengths[:axis]), prod(lengths[axis + 1 :])
            network = Network(job, axis, stage, source, result, inner)
            masks = self._masks(f"masks{axis}", network, rows * inner) if job.kind.has_masks else {}
            keeps = not (self.is_last and result == "y" and job.kind is Kind.GRADIENT)
            chunk = chunk_limit(job, stage.stride)
            frame = Frame(job, network, range(rows), inner, chunk, masks, keeps)
            parts, owned = [frame], [frame._replace(rows=self._owned_rows(axis))]
            if self.band and result == buffers[-2]:
                parts = owned = self.band.feeding(frame)
            finding, scattering, follows_load = [], [], self.is_first and source == "x"
            for part, layer in product(parts, [] if job.kind is Kind.REPLAY else network.layers):
                # Edges reach over a whole buffer. They would keep the middle from following the
                # load if they came first, and the store from following it if they came last.
                for node in sorted(layer, key=lambda node: node.length, reverse=follows_load):
                    finding.append(part.sweep(node.length, Finding(part, node).steps))
            for part in reversed(owned) if job.kind.scatters else ():
                scattering += scatter_gradient(part)
            if self.band and result == "y":
                finding = [*self.band.fetch(frame), *finding, *self.band.beat_padding(frame)]
                scattering += self.band.give_back(frame)
            self.finding += [sweep for sweep in finding if sweep.ops]
            self.scattering[:0] = scattering
            lengths[axis] = stage.out_len

    def _owned_rows(self, axis: int) -> range:
        """Those that get a gradient. Halos only help to find later winners."""
        first = last = 0
        for x in (block.x for block in self.blocks[:axis]):
            first, last = first * x.held + x.halo, last * x.held + x.halo + x.owned - 1
        return range(first, last + 1)

    def _masks(self, buffer: str, network: Network, lanes: int) -> dict[MaxNode, tuple[str, int]]:
        """Give each node that compares its room, for `lanes` of each of its windows."""
        masks = {}
        for node in network.backward():
            if node.masks > 0:
                masks[node] = buffer, self.mask_sizes[buffer]
                size = lanes * node.length * node.masks
                self.mask_sizes[buffer] += size + size % 2  # A uint16 must be aligned.
        return masks
