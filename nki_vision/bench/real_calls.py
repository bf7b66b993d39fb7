"""Real calls to check against golden: what `nki-vision doctor` and the default device run share."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from nki_vision import golden
from nki_vision.bench import cases
from nki_vision.bench.cases import Case
from nki_vision.hardware import Target
from nki_vision.runtime.probes import Outcome


def tolerance(dtype: np.dtype[Any], longest_axis: int) -> float:
    """What docs/api.md allows a sum, as a share of the size of the inputs that it reads."""
    return {"float16": 2**-9, "bfloat16": 2**-6}.get(dtype.name, 1e-5 + 2.4e-7 * longest_axis)


@dataclass(frozen=True, eq=False)
class RealCall(Case):
    """A case that checks itself, on seeded noise."""

    def __reduce__(self) -> tuple[Any, ...]:
        # doctor sends calls to another process, and what a case has cached holds closures.
        return RealCall, tuple(getattr(self, field.name) for field in fields(self))

    @property
    def name(self) -> str:
        shape = "x".join(map(str, self.shapes[0]))
        words = [self.op, self.kwargs.get("mode"), shape, self.dtype, self.layout, self.direction]
        return " ".join(word for word in words if word and word != "channels_first")

    def outcome(self, target: Target) -> Outcome:
        difference = self.difference()
        return Outcome("differs" if difference else "ok", difference)

    def difference(self) -> str:
        """Run on the current backend. Empty if every result is golden's, within its tolerance."""
        arrays = self.arrays(seed=0)
        results = self.run(arrays)
        for name, want in self.expected(golden, arrays).items():
            got, allowed = results[name], self._allowed_error(name, want)
            wrong = ~(abs(got.astype(np.float64) - want.astype(np.float64)) <= allowed)
            if wrong.any():
                return (
                    f"{wrong.sum():,} of {wrong.size:,} values of {name} differ from golden by "
                    f"over {allowed:.3g}; the first is {got[wrong][0]}, for {want[wrong][0]}"
                )
        return ""

    def _allowed_error(self, name: str, want: np.ndarray) -> float:
        selects = self.op.startswith("max_pool") or "nearest" in self.kwargs.get("mode", "")
        if selects and name in self.forward.results:
            return 0
        if want.dtype == np.uint8:
            return 1
        # Noise seldom cancels, so the largest result can stand for that size.
        return tolerance(want.dtype, max(self.shapes[0][2:])) * float(abs(want).max())


def real_call(op: str, *shapes: tuple[int, ...], form: str = "", **kwargs: Any) -> RealCall:
    """A float32, channels-first, forward call, unless `form` has words that say otherwise."""

    def chosen(*words: str) -> str:
        return next((word for word in words if word in form.split()), words[0])

    dtype = chosen("float32", "bfloat16", "float16", "uint8")
    layout = chosen("channels_first", "channels_last")
    return RealCall(op, shapes, dtype, layout, chosen("forward", "backward", "step"), kwargs)


_STEM: dict[str, Any] = {"kernel_size": 3, "stride": 2, "padding": 1}
_LAST = "channels_last"

# Each spans several tiles. Tests hold that between them they reach every kernel and method.
METHOD_CALLS = (
    real_call("max_pool2d", (3, 100, 40, 40), kernel_size=3, stride=1),
    real_call("max_pool2d", (3, 100, 32, 32), form="bfloat16", **_STEM),
    real_call("max_pool2d", (5, 100, 64, 64), form=f"uint8 {_LAST}", kernel_size=2),
    real_call("max_pool2d", (5, 100, 48, 48), form=_LAST, **_STEM, return_indices=True),
    real_call("max_pool2d", (5, 100, 48, 48), form="backward", **_STEM),
    real_call("max_pool2d", (6, 64, 63, 64), form=f"backward {_LAST}", **_STEM),
    real_call("max_pool2d", (16, 64, 48, 48), form=f"bfloat16 step {_LAST}", **_STEM),
    real_call("max_pool2d", (3, 100, 32, 32), form="bfloat16 step", **_STEM),
    real_call("max_pool3d", (3, 70, 8, 12, 12), form=f"backward {_LAST}", kernel_size=3, stride=1),
    real_call("adaptive_max_pool2d", (8, 100, 31, 40), output_size=(30, 36), return_indices=True),
    real_call("interpolate", (3, 100, 24, 24), size=48, mode="nearest"),
    real_call("interpolate", (12, 1, 20011), size=13001, mode="linear"),
    real_call("interpolate", (2, 64, 40, 40), form="bfloat16 step", size=97, mode="bilinear"),
    real_call("interpolate", (2, 3, 150, 150), size=200, mode="bicubic"),
    real_call("interpolate", (2, 3, 300, 300), form=f"uint8 {_LAST}", size=140, mode="bilinear"),
    real_call("interpolate", (2, 256, 19, 19), form=f"backward {_LAST}", size=32, mode="bilinear"),
    real_call("avg_pool1d", (3, 2, 9000), form=_LAST, kernel_size=101, stride=1, padding=50),
    real_call("interpolate", (2, 3, 1500), form="bfloat16 step", size=48000, mode="linear"),
    real_call("interpolate", (2, 2, 48000), size=44100, mode="nearest"),
    real_call("grid_sample", (3, 3, 64, 64), (3, 96, 96, 2), form="step"),
    real_call(
        "grid_sample",
        (4, 64, 24, 24),
        (4, 36, 36, 2),
        form=f"step {_LAST}",
        mode="bicubic",
        padding_mode="reflection",
    ),
    real_call("grid_sample", (4, 8, 100, 100), (4, 50, 50, 2), form="step", mode="nearest"),
    replace(
        real_call(
            "grid_sample", (3, 32, 90, 90), (3, 50, 50, 2), form="step", padding_mode="border"
        ),
        assume_finite=True,
    ),
    real_call("roi_align", (1500, 32, 3, 4), (400, 5), form="step", output_size=1),
    real_call(
        "ms_deform_attn",
        (2, 4740, 2, 32),
        (2, 900, 2, 3, 4, 2),
        (2, 900, 2, 3, 4),
        form="bfloat16 step",
        spatial_shapes=((60, 60), (30, 34), (10, 12)),
    ),
)


def operator_calls() -> list[RealCall]:
    """The examples of the operators' specifications, each with its gradient if it has one."""
    calls = [RealCall(case.op, case.shapes, kwargs=case.kwargs) for case in cases.examples()]
    return [
        replace(call, direction="step") if call.forward.operator.gradient else call
        for call in calls
    ]


def doctor_calls() -> list[RealCall]:
    """Every method, and the first example of every operator."""
    first: dict[str, RealCall] = {}
    for call in operator_calls():
        first.setdefault(call.forward.operator.function, call)
    return [*METHOD_CALLS, *first.values()]
