"""Running a max-pool's instructions over the blocks of one tile."""

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.max_pool.kernels.records import BoxView, Sweep, SweepOp
from nki_vision.kernels.tiles import dtype_named, pairs


def run_sweep(sweep: Sweep, tiles: dict, partitions: int) -> None:
    """`tiles` holds the block's buffers by name."""
    for chunk in _chunks(sweep):
        in_psum: dict = {}
        for instruction in sweep.instructions:
            window = instruction.pattern if instruction.op == "reduce" else ()
            dst = _operand(instruction.dst, chunk, (), tiles, in_psum, partitions)
            first = _operand(instruction.first, chunk, window, tiles, in_psum, partitions)
            second = _operand(instruction.second, chunk, (), tiles, in_psum, partitions)
            _issue(instruction, dst, first, second, tiles)


def _chunks(sweep: Sweep) -> list:
    """Each chunk in row-major order, as a start and a length for each dimension."""
    chunks: list = [[]]
    for dim in range(len(sweep.box)):
        length, step = sweep.box[dim], sweep.chunk[dim]
        longer = []
        for chunk in chunks:
            for start in range(0, length, step):
                extended = list(chunk)
                extended.append((start, min(step, length - start)))
                longer.append(extended)
        chunks = longer
    return chunks


def _operand(
    operand: BoxView, chunk: list, window: tuple, tiles: dict, in_psum: dict, partitions: int
) -> nl.NkiTensor:
    if operand == None:
        return None
    dtype, offset, size, pattern = dtype_named(operand.dtype), operand.offset, 1, []
    for dim in range(len(chunk)):
        start, length = chunk[dim]
        size *= length
        if operand.memory == "block":
            offset += start * operand.strides[dim]
            if length > 1:  # A lone element's stride may be past what an instruction can hold.
                pattern.append([operand.strides[dim], length])
    if operand.memory == "psum":
        if in_psum.get(operand.name) == None:
            in_psum[operand.name] = nl.ndarray((partitions, size), dtype, buffer=nl.psum)
        return in_psum[operand.name]
    if len(pattern) == 0:
        pattern.append([1, size])
    _, free_len = tiles[operand.name].view(dtype).shape
    pattern = pairs(pairs([[free_len, partitions]], pattern), list(window))
    return tiles[operand.name].ap(pattern=pattern, offset=offset, dtype=dtype)


def _issue(
    instruction: SweepOp,
    dst: nl.NkiTensor,
    first: nl.NkiTensor,
    second: nl.NkiTensor,
    tiles: dict,
) -> None:
    op, on_vector = instruction.op, instruction.engine == "vector"
    if op == "maximum":
        nisa.tensor_tensor(dst, first, second, nl.maximum)
    elif op == "greater":
        nisa.tensor_tensor(dst, first, second, nl.greater)
    elif op == "multiply":  # On three int32 tiles, this and "add" run on GpSimd, and are exact.
        nisa.tensor_tensor(dst, first, second, nl.multiply)
    elif op == "add":
        nisa.tensor_tensor(dst, first, second, nl.add)
    elif op == "reduce":
        nisa.tensor_reduce(dst, nl.maximum, first, axis=len(first.shape) - 1)
    elif op == "copy_where":
        nisa.tensor_copy_predicated(dst, first, second)
    elif op == "copy" and instruction.engine == "tensor":
        _copy_by_matmul(dst, first, tiles["identity"])
    elif op == "copy" and on_vector:
        nisa.tensor_copy(dst, first, engine=nisa.engine.vector)
    elif op == "copy":
        nisa.activation(dst, nl.copy, first)
    elif op == "fill":
        nisa.memset(
            dst, instruction.value, engine=nisa.engine.vector if on_vector else nisa.engine.gpsimd
        )
    elif op == "iota":
        nisa.iota(dst, pairs([], list(instruction.pattern)))
    elif op == "identity":
        nisa.memset(dst, 1.0)
        nisa.affine_select(dst, [[-1, dst.shape[0]]], 1, dst, 0.0)
    # The rest test whole numbers that are not negative, and give 1 or 0.
    elif op == "is_zero" and on_vector:
        nisa.tensor_scalar(dst, first, nl.equal, 0.0)
    elif op == "is_zero":
        nisa.activation(dst, nl.relu, first, bias=tiles["ones"], scale=-1.0)
    elif op == "is_one":
        nisa.activation(dst, nl.abs, first, bias=tiles["ones"], scale=-1.0)
        nisa.activation(dst, nl.relu, dst, bias=tiles["ones"], scale=-1.0)
    else:
        assert op == "is_positive"
        nisa.activation(dst, nl.sign, first)


def _copy_by_matmul(
    dst_psum: nl.NkiTensor, mask_sb: nl.NkiTensor, identity_sb: nl.NkiTensor
) -> None:
    """Only for masks: a matmul would spread an infinity or a NaN over all partitions."""
    _, size = mask_sb.shape
    for start in range(0, size, nl.tile_size.gemm_moving_fmax):
        end = min(size, start + nl.tile_size.gemm_moving_fmax)
        nisa.nc_matmul(dst_psum[:, start:end], identity_sb, mask_sb[:, start:end], accumulate=False)
