"""`dma_copy`, plain and indirect, and the scatter-add of `dma_compute`."""

from math import gcd
from typing import Any

import numpy as np

from nki_vision import cost
from nki_vision.emulator.isa.numerics import convert, write
from nki_vision.emulator.machine import sharing
from nki_vision.emulator.machine.core import Core, Instruction, in_kernel
from nki_vision.emulator.machine.errors import KernelError
from nki_vision.emulator.machine.layout import strided
from nki_vision.emulator.machine.names import OPS, PSUM, SBUF, DgeMode, OobMode, Op
from nki_vision.emulator.machine.tensor import Tensor
from nki_vision.hardware import DMA_ENGINES, FLOAT32, PARTITIONS, SCATTER_ADD_ROW_BYTES_MIN


@in_kernel
def dma_copy(
    core: Core,
    dst: Tensor,
    src: Tensor,
    *,
    oob_mode: OobMode = OobMode.error,
    dge_mode: DgeMode = DgeMode.unknown,
) -> None:
    _check_sides(dst, src, oob_mode)
    rows = src.rows if dst.rows is None else dst.rows
    if dge_mode is not DgeMode.unknown and (dge_mode is not DgeMode.none or rows is not None):
        raise KernelError(f"dge_mode is {dge_mode!r}; use unknown, or none for a plain copy")
    if rows is not None:
        core.record(_transfer(core, dst, src, cost.DMA_INDIRECT_ISSUE_NS), dst, [src, rows])
        if core.computes:
            _move_rows(core, dst, src, rows, oob_mode, adds=False)
        return
    _check_partition_axis(dst, src)
    issue_ns = cost.DMA_ISSUE_NS
    if dge_mode is DgeMode.none:
        issue_ns = cost.DMA_STATIC_ISSUE_NS
        core.static_runs += dst.size // _run_length(dst, src)
    core.record(_transfer(core, dst, src, issue_ns), dst, [src])
    sharing.note_copy(core, dst, ..., src, ...)
    if core.computes:
        write(dst, convert(src.array(), dst.dtype))


@in_kernel
def dma_compute(
    core: Core, dst: Tensor, srcs: list[Tensor], reduce_op: Op, *, oob_mode: OobMode = OobMode.error
) -> None:
    if type(dst) is not Tensor or dst.rows is None:
        raise KernelError(f"dst is {dst!r}; it must be an indirect view of HBM")
    if type(srcs) is not list or len(srcs) != 2 or not dst.is_same_view(srcs[0]):
        raise KernelError(f"srcs is {srcs!r}; it must be a list of dst's own view and a tile")
    if reduce_op is not OPS["add"]:
        raise KernelError(f"reduce_op is {reduce_op!r}; it must be nl.add")
    src = srcs[1]
    _check_sides(dst, src, oob_mode)
    row_len = dst.strides[0]
    if dst.offset % row_len + dst.layout.free_span > row_len:
        raise KernelError(f"dst {dst} must stay inside one row of its base, {row_len} elements")
    if row_len * dst.dtype.itemsize < SCATTER_ADD_ROW_BYTES_MIN:
        raise KernelError(
            f"the rows of dst {dst} are {row_len * dst.dtype.itemsize} bytes apart; they must be "
            f"at least {SCATTER_ADD_ROW_BYTES_MIN}"
        )
    transfer = _transfer(core, dst, src, cost.DMA_COMPUTE_ISSUE_NS, passes=2)
    core.record(transfer, dst, [dst, src, dst.rows])
    if core.computes:
        _move_rows(core, dst, src, dst.rows, oob_mode, adds=True)


def _check_sides(dst: Tensor, src: Tensor, oob_mode: OobMode) -> None:
    for role, side in (("dst", dst), ("src", src)):
        if type(side) is not Tensor or side.buffer is PSUM:
            raise KernelError(f"{role} is {side!r}; it must be a tensor in HBM or SBUF")
    if dst.layout.size != src.layout.size:
        raise KernelError(f"dst {dst} and src {src} must have as many elements")
    if not isinstance(oob_mode, OobMode):
        raise KernelError(f"oob_mode is {oob_mode!r}; use nisa.oob_mode.error or skip")
    if dst.rows is None and src.rows is None:
        return
    if not (dst.buffer.on_chip or src.buffer.on_chip):  # NCC_IBIR231
        raise KernelError(f"one side of an indirect copy, {dst} or {src}, must be in SBUF")
    if dst.shape[0] != src.shape[0]:
        raise KernelError(f"dst {dst} and src {src} must both lead with the number of indices")
    if dst.rows is not None and any(stride == 0 for stride, _ in src.layout.merged):
        raise KernelError(
            f"src {src} has strides {src.strides}, and no kernel is known to scatter from a stride "
            "of 0; issue a scatter for each repeat"
        )


def _check_partition_axis(dst: Tensor, src: Tensor) -> None:
    if dst.buffer.on_chip == src.buffer.on_chip:
        return
    tile, hbm = (dst, src) if dst.buffer.on_chip else (src, dst)
    _, outer_count = hbm.layout.merged[0]
    if tile.layout.free_size % (hbm.size // outer_count):
        raise KernelError(
            f"the partitions of {tile} come from more than one dimension of {hbm} with strides "
            f"{hbm.strides}, which DMA cannot do; issue a transfer for each value of the outer one"
        )


def _run_length(dst: Tensor, src: Tensor) -> int:
    """On chip, and in an indirect view, a run ends with its row."""
    return gcd(
        dst.layout.contiguous_length(dst.buffer.on_chip or dst.rows is not None),
        src.layout.contiguous_length(src.buffer.on_chip or src.rows is not None),
    )


def _transfer(core: Core, dst: Tensor, src: Tensor, issue_ns: int, passes: int = 1) -> Instruction:
    partitions, engines = PARTITIONS, 0
    for side in (dst, src):
        if side.buffer is SBUF:
            partitions = min(partitions, side.shape[0])
            first, end, _, _ = side.extent()
            served = cost.DMA_ENGINE_PARTITIONS
            engines |= (2 << (end - 1) // served) - (1 << first // served)
    run = _run_length(dst, src)
    run_bytes = passes * run * max(dst.dtype.itemsize, src.dtype.itemsize)
    engine_ns = float(cost.dma_engine_ns(core.chip, dst.size // run, run_bytes, partitions))
    engines = engines or (1 << DMA_ENGINES) - 1
    return Instruction(core.issuing, "dma", engine_ns, issue_ns=issue_ns, dma_engines=engines)


def _move_rows(
    core: Core, dst: Tensor, src: Tensor, rows: Tensor, oob_mode: OobMode, adds: bool
) -> None:
    """Gather or scatter the rows whose indices lie inside the base."""
    indices = rows.array()[:, 0].astype(np.int64)
    scatters = dst.rows is not None
    indirect = dst if scatters else src
    base_rows = indirect.storage.layout.shape[0]
    inside = (indices >= 0) & (indices < base_rows)
    if oob_mode is OobMode.error and not inside.all():
        raise KernelError(
            f"index {indices[~inside][0]} is outside the base's {base_rows} rows; "
            "oob_mode.skip would leave that row untouched"
        )
    picked = indices[inside]
    if picked.size == 0:
        return
    if picked.max() >= len(indirect.array()):
        raise KernelError(f"the row of {indirect} at index {picked.max()} runs out of bounds")
    if scatters:
        _check_distinct(dst, picked)
    kept: Any = ... if picked.size == indices.size else inside
    dst_rows, src_rows = (picked, kept) if scatters else (kept, picked)
    sharing.note_copy(core, dst, dst_rows, src, src_rows)
    values = src.array()[src_rows].reshape(-1, *dst.shape[1:])
    if adds:
        values = values.astype(FLOAT32) + dst.array()[dst_rows].astype(FLOAT32)
    dst.array()[dst_rows] = convert(values, dst.dtype)


def _check_distinct(dst: Tensor, indices: np.ndarray) -> None:
    """The order of a scatter's rows is undefined, so no two may share an element."""
    row = strided((1, *dst.shape[1:]), dst.strides)
    starts = np.sort(indices) * dst.strides[0]
    if not row.repeats and (np.diff(starts) >= row.span).all():
        return
    addresses = np.sort(np.add.outer(starts, row.addresses()), axis=None)
    repeated = addresses[1:][np.diff(addresses) == 0]
    if repeated.size:
        raise KernelError(
            f"a scatter into {dst} writes element {dst.offset + repeated[0]} twice; indices must "
            "not repeat, nor rows overlap"
        )
