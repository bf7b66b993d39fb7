"""What the sampling kernels are told.

Every tensor is seen as `[batch, position, head, channel]`. A position is a pixel of the image, or a
query of the other tensors. grid_sample is the case of one head, one level and one point a query.
"""

from dataclasses import dataclass

import nki.language as nl


@dataclass(frozen=True)
class Index(nl.NKIObject):
    """One number for each of the four axes."""

    batch: int
    position: int
    head: int
    channel: int


@dataclass(frozen=True)
class IndexBox(nl.NKIObject):
    start: Index
    size: Index


@dataclass(frozen=True)
class IndexLayout(nl.NKIObject):
    """`strides` are in elements, and `origin` is the index of a tensor's first element."""

    strides: Index
    origin: Index


@dataclass(frozen=True)
class Cut(nl.NKIObject):
    """`repeats` tiles along an image's positions, each of `chunks` partitions of `run` of them."""

    chunks: int
    run: int
    repeats: int


@dataclass(frozen=True)
class Stack(nl.NKIObject):
    """`repeats` times over, `images` images share the partitions and go through all the `cuts`.

    With a `depth` over 1, each stands for that many consecutive images, which one partition holds.
    """

    images: int
    depth: int
    repeats: int
    cuts: tuple


@dataclass(frozen=True)
class BoxTiling(nl.NKIObject):
    """How `box` is covered by tiles, each of which goes through it `channels` channels at a time.

    An image is an item of the batch with all its heads or, if `across_heads`, one head of it.
    Unless `transposes` is None, planes move with their channels on the partitions, and their
    "values" or their "bits" are transposed.
    """

    box: IndexBox
    stacks: tuple
    channels: int
    across_heads: bool
    transposes: str


@dataclass(frozen=True)
class LevelAxis(nl.NKIObject):
    """One spatial axis. Coordinate g is at pixel `(g + lift) * scale + shift`.

    A sample's taps lie in a window of `window` pixels that is wholly inside the axis. `stride` is
    in pixels, and `period` is that of the reflections.
    """

    size: int
    stride: int
    window: int
    lift: float
    scale: float
    shift: float
    period: int


@dataclass(frozen=True)
class Level(nl.NKIObject):
    """One image of the pyramid. `axes` run from the slowest to x, and `window` counts the pixels
    of a sample's window. `layout` is that of the image and of its gradient."""

    axes: tuple
    window: int
    layout: IndexLayout


@dataclass(frozen=True)
class Filter(nl.NKIObject):
    """Tap m is at pixel `floor(u) + first + m`, or at the pixel nearest to u if it is the only one.

    Its weight is the polynomial `weights[m]` in `u - floor(u)`, highest power first, and
    `slopes[m]` is the derivative. The padding moves each tap if `pads_taps`, and otherwise u.
    """

    first: int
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
    an item of the batch, and `scales` has an entry for each level."""

    axes: tuple
    ratio: int
    aligned: bool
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
    tiling: BoxTiling


@dataclass(frozen=True)
class Source(nl.NKIObject):
    """Where one level's windows are gathered from: the `table`, if there is one, or the image.

    If `on_chip`, each partition holds a copy of its image. `layout` is that of what is gathered
    from, and `window` the (stride, count) pairs of a window's pixels in it.
    """

    table: ScratchTable
    on_chip: bool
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
class DenseStyle(nl.NKIObject):
    """How levels go by matmuls. `transposes` is as in a tiling, and the arena's words have 32 bits.
    Forward takes the first `halved` levels as two halves that share their weights."""

    transposes: str
    arena_words: int
    halved: int


@dataclass(frozen=True)
class SampleJob(nl.NKIObject):
    """A pass over some of the queries, heads and channels, `group` queries and heads at a time.

    `sources` and `accumulators` have an entry for each level, and are empty if the job gathers no
    window or makes no gradient of the image. If `of_points`, it makes the other gradients. An
    entry of None sends its level through matmuls, and `dense` is None unless there is one.
    The levels take turns in the given `order`.

    Windows are gathered into `buffers` tiles in turn, and `ahead` tiles are prepared before their
    turn. The result, or its gradient, moves in parts of a tile that have `part` queries in a
    partition. If `by_pixel`, a sum over a window takes an instruction for each pixel.
    """

    tiling: BoxTiling
    part: int
    group: int
    buffers: int
    ahead: int
    sources: tuple
    accumulators: tuple
    of_points: bool
    by_pixel: bool
    order: tuple
    dense: DenseStyle


@dataclass(frozen=True)
class Splat(nl.NKIObject):
    """The gradient of the small 2-D images in `box`, by matmuls.

    A tile has up to `run` columns from each of `images` images, and they are weighed `group` at a
    time. An image's queries go into several tiles only if `images` is 1.
    """

    box: IndexBox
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
    """`shares` has an entry for each core.

    A query has `points` samples in each level, and as many again in each further one of `sweeps`.
    With `rois`, boxes place them. Otherwise coordinates do, which list x first if `x_first`. If
    `unit_range`, those run from 0 to 1 across an image and not from -1. A sample is NaN if one is
    NaN, or beyond a `reach` that is not None. Unless `guarded`, all other values are finite.
    If it `attends_apart`, the attention can be infinite, and so is kept out of the taps' weights.
    With `pixels_first`, the points' gradients sum over a window before they meet the result's.
    `result` is the layout of the result and of its gradient. If `static`, the runtime builds the
    descriptors of the plain transfers at load.
    """

    levels: tuple
    points: int
    sweeps: int
    filter: Filter
    rois: Rois
    x_first: bool
    unit_range: bool
    reach: float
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
