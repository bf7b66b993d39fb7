"""What the kernels assume of the hardware where AWS's documentation is silent or at odds."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nki_vision.hardware import FLOAT32, Target, TensorSpec
from nki_vision.plan.base import Plan
from nki_vision.runtime.dispatch import launch


@dataclass(frozen=True)
class Probe:
    """A kernel of kernels/probes.py, one core's inputs, and the answer that we assume."""

    name: str
    assumption: str
    kernel: str
    inputs: tuple[np.ndarray, ...] = field(repr=False)
    expected: np.ndarray = field(repr=False)
    constants: tuple[Any, ...] = ()
    rtol: float = 0.0

    def difference(self, target: Target) -> str:
        """Run on the current backend. Empty if the answer is the assumed one."""
        *inputs, expected = (
            np.stack([array] * target.cores) for array in (*self.inputs, self.expected)
        )
        specs = tuple(TensorSpec(array.shape, array.dtype) for array in (*inputs, expected))
        kernel = f"probes.{self.kernel}"
        plan = Plan(kernel, target, specs[:-1], specs[-1:], (), self.constants, self.name, 0.0)
        (answer,) = launch(plan, inputs)
        got, want = answer.astype(np.float64), expected.astype(np.float64)
        wrong = ~np.isclose(got, want, rtol=self.rtol, atol=0, equal_nan=True)
        if not self.rtol:
            wrong |= (want == 0) & (np.signbit(got) != np.signbit(want))
        if not wrong.any():
            return ""
        return (
            f"{wrong.sum()} of {wrong.size} values differ; the first is {got[wrong][0]:.9g}, "
            f"where {want[wrong][0]:.9g} was assumed"
        )


def _noise(rows: int, columns: int) -> np.ndarray:
    return np.random.default_rng(columns).uniform(1, 2, (rows, columns)).astype(FLOAT32)


_X = _noise(128, 16)

LAUNCH = Probe("launch", "A kernel compiles and runs on this chip.", "copy", (_X,), _X)
PROBES = (LAUNCH,)
