"""Tiny kernels, each asking the hardware one thing that the other kernels take for granted.

Tensors are [cores, P, F], and each core answers for its own [P, F].
"""

import nki
import nki.isa as nisa
import nki.language as nl

from nki_vision.kernels.common.launch import Launch


def _tile(like_hbm: nl.NkiTensor, dtype: object, buffer: object) -> nl.NkiTensor:
    return nl.ndarray((like_hbm.shape[1], like_hbm.shape[2]), dtype, buffer=buffer)


def _load(x_hbm: nl.NkiTensor) -> nl.NkiTensor:
    x_sb = _tile(x_hbm, x_hbm.dtype, nl.sbuf)
    nisa.dma_copy(x_sb, x_hbm[nl.program_id(0)])
    return x_sb


def _seated(x_hbm: nl.NkiTensor) -> nl.NkiTensor:
    x_psum = _tile(x_hbm, nl.float32, nl.psum)
    nisa.activation(x_psum, nl.copy, _load(x_hbm))
    return x_psum


def _store(y_sb: nl.NkiTensor) -> nl.NkiTensor:
    shape = (nl.num_programs(0), y_sb.shape[0], y_sb.shape[1])
    y_hbm = nl.ndarray(shape, y_sb.dtype, buffer=nl.shared_hbm)
    nisa.dma_copy(y_hbm[nl.program_id(0)], y_sb)
    return y_hbm


@nki.jit
def copy(x_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """x, by DMA alone."""
    return _store(_load(x_hbm))


@nki.jit
def both(a_hbm: nl.NkiTensor, b_hbm: nl.NkiTensor, launch: Launch) -> tuple:
    """a and b."""
    return _store(_load(a_hbm)), _store(_load(b_hbm))


@nki.jit
def fill_from_plan(x_hbm: nl.NkiTensor, unused_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """x, with the columns that `steps` name filled. `unused_hbm` is never read."""
    (steps,) = launch.program
    x_sb = _load(x_hbm)
    for step in steps:
        op, columns, value = step
        if op == "fill" and len(columns) > 0:
            nisa.memset(x_sb[:, columns[0] : columns[-1]], value)
    return _store(x_sb)


@nki.jit
def through_psum(x_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """x, copied into PSUM by the Scalar engine and out again by Vector."""
    y_sb = _tile(x_hbm, x_hbm.dtype, nl.sbuf)
    nisa.tensor_copy(y_sb, _seated(x_hbm), engine=nisa.engine.vector)
    return _store(y_sb)


@nki.jit
def maximum(a_hbm: nl.NkiTensor, b_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """max(a, b), with b in PSUM."""
    y_sb = _tile(a_hbm, a_hbm.dtype, nl.sbuf)
    nisa.tensor_tensor(y_sb, _load(a_hbm), _seated(b_hbm), nl.maximum)
    return _store(y_sb)


@nki.jit
def window_maximum(x_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """The maximum of each two neighbours, by a reduction over overlapping windows."""
    partitions, windows = x_hbm.shape[1], x_hbm.shape[2] - 1
    y_sb = nl.ndarray((partitions, windows), x_hbm.dtype, buffer=nl.sbuf)
    pairs = _load(x_hbm).ap([[windows + 1, partitions], [1, windows], [1, 2]], offset=0)
    nisa.tensor_reduce(y_sb, nl.maximum, pairs, axis=2)
    return _store(y_sb)


@nki.jit
def comparisons(a_hbm: nl.NkiTensor, b_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """a > b in the low byte of a uint16, and b > a in the high byte."""
    partitions, size = a_hbm.shape[1], a_hbm.shape[2]
    a_sb, b_psum = _load(a_hbm), _seated(b_hbm)
    bytes_sb = nl.ndarray((partitions, 2 * size), nl.uint8, buffer=nl.sbuf)
    lane = [[2 * size, partitions], [2, size]]
    nisa.tensor_tensor(bytes_sb.ap(lane, offset=0), a_sb, b_psum, nl.greater)
    nisa.tensor_tensor(bytes_sb.ap(lane, offset=1), b_psum, a_sb, nl.greater)
    y_sb = _tile(a_hbm, nl.uint16, nl.sbuf)
    nisa.activation(y_sb, nl.copy, bytes_sb.view(nl.uint16))
    return _store(y_sb)


@nki.jit
def is_one(x_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """relu(1 - |1 - x|) for uint16 x, as uint8."""
    one_sb = nl.ndarray((x_hbm.shape[1], 1), nl.float32, buffer=nl.sbuf)
    distance_sb, y_sb = _tile(x_hbm, nl.uint16, nl.sbuf), _tile(x_hbm, nl.uint8, nl.sbuf)
    nisa.memset(one_sb, 1.0)
    nisa.activation(distance_sb, nl.abs, _load(x_hbm), bias=one_sb, scale=-1.0)
    nisa.activation(y_sb, nl.relu, distance_sb, bias=one_sb, scale=-1.0)
    return _store(y_sb)


@nki.jit
def winning_index(a_hbm: nl.NkiTensor, b_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """`origin` plus the column where a > b, and 0 elsewhere, as int32."""
    (origin,) = launch.program
    partitions, size = a_hbm.shape[1], a_hbm.shape[2]
    index_sb, y_sb = _tile(a_hbm, nl.int32, nl.sbuf), _tile(a_hbm, nl.int32, nl.sbuf)
    origin_sb = nl.ndarray((partitions, 1), nl.int32, buffer=nl.sbuf)
    nisa.iota(index_sb, [[1, size]])
    nisa.iota(origin_sb, [[0, 1]], offset=origin)
    origins = origin_sb.ap([[1, partitions], [0, size]], offset=0)
    nisa.tensor_tensor(index_sb, index_sb, origins, nl.add)
    wins_psum = _tile(a_hbm, nl.uint32, nl.psum)
    nisa.tensor_tensor(wins_psum, _load(a_hbm), _seated(b_hbm), nl.greater)
    nisa.memset(y_sb, 0)
    nisa.tensor_copy_predicated(y_sb, index_sb, wins_psum)
    return _store(y_sb)


@nki.jit
def products(x_hbm: nl.NkiTensor, taps_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """(even columns of x + odd columns).T @ taps, as `sums` sums side by side in one bank."""
    (sums,) = launch.program
    x_sb, taps_sb = _load(x_hbm), _load(taps_hbm)
    height, width = x_hbm.shape[2] // 2, taps_hbm.shape[2] // sums
    sums_psum = nl.ndarray((height, sums * width), nl.float32, buffer=nl.psum)
    for start in range(0, sums * width, width):
        for part in range(2):
            nisa.nc_matmul(
                dst=sums_psum[:, start : start + width],
                stationary=x_sb.ap([[2 * height, x_hbm.shape[1]], [2, height]], offset=part),
                moving=taps_sb[:, start : start + width],
                accumulate=part > 0,
            )
    y_sb = nl.ndarray(sums_psum.shape, nl.float32, buffer=nl.sbuf)
    nisa.activation(y_sb, nl.copy, sums_psum)
    return _store(y_sb)


@nki.jit
def to_bytes(x_hbm: nl.NkiTensor, launch: Launch) -> tuple:
    """x as uint8, cast by the Scalar engine and by DMA."""
    scalar_sb, dma_sb = _tile(x_hbm, nl.uint8, nl.sbuf), _tile(x_hbm, nl.uint8, nl.sbuf)
    nisa.activation(scalar_sb, nl.copy, _load(x_hbm))
    nisa.dma_copy(dma_sb, x_hbm[nl.program_id(0)])
    return _store(scalar_sb), _store(dma_sb)


@nki.jit
def repeat_rows(x_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """Each row twice over, stored to scratch by a DMA with a stride of 0 and then read back."""
    partitions, size = x_hbm.shape[1], x_hbm.shape[2]
    scratch_hbm = nl.ndarray((partitions * 2 * size, 1), x_hbm.dtype, buffer=nl.private_hbm)
    nisa.dma_copy(
        scratch_hbm.ap([[2 * size, partitions], [size, 2], [1, size]], offset=0),
        _load(x_hbm).ap([[size, partitions], [0, 2], [1, size]], offset=0),
    )
    y_sb = nl.ndarray((partitions, 2 * size), x_hbm.dtype, buffer=nl.sbuf)
    nisa.dma_copy(y_sb, scratch_hbm.ap([[2 * size, partitions], [1, 2 * size]], offset=0))
    return _store(y_sb)


@nki.jit
def move_rows(x_hbm: nl.NkiTensor, starts_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """Scatter x's rows into flat scratch at starts[:, 0], and gather rows from starts[:, 1]."""
    partitions, size = x_hbm.shape[1], x_hbm.shape[2]
    scratch_hbm = nl.ndarray((partitions * size, 1), x_hbm.dtype, buffer=nl.private_hbm)
    starts_sb, y_sb = _load(starts_hbm), _tile(x_hbm, x_hbm.dtype, nl.sbuf)
    rows = [[size, partitions], [1, size]]
    scattered = scratch_hbm.ap(rows, offset=0, vector_offset=starts_sb[:, 0:1], indirect_dim=0)
    nisa.dma_copy(scattered, _load(x_hbm))
    gathered = scratch_hbm.ap(rows, offset=0, vector_offset=starts_sb[:, 1:2], indirect_dim=0)
    nisa.dma_copy(y_sb, gathered)
    return _store(y_sb)


@nki.jit
def pick(x_hbm: nl.NkiTensor, picks_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """x[p, picks[p, i]], with int32 picks read as uint32."""
    y_sb = _tile(picks_hbm, x_hbm.dtype, nl.sbuf)
    nisa.nc_n_gather(y_sb, _load(x_hbm), _load(picks_hbm).view(nl.uint32))
    return _store(y_sb)
