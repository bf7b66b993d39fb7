"""Max-pool and its gradient for any rank and layout, as planned by `nki_vision.plan.max_pool`.

Tensors in HBM are flat, `(elements, 1)`. Each tile loads one block of the input into each of its
partitions, runs the plan's sweeps over them, and stores what the blocks own.
"""

import nki
import nki.isa as nisa
import nki.language as nl

from nki_vision.kernels.common.launch import Launch
from nki_vision.kernels.common.tiles import dtype_named, pairs
from nki_vision.kernels.common.transfers import load, store
from nki_vision.kernels.max_pool.records import Group, Move, Program, Work
from nki_vision.kernels.max_pool.sweeps import run_sweep


@nki.jit
def max_pool(x_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """The maximum of each window, in x's dtype.

    Padding is never read. A window that holds NaN gives NaN, and one wholly in padding the dtype's
    lowest value.
    """
    return _run(launch.program, {"x": x_hbm})["y"]


@nki.jit
def max_pool_with_indices(x_hbm: nl.NkiTensor, origins_hbm: nl.NkiTensor, launch: Launch) -> tuple:
    """`max_pool`, and as int32 the flat position of each window's first maximum in its image.

    `origins_hbm` holds the position of each block's first input, or is None if all are 0.
    """
    tensors = _run(launch.program, {"x": x_hbm, "origins": origins_hbm})
    return tensors["y"], tensors["index_y"]


@nki.jit
def max_pool_backward(x_hbm: nl.NkiTensor, dy_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """Add each window's gradient to the input that won it (select_and_scatter).

    Ties go to the first maximum in row-major order, and padding never wins. Overlaps sum in
    float32 or, if the plan says so, in bfloat16. A gradient that is not finite reaches only its own
    window. Returns dx with the shape and dtype of x.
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


def _run(program: Program, tensors: dict) -> dict:
    """This core's share. Returns `tensors` with the results among them."""
    share = program.shares[nl.program_id(0)]
    for result in program.results:
        dtype = dtype_named(result.dtype)
        tensors[result.name] = nl.ndarray((result.size, 1), dtype, buffer=nl.shared_hbm)
    for scratch in share.scratch:
        dtype = dtype_named(scratch.dtype)
        tensors[scratch.name] = nl.ndarray((scratch.size, 1), dtype, buffer=nl.private_hbm)
    for group in share.groups:
        _run_group(group, tensors, program.static)
    return tensors


def _run_group(group: Group, tensors: dict, static: bool) -> None:
    work, partitions = group.work, group.partitions
    tiles = _constants(work, partitions)
    slots = []
    for _ in range(work.slots):
        slots.append(nl.ndarray((partitions, work.slot_words), nl.float32, buffer=nl.sbuf))
    for tile in range(group.first_tile, group.end_tile):
        for buffer in work.buffers:
            dtype = dtype_named(buffer.dtype)
            tiles[buffer.name] = nl.ndarray((partitions, buffer.size), dtype, buffer=nl.sbuf)
        for move in group.loads:
            start = _start(move, tile)
            load(tiles[move.buffer], tensors[move.tensor], start, move.transfers, static)
        for sweep in work.sweeps:
            run_sweep(sweep, tiles, slots, partitions)
        for move in group.stores:
            start = _start(move, tile)
            store(tensors[move.tensor], start, tiles[move.buffer], move.transfers, static)


def _constants(work: Work, partitions: int) -> dict:
    """The tiles that all of a group's blocks read."""
    tiles = {}
    if work.uses_ones:  # trn1's Scalar engine takes a bias only from a tile.
        tiles["ones"] = nl.ndarray((partitions, 1), nl.float32, buffer=nl.sbuf)
        nisa.memset(tiles["ones"], 1.0)
    if work.uses_identity:
        identity_sb = nl.ndarray((partitions, partitions), nl.bfloat16, buffer=nl.sbuf)
        nisa.memset(identity_sb, 1.0)
        nisa.affine_select(identity_sb, [[-1, partitions]], 1, identity_sb, 0.0)
        tiles["identity"] = identity_sb
    if len(work.positions) > 0:
        size = 1
        for pair in work.positions:
            _, count = pair
            size *= count
        tiles["index_x"] = nl.ndarray((partitions, size), nl.int32, buffer=nl.sbuf)
        nisa.iota(tiles["index_x"], pairs([], list(work.positions)))
    return tiles


def _start(move: Move, tile: int) -> int:
    start = move.start
    for loop in move.loops:
        step, count = loop
        start += tile % count * step
        tile = tile // count
    return start
