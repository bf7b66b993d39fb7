"""Real calls to check against golden: what `nki-vision doctor` and the default device run share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nki_vision import golden
from nki_vision.cli.workloads import Workload
from nki_vision.hardware import Target
from nki_vision.plan.common.plan import Plan

_STEM: dict[str, Any] = {"kernel_size": 3, "stride": 2, "padding": 1}


def tolerance(dtype: np.dtype[Any], longest_axis: int) -> float:
    """What docs/api.md allows a sum, as a share of the result's largest magnitude."""
    return {"float16": 2**-9, "bfloat16": 2**-6}.get(dtype.name, 1e-5 + 2.4e-7 * longest_axis)


@dataclass(frozen=True)
class RealCall:
    """A workload on seeded noise."""

    workload: Workload

    @property
    def name(self) -> str:
        return self.workload.name

    def plans(self, target: Target) -> list[Plan]:
        return self.workload.plans(target)

    def difference(self, target: Target | None = None) -> str:
        """Run on the current backend. Empty if every result is golden's, within its tolerance."""
        fn, zeros, kwargs = self.workload.call()
        rng = np.random.default_rng(0)
        args = [_noise(rng, each) if isinstance(each, np.ndarray) else each for each in zeros]
        results = (_as_tuple(f(*args, **kwargs)) for f in (fn, getattr(golden, fn.__name__)))
        for got, want in zip(*results, strict=True):
            if want is not None and (problem := self._compare(got, want)):
                return problem
        return ""

    def _compare(self, got: np.ndarray, want: np.ndarray) -> str:
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            return f"a result is {got.dtype}{got.shape}, where golden has {want.dtype}{want.shape}"
        allowed = self._allowed_error(want)
        wrong = ~(abs(got.astype(np.float32) - want.astype(np.float32)) <= allowed)
        if not wrong.any():
            return ""
        return (
            f"{wrong.sum():,} of {wrong.size:,} values differ from golden by more than "
            f"{allowed:.3g}; the first is {got[wrong][0]}, for {want[wrong][0]}"
        )

    def _allowed_error(self, want: np.ndarray) -> float:
        call = self.workload
        selects = call.op.startswith("max_pool") or "nearest" in call.kwargs.get("mode", "")
        if selects and call.direction == "forward":
            return 0
        if want.dtype == np.uint8:
            return 1
        return tolerance(want.dtype, max(call.shape[2:])) * float(abs(want).max())


def _noise(rng: np.random.Generator, like: np.ndarray) -> np.ndarray:
    """Floats reach a little past ±1, so that a sampling grid also leaves its image."""
    if like.dtype == np.uint8:
        return rng.integers(0, 256, like.shape, np.uint8)
    return (2.2 * rng.random(like.shape, np.float32) - 1.1).astype(like.dtype)


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def real_call(op: str, shape: tuple[int, ...], form: str = "", **kwargs: Any) -> RealCall:
    """A float32, channels-first, forward call, unless `form` has words that say otherwise."""

    def chosen(*words: str) -> str:
        return next((word for word in words if word in form.split()), words[0])

    name = " ".join(filter(None, [op, kwargs.get("mode"), "x".join(map(str, shape)), form]))
    dtype = chosen("float32", "bfloat16", "float16", "uint8")
    layout, direction = chosen("channels_first", "channels_last"), chosen("forward", "backward")
    return RealCall(Workload(name, op, shape, dtype, layout, direction, kwargs))


# Each spans several tiles, and between them they reach every function of the kernels.
METHOD_CALLS = (
    real_call("max_pool2d", (2, 64, 40, 40), kernel_size=3, stride=1),
    real_call("max_pool2d", (2, 64, 16, 16), "bfloat16", **_STEM),
    real_call("max_pool2d", (2, 64, 16, 16), **_STEM, return_indices=True),
    real_call("max_pool2d", (2, 64, 16, 16), "backward", **_STEM),
    real_call("max_pool3d", (1, 19, 6, 8, 8), "channels_last backward", kernel_size=3, stride=1),
    real_call("interpolate", (2, 64, 16, 16), size=32, mode="nearest"),
    real_call("interpolate", (1, 1, 20011), size=13001, mode="linear"),
    real_call("interpolate", (32, 8, 701), size=1009, mode="linear"),
    real_call("interpolate", (1, 3, 150, 150), size=200, mode="bicubic"),
    real_call("interpolate", (1, 3, 64, 64), "channels_last uint8", size=40, mode="bilinear"),
    real_call("interpolate", (1, 256, 9, 9), "channels_last backward", size=16, mode="bilinear"),
)


def doctor_calls() -> list[RealCall]:
    return list(METHOD_CALLS)
