"""Call a kernel on each core: its arguments on the way in, and its results on the way out."""

import gc
from collections.abc import Sequence
from typing import Any

import numpy as np

from nki_vision.emulator.loader import Kernel, NKIObject
from nki_vision.emulator.machine import sharing
from nki_vision.emulator.machine.core import ACTIVE, Core
from nki_vision.emulator.machine.errors import KernelError, check_int
from nki_vision.emulator.machine.names import SHARED_HBM
from nki_vision.emulator.machine.storage import Storage
from nki_vision.emulator.machine.tensor import Tensor
from nki_vision.emulator.timing.placement import place_tiles
from nki_vision.emulator.timing.schedule import Timeline, timeline
from nki_vision.hardware import STATIC_RUNS_MAX, Target, TensorSpec


def run(kernel: Kernel, args: Sequence[Any], target: Target) -> tuple[np.ndarray, ...]:
    """The tensors that `kernel(*args)` returns."""
    with np.errstate(all="ignore"):
        cores, results = _launch(kernel, args, target, computes=True)
    for core in cores:
        place_tiles(core)
    for result in results:
        sharing.check_written(result)
    return tuple(np.ascontiguousarray(result.array()) for result in results)


def price(kernel: Kernel, args: Sequence[Any], target: Target) -> Timeline:
    """The modelled timeline of `kernel(*args)`, whose tensors may be `TensorSpec`s.

    No arithmetic is done, so what depends on data is left to `run`: the values of indices, and
    whether every element of a result is written.
    """
    was_collecting = gc.isenabled()
    gc.disable()  # A program is many small objects and no cycles, which it would scan in vain.
    try:
        return timeline(_launch(kernel, args, target, computes=False)[0])
    finally:
        if was_collecting:
            gc.enable()


def _launch(
    kernel: Kernel, args: Sequence[Any], target: Target, computes: bool
) -> tuple[list[Core], tuple[Tensor, ...]]:
    if not isinstance(kernel, Kernel):
        raise KernelError(f"{kernel!r} must be a @nki.jit function of a module from emulator.load")
    name, most = target.chip.name, target.chip.max_cores
    if not 1 <= target.cores <= most:
        raise KernelError(f"a launch on {target.cores} cores; {name} allows 1 to {most}")
    args = [_argument(value, f"argument {n}", computes) for n, value in enumerate(args)]
    shared: list[Storage] = []
    cores = [Core(target.chip, target.cores, at, computes, shared) for at in range(target.cores)]
    first, *others = (_call(kernel, args, core) for core in cores)
    for core, results in zip(cores[1:], others):
        if core.shared_count != len(shared) or _identities(results) != _identities(first):
            raise KernelError(
                f"core 0 allocates {len(shared)} shared tensors and returns {first}, and core 1 "
                f"{core.shared_count} and {results}; both must allocate and return the same ones"
            )
    for value in args:
        if type(value) is Tensor and not value.storage.footprint.accesses:
            raise KernelError(
                f"no core reads the argument {value}, and no kernel is known to compile with such "
                "a tensor; pass None in its place"
            )
    if (runs := sum(core.static_runs for core in cores)) >= STATIC_RUNS_MAX:
        raise KernelError(
            f"dge_mode.none would build descriptors for {runs:,} runs; keep it to launches of "
            f"under {STATIC_RUNS_MAX:,}"
        )
    return cores, first


def _call(kernel: Kernel, args: list[Any], core: Core) -> tuple[Tensor, ...]:
    token = ACTIVE.set(core)
    try:
        returned = kernel.function(*args)
    finally:
        ACTIVE.reset(token)
    results = () if returned is None else returned if type(returned) is tuple else (returned,)
    for result in results:
        if type(result) is not Tensor or result.storage not in core.shared or result.is_indirect:
            raise KernelError(
                f"the kernel returns {result!r}; it must return a tensor in nl.shared_hbm that it "
                "allocated, a tuple of them or None"
            )
    return results


def _identities(results: tuple[Tensor, ...]) -> list[tuple[Any, ...]]:
    return [(r.storage, r.offset, r.shape, r.strides, r.dtype) for r in results]


def _argument(value: Any, role: str, computes: bool) -> Any:
    """A host value as the kernel receives it."""
    if not isinstance(value, np.ndarray) and (computes or type(value) is not TensorSpec):
        _check_constant(value, role, set())
        return value
    storage = Storage(value.shape, value.dtype, SHARED_HBM, is_argument=True)
    if isinstance(value, np.ndarray):
        if not value.flags.c_contiguous:
            raise KernelError(f"{role} has strides {value.strides}; tensors must be contiguous")
        storage.data = value.reshape(-1).view(np.uint8)
    return Tensor.whole(storage)


def _check_constant(value: Any, role: str, checked: set[int]) -> None:
    kind = type(value)
    if kind is int:
        check_int(value, role)
    elif kind is tuple or isinstance(value, NKIObject):
        if id(value) not in checked:
            checked.add(id(value))
            for item in value if kind is tuple else vars(value).values():
                _check_constant(item, role, checked)
    elif value is not None and kind not in (bool, float, str):
        raise KernelError(
            f"{role} holds a {kind.__name__}; a kernel takes arrays, and Python scalars in plain "
            "tuples and nl.NKIObject records, never lists"
        )
