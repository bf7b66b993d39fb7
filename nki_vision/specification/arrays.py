"""Run an operator on NumPy arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nki_vision import runtime
from nki_vision.hardware import INT32, TensorSpec
from nki_vision.specification.arguments import ArgumentTypeError
from nki_vision.specification.call import Call, checked
from nki_vision.specification.operator import Image, Operator


def run(
    operator: Operator,
    /,
    rank: int | None = None,
    data_format: str = "channels_first",
    **options: Any,
) -> Any:
    """The body of a public function, which passes on its arguments as `**locals()`.

    Several results come as a tuple, with None for those that are not asked for.
    """
    arrays = {name: options.pop(name) for name in operator.inputs}
    for name, array in arrays.items():
        if type(array) is not np.ndarray:
            arrays[name] = _base_array(operator.function.format(rank=rank), name, array)
    specs = {name: TensorSpec(array.shape, array.dtype) for name, array in arrays.items()}
    call = checked(operator, specs, options, rank, data_format)
    found = launch(call, arrays)
    results = tuple([found.get(name) for name in call.operator.results])
    return results if len(results) > 1 else results[0]


def _base_array(op: str, name: str, array: Any) -> np.ndarray:
    if isinstance(array, np.ma.MaskedArray):
        raise ArgumentTypeError(
            f"{op}: {name} is a masked array, and the kernels would read the values under its "
            f"mask; pass {name}.filled(nan), or fill it with another value."
        )
    if not isinstance(array, np.ndarray):
        raise ArgumentTypeError(
            f"{op}: {name} is a {type(array).__name__}, and must be a NumPy array; convert it with "
            "numpy.asarray, or use nki_vision.torch for PyTorch tensors."
        )
    return np.asarray(array)


def launch(call: Call, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The call's results by name. Images come back in the storage order of its own image."""
    if call.is_empty:
        return {name: _widened(np.zeros(*spec)) for name, spec in call.results.items()}
    operator, channels_last = call.operator, _stored_channels_last(call, arrays)
    order = call.given.axis_order(channels_last) if operator.image else ()
    stored = [
        arrays[name].transpose(order) if isinstance(role, Image) else arrays[name]
        for name, role in operator.inputs.items()
    ]
    outputs = call.launch(stored, channels_last, runtime.current_target(), runtime.launch)
    results = dict(zip(call.written, outputs))
    for name, (shape, _) in call.results.items():
        axes = order if isinstance(operator.results[name], Image) else range(len(shape))
        output = results[name].reshape([shape[axis] for axis in axes])
        results[name] = _widened(output.transpose([axes.index(at) for at in range(len(axes))]))
    return results


def _widened(result: np.ndarray) -> np.ndarray:
    """The kernels count in int32, and PyTorch's indices are int64."""
    return result.astype(np.int64) if result.dtype == INT32 else result


def _stored_channels_last(call: Call, arrays: Mapping[str, np.ndarray]) -> bool:
    """The storage order that needs no copy of the call's image; failing that, the declared one."""
    image, declared = call.operator.image, call.given.channels_last
    if image is None:
        return declared
    array = arrays["grad_output" if image == "input_shape" else image]
    if array.flags.c_contiguous:
        return declared
    return declared != array.transpose(call.given.axis_order(not declared)).flags.c_contiguous
