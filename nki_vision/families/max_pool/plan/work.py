"""What a partition computes on one block: its stages' sweeps, and the buffers that they use.

The block's input is the buffer "x" and its output "y". A buffer's gradient has "d" before its name,
and its indices "index_".
"""

from collections.abc import Sequence
from math import prod

from nki_vision.families.max_pool.plan import reductions
from nki_vision.families.max_pool.plan.comparisons import MaxNode, Network, SharedPair, parts_of
from nki_vision.families.max_pool.plan.cuts import Block
from nki_vision.families.max_pool.plan.gradients import scatter_gradient
from nki_vision.families.max_pool.plan.maxima import Masks, find
from nki_vision.families.max_pool.plan.passes import Kind, MaxPass, axis_order
from nki_vision.families.max_pool.plan.sweeps import (
    FlatBuffer,
    Frame,
    Sweep,
    chunk_limit,
    operands,
    over,
)
from nki_vision.hardware import INT32
from nki_vision.planning.patterns import packed_strides


class BlockWork:
    """The sweeps for a block with these extents. A sample's stage may not be the first or last."""

    def __init__(
        self, job: MaxPass, blocks: Sequence[Block], is_first: bool = True, is_last: bool = True
    ) -> None:
        self.job, self.method = job, job.method
        self.finding: list[Sweep] = []
        self.scattering: list[Sweep] = []
        lengths, source = [block.in_len for block in blocks], "x"
        self.sizes = {"x": prod(lengths)}
        self.mask_sizes: dict[str, int] = {}
        if any(block.out_len == 0 for block in blocks):  # No window reaches these inputs.
            dx = FlatBuffer("dx", prod(lengths), self.method.sum_dtype.name)
            self.scattering = [over(dx, "fill", "vector")] * self.method.kind.scatters
            return
        stages = [(axis, stage) for axis in axis_order(job) for stage in blocks[axis].stages]
        for at, (axis, stage) in enumerate(stages, 1):
            result = "y" if at == len(stages) else f"max{at}"
            rows, inner = prod(lengths[:axis]), prod(lengths[axis + 1 :])
            follows_load = is_first and source == "x"
            if self.method.reduces:
                lead = prod(lengths[: stages[-1][0]])
                if source == "x" and inner > 1:
                    source, self.sizes["transposed"] = "transposed", self.sizes["x"]
                    box = lead, rows * stage.in_len // lead, inner
                    self.finding.append(reductions.transpose(self.method, "x", source, box))
                self.sizes[result] = rows * stage.out_len * inner
                transposes = result == "y" or stages[at][0] != axis
                step = reductions.ReductionStep(
                    source, result, lead, rows * inner // lead, transposes
                )
                self.finding += reductions.reduce(self.method, stage, step, follows_load)
            else:
                network = Network(self.method, stage, source, result, inner == 1)
                held = {name: len(is_real) for name, is_real in network.is_real.items()}
                frame = Frame(0, rows, inner, held, chunk_limit(self.method, stage.stride))
                self.sizes |= {name: rows * n * inner for name, n in held.items()}
                masks = self._masks(f"masks{axis}", network, frame)
                self._find(network, frame, masks, follows_load, is_last and result == "y")
                self._scatter(network, frame, masks, blocks[:axis])
            lengths[axis], source = stage.out_len, result

    def _masks(self, name: str, network: Network, frame: Frame) -> dict[MaxNode, Masks]:
        """Give each node that compares its room in the axis's buffer of masks."""
        masks = {}
        for node in (node for layer in network.layers for node in layer):
            for part in parts_of(node):
                count = len(part.sources) - 1 + (isinstance(node, SharedPair) and part == node.left)
                if count > 0 and self.method.kind.has_masks:
                    start = self.mask_sizes.get(name, 0)
                    masks[part] = Masks(name, self.method.mask_dtype, start, count)
                    size = prod(frame.box(part.length)) * count
                    self.mask_sizes[name] = start + size + size % 2  # A uint16 must be aligned.
        return masks

    def _find(
        self, network: Network, frame: Frame, masks: dict, follows_load: bool, is_last: bool
    ) -> None:
        """Edges reach over a whole buffer. They would keep the middle from following the load if
        they came first, and the store from following the middle if they came last."""
        keeps_result = not (is_last and self.method.kind is Kind.GRADIENT)
        for layer in network.layers if self.method.kind is not Kind.REPLAY else ():
            nodes = sorted(layer, key=lambda node: node.length, reverse=follows_load)
            sweeps = [find(self.method, frame, node, masks, keeps_result) for node in nodes]
            self.finding += [sweep for sweep in sweeps if sweep.instructions]

    def _scatter(self, network: Network, frame: Frame, masks: dict, outer: Sequence[Block]) -> None:
        """Rows of halo have only helped to find later winners, and get no gradient."""
        if self.method.kind.scatters:
            strides = list(zip(outer, packed_strides([block.in_len for block in outer])))
            first_row = sum(block.halo * stride for block, stride in strides)
            rows = 1 + sum((block.in_owned - 1) * stride for block, stride in strides)
            frame = frame._replace(first_row=first_row, rows=rows)
            dtype = self.job.dy_dtype if network.result == "y" else self.method.sum_dtype
            self.scattering[:0] = scatter_gradient(self.method, frame, network, masks, dtype)

    def buffers(self) -> dict[str, FlatBuffer]:
        """Those that the sweeps use."""
        method = self.method
        shapes = {name: (size, method.mask_dtype) for name, size in self.mask_sizes.items()}
        for name, size in self.sizes.items():
            shapes[name], shapes[f"index_{name}"] = (size, method.dtype), (size, INT32)
            shapes[f"d{name}"] = size, self.job.dy_dtype if name == "y" else method.sum_dtype
        used = {each.name for sweep in self.finding + self.scattering for each in operands(sweep)}
        if method.kind is not Kind.REPLAY:  # The SDK needs a tensor, even if all is padding.
            used.add("dy" if "dx" in used and "y" in self.sizes else "x")
        return {
            n: FlatBuffer(n, size, dtype.name) for n, (size, dtype) in shapes.items() if n in used
        }
