"""A checked operator call, described by shapes alone so that every framework can run it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nki_vision import runtime
from nki_vision.hardware import MAX_KERNEL_INT, Target, TensorSpec
from nki_vision.plan.common.limits import SizeLimitError
from nki_vision.plan.common.plan import Plan, View


@dataclass(frozen=True)
class Dims:
    """The axes of a tensor by role. `batch` is None for unbatched input."""

    batch: int | None
    channels: int
    spatial: tuple[int, ...]
    channels_last: bool

    @property
    def shape(self) -> tuple[int, ...]:
        lead = () if self.batch is None else (self.batch,)
        if self.channels_last:
            return (*lead, *self.spatial, self.channels)
        return (*lead, self.channels, *self.spatial)

    def resized(self, spatial: Sequence[int]) -> "Dims":
        return replace(self, spatial=tuple(spatial))

    def axis_order(self, channels_last: bool) -> tuple[int, ...]:
        """The permutation that puts this tensor's axes in the given storage order."""
        axes = list(range(len(self.shape)))
        first = 0 if self.batch is None else 1
        channel = axes.pop(-1 if self.channels_last else first)
        axes.insert(len(axes) if channels_last else first, channel)
        return tuple(axes)

    def view(self, channels_last: bool) -> View:
        batch = 1 if self.batch is None else self.batch
        if channels_last:
            return View(batch, self.spatial, self.channels)
        return View(batch * self.channels, self.spatial, 1)


@dataclass(frozen=True)
class Call:
    """An operator with its arguments checked.

    `dims` describes the forward operator's input. `operands` are the tensors in the kernel's order;
    the first one decides the storage order. All shapes are in the caller's `data_format`.
    """

    name: str
    dims: Dims
    operands: tuple[TensorSpec, ...]
    results: tuple[TensorSpec, ...]
    planner: Callable[[View, Target], Plan]

    @property
    def is_empty(self) -> bool:
        return self.dims.batch == 0

    def plan(self, channels_last: bool, target: Target) -> Plan:
        """The plan for tensors stored channels-last or channels-first. Not for an empty call."""
        self._check_size(target)
        try:
            return self.planner(self.dims.view(channels_last), target)
        except SizeLimitError as error:
            raise SizeLimitError(f"{self.name}: {error}") from error

    def _check_size(self, target: Target) -> None:
        tensors = self.operands + self.results
        way_out = "split the batch or the channels over several calls, or use a smaller size."
        for tensor in tensors:
            if tensor.size > MAX_KERNEL_INT:
                raise SizeLimitError(
                    f"{self.name}: a tensor of shape {tensor.shape} has {tensor.size:,} elements, "
                    f"and a kernel addresses at most {MAX_KERNEL_INT:,}; {way_out}"
                )
        nbytes, chip = sum(tensor.nbytes for tensor in tensors), target.chip
        if nbytes > chip.hbm_bytes:
            raise SizeLimitError(
                f"{self.name}: the arguments and results take {nbytes / 2**30:.1f} GiB, and a "
                f"{chip.name} core has {chip.hbm_bytes >> 30} GiB of HBM; {way_out}"
            )


def stored_channels_last(dims: Dims, array: np.ndarray) -> bool:
    """The storage order that needs no copy of `array`; failing that, the declared one."""
    declared = dims.channels_last
    if (
        not array.flags.c_contiguous
        and array.transpose(dims.axis_order(not declared)).flags.c_contiguous
    ):
        return not declared
    return declared


def run(call: Call, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
    """Launch `call` on NumPy arrays. The results are laid out as the first array is."""
    if call.is_empty:
        return tuple(np.empty(spec.shape, spec.dtype) for spec in call.results)
    channels_last = stored_channels_last(call.dims, arrays[0])
    plan = call.plan(channels_last, runtime.current_target())
    order = call.dims.axis_order(channels_last)
    outputs = runtime.launch(plan, [array.transpose(order) for array in arrays])
    return tuple(
        output.reshape([spec.shape[axis] for axis in order]).transpose(np.argsort(order))
        for output, spec in zip(outputs, call.results)
    )
