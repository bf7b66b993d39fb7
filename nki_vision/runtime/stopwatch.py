"""Load a NEFF and time it on the device's own clock.

AWS's nrtpy cannot share an environment with nki, so this file may run under an interpreter that
has no nki_vision. It takes and returns built-in types, which any version of NumPy can read.
"""

import importlib
from collections.abc import Iterator
from typing import Any

import numpy as np


def time_neff(
    module: str, neff: str, inputs: dict[str, tuple[bytes, str]], warmup: int, iters: int
) -> Iterator[tuple[dict[str, bytes], list[float]]]:
    """Yield the outputs by name and the durations in ms. An input is its bytes and its dtype."""
    model_class, tensor_class = _classes(module)
    model = model_class.load_from_neff(neff)
    feed = {
        name: tensor_class.from_numpy(_array(*inputs[name]).reshape(tuple(info.shape)), name=name)
        for name, info in model.input_tensors_info.items()
    }
    outputs = {name: tensor.numpy().tobytes() for name, tensor in model(feed).items()}
    run = model.benchmark(feed, warmup_iter=warmup, benchmark_iter=iters, mode="device")
    yield outputs, [float(duration) for duration in run.durations_ms]


def _classes(name: str) -> tuple[Any, Any]:
    """The runtime that nki bundles is nrtpy under an earlier name, Spike, up to nki 0.6."""
    module = importlib.import_module(name)
    for prefix in ("Nrtpy", "Spike"):
        if hasattr(module, f"{prefix}Model"):
            return getattr(module, f"{prefix}Model"), getattr(module, f"{prefix}Tensor")
    raise ImportError(f"{name} has neither NrtpyModel nor SpikeModel")


def _array(data: bytes, dtype: str) -> np.ndarray:
    if dtype == "bfloat16":
        importlib.import_module("ml_dtypes")  # teaches NumPy the name
    return np.frombuffer(data, dtype).copy()
