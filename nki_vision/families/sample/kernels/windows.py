"""From coordinates to windows: where each one starts, and what each of its pixels weighs.

A window lies wholly inside its image, so no coordinate can index outside a tensor. The padding only
decides which of the window's pixels are taps, and with which weights.
"""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.records import Filter, Level, LevelAxis, SampleProgram
from nki_vision.families.sample.kernels.samples import Windows, axis_view, level_view
from nki_vision.kernels.arithmetic import (
    cast,
    clamped,
    counting,
    fill_where,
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


def make_usable(coordinates_sb: nl.NkiTensor, program: SampleProgram) -> nl.NkiTensor:
    """Bring float32 coordinates to the range of a grid, with 0 for NaN and those out of reach.

    Returns a predicate that is set for each sample that had one.
    """
    if program.unit_range:
        nisa.tensor_scalar(
            coordinates_sb, coordinates_sb, nl.multiply, 2.0, op1=nl.subtract, operand1=1.0
        )
    if program.reach == None:
        beyond_sb = pairwise(coordinates_sb, nl.not_equal, coordinates_sb, nl.uint8)
    else:
        within_sb = within(coordinates_sb, -program.reach, program.reach)
        beyond_sb = scalar(within_sb, nl.equal, 0.0, dtype=nl.uint8)
    fill_where(coordinates_sb, 0.0, beyond_sb)
    return reduced(nl.maximum, beyond_sb, len(program.levels[0].axes), nl.uint8)


def place(
    coordinates: nl.NkiTensor, axis: LevelAxis, filter: Filter, with_gain: bool
) -> PlacedWindows:
    u_sb, gain_sb = _position(coordinates, axis, filter, with_gain)
    partitions, columns = u_sb.shape
    if filter.taps == 1:
        taps_sb, fraction_sb = cast(u_sb, nl.int32), u_sb
    else:
        floor_sb = floor(u_sb)
        steps_sb = counting(partitions, [[1, filter.taps]], 1 - filter.taps // 2, nl.float32)
        steps = view(steps_sb, [[0, columns], [1, filter.taps]])
        taps_sb = pairwise(repeated(floor_sb, filter.taps), nl.add, steps)
        if filter.pads_taps:
            taps_sb, _ = _padded(taps_sb, axis, filter.padding, False)
        fraction_sb = pairwise(u_sb, nl.subtract, floor_sb)
    least_sb = reduced(nl.minimum, taps_sb, filter.taps, nl.int32)
    # The bounds are applied to integers, so they hold whatever a float was cast to.
    start_sb = clamped(least_sb, 0, axis.size - axis.window)
    return PlacedWindows(axis, start_sb, taps_sb, fraction_sb, gain_sb)


def weigh(
    windows: Windows, along: PlacedWindows, program: SampleProgram, with_slopes: bool
) -> None:
    """Give `windows` their next axis."""
    filter, taps = program.filter, program.filter.taps
    mixes, hits_sb = program.guarded and filter.pads_taps, _hits(along, taps)
    windows.misses.append(scalar(reduced(nl.maximum, hits_sb, taps, nl.float32), nl.equal, 0.0))
    terms_sb = _on_pixels(hits_sb, along, filter.weights)
    windows.weights.append(reduced(nl.add, terms_sb, taps, nl.float32))
    if mixes:
        windows.mixed.append(_has_both_signs(terms_sb, taps))
    if with_slopes:
        terms_sb = _on_pixels(hits_sb, along, filter.slopes)
        slope_sb = reduced(nl.add, terms_sb, taps, nl.float32)
        if mixes:
            windows.mixed_slopes.append(_has_both_signs(terms_sb, taps))
        if along.gain != None:
            slope_sb = pairwise(slope_sb, nl.multiply, repeated(along.gain, along.axis.window))
        scale = 2 * along.axis.scale if program.unit_range else along.axis.scale
        windows.slopes.append(scalar(slope_sb, nl.multiply, scale))


def positions_of(
    coordinates_sb: nl.NkiTensor, unusable_sb: nl.NkiTensor, level: Level, filter: Filter
) -> list:
    """u along each axis, for matmuls. A sample that is unusable lies outside the image."""
    positions = []
    for axis in level.axes:
        u_sb, _ = _position(axis_view(coordinates_sb, level, axis), axis, filter, False)
        positions.append(u_sb)
    fill_where(u_sb, -_OUTSIDE, level_view(unusable_sb, level))
    return positions


def _position(coordinates: nl.NkiTensor, axis: LevelAxis, filter: Filter, with_gain: bool) -> tuple:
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


def _hits(along: PlacedWindows, taps: int) -> nl.NkiTensor:
    """`[column, pixel of the window, tap]`: 1 where the tap falls on the pixel."""
    partitions, columns = along.start.shape
    window = along.axis.window
    places_sb = pairwise(along.taps, nl.subtract, repeated(along.start, taps))
    pixels_sb = counting(partitions, [[1, window], [0, taps]], 0, nl.float32)
    places = view(places_sb, [[taps, columns], [0, window], [1, taps]])
    return pairwise(places, nl.equal, view(pixels_sb, [[0, columns], [1, window * taps]]))


def _on_pixels(hits_sb: nl.NkiTensor, along: PlacedWindows, polynomials: tuple) -> nl.NkiTensor:
    """`[column, pixel of the window, tap]`: the tap's polynomial where it hits, and 0 elsewhere."""
    values_sb, taps, columns = like(along.taps, nl.float32), len(polynomials), along.start.shape[1]
    for tap in range(taps):
        _evaluate(view(values_sb, [[taps, columns]], tap), polynomials[tap], along.fraction)
    values = view(values_sb, [[taps, columns], [0, along.axis.window], [1, taps]])
    return pairwise(hits_sb, nl.multiply, values)


def _has_both_signs(terms_sb: nl.NkiTensor, taps: int) -> nl.NkiTensor:
    most_sb = reduced(nl.maximum, terms_sb, taps, nl.float32)
    least_sb = reduced(nl.minimum, terms_sb, taps, nl.float32)
    return scalar(pairwise(most_sb, nl.multiply, least_sb), nl.less, 0.0)


def _evaluate(dst: nl.NkiTensor, coefficients: tuple, x_sb: nl.NkiTensor) -> None:
    """Horner's rule."""
    if len(coefficients) == 1:
        nisa.memset(dst, coefficients[0])
    elif len(coefficients) == 2:
        slope, constant_term = coefficients
        nisa.tensor_scalar(dst, x_sb, nl.multiply, slope, op1=nl.add, operand1=constant_term)
    else:
        sum_sb = scalar(x_sb, nl.multiply, coefficients[0])
        for coefficient in coefficients[1:-1]:
            nisa.scalar_tensor_tensor(sum_sb, sum_sb, nl.add, coefficient, nl.multiply, x_sb)
        nisa.tensor_scalar(dst, sum_sb, nl.add, coefficients[-1])
