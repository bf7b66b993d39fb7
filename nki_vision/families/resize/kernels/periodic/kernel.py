"""The kernel of a resize or average pool along one long axis whose taps repeat."""

import nki
import nki.isa as nisa
import nki.language as nl

from nki_vision.families.resize.kernels.periodic.products import multiply, weigh_by_shifts
from nki_vision.families.resize.kernels.periodic.records import (
    Load,
    Products,
    Program,
    Runs,
    Section,
    Tile,
)
from nki_vision.kernels.launch import Launch
from nki_vision.kernels.tiles import view
from nki_vision.kernels.transfers import descriptors, load, store


@nki.jit
def periodic(
    x_hbm: nl.NkiTensor, weights_hbm: nl.NkiTensor, shifts_hbm: nl.NkiTensor, launch: Launch
) -> nl.NkiTensor:
    """Resize [outer, axis, inner] along its axis, forward or backward, a segment to a partition.

    All tensors are [elements, 1], and the result has x_hbm's dtype. weights_hbm holds the matrices.
    shifts_hbm holds, for each forward output, how far it lies from the input that its pattern
    names. Sums are float32, and copies keep every bit.
    """
    program = launch.program
    y_hbm = nl.ndarray((program.out_size, 1), dtype=x_hbm.dtype, buffer=nl.shared_hbm)
    for section in program.cores[nl.program_id(0)]:
        weights_sb = None
        if section.products != None:
            weights_sb = _load_weights(weights_hbm, section.products, program.static)
        for tile in section.tiles:
            y_sb = _resize_tile(x_hbm, shifts_hbm, weights_sb, tile, section, program)
            store(y_hbm, tile.dst_base, y_sb, tile.layout.stores, program.static)
    return y_hbm


def _load_weights(weights_hbm: nl.NkiTensor, products: Products, static: bool) -> nl.NkiTensor:
    rows, columns = products.rows, products.columns
    weights_sb = nl.ndarray((rows, columns), dtype=weights_hbm.dtype, buffer=nl.sbuf)
    src = weights_hbm.ap(pattern=[[columns, rows], [1, columns]], offset=products.weights_offset)
    nisa.dma_copy(dst=weights_sb, src=src, dge_mode=descriptors(static))
    return weights_sb


def _resize_tile(
    x_hbm: nl.NkiTensor,
    shifts_hbm: nl.NkiTensor,
    weights_sb: nl.NkiTensor,
    tile: Tile,
    section: Section,
    program: Program,
) -> nl.NkiTensor:
    layout = tile.layout
    weighs = program.backward and layout.shifts != None
    shape = (layout.partitions, layout.inputs.length * (3 if weighs else 1))
    x_sb = _loaded(x_hbm, tile.src_base, shape, layout.inputs, program.static)
    y_sb = nl.ndarray((layout.partitions, section.out_len), dtype=x_hbm.dtype, buffer=nl.sbuf)
    if section.products == None:
        _copy_and_sum(y_sb, x_sb, section.runs)
        return y_sb
    shifts_sb = None
    if layout.shifts != None:
        shape = (layout.partitions, layout.shifts.length)
        shifts_sb = _loaded(shifts_hbm, tile.shifts_base, shape, layout.shifts, program.static)
    if weighs:
        weigh_by_shifts(x_sb, shifts_sb, program.inner)
    multiply(y_sb, x_sb, weights_sb, shifts_sb, section.products, program)
    return y_sb


def _loaded(
    src_hbm: nl.NkiTensor, base: int, shape: tuple, plan: Load, static: bool
) -> nl.NkiTensor:
    tile_sb = nl.ndarray(shape, dtype=src_hbm.dtype, buffer=nl.sbuf)
    if plan.filled < plan.length:
        # A matmul multiplies these by zeros, which would not hide a NaN.
        nisa.memset(dst=tile_sb[:, plan.filled : plan.length], value=0)
    load(tile_sb, src_hbm, base, plan.transfers, static)
    return tile_sb


def _copy_and_sum(y_sb: nl.NkiTensor, x_sb: nl.NkiTensor, runs: Runs) -> None:
    if runs.sparse:
        nisa.memset(dst=y_sb, value=0, engine=nisa.engine.gpsimd)
    for run in runs.runs:
        dst = view(y_sb, y_sb.shape[0], run.dst_offset, run.dst_pattern)
        src = view(x_sb, x_sb.shape[0], run.src_offset, run.src_pattern)
        if run.count == 1:
            # The Scalar engine would not keep every bit.
            nisa.tensor_copy(dst=dst, src=src, engine=nisa.engine.vector)
        else:
            nisa.tensor_reduce(dst=dst, op=nl.add, data=src, axis=len(run.src_pattern))
