"""Run or price a plan on the CPU, and the calling convention that every backend shares."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nki_vision import emulator
from nki_vision.plan.base import Plan
from nki_vision.runtime import sdk

Arrays = tuple[np.ndarray, ...]
Runner = Callable[[Plan, Sequence[np.ndarray]], Arrays]


def kernel_arguments(plan: Plan, arrays: Sequence[np.ndarray]) -> tuple[Any, ...]:
    inputs = [
        np.ascontiguousarray(array).reshape(spec.shape)
        for array, spec in zip(arrays, plan.inputs, strict=True)
    ]
    return (*inputs, *plan.tables, *plan.constants)


def sdk_arguments(plan: Plan, arrays: Sequence[np.ndarray]) -> list[Any]:
    """The SDK may write a kernel's arguments back, so read-only ones are copied for it."""
    return [
        np.require(value, requirements="W") if isinstance(value, np.ndarray) else value
        for value in kernel_arguments(plan, arrays)
    ]


def kernel_results(plan: Plan, returned: Any) -> Arrays:
    outputs = returned if isinstance(returned, (tuple, list)) else (returned,)
    return tuple(
        np.asarray(output).reshape(spec.shape)
        for output, spec in zip(outputs, plan.outputs, strict=True)
    )


def emulated_kernel(plan: Plan) -> Any:
    module, _, function = plan.kernel.rpartition(".")
    return getattr(emulator.load(f"{sdk.KERNELS}.{module}"), function)


def price(plan: Plan) -> emulator.Timeline:
    """The modelled timeline of one launch. It needs neither data nor the SDK."""
    arguments = (*plan.inputs, *plan.tables, *plan.constants)
    return emulator.price(emulated_kernel(plan), arguments, plan.target)


def emulate(plan: Plan, arrays: Sequence[np.ndarray]) -> Arrays:
    outputs = emulator.run(emulated_kernel(plan), kernel_arguments(plan, arrays), plan.target)
    return kernel_results(plan, outputs)


def simulate(plan: Plan, arrays: Sequence[np.ndarray]) -> Arrays:
    with sdk.environment(sdk.target_variables(plan.target)):
        kernel, cores = sdk.jit_function(plan), plan.target.cores
        kernel = kernel[cores] if cores > 1 else kernel
        outputs = sdk.import_nki().simulate(kernel)(*sdk_arguments(plan, arrays))
    return kernel_results(plan, outputs)
