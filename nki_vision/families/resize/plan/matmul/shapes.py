"""The shapes of box that are worth trying, for the rows and for the columns of matmuls."""

from collections.abc import Iterator, Sequence
from itertools import product

from nki_vision.families.resize.plan.dims import box
from nki_vision.families.resize.plan.matmul.boxes import BoxGrid
from nki_vision.families.resize.plan.taps.cuts import TapAxis
from nki_vision.hardware import MATMUL_MOVING_MAX, PARTITIONS
from nki_vision.planning.patterns import balanced, ceil_div

# Lengths for the axes that do not fill a box, and parts for it. Finer steps gain under 1%.
_THIN_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16, 32)
_INNER_LENGTHS = (1, 2, 4, 8, 16)
_PARTS = (1, 2, 3, 4, 6, 8, 16)
# A copy has four free dimensions and an activation three; slots take one of each.
_MOST_IN_DIMS, _MOST_OUT_DIMS = 3, 2

_Choices = dict[int, Sequence[int]]  # lengths, by axis


def row_boxes(axes: Sequence[TapAxis], most: int) -> list[BoxGrid]:
    """For the rows `[planes, *spatial]`, of at most `most` outputs."""
    spatial = range(1, len(axes))
    found = set()
    for lengths in _shapes(axes, spatial, {}, most, True) if spatial else [[1]]:
        single = _boxes(axes, lengths)
        # Whole planes follow each other in HBM, so several parts of them make long runs.
        is_whole = spatial and single.count == axes[0].out_len
        stacks = [parts * PARTITIONS // single.reads for parts in _PARTS[: 4 if is_whole else 1]]
        if is_whole and single.parts > 1:  # Tall planes may fill their last part together.
            stacks += [2, 3]
        for stack in (1, *stacks, PARTITIONS // single.longest):
            planes = balanced(axes[0].out_len, max(min(stack, most // single.longest), 1))
            found.add((planes, *lengths[1:]))
    return [_boxes(axes, lengths) for lengths in sorted(found)]


def _boxes(axes: Sequence[TapAxis], lengths: Sequence[int]) -> BoxGrid:
    return BoxGrid([axis.cut(length, even=1) for axis, length in zip(axes, lengths)])


def column_boxes(axes: Sequence[TapAxis]) -> list[BoxGrid]:
    """For the columns `[planes, *spatial, inner]`."""
    fixed: _Choices = {len(axes) - 1: _thin(axes[-1], _INNER_LENGTHS)}
    spatial = range(1, len(axes) - 1)
    found = set(map(tuple, _shapes(axes, spatial, fixed, MATMUL_MOVING_MAX, False)))
    return list(filter(_has_views, (_boxes(axes, lengths) for lengths in sorted(found))))


def _has_views(boxes: BoxGrid) -> bool:
    cuts = boxes.cuts
    inputs = box([cut.window for cut in cuts], [cut.axis.src_stride for cut in cuts])
    outputs = box([cut.longest for cut in cuts], [cut.axis.dst_stride for cut in cuts])
    return len(inputs) <= _MOST_IN_DIMS and len(outputs) <= _MOST_OUT_DIMS


def _thin(axis: TapAxis, lengths: Sequence[int]) -> list[int]:
    whole = [axis.out_len] if axis.out_len <= PARTITIONS else []
    return sorted({min(length, axis.out_len) for length in (*lengths, *whole)})


def _shapes(
    axes: Sequence[TapAxis], spatial: range, fixed: _Choices, most: int, are_rows: bool
) -> Iterator[list[int]]:
    """Boxes that are long on the last spatial axis, and boxes of whole rows of it."""
    *leading, last = spatial
    thin = _THIN_LENGTHS if len(leading) < 2 else _THIN_LENGTHS[:4]
    ways = [(last, {**fixed, **{at: _thin(axes[at], thin) for at in leading}})]
    if leading:
        rest = {at: _thin(axes[at], thin[:2]) for at in leading[:-1]}
        ways.append((leading[-1], {**fixed, **rest, last: [axes[last].out_len]}))
    for filled, choices in ways:
        for picks in product(*choices.values()):
            lengths = [dict(zip(choices, picks)).get(at, 1) for at in range(len(axes))]
            others = BoxGrid([axes[at].cut(lengths[at], even=1) for at in choices])
            filling = _filling(axes[filled], others.reads, others.longest, most, are_rows)
            for length in sorted(filling):
                yield [*lengths[:filled], length, *lengths[filled + 1 :]]


def _filling(axis: TapAxis, reads: int, outputs: int, most: int, are_rows: bool) -> set[int]:
    """Lengths for one axis that use up what the others leave of a box."""
    longest = min(most // outputs, axis.out_len)
    lengths = {ceil_div(axis.out_len, count) for count in (1, 2, 3, 4)} | {PARTITIONS // outputs}
    for parts in _PARTS:
        length = max(min(axis.longest_block(parts * PARTITIONS // reads), longest), 1)
        period = axis.taps.period if axis.taps else 1
        whole_slots = length * outputs // PARTITIONS * PARTITIONS // outputs
        lengths |= {length, balanced(axis.out_len, length), length - length % period, whole_slots}
        # More parts cost more matmuls, which only the longer DMA runs of rows can repay.
        if length * outputs >= PARTITIONS and (not are_rows or parts >= 8):
            break
    return {length for length in lengths if 1 <= length <= longest}
