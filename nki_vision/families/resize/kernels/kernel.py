"""The kernel of interpolate and of average pooling, forward and backward."""

import nki
import nki.isa as nisa
import nki.language as nl

from nki_vision.families.resize.kernels.matmul import (
    TensorStage,
    along_segments,
    both_sides,
    rows_only,
)
from nki_vision.families.resize.kernels.records import (
    IndirectTransfer,
    Resize,
    ResizeJob,
    ResizeStage,
    TableSection,
)
from nki_vision.families.resize.kernels.strided import strided, widen
from nki_vision.kernels.launch import Launch
from nki_vision.kernels.transfers import load, store
from nki_vision.kernels.views import ap_pairs, dtype_named, planned_view


@nki.jit
def resize(
    x_hbm: nl.NkiTensor,
    index_hbm: nl.NkiTensor,
    taps_hbm: nl.NkiTensor,
    positive_hbm: nl.NkiTensor,
    negative_hbm: nl.NkiTensor,
    launch: Launch,
) -> nl.NkiTensor:
    """Apply a table of taps along each spatial axis; backward is the same with transposed tables.

    x_hbm is [elements, 1] in any layout, and the result [out_size, 1] of the same dtype. The tables
    are [128, columns], or None if unused: offsets (int32), weights, and for the guard where the
    weights are positive and where negative (bfloat16). Each instruction sums in float32.
    """
    plan, tables = launch.program, [taps_hbm, positive_hbm, negative_hbm]
    y_hbm = nl.ndarray((plan.out_size, 1), dtype=x_hbm.dtype, buffer=nl.shared_hbm)
    src_hbm = x_hbm
    for one_pass in plan.passes[nl.program_id(0)]:
        dst_hbm = y_hbm
        if one_pass.scratch_size > 0:
            dtype = dtype_named(one_pass.dtype)
            dst_hbm = nl.ndarray((one_pass.scratch_size, 1), dtype=dtype, buffer=nl.private_hbm)
        for section in one_pass.sections:
            _run_section(dst_hbm, src_hbm, index_hbm, tables, plan, section)
        src_hbm = dst_hbm
    return y_hbm


def _run_section(
    dst_hbm: nl.NkiTensor,
    src_hbm: nl.NkiTensor,
    index_hbm: nl.NkiTensor,
    tables_hbm: list,
    plan: Resize,
    section: TableSection,
) -> None:
    """A job loads before the previous one stores, or its loads would queue behind the stores."""
    index_sb = _table_tile(index_hbm, section.index_width, nl.int32)
    tables = [_table_tile(tables_hbm[0], section.taps_width, dtype_named(section.taps_dtype))]
    for sign in range(section.signs):
        tables.append(_table_tile(tables_hbm[1 + sign], section.taps_width, nl.bfloat16))
    tiles = []
    for at in range(len(section.jobs) + section.lead):
        if at < len(section.jobs):
            job = section.jobs[at]
            load(index_sb, index_hbm, 0, job.index_loads, plan.static)
            load(tables[0], tables_hbm[0], 0, job.taps_loads, plan.static)
            tiles.append(_loaded(src_hbm, index_sb, plan, job))
            for sign in range(1, len(tables)):
                load(tables[sign], tables_hbm[sign], 0, job.taps_loads, plan.static)
        if at >= section.lead:
            job, tile_sb = section.jobs[at - section.lead], tiles[at - section.lead]
            program = plan.programs[job.program]
            for stage in program.stages:
                tile_sb = _stage_result(tile_sb, tables, job.columns, stage)
            store(dst_hbm, job.dst_base, tile_sb, program.stores, plan.static)
            for scatter in program.scatters:
                src = planned_view(
                    tile_sb, scatter.partitions, scatter.sbuf_offset, scatter.sbuf_pattern
                )
                nisa.dma_copy(dst=_indexed(dst_hbm, job.dst_base, index_sb, job, scatter), src=src)


def _table_tile(table_hbm: nl.NkiTensor, width: int, dtype: object) -> nl.NkiTensor:
    if width == 0:
        return None
    return nl.ndarray((table_hbm.shape[0], width), dtype=dtype, buffer=nl.sbuf)


def _loaded(
    src_hbm: nl.NkiTensor, index_sb: nl.NkiTensor, plan: Resize, job: ResizeJob
) -> nl.NkiTensor:
    program = plan.programs[job.program]
    shape = (program.partitions, program.length)
    tile_sb = nl.ndarray(shape, dtype=dtype_named(program.dtype), buffer=nl.sbuf)
    load(tile_sb, src_hbm, job.src_base, program.loads, plan.static)
    for gather in program.gathers:
        dst = planned_view(tile_sb, gather.partitions, gather.sbuf_offset, gather.sbuf_pattern)
        nisa.dma_copy(dst=dst, src=_indexed(src_hbm, job.src_base, index_sb, job, gather))
    return tile_sb


def _stage_result(
    x_sb: nl.NkiTensor, tables: list, columns: tuple, stage: ResizeStage
) -> nl.NkiTensor:
    partitions = nl.tile_size.pmax if stage.method in ("matmul", "rows") else x_sb.shape[0]
    y_sb = nl.ndarray((partitions, stage.length), dtype=dtype_named(stage.dtype), buffer=nl.sbuf)
    if stage.method == "strided":
        strided(y_sb, x_sb, tables[0], columns, stage.work)
    elif stage.method == "widen":
        widen(y_sb, x_sb)
    else:
        methods = {"rows": rows_only, "matmul": both_sides, "periodic": along_segments}
        products, taps_move = methods[stage.method], stage.method != "rows"
        products(y_sb, x_sb, TensorStage(stage.work, tables, columns, taps_move, 0.0))
    return y_sb


def _indexed(
    tensor_hbm: nl.NkiTensor,
    base: int,
    index_sb: nl.NkiTensor,
    job: ResizeJob,
    transfer: IndirectTransfer,
) -> nl.NkiTensor:
    column = job.columns[transfer.offsets]
    return tensor_hbm.ap(
        pattern=ap_pairs([[1, transfer.partitions]], list(transfer.hbm_pattern)),
        offset=base + transfer.hbm_offset,
        vector_offset=index_sb[0 : transfer.partitions, column : column + 1],
        indirect_dim=0,
    )
