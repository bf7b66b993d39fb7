"""The gradient of a small 2-D image as a sum of outer products, with no scatter and no scratch.

Bilinear weights are the tent `max(0, 1 - |pixel - u|)` along each axis, and so are nearest's once u
is rounded. With an image's samples on the partitions, one matmul of the tents along y by those
along x, times the result's gradient, adds a whole column of samples to the whole image.
"""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.flags import (
    GuardedMatmul,
    flag_terms,
    guarded_matmul,
    take_flags,
)
from nki_vision.families.sample.kernels.records import SampleProgram, Splat
from nki_vision.families.sample.kernels.tiles import Span, in_order, spans
from nki_vision.families.sample.kernels.transfers import Stored
from nki_vision.families.sample.kernels.windows import make_usable, positions_of
from nki_vision.kernels.arithmetic import cast, counting, filled, pairwise, scalar
from nki_vision.kernels.views import merged, view


@dataclass(frozen=True)
class _Columns(nl.NKIObject):
    """Samples of some images: minus their y and x, which an activation adds to each pixel's number,
    and the result's gradient as `[column, channel]`, less what any `flags` of it hold."""

    positions: list
    dy: nl.NkiTensor
    flags: nl.NkiTensor

    def matmul(self, group: Span, pixels_sb: nl.NkiTensor, program: SampleProgram) -> GuardedMatmul:
        """For each column, its tents along y by a row of terms in the order of storage."""
        level, channels = program.levels[0], self.dy.shape[1] // self.positions[0].shape[1]
        width, planar = level.axes[1].size, level.layout.is_planar()
        along_y = _tents(group.of(self.positions[0]), pixels_sb, level.axes[0].size)
        along_x = _tents(group.of(self.positions[1]), pixels_sb, width)
        in_tents = [[width, group.size]] + in_order([[1, width]], [0, channels], planar)
        in_dy = [[channels, group.size]] + in_order([[0, width]], [1, channels], planar)
        dy = view(self.dy, in_dy, group.start * channels)
        terms_sb, flags = pairwise(view(along_x, in_tents), nl.multiply, dy), []
        if self.flags != None:
            words = view(self.flags, in_dy, group.start * channels)
            flags = [None, flag_terms(along_x, nl.less, in_tents, words)]
        return guarded_matmul(along_y, False, terms_sb, flags)


@dataclass(frozen=True)
class _Patch(nl.NKIObject):
    """The part of an image's gradient that one PSUM bank sums: `rows` by `elements` of a row."""

    rows: Span
    elements: Span
    psum: nl.NkiTensor
    result: nl.NkiTensor


def splat(dx: Stored, dy: Stored, grid: Stored, program: SampleProgram, job: Splat) -> None:
    along_y, along_x = program.levels[0].axes
    height, width, pmax = along_y.size, along_x.size, nl.tile_size.pmax
    channels, row = Span(job.start.channel, job.size.channel), width * job.size.channel
    pixels_sb = counting(pmax, [[1, max(height, width)]], 0, nl.float32)
    bands, strides = spans(0, height, pmax), dx.layout.strides
    for images in spans(job.start.batch, job.size.batch, job.images):
        results, patches = [], []
        for rows in bands:
            results.append(nl.ndarray((rows.size, images.size * row), dx.hbm.dtype))
        for queries in spans(0, job.size.position, pmax * job.run):
            run = (queries.size - 1) // pmax + 1
            ends_image = queries.start + queries.size == job.size.position
            grid_sb = _load(grid, images, queries, Span(0, 2), run)
            columns = _columns(grid_sb, _load(dy, images, queries, channels, run), program)
            for group in spans(0, images.size * run, job.group):
                matmul = columns.matmul(group, pixels_sb, program)
                for at in range(group.size):
                    image, column = divmod(group.start + at, run)
                    is_first = column == 0 and queries.start == 0
                    if is_first:
                        patches = _patches(bands, results, Span(image * row, row))
                    for patch in patches:
                        tents = Span(at * height + patch.rows.start, patch.rows.size)
                        terms = Span(at * row + patch.elements.start, patch.elements.size)
                        matmul.multiply(patch.psum, tents, terms, not is_first)
                        if column == run - 1 and ends_image:
                            nisa.activation(patch.result, nl.copy, patch.psum)
        in_row = dx.layout.with_channels([[strides.position, width]], channels.size)
        for rows in bands:
            pattern = [[width * strides.position, rows.size], [strides.batch, images.size]] + in_row
            offset = dx.layout.offset(images.start, rows.start * width, 0)
            offset += dx.layout.channel_offset(channels.start)
            dx.copy(pattern, offset, results[rows.start // pmax], False)


def _load(stored: Stored, images: Span, queries: Span, channels: Span, run: int) -> nl.NkiTensor:
    """`[image, query, channel]`, with `run` queries a partition. Zeros fill a short last one."""
    whole, rest = divmod(queries.size, run)
    layout, strides, size = stored.layout, stored.layout.strides, run * channels.size
    planar, row = layout.is_planar(), images.size * size
    if rest > 0:
        tile_sb = filled(whole + 1, row, 0.0, nl.float32)
    else:
        tile_sb = nl.ndarray((whole, row), nl.float32)
    for part in spans(0, queries.size, whole * run):
        partitions, length = max(1, part.size // run), min(run, part.size)
        in_sbuf = [[run, channels.size], [1, length]] if planar else [[1, length * channels.size]]
        pattern = [[row, partitions]] + merged([[size, images.size]] + in_sbuf)
        dst = tile_sb.ap(pattern, offset=part.start // run * row)
        pattern = [[run * strides.position, partitions], [strides.batch, images.size]]
        pattern = pattern + layout.with_channels([[strides.position, length]], channels.size)
        offset = layout.offset(images.start, queries.start + part.start, 0)
        stored.copy(pattern, offset + layout.channel_offset(channels.start), dst, True)
    if not planar:
        return tile_sb
    return cast(view(tile_sb, [[size, images.size], [1, run], [run, channels.size]]), nl.float32)


def _columns(grid_sb: nl.NkiTensor, dy_sb: nl.NkiTensor, program: SampleProgram) -> _Columns:
    unusable_sb, negated = make_usable(grid_sb, program), []
    for u_sb in positions_of(grid_sb, unusable_sb, program.levels[0], program.filter):
        if program.filter.taps == 1:
            u_sb = cast(cast(u_sb, nl.int32), nl.float32)
        negated.append(scalar(u_sb, nl.multiply, -1.0))
    return _Columns(negated, dy_sb, take_flags(dy_sb) if program.guarded else None)


def _tents(minus_u: nl.NkiTensor, pixels_sb: nl.NkiTensor, size: int) -> nl.NkiTensor:
    """`[column, pixel]`: minus the tents, which takes one instruction less. Two signs cancel."""
    partitions, columns = minus_u.shape
    tents_sb = nl.ndarray((partitions, columns * size), nl.float32)
    for column in spans(0, columns, 1):
        pixels = pixels_sb[0:partitions, 0:size]
        nisa.activation(column.of(tents_sb, size), nl.abs, pixels, bias=column.of(minus_u))
    nisa.tensor_scalar(tents_sb, tents_sb, nl.subtract, 1.0, op1=nl.minimum, operand1=0.0)
    return tents_sb


def _patches(bands: list, results: list, image: Span) -> list:
    patches = []
    for rows in bands:
        result = image.of(results[rows.start // nl.tile_size.pmax])
        for elements in spans(0, image.size, nl.tile_size.psum_bank_fmax):
            psum = nl.ndarray((rows.size, elements.size), nl.float32, buffer=nl.psum)
            patches.append(_Patch(rows, elements, psum, elements.of(result)))
    return patches
