"""Tiny kernels, each asking the hardware one thing that the other kernels take for granted.

Tensors are [cores, P, F], and each core answers for its own [P, F].
"""

from dataclasses import dataclass

import nki
import nki.isa as nisa
import nki.language as nl

from nki_vision.kernels.launch import Launch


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


def _tile(like_hbm: nl.NkiTensor, dtype: object, buffer: object) -> nl.NkiTensor:
    return nl.ndarray((like_hbm.shape[1], like_hbm.shape[2]), dtype, buffer=buffer)


def _load(x_hbm: nl.NkiTensor) -> nl.NkiTensor:
    x_sb = _tile(x_hbm, x_hbm.dtype, nl.sbuf)
    nisa.dma_copy(x_sb, x_hbm[nl.program_id(0)])
    return x_sb


def _in_psum(x_hbm: nl.NkiTensor) -> nl.NkiTensor:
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
def timing(a_hbm: nl.NkiTensor, b_hbm: nl.NkiTensor, launch: Launch) -> tuple:
    """a and b."""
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
            x_sb = _tile(x_hbm, x_hbm.dtype, nl.sbuf)
            nisa.dma_copy(x_sb, x_hbm[core])
            nisa.dma_copy(y_hbm[core], x_sb)
    return y_hbm


@nki.jit
def bits(x_hbm: nl.NkiTensor, launch: Launch) -> tuple:
    """The words of x, by way of the Scalar engine, PSUM and an AND; and of |x|, by selection."""
    x_sb, x_psum = _load(x_hbm), _in_psum(x_hbm)
    copied_sb, size_sb = _tile(x_hbm, nl.uint32, nl.sbuf), _tile(x_hbm, nl.float32, nl.sbuf)
    nisa.memset(copied_sb.view(nl.int32), -1)
    nisa.tensor_tensor(copied_sb, copied_sb, x_psum.view(nl.uint32), nl.bitwise_and)
    nisa.activation(size_sb, nl.abs, x_sb)
    words_sb = _tile(x_hbm, nl.uint32, nl.sbuf)
    nisa.tensor_copy(words_sb, x_sb.view(nl.uint32), engine=nisa.engine.gpsimd)
    nisa.tensor_copy_predicated(words_sb, size_sb.view(nl.uint32), words_sb)
    return _store(copied_sb), _store(words_sb)


@nki.jit
def maximum(x_hbm: nl.NkiTensor, launch: Launch) -> tuple:
    """The maximum of each two neighbours: of two tiles, and by a reduction over windows."""
    x_sb, partitions, windows = _load(x_hbm), x_hbm.shape[1], x_hbm.shape[2] - 1
    paired_sb = nl.ndarray((partitions, windows), x_hbm.dtype, buffer=nl.sbuf)
    reduced_sb = nl.ndarray((partitions, windows), x_hbm.dtype, buffer=nl.sbuf)
    nisa.tensor_tensor(paired_sb, x_sb[:, 0:windows], _in_psum(x_hbm)[:, 1:], nl.maximum)
    pairs = x_sb.ap([[windows + 1, partitions], [1, windows], [1, 2]], offset=0)
    nisa.tensor_reduce(reduced_sb, nl.maximum, pairs, axis=2)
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
    partitions, size = a_hbm.shape[1], a_hbm.shape[2]
    a_sb, b_psum = _load(a_hbm), _in_psum(b_hbm)
    ops = (nl.greater, nl.less_equal, nl.equal, nl.not_equal)
    bytes_sb = nl.ndarray((partitions, 4 * size), nl.uint8, buffer=nl.sbuf)
    for at in range(4):
        masks = bytes_sb.ap([[4 * size, partitions], [4, size]], offset=at)
        nisa.tensor_tensor(masks, a_sb, b_psum, ops[at])
    y_sb = nl.ndarray((partitions, 2 * size), nl.uint16, buffer=nl.sbuf)
    nisa.activation(y_sb, nl.copy, bytes_sb.view(nl.uint16))
    return _store(y_sb)


@nki.jit
def activations(x_hbm: nl.NkiTensor, launch: Launch) -> tuple:
    """abs, relu and sign of 1 - x, as uint16."""
    x_sb, one_sb = _load(x_hbm), nl.ndarray((x_hbm.shape[1], 1), nl.float32, buffer=nl.sbuf)
    nisa.memset(one_sb, 1.0)
    results = []
    for op in (nl.abs, nl.relu, nl.sign):
        y_sb = _tile(x_hbm, nl.uint16, nl.sbuf)
        nisa.activation(y_sb, op, x_sb, bias=one_sb, scale=-1.0)
        results.append(_store(y_sb))
    return results[0], results[1], results[2]


@nki.jit
def integers(a_hbm: nl.NkiTensor, b_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """The program, a number, times one more than the column where a > b, and 0 elsewhere."""
    origin = launch.program
    partitions, size = a_hbm.shape[1], a_hbm.shape[2]
    index_sb, y_sb = _tile(a_hbm, nl.int32, nl.sbuf), _tile(a_hbm, nl.int32, nl.sbuf)
    origin_sb = nl.ndarray((partitions, 1), nl.int32, buffer=nl.sbuf)
    nisa.iota(index_sb, [[1, size]])
    nisa.iota(origin_sb, [[0, 1]], offset=origin)
    origins = origin_sb.ap([[1, partitions], [0, size]], offset=0)
    nisa.tensor_tensor(index_sb, index_sb, origins, nl.multiply)
    nisa.tensor_tensor(index_sb, index_sb, origins, nl.add)
    wins_psum = _tile(a_hbm, nl.uint32, nl.psum)
    nisa.tensor_tensor(wins_psum, _load(a_hbm), _in_psum(b_hbm), nl.greater)
    nisa.memset(y_sb, 0)
    nisa.tensor_copy_predicated(y_sb, index_sb, wins_psum)
    return _store(y_sb)


@nki.jit
def matmul(x_hbm: nl.NkiTensor, taps_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """(even columns of x + odd columns).T @ taps."""
    x_sb, taps_sb = _load(x_hbm), _load(taps_hbm)
    partitions, height = x_hbm.shape[1], x_hbm.shape[2] // 2
    sum_psum = nl.ndarray((height, taps_hbm.shape[2]), nl.float32, buffer=nl.psum)
    for part in range(2):
        columns = x_sb.ap([[2 * height, partitions], [2, height]], offset=part)
        nisa.nc_matmul(sum_psum, columns, taps_sb, accumulate=part > 0)
    y_sb = nl.ndarray(sum_psum.shape, nl.float32, buffer=nl.sbuf)
    nisa.activation(y_sb, nl.copy, sum_psum)
    return _store(y_sb)


@nki.jit
def overflow(
    x_hbm: nl.NkiTensor, huge_hbm: nl.NkiTensor, flags_hbm: nl.NkiTensor, launch: Launch
) -> nl.NkiTensor:
    """x.T @ x, before and after huge.T @ flags for the even columns of flags and for the odd."""
    x_sb, huge_sb, flags_sb = _load(x_hbm), _load(huge_hbm), _load(flags_hbm)
    partitions, size = x_hbm.shape[1], x_hbm.shape[2]
    sum_psum = nl.ndarray((size, size), nl.float32, buffer=nl.psum)
    nisa.nc_matmul(sum_psum, x_sb, x_sb, accumulate=False)
    for part in range(2):
        flags = flags_sb.ap([[2 * size, partitions], [2, size]], offset=part)
        nisa.nc_matmul(sum_psum, huge_sb, flags, accumulate=True)
    nisa.nc_matmul(sum_psum, x_sb, x_sb, accumulate=True)
    y_sb = nl.ndarray(sum_psum.shape, nl.float32, buffer=nl.sbuf)
    nisa.activation(y_sb, nl.copy, sum_psum)
    return _store(y_sb)


@nki.jit
def rounding(x_hbm: nl.NkiTensor, launch: Launch) -> tuple:
    """x as uint8, cast by the Scalar engine and by DMA."""
    scalar_sb, dma_sb = _tile(x_hbm, nl.uint8, nl.sbuf), _tile(x_hbm, nl.uint8, nl.sbuf)
    nisa.activation(scalar_sb, nl.copy, _load(x_hbm))
    nisa.dma_copy(dma_sb, x_hbm[nl.program_id(0)])
    return _store(scalar_sb), _store(dma_sb)


@nki.jit
def unfused(x_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """x times its first column, less 1, in one instruction."""
    x_sb, y_sb = _load(x_hbm), _tile(x_hbm, x_hbm.dtype, nl.sbuf)
    nisa.tensor_scalar(y_sb, x_sb, nl.multiply, x_sb[:, 0:1], op1=nl.add, operand1=-1.0)
    return _store(y_sb)


@nki.jit
def broadcasts(x_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """For one column x, x[q] where x[p] == x[q] and 0 elsewhere, by way of broadcasts in PSUM."""
    size = x_hbm.shape[1]
    repeated = [[1, size], [0, size]]
    own = _load(x_hbm).ap(repeated, offset=0)
    others_psum = nl.ndarray((size, size), nl.float32, buffer=nl.psum)
    y_sb = nl.ndarray((size, size), nl.float32, buffer=nl.sbuf)
    nisa.nc_transpose(others_psum, own)
    nisa.tensor_tensor(y_sb, own, others_psum, nl.equal)
    nisa.tensor_tensor(y_sb, y_sb, _in_psum(x_hbm).ap(repeated, offset=0), nl.multiply)
    return _store(y_sb)


@nki.jit
def gather(x_hbm: nl.NkiTensor, rows_hbm: nl.NkiTensor, launch: Launch) -> nl.NkiTensor:
    """Store x to scratch and at once gather from it, once for each column of `rows`.

    The program is the number of x's columns in a row of the scratch, and the pattern of a gather.
    """
    x_sb, rows_sb = _load(x_hbm), _load(rows_hbm)
    width, pairs = launch.program
    partitions, size, gathers = x_hbm.shape[1], x_hbm.shape[2], rows_hbm.shape[2]
    scratch_hbm = nl.ndarray((partitions * size // width, width), x_sb.dtype, buffer=nl.private_hbm)
    nisa.dma_copy(scratch_hbm.ap([[size, partitions], [1, size]], offset=0), x_sb)
    pattern = [[width, partitions]]
    for pair in pairs:
        pattern.append([pair[0], pair[1]])
    y_sb = nl.ndarray((partitions, gathers * size), x_sb.dtype, buffer=nl.sbuf)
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
    y_sb = _tile(x_hbm, x_hbm.dtype, nl.sbuf)
    nisa.dma_copy(y_sb, scratch_hbm)
    return _store(y_sb)
