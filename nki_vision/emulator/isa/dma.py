"""`dma_copy`, plain and indirect, and the scatter-add of `dma_compute`."""

from math import gcd

import numpy as np

from nki_vision import cost
from nki_vision.emulator.isa.numerics import copy, write
from nki_vision.emulator.machine import sharing
from nki_vision.emulator.machine.core import Core, Instruction, in_kernel
from nki_vision.emulator.machine.errors import KernelError
from nki_vision.emulator.machine.layout import pattern_values, strided
from nki_vision.emulator.machine.names import ADD, PSUM, SBUF, DgeMode, Name, OobMode, check_op
from nki_vision.emulator.machine.tensor import Tensor
from nki_vision.hardware import DMA_ENGINES, FLOAT32, PARTITIONS, SCATTER_ADD_ROW_BYTES_MIN


@in_kernel
def dma_copy(core: Core, dst: Tensor, src: Tensor, *, dge_mode: DgeMode = DgeMode.unknown) -> None:
    _check_sides(dst, src)
    indirect = dst if dst.is_indirect else src if src.is_indirect else None
    if dge_mode is not DgeMode.unknown and (dge_mode is not DgeMode.none or indirect is not None):
        raise KernelError(f"dge_mode is {dge_mode!r}; use unknown, or none for a plain copy")
    if indirect is not None:
        transfer = _transfer(core, dst, src, cost.DMA_INDIRECT_ISSUE_NS)
        core.record(transfer, dst, [src, indirect.rows])
        if core.computes and indirect is dst:
            copy(dst, src.array(), _pick_rows(core, dst, writes=True)[0])
        elif core.computes:
            copy(dst, src.array()[_pick_rows(core, src, writes=False)[0]])
        return
    _check_partition_axis(dst, src)
    issue_ns = cost.DMA_ISSUE_NS
    if dge_mode is DgeMode.none:
        issue_ns = cost.DMA_STATIC_ISSUE_NS
        core.static_runs += dst.size // _run_length(dst, src)
    core.record(_transfer(core, dst, src, issue_ns), dst, [src])
    sharing.note(core, src, writes=False)
    sharing.note(core, dst, writes=True)
    if core.computes:
        copy(dst, src.array())


@in_kernel
def dma_compute(
    core: Core, dst: Tensor, srcs: list, reduce_op: Name, *, oob_mode: OobMode = OobMode.error
) -> None:
    if type(dst) is not Tensor or not dst.is_indirect:
        raise KernelError(f"dst is {dst!r}; it must be an indirect view of HBM")
    if type(srcs) is not list or len(srcs) != 2 or srcs[0] is not dst:
        raise KernelError(f"srcs is {srcs!r}; it must be a list of dst's own view and a tile")
    check_op("reduce_op", reduce_op, (ADD,))
    if not isinstance(oob_mode, OobMode):
        raise KernelError(f"oob_mode is {oob_mode!r}; use nisa.oob_mode.error or skip")
    src, row_len = srcs[1], dst.strides[0]
    _check_sides(dst, src)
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
        rows, inside = _pick_rows(core, dst, writes=True, skips=oob_mode is OobMode.skip)
        terms = src.array()[inside].reshape(-1, *dst.shape[1:]).astype(FLOAT32)
        write(dst, terms + dst.array()[rows].astype(FLOAT32), rows)


def _check_sides(dst: Tensor, src: Tensor) -> None:
    for role, side in (("dst", dst), ("src", src)):
        if type(side) is not Tensor or side.buffer is PSUM:
            raise KernelError(f"{role} is {side!r}; it must be a tensor in HBM or SBUF")
    if dst.size != src.size:
        raise KernelError(f"dst {dst} and src {src} must have as many elements")
    if dst.is_indirect or src.is_indirect:
        if not (dst.buffer.on_chip or src.buffer.on_chip):  # NCC_IBIR231
            raise KernelError(f"one side of an indirect copy, {dst} or {src}, must be in SBUF")
        if dst.shape[0] != src.shape[0]:
            raise KernelError(f"dst {dst} and src {src} must both lead with the number of indices")
    if dst.is_indirect and any(stride == 0 for stride, _ in src.layout.merged):
        raise KernelError(
            f"src {src} has strides {src.strides}, and no kernel is known to scatter from a stride "
            "of 0; issue a scatter for each repeat"
        )


def _check_partition_axis(dst: Tensor, src: Tensor) -> None:
    tile, hbm = (dst, src) if dst.buffer.on_chip else (src, dst)
    _, outer_count = hbm.layout.merged[0]
    crosses = dst.buffer.on_chip != src.buffer.on_chip
    if crosses and tile.layout.free_size % (hbm.size // outer_count):
        raise KernelError(
            f"the partitions of {tile} come from more than one dimension of {hbm} with strides "
            f"{hbm.strides}, which DMA cannot do; issue a transfer for each value of the outer one"
        )


def _run_length(dst: Tensor, src: Tensor) -> int:
    """Elements that lie side by side at both ends. On chip, or if indirect, a row ends a run."""
    run = 0
    for side in (dst, src):
        by_row = side.buffer.on_chip or side.is_indirect
        stride, count = (side.layout.free_merged if by_row else side.layout.merged)[-1]
        run = gcd(run, count if stride == 1 else 1)
    return run


def _transfer(core: Core, dst: Tensor, src: Tensor, issue_ns: int, passes: int = 1) -> Instruction:
    partitions, engines = PARTITIONS, 0
    for side in (dst, src):
        if side.buffer is SBUF:
            partitions = min(partitions, side.shape[0])
            first, end, _, _ = side.extent
            served = cost.DMA_ENGINE_PARTITIONS
            engines |= (2 << (end - 1) // served) - (1 << first // served)
    run = _run_length(dst, src)
    run_bytes = passes * run * max(dst.dtype.itemsize, src.dtype.itemsize)
    engine_ns = float(cost.dma_engine_ns(core.chip, dst.size // run, run_bytes, partitions))
    engines = engines or (1 << DMA_ENGINES) - 1
    return Instruction(core.issuing, "dma", engine_ns, issue_ns=issue_ns, dma_engines=engines)


def _pick_rows(
    core: Core, view: Tensor, writes: bool, skips: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The indices of an indirect view that lie inside its base, and a mask of which they are."""
    indices, base_rows = view.rows.array()[:, 0].astype(np.int64), view.storage.layout.shape[0]
    inside = (indices >= 0) & (indices < base_rows)
    if not skips and not inside.all():
        raise KernelError(f"index {indices[~inside][0]} is outside the base's {base_rows} rows")
    rows = indices[inside]
    if rows.max(initial=0) >= len(view.array()):
        raise KernelError(f"the row of {view} at index {rows.max()} runs out of bounds")
    if writes:
        _check_distinct(view, rows)
    sharing.note(core, view, writes, rows)
    return rows, inside


def _check_distinct(dst: Tensor, rows: np.ndarray) -> None:
    """The order of a scatter's rows is undefined, so no two may share an element."""
    row = strided((1, *dst.shape[1:]), dst.strides)
    starts = np.sort(rows) * dst.strides[0]
    if not row.repeats and (np.diff(starts) >= row.span).all():
        return
    addresses = np.sort(np.add.outer(starts, pattern_values(row.strides, row.shape)), axis=None)
    repeated = addresses[1:][np.diff(addresses) == 0]
    if repeated.size:
        raise KernelError(
            f"a scatter into {dst} writes element {dst.offset + repeated[0]} twice; indices must "
            "not repeat, nor rows overlap"
        )
