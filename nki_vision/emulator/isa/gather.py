"""`nc_n_gather`."""

import numpy as np

from nki_vision.cost import gather_cycles
from nki_vision.emulator.isa.compute import check_alike, check_tile, issue
from nki_vision.emulator.isa.numerics import read, write
from nki_vision.emulator.machine.core import Core, in_kernel
from nki_vision.emulator.machine.errors import KernelError
from nki_vision.emulator.machine.names import UINT32
from nki_vision.emulator.machine.tensor import Tensor
from nki_vision.hardware import GATHER_MAX


@in_kernel
def nc_n_gather(core: Core, dst: Tensor, data: Tensor, indices: Tensor) -> None:
    size = check_alike(dst, indices=indices)
    check_tile("data", data)
    if data.shape[0] != dst.shape[0] or data.dtype != dst.dtype:
        raise KernelError(f"data {data} and dst {dst} must agree in partitions and dtype")
    if indices.dtype != UINT32:
        raise KernelError(f"indices {indices} must be uint32")
    if size > GATHER_MAX:
        raise KernelError(
            f"dst {dst} has more than {GATHER_MAX} results in a partition, which real chips get "
            "wrong; gather in several calls"
        )
    issue(core, "gpsimd", gather_cycles(size), dst, data, indices)
    if core.computes:
        flat = (dst.shape[0], -1)
        picks = read(indices, flat, UINT32)
        if picks.max() >= data.layout.free_size:
            raise KernelError(f"index {picks.max()} must be below the free size of data {data}")
        write(dst, np.take_along_axis(read(data, flat, data.dtype), picks, axis=1))
