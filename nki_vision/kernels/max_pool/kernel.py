"""Max-pool and its gradient for any rank and layout, as planned by `nki_vision.plan.max_pool`.

Tensors in HBM are flat, `(elements, 1)`. A pool is a sequence of one-dimensional *stages*. A
*pass* runs some of them on chip; between passes the data waits in the core's own scratch. A pass
is a tuple of *groups*, and a group is a run of tiles that hold one block of the same geometry in
each partition. `programs[core]` is that core's share, so two cores never write the same element.
"""

import nki
import nki.isa as nisa
import nki.language as nl

from nki_vision.kernels.common.launch import Launch
from nki_vision.kernels.common.tiles import pairs, view
from nki_vision.kernels.common.transfers import load, store
from nki_vision.kernels.max_pool.rounds import (
    play,
    play_and_record,
    play_with_indices,
    share_out,
)


def _start(walk: tuple, tile: int) -> int:
    """Where a group's tile starts. `walk` is the first start, and `(step, count)` for each loop."""
    start, loops = walk
    for loop in loops:
        start += tile % loop[1] * loop[0]
        tile = tile // loop[1]
    return start


def _load(x_hbm: nl.NkiTensor, transfer: tuple, partitions: int, tile: int) -> nl.NkiTensor:
    walk, size, pieces = transfer
    x_sb = nl.ndarray((partitions, size), x_hbm.dtype, buffer=nl.sbuf)
    load(x_sb, x_hbm, _start(walk, tile), pieces, False)
    return x_sb


def _store(y_hbm: nl.NkiTensor, y_sb: nl.NkiTensor, transfer: tuple, tile: int) -> None:
    walk, _, pieces = transfer
    store(y_hbm, _start(walk, tile), y_sb, pieces, False)


def _scratch(size: int, dtype: object) -> nl.NkiTensor:
    return nl.ndarray((size, 1), dtype, buffer=nl.private_hbm)


def _reduce(x_sb: nl.NkiTensor, step: tuple, lowest: float) -> nl.NkiTensor:
    """One stage by `tensor_reduce`, an instruction for each run of windows with the same real taps.

    A view is slow when its innermost stride is long, so the pooled axis must lie innermost.
    `turn` moves the channels out of its way first, and each result is laid out for the next stage.
    """
    turn, size, runs, has_empty_windows = step
    partitions = x_sb.shape[0]
    if len(turn) > 0:
        turned_sb = nl.ndarray(x_sb.shape, x_sb.dtype, buffer=nl.sbuf)
        nisa.activation(turned_sb, nl.copy, view(x_sb, partitions, 0, turn))
        x_sb = turned_sb
    y_sb = nl.ndarray((partitions, size), x_sb.dtype, buffer=nl.sbuf)
    if has_empty_windows:
        nisa.memset(y_sb, lowest)
    for run in runs:
        x_offset, x_pairs, y_offset, y_pairs = run
        windows = view(x_sb, partitions, x_offset, x_pairs)
        nisa.tensor_reduce(
            view(y_sb, partitions, y_offset, y_pairs), nl.maximum, windows, axis=len(x_pairs)
        )
    return y_sb


def _pool_pass(y_hbm: nl.NkiTensor, x_hbm: nl.NkiTensor, groups: tuple, lowest: float) -> None:
    for group in groups:
        partitions, tiles, transfers, steps, reduces = group
        for tile in range(tiles[0], tiles[1]):
            x_sb = _load(x_hbm, transfers[0], partitions, tile)
            for step in steps:
                x_sb = _reduce(x_sb, step, lowest) if reduces else play(x_sb, step, lowest)
            _store(y_hbm, x_sb, transfers[1], tile)


@nki.jit
def max_pool(x_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """The maximum of each window, `size` elements of x's dtype.

    Padding is never read. A window that holds NaN gives NaN, and one wholly in padding `lowest`.
    """
    programs, size, lowest = launch.program
    y_hbm = nl.ndarray((size, 1), x_hbm.dtype, buffer=nl.shared_hbm)
    for each in programs[nl.program_id(0)]:
        scratch_size, _, _, groups = each
        target_hbm = _scratch(scratch_size, x_hbm.dtype) if scratch_size > 0 else y_hbm
        _pool_pass(target_hbm, x_hbm, groups, lowest)
        x_hbm = target_hbm
    return y_hbm


def _add_origins(
    index_sb: nl.NkiTensor, origins_hbm: nl.NkiTensor, row: int, tile_origin: int
) -> None:
    """Turn indices within a block into indices within the image.

    With three int32 tiles and no engine named, GpSimd adds exactly, also past 2**24.
    """
    partitions, size = index_sb.shape
    origin_sb = nl.ndarray((partitions, 1), nl.int32, buffer=nl.sbuf)
    tile_origin_sb = nl.ndarray((partitions, 1), nl.int32, buffer=nl.sbuf)
    nisa.dma_copy(origin_sb, origins_hbm.ap([[1, partitions], [1, 1]], offset=row))
    nisa.iota(tile_origin_sb, [[0, 1]], offset=tile_origin)
    nisa.tensor_tensor(origin_sb, origin_sb, tile_origin_sb, nl.add)
    nisa.tensor_tensor(index_sb, index_sb, view(origin_sb, partitions, 0, [(0, size)]), nl.add)


def _index_pass(targets: tuple, sources: tuple, groups: tuple, lowest: float) -> None:
    """Pool values and indices. The first pass makes its indices; a later one loads them."""
    y_hbm, winner_hbm = targets
    x_hbm, index_hbm = sources
    for group in groups:
        partitions, tiles, transfers, steps, numbering = group
        iota_pairs, origins_row, origins_walk = numbering
        if len(iota_pairs) > 0:
            numbers_sb = nl.ndarray((partitions, transfers[0][1]), nl.int32, buffer=nl.sbuf)
            nisa.iota(numbers_sb, pairs([], iota_pairs))
        for tile in range(tiles[0], tiles[1]):
            x_sb = _load(x_hbm, transfers[0], partitions, tile)
            if len(iota_pairs) > 0:
                index_sb = numbers_sb
            else:
                index_sb = _load(index_hbm, transfers[0], partitions, tile)
            for step in steps:
                x_sb, index_sb = play_with_indices(x_sb, index_sb, step, lowest)
            if origins_row >= 0:
                _add_origins(index_sb, index_hbm, origins_row, _start(origins_walk, tile))
            _store(y_hbm, x_sb, transfers[1], tile)
            _store(winner_hbm, index_sb, transfers[1], tile)


@nki.jit
def max_pool_with_indices(x_hbm: nl.NkiTensor, origins_hbm: nl.NkiTensor, launch: Launch) -> tuple:
    """`max_pool`, and as int32 the flat position of each window's first maximum in its image.

    `origins_hbm` holds, for each group, how far apart the blocks in its partitions lie.
    """
    programs, size, lowest = launch.program
    y_hbm = nl.ndarray((size, 1), x_hbm.dtype, buffer=nl.shared_hbm)
    index_hbm = nl.ndarray((size, 1), nl.int32, buffer=nl.shared_hbm)
    sources = (x_hbm, origins_hbm)
    for each in programs[nl.program_id(0)]:
        scratch_size, _, _, groups = each
        targets = (y_hbm, index_hbm)
        if scratch_size > 0:
            targets = (_scratch(scratch_size, x_hbm.dtype), _scratch(scratch_size, nl.int32))
        _index_pass(targets, sources, groups, lowest)
        sources = targets
    return y_hbm, index_hbm


def _play_all(x_sb: nl.NkiTensor, steps: tuple, lowest: float, needs_maxima: bool) -> tuple:
    """The block's maxima, if needed, and the heats of each step."""
    records = []
    for stage in range(len(steps)):
        is_last = stage == len(steps) - 1
        x_sb, heats = play_and_record(x_sb, steps[stage], lowest, needs_maxima or not is_last)
        records.append(heats)
    return x_sb, records


def _record_pass(targets: tuple, x_hbm: nl.NkiTensor, groups: tuple, lowest: float) -> None:
    """Pool, and save the heats."""
    y_hbm, heats_hbm = targets
    for group in groups:
        partitions, tiles, transfers, steps, heat_transfers = group
        for tile in range(tiles[0], tiles[1]):
            x_sb = _load(x_hbm, transfers[0], partitions, tile)
            y_sb, records = _play_all(x_sb, steps, lowest, True)
            _store(y_hbm, y_sb, transfers[1], tile)
            for stage in range(len(steps)):
                for heat in range(len(records[stage])):
                    _store(heats_hbm, records[stage][heat], heat_transfers[stage][heat], tile)


def _saved_heats(heats_hbm: nl.NkiTensor, group: tuple, tile: int) -> list:
    partitions, _, _, _, heat_transfers = group
    records = []
    for transfers in heat_transfers:
        heats = []
        for transfer in transfers:
            heats.append(_load(heats_hbm, transfer, partitions, tile))
        records.append(heats)
    return records


def _scatter_pass(dx_hbm: nl.NkiTensor, sources: tuple, scatter: tuple, constants: tuple) -> None:
    """Each block loads every window that reaches the inputs it owns, and stores only those.

    The winners come from `saved_hbm`: the pass's heats if it has any, or else its input.
    """
    saved_hbm, dy_hbm = sources
    _, heats_size, widens, groups = scatter
    lowest, ones_sb = constants
    dtype = nl.float32 if widens else dy_hbm.dtype
    for group in groups:
        partitions, tiles, transfers, steps, _ = group
        for tile in range(tiles[0], tiles[1]):
            if len(steps) == 0:  # No window reaches these inputs.
                grad_sb = nl.ndarray((partitions, transfers[2][1]), dtype, buffer=nl.sbuf)
                nisa.memset(grad_sb, 0.0)
            else:
                if heats_size > 0:
                    records = _saved_heats(saved_hbm, group, tile)
                else:
                    x_sb = _load(saved_hbm, transfers[0], partitions, tile)
                    _, records = _play_all(x_sb, steps, lowest, False)
                grad_sb = _load(dy_hbm, transfers[1], partitions, tile)
                for stage in range(len(steps) - 1, -1, -1):
                    grad_sb = share_out(grad_sb, records[stage], steps[stage], dtype, ones_sb)
            _store(dx_hbm, grad_sb, transfers[2], tile)


@nki.jit
def max_pool_backward(x_hbm: nl.NkiTensor, dy_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """Add each window's gradient to the input that won it (select_and_scatter).

    Ties go to the first maximum in row-major order, and padding never wins. Overlaps sum in
    float32. A gradient that is not finite reaches only its own window. Returns dx with the shape
    and dtype of x.
    """
    programs, lowest = launch.program
    dx_hbm = nl.ndarray(x_hbm.shape, x_hbm.dtype, buffer=nl.shared_hbm)
    pool_passes, scatter_passes = programs[nl.program_id(0)]
    saved = []
    for each in pool_passes:
        scratch_size, heats_size, _, groups = each
        pooled_hbm = _scratch(scratch_size, x_hbm.dtype)
        if heats_size > 0:
            saved.append(_scratch(heats_size, nl.uint8))
            _record_pass((pooled_hbm, saved[len(saved) - 1]), x_hbm, groups, lowest)
        else:
            saved.append(x_hbm)
            _pool_pass(pooled_hbm, x_hbm, groups, lowest)
        x_hbm = pooled_hbm
    saved.append(x_hbm)
    ones_sb = nl.ndarray((nl.tile_size.pmax, 1), nl.float32, buffer=nl.sbuf)
    nisa.memset(ones_sb, 1.0)
    for each in scatter_passes:
        target_hbm = _scratch(each[0], nl.float32) if each[0] > 0 else dx_hbm
        _scatter_pass(target_hbm, (saved.pop(), dy_hbm), each, (lowest, ones_sb))
        dy_hbm = target_hbm
    return dx_hbm
