"""The sweeps that find maxima: by a network, with its winners, or alone by `tensor_reduce`.

On trn1, Vector takes two inputs twice as fast if one of them is in PSUM, so the running maximum
lies there. `tensor_reduce` is twice as fast in bfloat16.
"""

from collections.abc import Iterator, Sequence
from math import inf, prod

from nki_vision.families.max_pool.plan import ops
from nki_vision.families.max_pool.plan.comparisons import MaxNode
from nki_vision.families.max_pool.plan.frames import Frame
from nki_vision.families.max_pool.plan.nans import flag_on_scalar
from nki_vision.families.max_pool.plan.ops import BoxView, Sweep, SweepOp
from nki_vision.families.max_pool.plan.passes import Kind, MaxPass
from nki_vision.families.max_pool.plan.stages import MaxStage
from nki_vision.planning.patterns import packed_strides

# A reduction needs no temporary, so its chunks only have to be short enough to follow a load.
_CHUNK_INPUTS = 4 * ops.CHUNK


class Finding:
    """The `steps` that give a node's result, and its masks or its indices."""

    def __init__(self, frame: Frame, node: MaxNode) -> None:
        self.frame, self.job, self.node = frame, frame.job, node
        self.keeps_result = frame.keeps_result or not node.is_final
        # Each instruction gains a cycle for each element, and Scalar's copy takes most of one.
        gain = (node.masks + len(node.sharers)) * (1 if self.job.kind is Kind.VALUES else 2) - 0.8
        self.in_psum = frame.job.chip.is_trn1 and frame.is_large(node, gain)
        self.wins = ops.temporary("wins", "uint32" if self.in_psum else "uint8", self.in_psum)
        self.steps: list[SweepOp] = []
        if node.sharers:
            self._share_pair(*frame.views(node))
        elif len(node.sources) < 2:
            self._copy_or_fill(*frame.views(node))
        elif self.job.kind is Kind.INDICES and not self.job.assume_finite:
            self._follow_winner(*frame.views(node))
        elif node.reduces:
            self._reduce(*frame.views(node))
        else:
            self._compare_in_turn(*frame.views(node))

    def _copy_or_fill(self, result: BoxView, *sources: BoxView) -> None:
        if not self.keeps_result:
            return
        if not sources:
            self.steps.append(_fill_lowest(result))
        elif self.job.kind.has_masks:  # GpSimd then has the gradient's copies.
            self.steps.append(ops.scalar("copy", result, sources[0]))
        else:
            self.steps.append(ops.copy(self.job.chip, result, sources[0]))
        if self.job.kind is Kind.INDICES:  # Only Vector copies int32 exactly.
            self._vector("copy" if sources else "fill", *self.frame.views(self.node, "index_"))

    def _compare_in_turn(self, result: BoxView, first: BoxView, *candidates: BoxView) -> None:
        best, running = self._start_at(first, result)
        self._take_index(0)
        for at, candidate in enumerate(candidates, 1):
            self._compare(self.node, at, candidate, best)
            if at < len(candidates):
                self._vector("maximum", running, candidate, best)
                best = running
        if self.keeps_result:
            self._vector("maximum", result, candidates[-1], best)

    def _reduce(self, result: BoxView, *sources: BoxView) -> None:
        """The winner is then the first source that reaches the result, or else the last."""
        self.steps.append(ops.reduce(result, sources))
        if self.job.kind is not Kind.VALUES:
            best, _ = self._start_at(result, result)
            self._take_index(-1)
            for at in reversed(range(len(sources) - 1)):
                self._compare(self.node, at, sources[at], best, "greater_equal")

    def _follow_winner(self, best: BoxView, first: BoxView, *candidates: BoxView) -> None:
        """Without `maximum`: a later source wins if it is greater or NaN, as in PyTorch."""
        flags = ops.temporary("flags", "bfloat16")
        if first != best:
            self.steps.append(ops.scalar("copy", best, first))
        self._take_index(0)
        for at, candidate in enumerate(candidates, 1):
            self.steps += flag_on_scalar(flags, candidate)
            self._vector("greater", self.wins, candidate, best)
            self._vector("add", self.wins, self.wins, flags)
            self._vector("copy_where", best, candidate, self.wins)
            self._take_index(at, self.wins)

    def _share_pair(self, pair: BoxView, x1: BoxView, x2: BoxView) -> None:
        left, right = self.node.sharers
        (y0, x0, _), (y1, _, x3) = self.frame.views(left), self.frame.views(right)
        best, running = self._start_at(x1, pair)
        self._compare(self.node, 1, x2, best)
        self._vector("maximum", running, x2, best)
        self._compare(left, 1, running, x0)
        self._compare(right, 1, x3, running)
        if self.frame.keeps_result:
            self._vector("maximum", y0, running, x0)
            self._vector("maximum", y1, x3, running)

    def _start_at(self, first: BoxView, result: BoxView) -> tuple[BoxView, BoxView]:
        """The maximum before any comparison, and where it lies after each."""
        if not self.in_psum:
            return first, result
        best = ops.temporary("best", "float32", in_psum=True)
        self.steps.append(ops.scalar("copy", best, first))
        return best, best

    def _compare(
        self, node: MaxNode, at: int, source: BoxView, best: BoxView, test: str = "greater"
    ) -> None:
        if self.job.kind.has_masks:
            self._vector(test, self.frame.mask(node, node.rank(at)), source, best)
        elif self.job.kind is Kind.INDICES:
            self._vector(test, self.wins, source, best)
            self._take_index(at, self.wins)

    def _take_index(self, at: int, *where: BoxView) -> None:
        if self.job.kind is Kind.INDICES and self.node.sources[at] != self.node.result:
            winner, *sources = self.frame.views(self.node, "index_")
            self._vector("copy_where" if where else "copy", winner, sources[at], *where)

    def _vector(self, name: str, *tiles: BoxView) -> None:
        self.steps.append(ops.vector(name, *tiles))


def _fill_lowest(dst: BoxView) -> SweepOp:
    """For windows wholly in padding. `memset` takes an int for an integer tile."""
    return ops.vector("fill", dst, value=0 if dst.dtype == "uint8" else -inf)


def reduce_block(
    job: MaxPass, lengths: Sequence[int], stages: Sequence[tuple[int, MaxStage]], follows_load: bool
) -> Iterator[Sweep]:
    """From "x" to "y" through these stages of these axes, which are neighbours, innermost first.

    `tensor_reduce` is slow unless the pooled axis lies innermost. So the channels first move to the
    front, and each axis follows them once it is pooled. After the last, the block is back in order.
    """
    axes, source = [axis for axis, _ in stages], "x"
    lead, channels = prod(lengths[: axes[-1]]), prod(lengths[axes[0] + 1 :])
    size = prod(lengths) // lead
    if channels > 1:
        box, source = [lead, channels, size // channels], "transposed"
        x, y = ops.view(job, "x", (size, 1, channels)), ops.view(job, source, packed_strides(box))
        yield ops.sweep(box, [ops.scalar("copy", y, x)], ops.slab(box, _CHUNK_INPUTS, x.strides))
    for at, (axis, stage) in enumerate(stages, 1):
        rest, result = size // stage.in_len, "y" if at == len(stages) else f"max{at}"
        dims = [(MaxStage.copying(lead), size), (MaxStage.copying(rest), stage.in_len)]
        dims.insert(2 if axis in axes[at:] else 1, (stage, 1))
        pools, strides = zip(*dims)
        y = ops.view(job, result, packed_strides([pool.out_len for pool in pools]))
        most = _CHUNK_INPUTS // min(stage.size, stage.stride)
        boxes = ops.like_boxes(pools, ops.view(job, source, strides), y)
        for box, dst, terms in sorted(boxes, key=lambda like: prod(like[0]), reverse=follows_load):
            # The first stage's chunks follow the load, and the last's lead the store.
            chunk = ops.slab(box, most, strides if follows_load else y.strides)
            yield ops.sweep(box, [ops.reduce(dst, terms) if terms else _fill_lowest(dst)], chunk)
        source, size, follows_load = result, rest * stage.out_len, False
