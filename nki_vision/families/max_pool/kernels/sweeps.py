"""Running a max-pool's instructions over the blocks of one tile."""

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.max_pool.kernels.records import BlockGroup, BoxView, Sweep, SweepOp
from nki_vision.kernels.transfers import descriptors
from nki_vision.kernels.views import ap_pairs, dtype_named


def run_sweeps(sweeps: tuple, tiles: dict, group: BlockGroup, static: bool) -> None:
    """`tiles` holds the block's buffers by name, and gets each chunk's tiles in PSUM.

    Chunks take turns at the halves of a temporary, so that one engine can run ahead of another.
    """
    turn = 0
    for sweep in sweeps:
        for chunk in _chunks(sweep):
            turn = 1 - turn
            for view in sweep.in_psum:
                _, pattern = _place(view, chunk)
                shape = (group.partitions, pattern[0][1])
                tiles[view.name] = nl.ndarray(shape, dtype_named(view.dtype), buffer=nl.psum)
            for op in sweep.ops:
                dst = _operand(op.dst, chunk, turn, tiles)
                if op.name == "iota":
                    offset, pattern = _place(op.first, chunk)
                    nisa.iota(dst, pattern, offset=offset)
                elif op.engine == "dma":
                    _pass_on(op, dst, _operand(op.first, chunk, turn, tiles), group, static)
                else:
                    first = _operand(op.first, chunk, turn, tiles, op.window)
                    _issue(op, dst, first, _operand(op.second, chunk, turn, tiles), tiles)


def _chunks(sweep: Sweep) -> list:
    """Each chunk in row-major order, as a start and a length for each dimension."""
    chunks: list = [[]]
    for dim in range(len(sweep.box)):
        length, step = sweep.box[dim], sweep.chunk[dim]
        longer = []
        for chunk in chunks:
            for start in range(0, length, step):
                longer.append(chunk + [(start, min(step, length - start))])
        chunks = longer
    return chunks


def _place(view: BoxView, chunk: list) -> tuple:
    """A chunk's offset and pattern, in elements of the view's dtype."""
    offset, size, pattern = view.offset, 1, []
    for dim in range(len(chunk)):
        start, length = chunk[dim]
        size *= length
        if view.memory == "block":
            offset += start * view.strides[dim]
            if length > 1:  # A lone element's stride may be past what an instruction can hold.
                pattern.append([view.strides[dim] // view.in_element, length])
    if len(pattern) == 0:
        pattern.append([1, size])
    if view.in_element == 2:
        _, count = pattern.pop()
        pattern.append([1, (count + 1) // 2])
    return offset // view.in_element, pattern


def _operand(
    view: BoxView, chunk: list, turn: int, tiles: dict, window: tuple = ()
) -> nl.NkiTensor:
    if view == None:
        return None
    tile, dtype = tiles[view.name], dtype_named(view.dtype)
    partitions, free_len = tile.view(dtype).shape
    offset, pattern = _place(view, chunk)
    if view.memory == "sbuf":
        offset = turn * (free_len // 2)
    pattern = ap_pairs(ap_pairs([[free_len, partitions]], pattern), list(window))
    return tile.ap(pattern=pattern, offset=offset, dtype=dtype)


def _pass_on(
    op: SweepOp, dst_sb: nl.NkiTensor, src_sb: nl.NkiTensor, group: BlockGroup, static: bool
) -> None:
    """Copy from each block of a row to the "next" or the "previous" one."""
    for first in range(0, group.partitions, group.pitch):
        end = first + group.width
        if op.name == "next":
            dst, src = dst_sb[first + 1 : end], src_sb[first : end - 1]
        else:
            dst, src = dst_sb[first : end - 1], src_sb[first + 1 : end]
        nisa.dma_copy(dst=dst, src=src, dge_mode=descriptors(static))


def _issue(
    op: SweepOp, dst: nl.NkiTensor, first: nl.NkiTensor, second: nl.NkiTensor, tiles: dict
) -> None:
    engine = nisa.engine.vector if op.engine == "vector" else nisa.engine.gpsimd
    if op.engine == "scalar":
        functions = {"copy": nl.copy, "abs": nl.abs, "relu": nl.relu, "sign": nl.sign}
        bias = None if second == None else tiles[op.second.name]
        nisa.activation(dst, functions[op.name], first, bias=bias, scale=op.value)
    elif op.engine == "tensor":
        _sum_by_matmul(dst, first, tiles["identity"], op.name == "add")
    elif op.name == "copy":
        nisa.tensor_copy(dst, first, engine=engine)
    elif op.name == "fill":
        nisa.memset(dst, op.value, engine=engine)
    elif op.name == "copy_where":
        nisa.tensor_copy_predicated(dst, first, second)
    elif op.name == "reduce":
        nisa.tensor_reduce(dst, nl.maximum, first, axis=len(first.shape) - 1)
    elif op.name == "is_nan":  # Only NaN is not at most `value`, which is infinity.
        nisa.tensor_scalar(dst, first, nl.less_equal, op.value, op1=nl.equal, operand1=0.0)
    elif op.name == "identity":
        nisa.memset(dst, 1.0)
        nisa.affine_select(dst, [[-1, dst.shape[0]]], 1, dst, 0.0)
    else:  # Arithmetic on three tiles of 32-bit integers runs on GpSimd, and is exact.
        operators = {
            "maximum": nl.maximum,
            "greater": nl.greater,
            "greater_equal": nl.greater_equal,
            "multiply": nl.multiply,
            "add": nl.add,
            "subtract": nl.subtract,
            "and": nl.bitwise_and,
        }
        nisa.tensor_tensor(dst, first, second, operators[op.name])


def _sum_by_matmul(
    dst_psum: nl.NkiTensor, terms_sb: nl.NkiTensor, identity_sb: nl.NkiTensor, adds: bool
) -> None:
    """Only for masks and flags: a matmul would spread an infinity or a NaN over all partitions."""
    size, most = dst_psum.shape[1], nl.tile_size.gemm_moving_fmax
    if size <= most:
        nisa.nc_matmul(dst_psum, identity_sb, terms_sb, accumulate=adds)
        return
    for start in range(0, size, most):
        end = min(size, start + most)
        nisa.nc_matmul(dst_psum[:, start:end], identity_sb, terms_sb[:, start:end], accumulate=adds)
