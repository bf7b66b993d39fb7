"""Running a max-pool's instructions over the blocks of one tile."""

import nki.isa as nisa
import nki.language as nl

from nki_vision.kernels.common.tiles import dtype_named, pairs
from nki_vision.kernels.max_pool.records import Instruction, Operand, Sweep


def run_sweep(sweep: Sweep, tiles: dict, slots: list, partitions: int) -> None:
    """`tiles` holds the block's buffers by name, and `slots` the room for temporaries in SBUF."""
    for chunk in _chunks(sweep):
        temporaries: dict = {}
        for instruction in sweep.instructions:
            views: list = []
            for operand in (instruction.dst, instruction.first, instruction.second):
                if operand == None:
                    views.append(None)
                elif operand.memory != "block":
                    views.append(_temporary(operand, chunk, temporaries, slots, partitions))
                elif instruction.op == "reduce" and len(views) > 0:
                    window = [[instruction.window_stride, instruction.window_size]]
                    views.append(_in_block(tiles[operand.name], operand, chunk, window))
                else:
                    views.append(_in_block(tiles[operand.name], operand, chunk, []))
            dst, first, second = views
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


def _in_block(tile_sb: nl.NkiTensor, operand: Operand, chunk: list, window: list) -> nl.NkiTensor:
    offset, pattern = operand.offset, []
    for dim in range(len(chunk)):
        start, length = chunk[dim]
        offset += start * operand.strides[dim]
        if length > 1:  # The stride of a single element may be past what an instruction can hold.
            pattern.append([operand.strides[dim], length])
    if len(pattern) == 0:
        pattern.append([1, 1])
    return _view(tile_sb, operand.dtype, offset, pairs(pattern, window))


def _temporary(
    operand: Operand, chunk: list, temporaries: dict, slots: list, partitions: int
) -> nl.NkiTensor:
    size = 1
    for extent in chunk:
        _, length = extent
        size *= length
    if operand.name not in temporaries and operand.memory == "psum":
        dtype = dtype_named(operand.dtype)
        temporaries[operand.name] = nl.ndarray((partitions, size), dtype, buffer=nl.psum)
    elif operand.name not in temporaries:
        # New tiles would use up SBUF, and the next load would wait for their room.
        temporaries[operand.name] = slots.pop(0)
        slots.append(temporaries[operand.name])
    return _view(temporaries[operand.name], operand.dtype, 0, [[1, size]])


def _view(tile: nl.NkiTensor, dtype_name: str, offset: int, pattern: list) -> nl.NkiTensor:
    dtype = dtype_named(dtype_name)
    partitions, free_len = tile.shape
    if dtype == tile.dtype:
        return tile.ap(pattern=pairs([[free_len, partitions]], pattern), offset=offset)
    _, free_len = tile.view(dtype).shape
    return tile.ap(pattern=pairs([[free_len, partitions]], pattern), offset=offset, dtype=dtype)


def _issue(
    instruction: Instruction,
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
