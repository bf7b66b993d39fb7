"""The dot products that the points' gradients need, for a small level.

A matmul gives a query's product with every pixel, and GpSimd picks its taps. No weight takes part,
so what is not finite needs no guard.
"""

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.arithmetic import counting, pairwise
from nki_vision.families.sample.kernels.dense.arena import Arena
from nki_vision.families.sample.kernels.dense.planes import load_level
from nki_vision.families.sample.kernels.records import Level, SampleJob
from nki_vision.families.sample.kernels.samples import ColumnGroup
from nki_vision.families.sample.kernels.tiles import BoxTile, Span, channel_blocks, spans, view
from nki_vision.families.sample.kernels.transfers import transposed


def load_pixels(
    image_hbm: nl.NkiTensor, level: Level, tile: BoxTile, job: SampleJob
) -> nl.NkiTensor:
    """`[channel, pixel]`, for a tile of one head."""
    channels = channel_blocks(job.tiling)[0]
    level_sb = load_level(image_hbm, level, tile, channels, 1)
    chunks = Span(0, level_sb.shape[1] // channels.size)
    return transposed(level_sb, chunks, channels.size, job.dense.transposes)


def pick_dots(
    dots_sb: nl.NkiTensor,
    pixels_sb: nl.NkiTensor,
    dy_sb: nl.NkiTensor,
    starts_sb: nl.NkiTensor,
    group: ColumnGroup,
    arena: Arena,
) -> None:
    """Write `[column, pixel of the window]`. `dy_sb` is the group's `[channel, item, partition]`,
    and `starts_sb` has the first pixel of each of the tile's windows."""
    partitions, columns, window = group.partitions, group.columns, group.level.window
    along_y, along_x = group.level.axes
    bank, pixels = nl.tile_size.psum_bank_fmax, along_y.size * along_x.size
    pairs = [[along_y.stride, along_y.window], [1, along_x.window]]
    steps = view(counting(partitions, pairs, 0, nl.float32), [[0, columns.size], [1, window]])
    starts = view(starts_sb, [[1, columns.size], [0, window]], columns.start)
    index_sb = pairwise(starts, nl.add, steps, nl.uint32)
    taps = index_sb.shape[1] // group.items.size
    for item in range(group.items.size):
        all_sb = arena.take(partitions, pixels, nl.float32)
        dy = dy_sb[:, nl.ds(item * partitions, partitions)]
        for part in spans(0, pixels, 2 * bank):
            dots_psum = nl.ndarray((partitions, part.size), nl.float32, buffer=nl.psum)
            for piece in spans(0, part.size, bank):
                values = pixels_sb[:, nl.ds(part.start + piece.start, piece.size)]
                dst = dots_psum[:, nl.ds(piece.start, piece.size)]
                nisa.nc_matmul(dst, dy, values, accumulate=False)
            nisa.activation(all_sb[:, nl.ds(part.start, part.size)], nl.copy, dots_psum)
        dots = dots_sb[:, nl.ds(columns.start * window + item * taps, taps)]
        nisa.nc_n_gather(dots, all_sb, index_sb[:, nl.ds(item * taps, taps)])
