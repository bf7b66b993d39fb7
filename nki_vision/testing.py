"""The idiom of NKI kernel tests, for any of our operators.

baremetal(select_and_scatter_kernel)(operand, source, output)
bench = benchmark(warmup=5, iters=10)(select_and_scatter_kernel)
bench(operand, source, output)
bench.benchmark_result.nc_latency.get_latency_percentile(99)
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import ArrayLike, DTypeLike

from nki_vision import runtime

__all__ = ["baremetal", "benchmark", "bfloat16", "static_cast"]

Operator = Callable[..., Any]


def static_cast(data: ArrayLike, dtype: DTypeLike) -> np.ndarray:
    """A copy of `data` in `dtype`, made on the host."""
    # Tests cast `np.empty` arrays to make their outputs, and those hold any bits at all.
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(data).astype(dtype)


def baremetal(kernel: Operator | None = None) -> Operator:
    """Wrap an operator to run on the current backend.

    Arrays that follow the operator's own positional arguments are filled with its results, one
    for each. Without them the results are returned.
    """
    if kernel is None:
        return baremetal

    @functools.wraps(kernel)
    def run(*args: Any, **kwargs: Any) -> Any:
        args, outputs = _split_outputs(kernel, args, kwargs)
        if not outputs:
            return kernel(*args, **kwargs)
        with runtime.dry_run(runtime.current_target()):
            _check_outputs(outputs, _as_tuple(kernel(*args, **kwargs)))
        for output, result in zip(outputs, _as_tuple(kernel(*args, **kwargs))):
            output[...] = result
        return None

    return run


@dataclass(frozen=True)
class BenchmarkResult:
    nc_latency: runtime.Latency

    @property
    def source(self) -> str:
        """Either "measured", on a device, or "modelled"."""
        return self.nc_latency.source


class Benchmark:
    """An operator that leaves the latency of its last call in `benchmark_result`."""

    def __init__(self, kernel: Operator, warmup: int, iters: int) -> None:
        functools.update_wrapper(self, kernel, updated=())
        self._run, self._warmup, self._iters = baremetal(kernel), warmup, iters
        self.benchmark_result: BenchmarkResult | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.benchmark_result = None
        call = functools.partial(self._run, *args, **kwargs)
        result, latency = runtime.timed(call, self._warmup, self._iters)
        self.benchmark_result = BenchmarkResult(latency)
        return result


def benchmark(kernel: Operator | None = None, *, warmup: int = 10, iters: int = 100) -> Any:
    """As `baremetal`, and also time the call: measured on a device, modelled anywhere else."""
    for name, count, least in (("warmup", warmup, 0), ("iters", iters, 1)):
        if not isinstance(count, Integral) or count < least:
            raise ValueError(f"benchmark: {name}={count!r}; pass an int of at least {least}.")
    wrap = functools.partial(Benchmark, warmup=int(warmup), iters=int(iters))
    return wrap if kernel is None else wrap(kernel)


def _split_outputs(
    kernel: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], tuple[np.ndarray, ...]]:
    """Outputs are the trailing tensors that the operator can be called without.

    No operator has an optional tensor, so what it requires tells its inputs from its outputs.
    """
    signature = inspect.signature(kernel)
    for count in range(1, len(args)):
        rest = args[count:]
        if _is_tensor(rest[0]) and all(isinstance(value, np.ndarray) for value in rest):
            try:
                signature.bind(*args[:count], **kwargs)
            except TypeError:
                continue
            return args[:count], rest
    return args, ()


def _is_tensor(value: Any) -> bool:
    """Sizes and scales may be arrays too, but flat ones; (low, high) paddings are signed ints."""
    return isinstance(value, np.ndarray) and value.ndim >= (3 if value.dtype.kind == "i" else 2)


def _check_outputs(outputs: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> None:
    if len(outputs) != len(results):
        raise TypeError(
            f"{len(outputs)} output arrays were given for {len(results)} results; pass one for "
            "each result, or none to have them returned."
        )
    for output, result in zip(outputs, results):
        way_out = f"pass np.empty({result.shape}, {result.dtype.name!r})."
        if output.shape != result.shape:
            raise ValueError(f"the output has shape {output.shape}, unlike the result; {way_out}")
        if output.dtype != result.dtype:
            raise TypeError(f"the output has dtype {output.dtype}, unlike the result; {way_out}")
        if not output.flags.writeable:
            raise ValueError(f"the output is read-only, and has to be filled; {way_out}")


def _as_tuple(results: Any) -> tuple[np.ndarray, ...]:
    return results if isinstance(results, tuple) else (results,)
