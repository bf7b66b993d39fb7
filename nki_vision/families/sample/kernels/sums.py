"""The two sums over a group's windows: forward's over their pixels, and backward's over channels.

A partition's windows are `[column, pixel, channel]`, or `[column, channel, pixel]` if `planar`.
Weights and gradients are broadcast from PSUM, which on trn1 doubles Vector's rate.
"""

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.samples import ColumnGroup
from nki_vision.families.sample.kernels.tiles import Span
from nki_vision.families.sample.kernels.windows import over_window, spoiling_shares
from nki_vision.kernels.arithmetic import like, pairwise, repeated
from nki_vision.kernels.views import merged, reduce_last, view

# A sum over pixels is strided, at half rate. With more channels than this, Vector would then fall
# behind the gathers, so Scalar first puts each channel's terms side by side.
_STRIDED_CHANNELS_MAX = 16


def clear_misses(
    buffer_sb: nl.NkiTensor, misses: list, zero_sb: nl.NkiTensor, planar: bool, group: ColumnGroup
) -> None:
    """Zero the pixels that are no taps. A weight of 0 would turn an infinite one into NaN."""
    misses_psum = over_window(misses, group.level, group.columns, nl.maximum, nl.uint32, nl.psum)
    channels, row, dtype = group.channels.size, buffer_sb.shape[1], buffer_sb.dtype
    if dtype != nl.float32 and channels % 2 == 0 and not planar:
        channels, row, dtype = channels // 2, row // 2, nl.float32  # two channels in each word
    size = misses_psum.shape[1] * channels
    windows = buffer_sb.ap([[row, group.partitions], [1, size]], offset=0, dtype=dtype)
    zeros = zero_sb.ap(
        [[1 if dtype == nl.float32 else 2, group.partitions], [0, size]], offset=0, dtype=dtype
    )
    nisa.tensor_copy_predicated(
        windows, zeros, _in_each_channel(misses_psum, planar, group, channels)
    )


def spoil_mixed(buffer_sb: nl.NkiTensor, mixed: list, planar: bool, group: ColumnGroup) -> None:
    shares_sb = spoiling_shares(mixed, group.level, group.columns)
    little_sb = _times(buffer_sb, _in_each_channel(shares_sb, planar, group, group.channels.size))
    windows = buffer_sb[0 : group.partitions, 0 : little_sb.shape[1]]
    nisa.tensor_tensor(windows, windows, little_sb, nl.add)


def sum_windows(
    result_sb: nl.NkiTensor,
    result_pairs: list,
    buffer_sb: nl.NkiTensor,
    weights: list,
    attention: nl.NkiTensor,
    planar: bool,
    by_pixel: bool,
    group: ColumnGroup,
) -> None:
    """Write each item's weighted sum over its windows. `result_pairs` are `[item, channel]`.

    Unless it is None, the group's `attention` multiplies each window's sum.
    """
    if by_pixel:
        _add_each_pixel(result_sb, result_pairs, buffer_sb, weights, attention, group)
        return
    channels, items = group.channels.size, group.items
    weights_psum = over_window(
        weights, group.level, group.columns, nl.multiply, nl.float32, nl.psum
    )
    terms, first = weights_psum.shape[1] // items.size, items.start * result_pairs[0][0]
    if planar:  # The terms of all an item's points come together in each channel.
        window, row = group.level.window, [[buffer_sb.shape[1], group.partitions]]
        in_item = [[window, channels], [window * channels, terms // window], [1, window]]
        windows = buffer_sb.ap(row + merged([[terms * channels, items.size]] + in_item), offset=0)
        factors = view(weights_psum, [[terms, items.size], [0, channels], [1, terms]])
        terms_sb = pairwise(windows, nl.multiply, factors)
    else:
        terms_sb = _times(buffer_sb, repeated(weights_psum, channels))
    kept = [[terms * channels, items.size], [terms if planar else 1, channels]]
    if result_pairs[0][0] == 1:  # A wide innermost stride would halve the rate.
        kept, result_pairs = [kept[1], kept[0]], [result_pairs[1], result_pairs[0]]
    pairs = kept + [[1 if planar else channels, terms]]
    if not planar and channels > _STRIDED_CHANNELS_MAX:
        turned_sb = like(terms_sb, nl.float32)
        nisa.activation(turned_sb, nl.copy, view(terms_sb, pairs))
        terms_sb, pairs = turned_sb, [[terms, items.size * channels], [1, terms]]
    if attention != None:
        window, step, points = group.level.window, pairs[-1][0], terms // group.level.window
        samples_sb = nl.ndarray((group.partitions, group.columns.size * channels), nl.float32)
        by_point = pairs[:-1] + [[window * step, points], [step, window]]
        reduce_last(samples_sb, nl.add, terms_sb, by_point)
        factors = view(attention, [[points, items.size], [0, channels], [1, points]])
        terms_sb = pairwise(samples_sb, nl.multiply, factors)
        pairs = [[points, items.size * channels], [1, points]]
    reduce_last(view(result_sb, result_pairs, first), nl.add, terms_sb, pairs)


def _add_each_pixel(
    result_sb: nl.NkiTensor,
    result_pairs: list,
    buffer_sb: nl.NkiTensor,
    weights: list,
    attention: nl.NkiTensor,
    group: ColumnGroup,
) -> None:
    """In half the cycles, but with an instruction for each pixel."""
    channels, window = group.channels.size, group.level.window
    weights_sb = over_window(weights, group.level, group.columns, nl.multiply, nl.float32, nl.sbuf)
    values_sb, terms = buffer_sb, weights_sb.shape[1] // group.items.size
    if attention != None:
        values_sb = nl.ndarray((group.partitions, group.columns.size * channels), nl.float32)
        for column in range(group.columns.size):
            sample = values_sb[:, nl.ds(column * channels, channels)]
            _add_scaled(sample, buffer_sb, weights_sb, Span(column * window, window))
        weights_sb, terms = attention, terms // window
    for item in range(group.items.size):
        result = view(result_sb, result_pairs[1:], (group.items.start + item) * result_pairs[0][0])
        _add_scaled(result, values_sb, weights_sb, Span(item * terms, terms))


def _add_scaled(
    result: nl.NkiTensor, values_sb: nl.NkiTensor, weights_sb: nl.NkiTensor, terms: Span
) -> None:
    partitions, channels = result.shape
    sum_psum = nl.ndarray((partitions, channels), nl.float32, buffer=nl.psum)
    for term in range(terms.size):
        at = terms.start + term
        values = values_sb[0:partitions, nl.ds(at * channels, channels)]
        dst, weight = result if term == terms.size - 1 else sum_psum, weights_sb[:, nl.ds(at, 1)]
        if term == 0:
            nisa.activation(dst, nl.copy, values, scale=weight)
        else:
            nisa.scalar_tensor_tensor(dst, values, nl.multiply, weight, nl.add, sum_psum)


def sum_channels(
    dots_sb: nl.NkiTensor,
    buffer_sb: nl.NkiTensor,
    gradient_psum: nl.NkiTensor,
    planar: bool,
    group: ColumnGroup,
) -> None:
    """Write each pixel's dot product with its item's gradient, as `[column, pixel]`."""
    channels, window, columns = group.channels.size, group.level.window, group.columns
    terms_sb = _times(buffer_sb, in_each_pixel(gradient_psum, planar, group))
    pairs = [[channels, columns.size * window], [1, channels]]
    if planar:
        pairs = [[window * channels, columns.size], [1, window], [window, channels]]
    dots = dots_sb[:, nl.ds(columns.start * window, columns.size * window)]
    reduce_last(dots, nl.add, terms_sb, pairs)


def in_each_pixel(by_item: nl.NkiTensor, planar: bool, group: ColumnGroup) -> nl.NkiTensor:
    """An `[item, channel]` or `[column, channel]` tile, broadcast over its windows."""
    channels = group.channels.size
    items = by_item.shape[1] // channels
    pixels = [0, group.level.window * group.columns.size // items]
    inner = [[1, channels], pixels] if planar else [pixels, [1, channels]]
    return view(by_item, [[channels, items]] + inner)


def _in_each_channel(
    by_pixel: nl.NkiTensor, planar: bool, group: ColumnGroup, channels: int
) -> nl.NkiTensor:
    """A `[column, pixel]` tile, broadcast over the channels."""
    window = group.level.window
    inner = [[0, channels], [1, window]] if planar else [[1, window], [0, channels]]
    return view(by_pixel, [[window, group.columns.size]] + inner)


def _times(buffer_sb: nl.NkiTensor, factors: nl.NkiTensor) -> nl.NkiTensor:
    partitions = factors.shape[0]
    return pairwise(buffer_sb[0:partitions, 0 : factors.size // partitions], nl.multiply, factors)
