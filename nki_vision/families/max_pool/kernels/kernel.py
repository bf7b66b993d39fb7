"""Max-pool and its gradient, for any rank and layout.

Tensors in HBM are flat, `(elements, 1)`. Each tile loads one block of the input into each of its
partitions, runs the plan's sweeps over them, and stores what the blocks own.
"""

import nki
import nki.language as nl

from nki_vision.families.max_pool.kernels.records import BlockGroup, MaxPoolProgram
from nki_vision.families.max_pool.kernels.sweeps import run_sweeps
from nki_vision.kernels.launch import Launch
from nki_vision.kernels.transfers import load, store
from nki_vision.kernels.views import dtype_named


@nki.jit
def max_pool(x_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """The maximum of each window, in x's dtype.

    Padding is never read. A window wholly in it gives the dtype's lowest value, and one that holds
    NaN gives NaN, unless the plan assumes that none does.
    """
    return _run(launch.program, {"x": x_hbm})["y"]


@nki.jit
def max_pool_with_indices(x_hbm: nl.NkiTensor, table_hbm: nl.NkiTensor, launch: Launch) -> tuple:
    """`max_pool`, and as int32 the flat position of each window's first maximum in its image.

    `table_hbm` holds the positions from which the plan numbers its blocks, or is None.
    """
    tensors = _run(launch.program, {"x": x_hbm, "positions": table_hbm})
    return tensors["y"], tensors["index_y"]


@nki.jit
def max_pool_backward(x_hbm: nl.NkiTensor, dy_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """Add each window's gradient to the input that won it (select_and_scatter).

    Ties go to the first maximum in row-major order, and padding never wins. Overlaps sum in
    float32 or, if the plan says so, in bfloat16. A gradient that is not finite reaches only its
    winner. Returns dx with the shape and dtype of x.
    """
    return _run(launch.program, {"x": x_hbm, "dy": dy_hbm})["dx"]


@nki.jit
def max_pool_with_winners(x_hbm: nl.NkiTensor, launch: Launch) -> tuple:
    """`max_pool`, and a byte for each comparison, in the order of the plan's tiles."""
    tensors = _run(launch.program, {"x": x_hbm})
    return tensors["y"], tensors["winners"]


@nki.jit
def max_pool_replay(
    winners_hbm: nl.NkiTensor, dy_hbm: nl.NkiTensor, launch: Launch
) -> nl.NkiTensor:
    """`max_pool_backward` from what `max_pool_with_winners` saved, in the same tiles."""
    return _run(launch.program, {"winners": winners_hbm, "dy": dy_hbm})["dx"]


def _run(program: MaxPoolProgram, tensors: dict) -> dict:
    """This core's share. Returns `tensors` with the results among them."""
    groups = program.shares[nl.program_id(0)]
    _allocate(tensors, program.results, 0, nl.shared_hbm)
    _allocate(tensors, program.scratch if len(groups) > 0 else (), 0, nl.private_hbm)
    for group in groups:
        _run_group(group, tensors, program.static)
    return tensors


def _allocate(named: dict, buffers: tuple, partitions: int, memory: object) -> None:
    for buffer in buffers:
        shape = (partitions, buffer.size) if partitions > 0 else (buffer.size, 1)
        named[buffer.name] = nl.ndarray(shape, dtype_named(buffer.dtype), buffer=memory)


def _run_group(group: BlockGroup, tensors: dict, static: bool) -> None:
    tiles: dict = {}
    _allocate(tiles, group.fixed, group.partitions, nl.sbuf)
    run_sweeps(group.setup, tiles, group, static)
    for first_row in range(group.first_row, group.end_row, group.rows_in_tile):
        rows = min(group.rows_in_tile, group.end_row - first_row)
        _allocate(tiles, group.buffers, group.partitions, nl.sbuf)
        run_sweeps(group.padding, tiles, group, static)
        for move in group.loads:
            for row in range(rows):
                base, shift = move.starts[first_row + row], row * group.pitch
                load(tiles[move.buffer], tensors[move.tensor], base, move.transfers, static, shift)
        run_sweeps(group.sweeps, tiles, group, static)
        for move in group.stores:
            for row in range(rows):
                base, shift = move.starts[first_row + row], row * group.pitch
                store(tensors[move.tensor], base, tiles[move.buffer], move.transfers, static, shift)
