"""How roi_align takes a bin's samples in sweeps."""

from collections.abc import Sequence
from itertools import product
from math import prod
from operator import eq

from nki_vision.families.sample import records
from nki_vision.planning.patterns import ceil_div

Pair = tuple[int, ...]  # y and x

# An adaptive bin's samples lie about a pixel apart, so at most this many more than an axis has
# pixels fall near it, however long the bin is.
_SPARE_SAMPLES = 6
# A sweep takes so few of a bin's samples that one gather can still bring all their channels.
_SWEEP_ELEMENTS, _SWEEP_POINTS_MIN, _SWEEP_POINTS_MAX = 1024, 4, 64


def roi_axes(
    starts: Sequence[Pair],
    shapes: Sequence[Pair],
    bins: Pair,
    ratio: int,
    most: Pair,
    channels: int,
) -> tuple[records.RoiAxis, ...]:
    """An adaptive `ratio` is 0, and no box then needs more than `most`, unless that is empty."""
    corners, sizes = list(zip(*starts)), list(zip(*shapes))
    enough = [ratio or max(lengths) + _SPARE_SAMPLES for lengths in sizes]
    ratios = list(map(min, most, enough)) if most and not ratio else enough
    points = _sweep(ratios, channels)
    sweeps, serves_all = map(ceil_div, ratios, points), map(eq, ratios, enough)
    return tuple(map(records.RoiAxis, bins, points, sweeps, serves_all, corners, sizes))


def _sweep(ratios: list[int], channels: int) -> tuple[int, ...]:
    """Its samples along each axis. Beyond those, a sweep costs about as much as one more."""
    most = min(max(_SWEEP_ELEMENTS // channels, _SWEEP_POINTS_MIN), _SWEEP_POINTS_MAX)
    shapes = product(*(range(1, min(ratio, most) + 1) for ratio in ratios))
    return min(
        (shape for shape in shapes if prod(shape) <= most),
        key=lambda shape: prod(map(ceil_div, ratios, shape)) * (prod(shape) + 1),
    )
