"""The kernel of interpolate and of average pooling, forward and backward."""

import nki
import nki.isa as nisa
import nki.language as nl

from nki_vision.kernels.common.launch import Launch
from nki_vision.kernels.common.tiles import dtype_named, pairs, view
from nki_vision.kernels.resize.folded import folded
from nki_vision.kernels.resize.gather import gather
from nki_vision.kernels.resize.matmul import both_sides, rows_only
from nki_vision.kernels.resize.strided import strided


@nki.jit
def resize(
    x_hbm: nl.NkiTensor,
    index_hbm: nl.NkiTensor,
    taps_hbm: nl.NkiTensor,
    launch: Launch,
) -> nl.NkiTensor:
    """Apply a table of taps along each spatial axis; backward is the same with transposed tables.

    x_hbm is [elements, 1] in any layout, and the result [out_size, 1] of the same dtype. index_hbm
    (int32) and taps_hbm are [128, columns]. Sums are float32. Each core walks its own passes. A
    pass that names a scratch size writes private HBM, which the next one reads.
    """
    out_size, programs, passes = launch.program
    y_hbm = nl.ndarray((out_size, 1), dtype=x_hbm.dtype, buffer=nl.shared_hbm)
    src_hbm = x_hbm
    for one_pass in passes[nl.program_id(0)]:
        scratch_size, dtype, sections = one_pass
        dst_hbm = y_hbm
        if scratch_size > 0:
            dst_hbm = nl.ndarray((scratch_size, 1), dtype=dtype_named(dtype), buffer=nl.private_hbm)
        for section in sections:
            index_columns, taps_columns, jobs = section
            index_sb = _load_table(index_hbm, index_columns)
            taps_sb = _load_table(taps_hbm, taps_columns)
            for job in jobs:
                _run_job(dst_hbm, src_hbm, index_sb, taps_sb, programs, job)
        src_hbm = dst_hbm
    return y_hbm


def _load_table(table_hbm: nl.NkiTensor, columns: tuple) -> nl.NkiTensor:
    start, width = columns
    if width == 0:
        return None
    table_sb = nl.ndarray((table_hbm.shape[0], width), dtype=table_hbm.dtype, buffer=nl.sbuf)
    nisa.dma_copy(dst=table_sb, src=table_hbm[:, start : start + width])
    return table_sb


def _run_job(
    dst_hbm: nl.NkiTensor,
    src_hbm: nl.NkiTensor,
    index_sb: nl.NkiTensor,
    taps_sb: nl.NkiTensor,
    programs: tuple,
    job: tuple,
) -> None:
    """Load a tile, resize it and store it. index_at and taps_at give each block's first column."""
    program, src_base, dst_base, index_at, taps_at = job
    method, shape, dtype, loads, work, stores = programs[program]
    x_sb = nl.ndarray(shape, dtype=dtype_named(dtype), buffer=nl.sbuf)
    for move in loads:
        far, near = _ends(src_hbm, src_base, x_sb, index_sb, index_at, move)
        nisa.dma_copy(dst=near, src=far)
    if method == "strided":
        y_sb = strided(x_sb, work)
    elif method == "matmul":
        y_sb = both_sides(x_sb, taps_sb, taps_at, work, dst_hbm.dtype)
    elif method == "rows":
        y_sb = rows_only(x_sb, taps_sb, taps_at, work, dst_hbm.dtype)
    elif method == "folded":
        y_sb = folded(x_sb, taps_sb, taps_at, work, dst_hbm.dtype)
    else:
        y_sb = gather(x_sb, index_sb, index_at, taps_sb, taps_at, work, dst_hbm.dtype)
    for move in stores:
        far, near = _ends(dst_hbm, dst_base, y_sb, index_sb, index_at, move)
        nisa.dma_copy(dst=far, src=near)


def _ends(
    tensor_hbm: nl.NkiTensor,
    base: int,
    tile_sb: nl.NkiTensor,
    index_sb: nl.NkiTensor,
    index_at: tuple,
    move: tuple,
) -> tuple:
    """The HBM and the SBUF view of a transfer. Unevenly spaced partitions go by indirect DMA."""
    partitions, hbm_offset, hbm_pattern, sbuf_offset, sbuf_pattern, index = move
    near = view(tile_sb, partitions, sbuf_offset, sbuf_pattern)
    if index < 0:
        return tensor_hbm.ap(pattern=pairs([], hbm_pattern), offset=base + hbm_offset), near
    offsets_sb = index_sb[0:partitions, index_at[index] : index_at[index] + 1]
    far = tensor_hbm.ap(
        pattern=pairs([], hbm_pattern),
        offset=base + hbm_offset,
        vector_offset=offsets_sb,
        indirect_dim=0,
    )
    return far, near
