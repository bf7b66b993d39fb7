"""From coordinates to windows: where each one starts, and what each of its pixels weighs.

A window lies wholly inside its image, so no coordinate can index outside a tensor. The padding only
decides which of the window's pixels are taps, and with which weights. The samples that the
partitions hold at one place along their free axis are a column.
"""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.records import Filter, Level, LevelAxis, SampleProgram
from nki_vision.families.sample.kernels.tiles import Span
from nki_vision.kernels.arithmetic import (
    cast,
    clamped,
    constant,
    counting,
    floor,
    like,
    pairwise,
    reduced,
    repeated,
    scalar,
    within,
)
from nki_vision.kernels.guard import LARGEST
from nki_vision.kernels.views import view

# From this far outside an axis no filter has a tap in it, so positions further out are all alike.
# It is between two pixels, where each of bicubic's taps has a weight.
_OUTSIDE = 3.5
_VANISHING = 1e-9  # A float is unchanged by this share of itself.


@dataclass(frozen=True)
class PlacedWindows(nl.NKIObject):
    """One level's windows along one axis. `start` is each one's first pixel, as int32.

    `taps` is `[column, tap]`, and `gain` is None unless the padding scales the derivative of u.
    """

    axis: LevelAxis
    start: nl.NkiTensor
    taps: nl.NkiTensor
    fraction: nl.NkiTensor
    gain: nl.NkiTensor


@dataclass(frozen=True)
class Windows(nl.NKIObject):
    """One level's windows, as a `[column, pixel of the window]` tile for each axis: the `weights`,
    their derivatives by the coordinate, and 1 where a pixel is no tap.

    Where padding can put taps of both signs on one pixel, `mixed` is 1 at such pixels, and
    `mixed_slopes` likewise. An infinity that meets both gives NaN, which their sum would not.
    """

    weights: list
    slopes: list
    misses: list
    mixed: list
    mixed_slopes: list


def make_usable(coordinates_sb: nl.NkiTensor, program: SampleProgram) -> nl.NkiTensor:
    """Bring float32 coordinates to the range of a grid, with 0 for NaN and those out of reach.

    Returns a predicate that is set for each sample that had one.
    """
    partitions, size = coordinates_sb.shape
    if program.unit_range:
        nisa.tensor_scalar(
            coordinates_sb, coordinates_sb, nl.multiply, 2.0, op1=nl.subtract, operand1=1.0
        )
    if program.reach == None:
        beyond_sb = pairwise(coordinates_sb, nl.not_equal, coordinates_sb, nl.uint8)
    else:
        within_sb = within(coordinates_sb, -program.reach, program.reach)
        beyond_sb = scalar(within_sb, nl.equal, 0.0, dtype=nl.uint8)
    zeros = constant(partitions, size, 0.0, nl.float32)
    nisa.tensor_copy_predicated(coordinates_sb, zeros, beyond_sb)
    return reduced(nl.maximum, beyond_sb, len(program.levels[0].axes), nl.uint8)


def level_view(
    tile_sb: nl.NkiTensor, program: SampleProgram, level: int, width: int, at: int, repeats: int = 1
) -> nl.NkiTensor:
    """Number `at` of each of a level's samples, in a tile of `[item, level, point, width]`."""
    item = len(program.levels) * program.points * width
    pairs = [[item, tile_sb.shape[1] // item], [width, program.points], [0, repeats]]
    return view(tile_sb, pairs, level * program.points * width + at)


def axis_view(tile_sb: nl.NkiTensor, program: SampleProgram, level: int, axis: int) -> nl.NkiTensor:
    """A level's coordinates along one axis, or their gradients."""
    rank = len(program.levels[level].axes)
    return level_view(tile_sb, program, level, rank, rank - 1 - axis if program.x_first else axis)


def place_windows(
    coordinates_sb: nl.NkiTensor, program: SampleProgram, level: int, with_slopes: bool
) -> list:
    axes, placed = program.levels[level].axes, []
    for at in range(len(axes)):
        axis = axes[at]
        coordinates = axis_view(coordinates_sb, program, level, at)
        u_sb, gain_sb = position(coordinates, axis, program.filter, with_slopes)
        taps_sb, fraction_sb = _taps(u_sb, axis, program.filter)
        least_sb = reduced(nl.minimum, taps_sb, len(program.filter.weights), nl.int32)
        # The bounds are applied to integers, so they hold whatever a float was cast to.
        start_sb = clamped(least_sb, 0, axis.size - axis.window)
        placed.append(PlacedWindows(axis, start_sb, taps_sb, fraction_sb, gain_sb))
    return placed


def weigh_windows(placed: list, program: SampleProgram, with_slopes: bool) -> Windows:
    windows, taps = Windows([], [], [], [], []), len(program.filter.weights)
    mixes = program.guarded and program.filter.pads_taps
    for along in placed:
        places_sb = pairwise(along.taps, nl.subtract, repeated(along.start, taps))
        hits_sb = _hits(places_sb, taps, along.axis.window)
        windows.misses.append(scalar(reduced(nl.maximum, hits_sb, taps, nl.float32), nl.equal, 0.0))
        terms_sb = _on_pixels(hits_sb, along.fraction, program.filter.weights)
        windows.weights.append(reduced(nl.add, terms_sb, taps, nl.float32))
        if mixes:
            windows.mixed.append(_has_both_signs(terms_sb, taps))
        if with_slopes:
            terms_sb = _on_pixels(hits_sb, along.fraction, program.filter.slopes)
            slope_sb = reduced(nl.add, terms_sb, taps, nl.float32)
            if mixes:
                windows.mixed_slopes.append(_has_both_signs(terms_sb, taps))
            if along.gain != None:
                slope_sb = pairwise(slope_sb, nl.multiply, repeated(along.gain, along.axis.window))
            scale = 2 * along.axis.scale if program.unit_range else along.axis.scale
            windows.slopes.append(scalar(slope_sb, nl.multiply, scale))
    return windows


def position(coordinates: nl.NkiTensor, axis: LevelAxis, filter: Filter, with_gain: bool) -> tuple:
    """The position u in pixels, and how the padding scales its derivative, or None if it does not.

    Ties depend on the order of the three roundings, which is PyTorch's.
    """
    if axis.scale > 0:
        u_sb = scalar(coordinates, nl.add, axis.lift, nl.multiply, axis.scale)
    else:  # Every finite coordinate is on the one pixel, and the product would be NaN for the rest.
        u_sb = scalar(within(coordinates, -LARGEST, LARGEST), nl.equal, 0.0, nl.multiply, -2.0)
    if axis.shift != 0:
        u_sb = scalar(u_sb, nl.add, axis.shift)
    if filter.padding != "zeros" and not filter.pads_taps:
        return _padded(u_sb, axis, filter.padding, with_gain)
    if filter.padding != "reflection":
        u_sb = clamped(u_sb, -_OUTSIDE, axis.size - 1 + _OUTSIDE)
    return u_sb, None


def _padded(u_sb: nl.NkiTensor, axis: LevelAxis, padding: str, with_gain: bool) -> tuple:
    sign_sb = None
    if padding == "reflection" and axis.period > 0:
        u_sb, sign_sb = _reflected(u_sb, axis, with_gain)
    gain_sb = None
    if with_gain:
        after_first = scalar(u_sb, nl.greater, 0.0)
        gain_sb = pairwise(after_first, nl.multiply, scalar(u_sb, nl.less, float(axis.size - 1)))
        if sign_sb != None:
            gain_sb = pairwise(gain_sb, nl.multiply, sign_sb)
    return clamped(u_sb, 0, axis.size - 1), gain_sb


def _reflected(u_sb: nl.NkiTensor, axis: LevelAxis, with_sign: bool) -> tuple:
    """u's distance from the nearest image of the axis's low end, which lies at `axis.shift`.

    There is no modulo instruction. Taking whole periods away is exact within the program's reach.
    """
    period = float(axis.period)
    from_low_sb = scalar(u_sb, nl.subtract, axis.shift)
    periods_sb = cast(scalar(from_low_sb, nl.multiply, 1 / period, dtype=nl.int32), nl.float32)
    phase_sb = pairwise(from_low_sb, nl.subtract, scalar(periods_sb, nl.multiply, period))
    near_sb = pairwise(phase_sb, nl.maximum, scalar(phase_sb, nl.multiply, -1.0))
    # Close to half a period, the rounded reciprocal may have picked the further of two images.
    far_sb = scalar(near_sb, nl.multiply, -1.0, nl.add, period)
    sign_sb = None
    if with_sign:
        slope_sb = pairwise(phase_sb, nl.multiply, pairwise(far_sb, nl.subtract, near_sb))
        sign_sb = like(slope_sb, nl.float32)
        nisa.activation(sign_sb, nl.sign, slope_sb)
    return scalar(pairwise(near_sb, nl.minimum, far_sb), nl.add, axis.shift), sign_sb


def _taps(u_sb: nl.NkiTensor, axis: LevelAxis, filter: Filter) -> tuple:
    """The taps' pixels as `[column, tap]`, which may be outside the axis, and `u - floor(u)`."""
    partitions, columns = u_sb.shape
    taps = len(filter.weights)
    if taps == 1:
        return cast(u_sb, nl.int32), u_sb
    floor_sb = floor(u_sb)
    steps_sb = counting(partitions, [[1, taps]], filter.first, nl.float32)
    taps_sb = pairwise(repeated(floor_sb, taps), nl.add, view(steps_sb, [[0, columns], [1, taps]]))
    if filter.pads_taps:
        taps_sb, _ = _padded(taps_sb, axis, filter.padding, False)
    return taps_sb, pairwise(u_sb, nl.subtract, floor_sb)


def _hits(places_sb: nl.NkiTensor, taps: int, window: int) -> nl.NkiTensor:
    """`[column, pixel of the window, tap]`: 1 where the tap, at its place, falls on the pixel."""
    columns = places_sb.shape[1] // taps
    pixels_sb = counting(places_sb.shape[0], [[1, window], [0, taps]], 0, nl.float32)
    places = view(places_sb, [[taps, columns], [0, window], [1, taps]])
    return pairwise(places, nl.equal, view(pixels_sb, [[0, columns], [1, window * taps]]))


def _on_pixels(
    hits_sb: nl.NkiTensor, fraction_sb: nl.NkiTensor, polynomials: tuple
) -> nl.NkiTensor:
    """`[column, pixel of the window, tap]`: the tap's polynomial where it hits, and 0 elsewhere."""
    partitions, columns = fraction_sb.shape
    taps = len(polynomials)
    values_sb = nl.ndarray((partitions, columns * taps), nl.float32)
    for tap in range(taps):
        _evaluate(view(values_sb, [[taps, columns]], tap), polynomials[tap], fraction_sb)
    window = hits_sb.shape[1] // (columns * taps)
    values = view(values_sb, [[taps, columns], [0, window], [1, taps]])
    return pairwise(hits_sb, nl.multiply, values)


def _has_both_signs(terms_sb: nl.NkiTensor, taps: int) -> nl.NkiTensor:
    most_sb = reduced(nl.maximum, terms_sb, taps, nl.float32)
    least_sb = reduced(nl.minimum, terms_sb, taps, nl.float32)
    return scalar(pairwise(most_sb, nl.multiply, least_sb), nl.less, 0.0)


def spoiling_shares(mixed: list, level: Level, columns: Span) -> nl.NkiTensor:
    """`[column, pixel]`. Adding this share of itself to a value turns an infinity into NaN where
    taps are mixed, and changes nothing else."""
    mixed_sb = over_window(mixed, level, columns, nl.maximum, nl.float32, nl.sbuf)
    return scalar(mixed_sb, nl.multiply, -2 * _VANISHING, nl.add, _VANISHING)


def _evaluate(dst: nl.NkiTensor, coefficients: tuple, x_sb: nl.NkiTensor) -> None:
    """Horner's rule."""
    if len(coefficients) == 1:
        nisa.memset(dst, coefficients[0])
    elif len(coefficients) == 2:
        nisa.tensor_scalar(
            dst, x_sb, nl.multiply, coefficients[0], op1=nl.add, operand1=coefficients[1]
        )
    else:
        sum_sb = scalar(x_sb, nl.multiply, coefficients[0])
        for coefficient in coefficients[1:-1]:
            nisa.scalar_tensor_tensor(sum_sb, sum_sb, nl.add, coefficient, nl.multiply, x_sb)
        nisa.tensor_scalar(dst, sum_sb, nl.add, coefficients[-1])


def over_window(
    factors: list, level: Level, columns: Span, op: object, dtype: object, buffer: object
) -> nl.NkiTensor:
    """`[column, pixel of the window]`, from a tile for each axis, which `op` combines."""
    result, size, first = factors[0], level.axes[0].window, columns.start
    for at in range(1, len(factors)):
        window = level.axes[at].window
        outer = view(result, [[size, columns.size], [1, size], [0, window]], first * size)
        pairs = [[window, columns.size], [0, size], [1, window]]
        inner = view(factors[at], pairs, columns.start * window)
        size, first = size * window, 0
        place = buffer if at == len(factors) - 1 else nl.sbuf
        result = nl.ndarray((result.shape[0], columns.size * size), dtype, buffer=place)
        nisa.tensor_tensor(result, outer, inner, op)
    return result
