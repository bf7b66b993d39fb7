"""The gradient of a small 2-D image as a sum of outer products, with no scatter and no scratch.

Bilinear weights are the tent `max(0, 1 - |pixel - u|)` along each axis, and so are nearest's once u
is rounded. With an image's samples on the partitions, one matmul of the tents along y by those
along x, times the result's gradient, adds a whole column of samples to the whole image.
"""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.flags import (
    add_infinities,
    flag_terms,
    overflowing,
    take_flags,
)
from nki_vision.families.sample.kernels.records import Level, LevelAxis, SampleProgram, Splat
from nki_vision.families.sample.kernels.tiles import Span, channel_offset, is_planar, spans
from nki_vision.families.sample.kernels.transfers import Stored
from nki_vision.families.sample.kernels.windows import make_usable, position
from nki_vision.kernels.arithmetic import cast, constant, counting, filled, pairwise, scalar
from nki_vision.kernels.transfers import descriptors
from nki_vision.kernels.views import merged, view

_NOWHERE = 2.0  # minus a position whose tent reaches no pixel


@dataclass(frozen=True)
class Columns(nl.NKIObject):
    """Samples of some images, `run` columns of each: minus their positions, and `dy`.

    That is the result's gradient, as `[column, channel]`, less what any `flags` of it hold.
    """

    run: int
    y: nl.NkiTensor
    x: nl.NkiTensor
    dy: nl.NkiTensor
    flags: nl.NkiTensor


@dataclass(frozen=True)
class SplatFactors(nl.NKIObject):
    """For each column of a group, its tents along y and a row of `terms`. Under the guard, the
    `patterns` of the first meet the `flags` of the second."""

    tents: nl.NkiTensor
    terms: nl.NkiTensor
    patterns: list
    flags: nl.NkiTensor


@dataclass(frozen=True)
class Patch(nl.NKIObject):
    """The part of an image's gradient that one PSUM bank sums: `rows` by `elements` of a row."""

    rows: Span
    elements: Span
    psum: nl.NkiTensor


def splat(
    dx_hbm: nl.NkiTensor,
    dy_hbm: nl.NkiTensor,
    grid_hbm: nl.NkiTensor,
    program: SampleProgram,
    job: Splat,
) -> None:
    level, start, size = program.levels[0], job.box.start, job.box.size
    height, width = level.axes[0].size, level.axes[1].size
    row, pmax = width * size.channel, nl.tile_size.pmax
    pixels_sb = counting(pmax, [[1, max(height, width)]], 0, nl.float32)
    for images in spans(start.batch, size.batch, job.images):
        bands = spans(0, height, pmax)
        results = []
        for rows in bands:
            results.append(nl.ndarray((rows.size, images.size * row), dx_hbm.dtype))
        patches = []
        for queries in spans(0, size.position, pmax * job.run):
            columns = _load_columns(dy_hbm, grid_hbm, program, job, images, queries)
            for group in spans(0, images.size * columns.run, job.group):
                factors = _factors(columns, group, pixels_sb, level, size.channel)
                for at in range(group.size):
                    image, column = divmod(group.start + at, columns.run)
                    first = column == 0 and queries.start == 0
                    if first:
                        patches = _patches(bands, row)
                    _add_column(patches, factors, at * height, at * row, first)
                    if column == columns.run - 1 and queries.start + queries.size == size.position:
                        _keep(results, patches, image * row)
        for band in range(len(bands)):
            _store(Stored(dx_hbm, level.layout), results[band], program, job, images, bands[band])


def _load_columns(
    dy_hbm: nl.NkiTensor,
    grid_hbm: nl.NkiTensor,
    program: SampleProgram,
    job: Splat,
    images: Span,
    queries: Span,
) -> Columns:
    channels = Span(job.box.start.channel, job.box.size.channel)
    run = (queries.size - 1) // nl.tile_size.pmax + 1
    grid = Stored(grid_hbm, program.coordinates)
    grid_sb = _load(grid, images, queries, Span(0, 2), run, program.static)
    dy_sb = _load(Stored(dy_hbm, program.result), images, queries, channels, run, program.static)
    if is_planar(program.result):
        pairs = [[channels.size * run, images.size], [1, run], [run, channels.size]]
        dy_sb = cast(view(dy_sb, pairs), nl.float32)
    unusable_sb = make_usable(grid_sb, program)
    partitions, columns = unusable_sb.shape
    axes = program.levels[0].axes
    y_sb = _position(view(grid_sb, [[2, columns]], 1), axes[0], program)
    x_sb = _position(view(grid_sb, [[2, columns]], 0), axes[1], program)
    nowhere = constant(partitions, columns, _NOWHERE, nl.float32)
    nisa.tensor_copy_predicated(y_sb, nowhere, unusable_sb)
    return Columns(run, y_sb, x_sb, dy_sb, take_flags(dy_sb) if program.guarded else None)


def _load(
    stored: Stored, images: Span, queries: Span, channels: Span, run: int, static: bool
) -> nl.NkiTensor:
    """`run` queries of each image in each partition. Zeros fill the last if it is short."""
    whole, rest = divmod(queries.size, run)
    strides, size = stored.layout.strides, run * channels.size
    if rest > 0:
        tile_sb = filled(whole + 1, images.size * size, 0.0, nl.float32)
    else:
        tile_sb = nl.ndarray((whole, images.size * size), nl.float32)
    for part in spans(0, queries.size, whole * run):
        partitions, length = max(1, part.size // run), min(run, part.size)
        in_hbm = [[strides.position, length], [1, channels.size]]
        in_sbuf = [[1, length * channels.size]]
        if is_planar(stored.layout):
            in_hbm = [[strides.channel, channels.size], [1, length]]
            in_sbuf = [[run, channels.size], [1, length]]
        offset = images.start * strides.batch + (queries.start + part.start) * strides.position
        offset += channel_offset(stored.layout, channels.start)
        pattern = merged([[strides.batch, images.size]] + in_hbm)
        src = stored.hbm.ap([[run * strides.position, partitions]] + pattern, offset=offset)
        row = tile_sb.shape[1]
        pattern = merged([[size, images.size]] + in_sbuf)
        dst = tile_sb.ap([[row, partitions]] + pattern, offset=part.start // run * row)
        nisa.dma_copy(dst, src, dge_mode=descriptors(static))
    return tile_sb


def _position(coordinates: nl.NkiTensor, axis: LevelAxis, program: SampleProgram) -> nl.NkiTensor:
    """Minus u, which an activation adds to each pixel's number."""
    u_sb, _ = position(coordinates, axis, program.filter, False)
    if len(program.filter.weights) == 1:
        u_sb = cast(cast(u_sb, nl.int32), nl.float32)
    return scalar(u_sb, nl.multiply, -1.0)


def _tents(
    minus_u_sb: nl.NkiTensor, group: Span, pixels_sb: nl.NkiTensor, size: int
) -> nl.NkiTensor:
    """`[column, pixel]`: minus the tents, which takes one instruction less. Two signs cancel."""
    partitions = minus_u_sb.shape[0]
    tents_sb = nl.ndarray((partitions, group.size * size), nl.float32)
    for at in range(group.size):
        bias = minus_u_sb[:, nl.ds(group.start + at, 1)]
        nisa.activation(
            tents_sb[:, nl.ds(at * size, size)], nl.abs, pixels_sb[0:partitions, 0:size], bias=bias
        )
    nisa.tensor_scalar(tents_sb, tents_sb, nl.subtract, 1.0, op1=nl.minimum, operand1=0.0)
    return tents_sb


def _factors(
    columns: Columns, group: Span, pixels_sb: nl.NkiTensor, level: Level, channels: int
) -> SplatFactors:
    """A row of terms is in the order of storage."""
    width = level.axes[1].size
    along_y = _tents(columns.y, group, pixels_sb, level.axes[0].size)
    along_x = _tents(columns.x, group, pixels_sb, width)
    in_tents, in_dy = [[1, width], [0, channels]], [[0, width], [1, channels]]
    if is_planar(level.layout):
        in_tents, in_dy = [in_tents[1], in_tents[0]], [in_dy[1], in_dy[0]]
    in_tents, in_dy = [[width, group.size]] + in_tents, [[channels, group.size]] + in_dy
    dy = view(columns.dy, in_dy, group.start * channels)
    terms_sb = pairwise(view(along_x, in_tents), nl.multiply, dy)
    if columns.flags == None:
        return SplatFactors(along_y, terms_sb, [], None)
    flags_sb = flag_terms(
        along_x, nl.less, in_tents, view(columns.flags, in_dy, group.start * channels)
    )
    patterns = overflowing(along_y)
    return SplatFactors(along_y, terms_sb, [patterns[1], patterns[0]], flags_sb)


def _patches(bands: list, row: int) -> list:
    patches = []
    for rows in bands:
        for elements in spans(0, row, nl.tile_size.psum_bank_fmax):
            psum = nl.ndarray((rows.size, elements.size), nl.float32, buffer=nl.psum)
            patches.append(Patch(rows, elements, psum))
    return patches


def _add_column(
    patches: list, factors: SplatFactors, tents_at: int, terms_at: int, first: bool
) -> None:
    for patch in patches:
        rows = Span(tents_at + patch.rows.start, patch.rows.size)
        elements = Span(terms_at + patch.elements.start, patch.elements.size)
        tents = factors.tents[:, nl.ds(rows.start, rows.size)]
        terms = factors.terms[:, nl.ds(elements.start, elements.size)]
        nisa.nc_matmul(patch.psum, tents, terms, accumulate=not first)
        if factors.flags != None:
            add_infinities(patch.psum, factors.patterns, rows, factors.flags, elements)


def _keep(results: list, patches: list, offset: int) -> None:
    for patch in patches:
        result_sb = results[patch.rows.start // nl.tile_size.pmax]
        dst = result_sb[:, nl.ds(offset + patch.elements.start, patch.elements.size)]
        nisa.activation(dst, nl.copy, patch.psum)


def _store(
    dx: Stored,
    result_sb: nl.NkiTensor,
    program: SampleProgram,
    job: Splat,
    images: Span,
    rows: Span,
) -> None:
    strides, width = dx.layout.strides, program.levels[0].axes[1].size
    channels = job.box.size.channel
    in_row = [[strides.position, width], [1, channels]]
    if is_planar(dx.layout):
        in_row = [[strides.channel, channels], [1, width]]
    pattern = [[width * strides.position, rows.size]] + merged(
        [[strides.batch, images.size]] + in_row
    )
    offset = images.start * strides.batch + rows.start * width * strides.position
    dst = dx.hbm.ap(pattern, offset=offset + channel_offset(dx.layout, job.box.start.channel))
    nisa.dma_copy(dst, result_sb, dge_mode=descriptors(program.static))
