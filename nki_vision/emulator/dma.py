"""`dma_copy`, plain and indirect."""

from math import gcd
from typing import Any

import numpy as np

from nki_vision.emulator import sharing
from nki_vision.emulator.core import Core, in_kernel
from nki_vision.emulator.errors import KernelError
from nki_vision.emulator.layout import strided
from nki_vision.emulator.names import PSUM, OobMode
from nki_vision.emulator.numerics import convert, write
from nki_vision.emulator.tensor import Tensor
from nki_vision.hardware import PARTITIONS, Chip


@in_kernel
def dma_copy(core: Core, dst: Tensor, src: Tensor, *, oob_mode: OobMode = OobMode.error) -> None:
    _check_sides(dst, src)
    if not isinstance(oob_mode, OobMode):
        raise KernelError(f"oob_mode is {oob_mode!r}; use nisa.oob_mode.error or skip")
    rows = src.rows if dst.rows is None else dst.rows
    core.record(
        "dma", _duration_ns(core.chip, dst, src), dst, [src] if rows is None else [src, rows]
    )
    if rows is None:
        sharing.note_copy(core, dst, ..., src, ...)
        if core.computes:
            write(dst, convert(src.array(), dst.dtype))
    elif core.computes:
        _copy_rows(core, dst, src, rows.array()[:, 0].astype(np.int64), oob_mode)


def _check_sides(dst: Tensor, src: Tensor) -> None:
    for role, side in (("dst", dst), ("src", src)):
        if type(side) is not Tensor or side.buffer is PSUM:
            raise KernelError(f"{role} is {side!r}; it must be a tensor in HBM or SBUF")
    if dst.layout.size != src.layout.size:
        raise KernelError(f"dst {dst} and src {src} must have as many elements")
    if dst.rows is None and src.rows is None:
        return
    if not (dst.buffer.on_chip or src.buffer.on_chip):  # NCC_IBIR231
        raise KernelError(f"one side of an indirect copy, {dst} or {src}, must be in SBUF")
    if dst.shape[0] != src.shape[0]:
        raise KernelError(f"dst {dst} and src {src} must both lead with the number of indices")


def _duration_ns(chip: Chip, dst: Tensor, src: Tensor) -> float:
    run, partitions = 0, PARTITIONS
    for side in (dst, src):
        on_chip = side.buffer.on_chip
        run = gcd(run, side.layout.contiguous_length(on_chip or side.rows is not None))
        if on_chip:
            partitions = min(partitions, side.shape[0])
    item = max(dst.dtype.itemsize, src.dtype.itemsize)
    return chip.dma_ns(dst.layout.size // run, run * item, partitions)


def _copy_rows(
    core: Core, dst: Tensor, src: Tensor, indices: np.ndarray, oob_mode: OobMode
) -> None:
    """Gather or scatter the rows whose indices lie inside the base."""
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
    values = convert(src.array()[src_rows], dst.dtype)
    dst.array()[dst_rows] = values.reshape(-1, *dst.shape[1:])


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
