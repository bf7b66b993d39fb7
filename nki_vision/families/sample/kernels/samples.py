"""A tile's samples once they are prepared, and the groups in which the passes take them.

The samples that the partitions hold at one place along their free axis are a column.
"""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.records import Level, LevelAxis
from nki_vision.families.sample.kernels.tiles import BoxTile, Span, in_order
from nki_vision.kernels.arithmetic import cast, counting, pairwise, scalar
from nki_vision.kernels.views import size_of, view

_VANISHING = 1e-9  # A float is unchanged by this share of itself.


@dataclass
class Windows(nl.NKIObject):
    """One level's windows: the rows that they are gathered from, which for matmuls are their first
    pixels, and those that their gradients are added to. What a job does not need is None.

    The lists have a `[column, pixel of the window]` tile for each axis: the `weights`, those with
    a factor in the first axis's, their derivatives by the coordinate, and 1 where a pixel is no
    tap. Where padding can put taps of both signs on one pixel, `mixed` is 1 at such pixels, and
    `mixed_slopes` likewise. An infinity that meets both gives NaN, which their sum would not.
    """

    source_rows: nl.NkiTensor
    accumulator_rows: nl.NkiTensor
    weights: list
    scaled: list
    slopes: list
    misses: list
    mixed: list
    mixed_slopes: list


@dataclass(frozen=True)
class ColumnGroup(nl.NKIObject):
    """In one level: some `items` of a part of a tile, their `columns`, and some `channels`."""

    tile: BoxTile
    level: Level
    windows: Windows
    items: Span
    columns: Span
    channels: Span

    def products(self, factors: list, buffer: object) -> nl.NkiTensor:
        """`[column, pixel of the window]`, from a tile for each axis."""
        return self._over_window(factors, nl.multiply, nl.float32, buffer)

    def any_of(self, marks: list, dtype: object, buffer: object) -> nl.NkiTensor:
        return self._over_window(marks, nl.maximum, dtype, buffer)

    def _over_window(
        self, factors: list, op: object, dtype: object, buffer: object
    ) -> nl.NkiTensor:
        axes, columns = self.level.axes, self.columns
        result, size, first = factors[0], axes[0].window, columns.start
        for at in range(1, len(factors)):
            window = axes[at].window
            outer = view(result, [[size, columns.size], [1, size], [0, window]], first * size)
            pairs = [[window, columns.size], [0, size], [1, window]]
            inner = view(factors[at], pairs, columns.start * window)
            size, first = size * window, 0
            place = buffer if at == len(factors) - 1 else nl.sbuf
            result = nl.ndarray((result.shape[0], columns.size * size), dtype, buffer=place)
            nisa.tensor_tensor(result, outer, inner, op)
        return result

    def spoiling_shares(self, mixed: list) -> nl.NkiTensor:
        """`[column, pixel]`. Adding this share of itself to a value turns an infinity into NaN
        where taps are mixed, and changes nothing else."""
        mixed_sb = self.any_of(mixed, nl.float32, nl.sbuf)
        return scalar(mixed_sb, nl.multiply, -2 * _VANISHING, nl.add, _VANISHING)

    def attention(self, attention_sb: nl.NkiTensor, repeats: int) -> nl.NkiTensor:
        """A view of a whole tile's attention, which has each column's so many times."""
        level = self.level
        pairs = [[level.item_samples, self.items.size], [1, level.points], [0, repeats]]
        item = self.columns.start // level.points
        return view(attention_sb, pairs, item * level.item_samples + level.first_sample)

    def attend(self, dst: nl.NkiTensor, attention_sb: nl.NkiTensor, dy: nl.NkiTensor) -> None:
        """Write `[column, channel]`: the attention times the items' gradient."""
        channels = self.channels.size
        by_column = view(dy, [[channels, self.items.size], [0, self.level.points], [1, channels]])
        nisa.tensor_tensor(dst, self.attention(attention_sb, channels), by_column, nl.multiply)

    def indices(self, pairs: list, offset: int) -> nl.NkiTensor:
        """For `nc_n_gather`: the elements of `pairs`, from `offset` after each column's row."""
        size, columns = size_of(pairs), self.columns
        offsets_sb = counting(self.tile.partitions, pairs, offset, nl.float32)
        starts = view(self.windows.source_rows, [[1, columns.size], [0, size]], columns.start)
        return pairwise(starts, nl.add, view(offsets_sb, [[0, columns.size], [1, size]]), nl.uint32)

    def in_each_pixel(self, by_item: nl.NkiTensor, planar: bool) -> nl.NkiTensor:
        """An `[item, channel]` or `[column, channel]` tile, broadcast over its windows."""
        channels = self.channels.size
        items = by_item.shape[1] // channels
        pixels = [[0, self.level.window * self.columns.size // items]]
        return view(by_item, [[channels, items]] + in_order(pixels, [1, channels], planar))


@dataclass(frozen=True)
class Samples(nl.NKIObject):
    """One sweep of a tile. `attention` and the predicate `unusable` are `[item, level, point]`.

    `images` is None, or numbers each partition's images in int32. Points have `coordinates`, and
    the windows of boxes are `placed` already. `windows` has an entry for each level.
    """

    tile: BoxTile
    sweep: int
    attention: nl.NkiTensor
    unusable: nl.NkiTensor
    images: nl.NkiTensor
    coordinates: nl.NkiTensor
    placed: list
    windows: list

    def group(self, level: Level, run: Span, items: Span, channels: Span) -> ColumnGroup:
        """Some `items` of the part that has `run` of each partition's queries."""
        first = run.start * self.tile.heads + items.start
        columns = Span(first * level.points, items.size * level.points)
        return ColumnGroup(self.tile, level, self.windows[level.number], items, columns, channels)

    def usable_attention(self, if_unusable: nl.NkiTensor) -> nl.NkiTensor:
        attention_sb = cast(self.attention, nl.float32)
        nisa.tensor_copy_predicated(attention_sb, if_unusable, self.unusable)
        return attention_sb

    def scale_weights(self, factors_sb: nl.NkiTensor, levels: tuple) -> None:
        for level in levels:
            windows = self.windows[level.number]
            factors = level_view(factors_sb, level, 1, 0, level.axes[0].window)
            first_sb = pairwise(windows.weights[0], nl.multiply, factors)
            windows.scaled = [first_sb] + windows.weights[1:]


def level_view(
    tile_sb: nl.NkiTensor, level: Level, width: int = 1, at: int = 0, repeats: int = 1
) -> nl.NkiTensor:
    """Number `at` of each of a level's samples, in a tile of `[item, level, point, width]`."""
    item = level.item_samples * width
    pairs = [[item, tile_sb.shape[1] // item], [width, level.points], [0, repeats]]
    return view(tile_sb, pairs, level.first_sample * width + at)


def axis_view(tile_sb: nl.NkiTensor, level: Level, axis: LevelAxis) -> nl.NkiTensor:
    """A level's coordinates along one axis, or their gradients."""
    return level_view(tile_sb, level, len(level.axes), axis.coordinate)
