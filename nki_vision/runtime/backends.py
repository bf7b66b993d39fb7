"""Run or price a plan on the CPU, and the calling convention that every backend shares."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nki_vision import emulator
from nki_vision.planning.plan import Plan
from nki_vision.runtime import sdk

Arrays = tuple[np.ndarray, ...]
Runner = Callable[[Plan, Sequence[np.ndarray]], Arrays]


def tensor_arguments(plan: Plan, arrays: Sequence[np.ndarray]) -> list[np.ndarray | None]:
    inputs = [
        np.ascontiguousarray(array).reshape(spec.shape)
        for array, spec in zip(arrays, plan.inputs, strict=True)
    ]
    return [*plan.read(inputs), *plan.tables]


def sdk_arguments(plan: Plan, arrays: Sequence[np.ndarray]) -> list[Any]:
    """The SDK may write a kernel's arguments back, so read-only ones are copied for it."""
    tensors = [
        None if array is None else np.require(array, requirements="W")
        for array in tensor_arguments(plan, arrays)
    ]
    return [*tensors, sdk.sdk_launch(plan)]


def kernel_results(plan: Plan, returned: Any) -> Arrays:
    outputs = returned if isinstance(returned, (tuple, list)) else (returned,)
    return tuple(
        np.asarray(output).reshape(spec.shape)
        for output, spec in zip(outputs, plan.outputs, strict=True)
    )


def emulated_kernel(plan: Plan) -> Any:
    module, function = plan.entry
    return getattr(emulator.load(module), function)


def price(plan: Plan) -> emulator.Timeline:
    """The modelled timeline of one launch. It needs neither data nor the SDK."""
    arguments = (*plan.read(plan.inputs), *plan.tables, plan.launch)
    return emulator.price(emulated_kernel(plan), arguments, plan.target)


def emulate(plan: Plan, arrays: Sequence[np.ndarray]) -> Arrays:
    arguments = (*tensor_arguments(plan, arrays), plan.launch)
    outputs = emulator.run(emulated_kernel(plan), arguments, plan.target)
    return kernel_results(plan, outputs)


def simulate(plan: Plan, arrays: Sequence[np.ndarray]) -> Arrays:
    with sdk.environment(sdk.target_variables(plan.target)):
        kernel, cores = sdk.jit_function(plan), plan.target.cores
        kernel = kernel[cores] if cores > 1 else kernel
        outputs = sdk.import_nki().simulate(kernel)(*sdk_arguments(plan, arrays))
    return kernel_results(plan, outputs)
