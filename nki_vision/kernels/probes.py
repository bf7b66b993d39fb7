"""Tiny kernels, each asking the hardware one thing that the other kernels take for granted.

Tensors are [cores, P, F], and each core answers for its own [P, F].
"""

from dataclasses import dataclass

import nki
import nki.isa as nisa
import nki.language as nl

from nki_vision.kernels.arithmetic import (
    counting,
    exact_sum,
    filled,
    like,
    pairwise,
    repeated,
    scalar,
)
from nki_vision.kernels.launch import Launch
from nki_vision.kernels.views import ap_pairs, reduce_last, view


@dataclass(frozen=True)
class Fill(nl.NKIObject):
    """`value` for the range of `columns`, unless `action` says otherwise or there is no range."""

    action: str
    columns: tuple
    value: float


@dataclass(frozen=True)
class Fills(nl.NKIObject):
    fills: tuple
    enabled: bool


def _load(x_hbm: nl.NkiTensor, dtype: object = None) -> nl.NkiTensor:
    x_sb = nl.ndarray((x_hbm.shape[1], x_hbm.shape[2]), x_hbm.dtype if dtype == None else dtype)
    nisa.dma_copy(x_sb, x_hbm[nl.program_id(0)])
    return x_sb


def _on_scalar(data: nl.NkiTensor, dtype: object, buffer: object = nl.sbuf) -> nl.NkiTensor:
    result = nl.ndarray(data.shape, dtype, buffer=buffer)
    nisa.activation(result, nl.copy, data)
    return result


def _in_psum(x_hbm: nl.NkiTensor) -> nl.NkiTensor:
    return _on_scalar(_load(x_hbm), nl.float32, nl.psum)


def _store(y_sb: nl.NkiTensor) -> nl.NkiTensor:
    shape = (nl.num_programs(0), y_sb.shape[0], y_sb.shape[1])
    y_hbm = nl.ndarray(shape, y_sb.dtype, buffer=nl.shared_hbm)
    nisa.dma_copy(y_hbm[nl.program_id(0)], y_sb)
    return y_hbm


@nki.jit
def copy(a_hbm: nl.NkiTensor, b_hbm: nl.NkiTensor, launch: Launch) -> tuple:
    """a and b, by DMA alone."""
    return _store(_load(a_hbm)), _store(_load(b_hbm))


@nki.jit
def arguments(x_hbm: nl.NkiTensor, absent_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """x after the program's `Fills`. `absent_hbm` is None, as a table that is not in use is."""
    assert absent_hbm == None
    x_sb = _load(x_hbm)
    for step in launch.program.fills:
        if launch.program.enabled and step.action == "fill" and step.columns != None:
            start, end = step.columns
            nisa.memset(x_sb[:, start:end], step.value)
    return _store(x_sb)


@nki.jit
def idle_core(x_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """x, with no instruction for a second core."""
    y_hbm = nl.ndarray(x_hbm.shape, x_hbm.dtype, buffer=nl.shared_hbm)
    if nl.program_id(0) == 0:
        for core in range(x_hbm.shape[0]):
            x_sb = nl.ndarray((x_hbm.shape[1], x_hbm.shape[2]), x_hbm.dtype)
            nisa.dma_copy(x_sb, x_hbm[core])
            nisa.dma_copy(y_hbm[core], x_sb)
    return y_hbm


@nki.jit
def bits(x_hbm: nl.NkiTensor, launch: Launch) -> tuple:
    """The words of x, by way of the Scalar engine, PSUM and an AND; and of |x|, by selection."""
    x_sb = _load(x_hbm)
    ones_sb = filled(x_sb.shape[0], x_sb.shape[1], -1, nl.int32).view(nl.uint32)
    copied_sb = pairwise(ones_sb, nl.bitwise_and, _in_psum(x_hbm).view(nl.uint32), nl.uint32)
    size_sb, words_sb = like(x_sb, nl.float32), like(x_sb, nl.uint32)
    nisa.activation(size_sb, nl.abs, x_sb)
    nisa.tensor_copy(words_sb, x_sb.view(nl.uint32), engine=nisa.engine.gpsimd)
    nisa.tensor_copy_predicated(words_sb, size_sb.view(nl.uint32), words_sb)
    return _store(copied_sb), _store(words_sb)


@nki.jit
def maximum(x_hbm: nl.NkiTensor, launch: Launch) -> tuple:
    """The maximum of each two neighbours: of two tiles, and by a reduction over windows."""
    x_sb, windows = _load(x_hbm), x_hbm.shape[2] - 1
    paired_sb = pairwise(x_sb[:, 0:windows], nl.maximum, _in_psum(x_hbm)[:, 1:])
    reduced_sb = like(paired_sb, nl.float32)
    reduce_last(reduced_sb, nl.maximum, x_sb, [[1, windows], [1, 2]])
    return _store(paired_sb), _store(reduced_sb)


@nki.jit
def within_sbuf(x_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """x, with the first half of each partition fetched from the second half of the next."""
    x_sb, last, half = _load(x_hbm), x_hbm.shape[1] - 1, x_hbm.shape[2] // 2
    nisa.dma_copy(x_sb[0:last, 0:half], x_sb[1:, half:])
    return _store(x_sb)


@nki.jit
def compare(a_hbm: nl.NkiTensor, b_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """a > b, a <= b, a == b and a != b, in the bytes of two uint16."""
    a_sb, b_psum, size = _load(a_hbm), _in_psum(b_hbm), a_hbm.shape[2]
    ops = (nl.greater, nl.less_equal, nl.equal, nl.not_equal)
    bytes_sb = nl.ndarray((a_sb.shape[0], 4 * size), nl.uint8)
    for at in range(4):
        nisa.tensor_tensor(view(bytes_sb, [[4, size]], at), a_sb, b_psum, ops[at])
    return _store(_on_scalar(bytes_sb.view(nl.uint16), nl.uint16))


@nki.jit
def activations(x_hbm: nl.NkiTensor, launch: Launch) -> tuple:
    """abs, relu and sign of 1 - x, as uint16."""
    x_sb, one_sb = _load(x_hbm), filled(x_hbm.shape[1], 1, 1.0, nl.float32)
    results = []
    for op in (nl.abs, nl.relu, nl.sign):
        y_sb = like(x_sb, nl.uint16)
        nisa.activation(y_sb, op, x_sb, bias=one_sb, scale=-1.0)
        results.append(_store(y_sb))
    return results[0], results[1], results[2]


@nki.jit
def integers(a_hbm: nl.NkiTensor, b_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """The program, a number, times one more than the column where a > b, and 0 elsewhere."""
    partitions, size = a_hbm.shape[1], a_hbm.shape[2]
    origins = repeated(counting(partitions, [[0, 1]], launch.program, nl.int32), size)
    columns_sb = counting(partitions, [[1, size]], 0, nl.int32)
    index_sb = exact_sum(pairwise(columns_sb, nl.multiply, origins, nl.int32), origins)
    wins_psum = nl.ndarray((partitions, size), nl.uint32, buffer=nl.psum)
    nisa.tensor_tensor(wins_psum, _load(a_hbm), _in_psum(b_hbm), nl.greater)
    y_sb = filled(partitions, size, 0, nl.int32)
    nisa.tensor_copy_predicated(y_sb, index_sb, wins_psum)
    return _store(y_sb)


@nki.jit
def matmul(x_hbm: nl.NkiTensor, taps_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """(even columns of x + odd columns).T @ taps."""
    x_sb, taps_sb, height = _load(x_hbm), _load(taps_hbm), x_hbm.shape[2] // 2
    sum_psum = nl.ndarray((height, taps_hbm.shape[2]), nl.float32, buffer=nl.psum)
    for part in range(2):
        nisa.nc_matmul(sum_psum, view(x_sb, [[2, height]], part), taps_sb, accumulate=part > 0)
    return _store(_on_scalar(sum_psum, nl.float32))


@nki.jit
def overflow(
    x_hbm: nl.NkiTensor, huge_hbm: nl.NkiTensor, flags_hbm: nl.NkiTensor, launch: Launch
) -> nl.NkiTensor:
    """x.T @ x, before and after huge.T @ flags for the even columns of flags and for the odd."""
    x_sb, huge_sb, flags_sb = _load(x_hbm), _load(huge_hbm), _load(flags_hbm)
    size = x_hbm.shape[2]
    sum_psum = nl.ndarray((size, size), nl.float32, buffer=nl.psum)
    nisa.nc_matmul(sum_psum, x_sb, x_sb, accumulate=False)
    for part in range(2):
        nisa.nc_matmul(sum_psum, huge_sb, view(flags_sb, [[2, size]], part), accumulate=True)
    nisa.nc_matmul(sum_psum, x_sb, x_sb, accumulate=True)
    return _store(_on_scalar(sum_psum, nl.float32))


@nki.jit
def rounding(x_hbm: nl.NkiTensor, launch: Launch) -> tuple:
    """x as uint8, cast by the Scalar engine and by DMA."""
    return _store(_on_scalar(_load(x_hbm), nl.uint8)), _store(_load(x_hbm, nl.uint8))


@nki.jit
def unfused(x_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """x times its first column, less 1, in one instruction."""
    x_sb = _load(x_hbm)
    return _store(scalar(x_sb, nl.multiply, x_sb[:, 0:1], nl.add, -1.0))


@nki.jit
def broadcasts(x_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """For one column x, x[q] where x[p] == x[q] and 0 elsewhere, by way of broadcasts in PSUM."""
    size = x_hbm.shape[1]
    own = repeated(_load(x_hbm), size)
    others_psum = nl.ndarray((size, size), nl.float32, buffer=nl.psum)
    nisa.nc_transpose(others_psum, own)
    same_sb = pairwise(own, nl.equal, others_psum)
    return _store(pairwise(same_sb, nl.multiply, repeated(_in_psum(x_hbm), size)))


@nki.jit
def gather(x_hbm: nl.NkiTensor, rows_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """Store x to scratch and at once gather from it, once for each column of `rows`.

    The program is the number of x's columns in a row of the scratch, and the pattern of a gather.
    """
    x_sb, rows_sb = _load(x_hbm), _load(rows_hbm)
    width, window = launch.program
    partitions, size, gathers = x_hbm.shape[1], x_hbm.shape[2], rows_hbm.shape[2]
    scratch_hbm = nl.ndarray((partitions * size // width, width), x_sb.dtype, buffer=nl.private_hbm)
    nisa.dma_copy(scratch_hbm.ap([[size, partitions], [1, size]], offset=0), x_sb)
    pattern = ap_pairs([[width, partitions]], list(window))
    y_sb = nl.ndarray((partitions, gathers * size), x_sb.dtype)
    for column in range(gathers):
        index_sb = rows_sb[:, column : column + 1]
        rows = scratch_hbm.ap(pattern, offset=0, vector_offset=index_sb, indirect_dim=0)
        nisa.dma_copy(y_sb[:, nl.ds(column * size, size)], rows)
    return _store(y_sb)


@nki.jit
def scatter_add(x_hbm: nl.NkiTensor, rows_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """x, to which x is scatter-added once for each column of `rows`."""
    x_sb, rows_sb = _load(x_hbm), _load(rows_hbm)
    scratch_hbm = nl.ndarray(x_sb.shape, x_sb.dtype, buffer=nl.private_hbm)
    nisa.dma_copy(scratch_hbm, x_sb)
    pattern = [[x_hbm.shape[2], x_hbm.shape[1]], [1, x_hbm.shape[2]]]
    for column in range(rows_hbm.shape[2]):
        index_sb = rows_sb[:, column : column + 1]
        rows = scratch_hbm.ap(pattern, offset=0, vector_offset=index_sb, indirect_dim=0)
        nisa.dma_compute(rows, [rows, x_sb], nl.add, oob_mode=nisa.oob_mode.skip)
    y_sb = like(x_sb, x_sb.dtype)
    nisa.dma_copy(y_sb, scratch_hbm)
    return _store(y_sb)
