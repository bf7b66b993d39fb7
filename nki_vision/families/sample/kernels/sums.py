"""The two sums over a group's windows: forward's over their pixels, and backward's over channels.

Weights and gradients are broadcast from PSUM, which on trn1 doubles Vector's rate.
"""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.samples import ColumnGroup
from nki_vision.families.sample.kernels.tiles import Span, in_order
from nki_vision.kernels.arithmetic import like, pairwise, repeated
from nki_vision.kernels.views import merged, reduce_last, view

# A sum over pixels is strided, at half rate. With more channels than this, Vector would then fall
# behind the gathers, so Scalar first puts each channel's terms side by side. Single pixels are few
# enough as they are.
_STRIDED_CHANNELS_MAX = 16


@dataclass(frozen=True)
class Gathered(nl.NKIObject):
    """A group's columns of `window` pixels, at the start of a buffer: `[column, pixel, channel]`,
    or if `planar`, `[column, channel, pixel]`. `by_pixel` is the job's."""

    buffer_sb: nl.NkiTensor
    planar: bool
    by_pixel: bool
    window: int
    group: ColumnGroup

    def clear_misses(self, zero_sb: nl.NkiTensor) -> None:
        """Zero the pixels that are no taps. A weight of 0 would turn an infinite one into NaN."""
        group, dtype, partitions = self.group, self.buffer_sb.dtype, self.group.tile.partitions
        misses_psum = group.any_of(group.windows.misses, nl.uint32, nl.psum)
        channels, row = group.channels.size, self.buffer_sb.shape[1]
        if dtype != nl.float32 and channels % 2 == 0 and not self.planar:
            channels, row, dtype = channels // 2, row // 2, nl.float32  # two channels in each word
        size, word = misses_psum.shape[1] * channels, 1 if dtype == nl.float32 else 2
        windows = self.buffer_sb.ap([[row, partitions], [1, size]], offset=0, dtype=dtype)
        zeros = zero_sb.ap([[word, partitions], [0, size]], offset=0, dtype=dtype)
        nisa.tensor_copy_predicated(windows, zeros, self._in_each_channel(misses_psum, channels))

    def spoil_mixed(self) -> None:
        shares_sb = self.group.spoiling_shares(self.group.windows.mixed)
        shares = self._in_each_channel(shares_sb, self.group.channels.size)
        windows = self._windows()
        nisa.tensor_tensor(windows, windows, pairwise(windows, nl.multiply, shares), nl.add)

    def sum_channels(self, dots: nl.NkiTensor, dy_psum: nl.NkiTensor) -> None:
        """Write each pixel's dot product with its item's gradient, as `[column, pixel]`."""
        group, channels, window = self.group, self.group.channels.size, self.window
        terms_sb = pairwise(self._windows(), nl.multiply, group.in_each_pixel(dy_psum, self.planar))
        pairs = [[channels, group.columns.size * window], [1, channels]]
        if self.planar:
            pairs = [[window * channels, group.columns.size], [1, window], [window, channels]]
        reduce_last(dots, nl.add, terms_sb, pairs)

    def sum_pixels(
        self, sums_sb: nl.NkiTensor, sums: list, first: int, factors: list, attention: nl.NkiTensor
    ) -> None:
        """Write each item's weighted sum over its windows to the `[item, channel]` pairs of `sums`,
        from item `first` on. Unless it is None, a column's `attention` multiplies its own sum."""
        group, channels, summed = self.group, self.group.channels.size, self
        weights = group.products(factors, nl.sbuf if self.by_pixel else nl.psum)
        if attention != None:  # Finished samples are then summed as windows of one pixel.
            partitions, columns = attention.shape
            samples_sb = nl.ndarray((partitions, columns * channels), nl.float32)
            self._sum(samples_sb, [[channels, columns], [1, channels]], 0, weights)
            summed, weights = Gathered(samples_sb, False, self.by_pixel, 1, group), attention
        summed._sum(sums_sb, sums, first * sums[0][0], weights)

    def _sum(self, sums_sb: nl.NkiTensor, sums: list, offset: int, weights: nl.NkiTensor) -> None:
        """Each of the `sums` is of equally many columns."""
        planar, window = self.planar, self.window
        stride, items = sums[0]
        channels, terms = self.group.channels.size, weights.shape[1] // items
        if self.by_pixel:
            for item in range(items):
                result = view(sums_sb, sums[1:], offset + item * stride)
                _add_scaled(result, self._windows(), weights, Span(item * terms, terms))
            return
        if planar:  # The terms of all an item's points come together in each channel.
            row = [[self.buffer_sb.shape[1], self.group.tile.partitions]]
            in_item = [[window, channels], [window * channels, terms // window], [1, window]]
            pairs = merged([[terms * channels, items]] + in_item)
            windows = self.buffer_sb.ap(row + pairs, offset=0)
            factors = view(weights, [[terms, items], [0, channels], [1, terms]])
            terms_sb = pairwise(windows, nl.multiply, factors)
        else:
            terms_sb = pairwise(self._windows(), nl.multiply, repeated(weights, channels))
        kept = [[terms * channels, items], [terms if planar else 1, channels]]
        if stride == 1:  # A wide innermost stride would halve the rate.
            kept, sums = [kept[1], kept[0]], [sums[1], sums[0]]
        step = 1 if planar else channels
        if not planar and window > 1 and channels > _STRIDED_CHANNELS_MAX:
            turned_sb = like(terms_sb, nl.float32)
            nisa.activation(turned_sb, nl.copy, view(terms_sb, kept + [[step, terms]]))
            terms_sb, kept, step = turned_sb, [[terms, items * channels]], 1
        reduce_last(view(sums_sb, sums, offset), nl.add, terms_sb, kept + [[step, terms]])

    def _windows(self) -> nl.NkiTensor:
        group = self.group
        size = group.columns.size * self.window * group.channels.size
        return self.buffer_sb[0 : group.tile.partitions, 0:size]

    def _in_each_channel(self, by_pixel: nl.NkiTensor, channels: int) -> nl.NkiTensor:
        """A `[column, pixel]` tile, broadcast over the channels."""
        in_column = in_order([[1, self.window]], [0, channels], self.planar)
        return view(by_pixel, [[self.window, self.group.columns.size]] + in_column)


def _add_scaled(
    result: nl.NkiTensor, values: nl.NkiTensor, weights: nl.NkiTensor, terms: Span
) -> None:
    """In half the cycles of a product and a sum, but with an instruction for each term."""
    sum_psum = nl.ndarray(result.shape, nl.float32, buffer=nl.psum)
    for at in range(terms.size):
        term, dst = Span(terms.start + at, 1), result if at == terms.size - 1 else sum_psum
        pixel, weight = term.of(values, result.shape[1]), term.of(weights)
        if at == 0:
            nisa.activation(dst, nl.copy, pixel, scale=weight)
        else:
            nisa.scalar_tensor_tensor(dst, pixel, nl.multiply, weight, nl.add, sum_psum)
