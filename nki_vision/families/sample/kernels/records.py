"""What the sampling kernels are told. grid_sample has one head, one level and one point a query."""

from dataclasses import dataclass

import nki.language as nl

from nki_vision.families.sample.kernels.tiles import BoxTile, BoxTiling, Index, IndexLayout


@dataclass(frozen=True)
class LevelAxis(nl.NKIObject):
    """One spatial axis. A sample's `coordinate`-th number g is at `(g + lift) * scale + shift`.

    Its taps lie in a window of `window` pixels that is wholly inside the axis. `stride` is in
    pixels, and `period` is that of the reflections.
    """

    size: int
    stride: int
    window: int
    coordinate: int
    lift: float
    scale: float
    shift: float
    period: int


@dataclass(frozen=True)
class Level(nl.NKIObject):
    """The program's image of that `number`. `layout` is its own and its gradient's.

    `axes` run from the slowest to x, and `window` counts the pixels of a sample's window. Of the
    `item_samples` that a query has in one head, the level has `points` from `first_sample` on.
    """

    number: int
    axes: tuple
    pixels: int
    window: int
    layout: IndexLayout
    item_samples: int
    first_sample: int
    points: int

    def image_pairs(self, images: int, channels: int) -> list:
        strides = self.layout.strides
        image = self.layout.with_channels([[strides.position, self.pixels]], channels)
        return [[strides.batch, images]] + image


@dataclass(frozen=True)
class Filter(nl.NKIObject):
    """The `taps` are the pixels nearest to u.

    Tap m's weight is the polynomial `weights[m]` in `u - floor(u)`, highest power first, and
    `slopes[m]` is the derivative. The padding moves each tap if `pads_taps`, and otherwise u.
    """

    taps: int
    weights: tuple
    slopes: tuple
    padding: str
    pads_taps: bool


@dataclass(frozen=True)
class RoiAxis(nl.NKIObject):
    """One axis of roi_align. Its levels start at `corners` in the image, and have `sizes`.

    Each of `sweeps` takes `points` of the samples in each of a box's `bins`. Unless that
    `serves_all`, a box can need more, and is then unusable.
    """

    bins: int
    points: int
    sweeps: int
    serves_all: bool
    corners: tuple
    sizes: tuple


@dataclass(frozen=True)
class Rois(nl.NKIObject):
    """`axes` are y and x. An adaptive `ratio` is 0. `last_item` is the largest float32 that names
    an item of the `batch`, and `scales` has an entry for each level."""

    axes: tuple
    ratio: int
    aligned: bool
    batch: int
    last_item: float
    scales: tuple


@dataclass(frozen=True)
class ScratchTable(nl.NKIObject):
    """Scratch of `shape`, with a row for each pixel and head of a level.

    A row is `[line, width, channel]`: `width` pixels along x, from each of the `lines`, which are
    offsets in pixels from the row's own. `tiling` is that of the copy into or out of it.
    """

    shape: tuple
    layout: IndexLayout
    lines: tuple
    width: int
    channels: int
    tiling: BoxTiling

    def row_pairs(self, tile: BoxTile, halo: int, lines: int, channels: int) -> list:
        """A partition's elements in HBM, of so many lines and channels in each row."""
        in_row = [[self.channels, lines * self.width], [1, channels]]
        return tile.position_pairs(self.layout, halo) + in_row


@dataclass(frozen=True)
class Source(nl.NKIObject):
    """Where one level's windows are gathered from: the `table`, if there is one, or the image.

    `layout` is that of what is gathered from, and `window` has the pairs of a window in it.
    """

    table: ScratchTable
    layout: IndexLayout
    window: tuple


@dataclass(frozen=True)
class Accumulator(nl.NKIObject):
    """Where one level's gradient is summed: `copies` float32 tables, which are used in turn.

    A row may hold only part of a window. `pieces` has the (stride in rows, count) pairs of the rows
    that make up a whole one. If `whole_rows`, a line is read back with the rest of its row. A table
    is cleared from a tile of `zeros` elements a partition.
    """

    table: ScratchTable
    copies: int
    pieces: tuple
    whole_rows: bool
    zeros: int


@dataclass(frozen=True)
class SampleJob(nl.NKIObject):
    """A pass over some of the queries, heads and channels, `group` queries and heads at a time.

    Backward makes the gradients that `of_image` and `of_points` ask for. The first levels have
    `sources` if the job `reads_image`, and `accumulators` if it makes the image's gradient. The
    other levels go through matmuls, whose arena has `arena_words` of 32 bits. Forward takes the
    first `halved` of those as two halves that share their weights.

    Windows are gathered into `buffers` tiles in turn, and if `on_chip` from a copy of its image
    that each partition holds. The result, or its gradient, moves in parts of a tile that have
    `part` queries in a partition. If `by_pixel`, a window's sum has an instruction for each pixel.
    """

    tiling: BoxTiling
    part: int
    group: int
    buffers: int
    on_chip: bool
    reads_image: bool
    of_image: bool
    of_points: bool
    sources: tuple
    accumulators: tuple
    by_pixel: bool
    arena_words: int
    halved: int


@dataclass(frozen=True)
class Splat(nl.NKIObject):
    """The gradient of the small 2-D images in the box of `size` at `start`, by matmuls.

    A tile has up to `run` columns from each of `images` images, and they are weighed `group` at a
    time. An image's queries go into several tiles only if `images` is 1.
    """

    start: Index
    size: Index
    images: int
    run: int
    group: int


@dataclass(frozen=True)
class SampleShare(nl.NKIObject):
    """What one core does."""

    jobs: tuple
    splats: tuple


@dataclass(frozen=True)
class Needs(nl.NKIObject):
    """The gradients to return."""

    image: bool
    coordinates: bool
    attention: bool


@dataclass(frozen=True)
class SampleProgram(nl.NKIObject):
    """`shares` has an entry for each core. The largest of the `levels` comes first, so that DMA
    starts first and the shortest passes fill its gaps.

    A query takes its samples again in each of `sweeps`. With `rois`, boxes place them. Otherwise
    coordinates do, which run from 0 to 1 across an image if `unit_range`. A sample is NaN if one is
    NaN, or beyond a `reach` that is not None. With `spoils_taps`, an infinite one makes it NaN but
    leaves it its taps. Unless `guarded`, all other values are finite.

    If it `attends_apart`, the attention can be infinite, and so is kept out of the taps' weights.
    With `pixels_first`, the points' gradients sum over a window before they meet the result's.
    `result` is the layout of the result and of its gradient. If `static`, the runtime builds the
    descriptors of the plain transfers at load. On trn1 a transpose is a matmul, which spreads NaN,
    so there the kernel `transposes_bits` and not values.
    """

    levels: tuple
    sweeps: int
    filter: Filter
    rois: Rois
    unit_range: bool
    reach: float
    spoils_taps: bool
    guarded: bool
    attends_apart: bool
    pixels_first: bool
    image_shape: tuple
    result_shape: tuple
    result: IndexLayout
    coordinates: IndexLayout
    attention: IndexLayout
    needs: Needs
    shares: tuple
    static: bool
    transposes_bits: bool
