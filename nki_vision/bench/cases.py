"""A call of any operator, stated as data, for `bench`, `doctor` and the tests."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np

from nki_vision import golden, runtime
from nki_vision.hardware import UINT8, Target, TensorSpec
from nki_vision.planning.plan import Plan
from nki_vision.specification.arrays import launch
from nki_vision.specification.call import Call, checked
from nki_vision.specification.operator import OPERATORS, Image, Opaque, Operator

Arrays = Mapping[str, np.ndarray]


def functions() -> dict[str, tuple[Operator, int | None]]:
    """The operator and the rank of each public function that has examples: all but gradients."""
    return {
        name: (operator, rank)
        for operator in OPERATORS.values()
        if operator.examples
        for name, rank in operator.functions.items()
    }


@dataclass(frozen=True, eq=False)
class Case:
    """`op` is a forward function, and `shapes` its inputs', channels-first whatever the `layout`.

    Images and the first input have `dtype`, and others are float32 or int32. `direction` is
    "forward", "backward", or "step" for both as autograd launches them. `gradients` names the
    inputs that need one, if not all do.
    """

    op: str
    shapes: Sequence[Sequence[int]]
    dtype: str = "float32"
    layout: str = "channels_first"
    direction: str = "forward"
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    gradients: Sequence[str] | None = None
    assume_finite: bool = False

    @cached_property
    def forward(self) -> Call:
        operator, rank = functions()[self.op]
        specs: dict[str, TensorSpec] = {}
        for (name, role), shape in zip(operator.inputs.items(), self.shapes, strict=True):
            assert not isinstance(role, Opaque)
            is_image = isinstance(role, Image)
            if is_image and self.layout == "channels_last":
                shape = (shape[0], *shape[2:], shape[1])
            dtype = np.dtype(self.dtype) if is_image or not specs else role.dtypes[0]
            specs[name] = TensorSpec(tuple(shape), dtype)
        data_format = self.layout if operator.image else "channels_first"
        options = {**self.kwargs, "assume_finite": self.assume_finite}
        return checked(operator, specs, options, rank, data_format)

    @property
    def needs(self) -> tuple[bool, ...]:
        inputs = self.forward.operator.differentiable
        return tuple(name in (self.gradients or inputs) for name in inputs)

    @property
    def public_calls(self) -> list[Call]:
        """The call of each public function that the direction stands for."""
        if self.direction == "forward":
            return [self.forward]
        backward = self.forward.backward(self.needs, {})
        return [backward] if self.direction == "backward" else [self.forward, backward]

    @property
    def nbytes(self) -> int:
        """The size of the arguments and results, which sets the floor. A step has both floors."""
        return sum(call.nbytes for call in self.public_calls)

    def calls(self, target: Target) -> list[Call]:
        """What is launched on `target`."""
        if self.direction != "step":
            return self.public_calls
        channels_last = self.forward.given.channels_last
        forward = self.forward.in_training(channels_last, target)
        return [forward, forward.backward(self.needs, forward.outputs(channels_last, target))]

    def plans(self, target: Target) -> list[Plan]:
        channels_last = self.forward.given.channels_last
        return [plan for call in self.calls(target) for plan in call.plans(channels_last, target)]

    def arrays(self, seed: int | None = None) -> dict[str, np.ndarray]:
        """The arguments by name: noise, but for the operator's `example_values`.

        Without a seed, zeros that take no memory until they are read stand for the noise.
        """
        forward, rng = self.forward, np.random.default_rng(seed or 0)
        draw = forward.operator.example_values
        values = draw(forward.given, rng, **forward.options) if draw else {}
        arrays = {}
        for call in self.public_calls:
            for name, (shape, dtype) in call.given.tensors.items():
                if name in arrays:
                    continue
                if name in values:
                    arrays[name] = np.array(values[name], dtype).reshape(shape)
                elif seed is None:
                    arrays[name] = np.zeros(shape, dtype)
                elif dtype == UINT8:
                    arrays[name] = rng.integers(0, 256, shape, dtype)
                else:
                    arrays[name] = rng.standard_normal(shape, np.float32).astype(dtype)
        return arrays

    def run(self, arrays: Arrays) -> dict[str, np.ndarray]:
        """The kernels' results by name, on the current backend."""
        known = dict(arrays)
        for call in self.calls(runtime.current_target()):
            known |= launch(call, known)
        return {name: known[name] for call in self.public_calls for name in call.results}

    def invocations(
        self, module: ModuleType, arrays: Arrays
    ) -> Iterator[tuple[Callable[..., Any], dict[str, Any]]]:
        """For each of `public_calls`, the function of `nki_vision` or its golden, with keywords."""
        for call in self.public_calls:
            operator = call.operator
            kwargs = {name: arrays[name] for name in operator.inputs} | dict(self.kwargs)
            if call is not self.forward:
                kwargs.pop("return_indices", None)
            if operator.image:
                kwargs["data_format"] = self.layout
            if "output_mask" in operator.options:
                kwargs["output_mask"] = self.needs
            if operator.image == "input_shape":
                kwargs["input_shape"] = call.given.shape
            if self.assume_finite and module is not golden:
                kwargs["assume_finite"] = True
            yield getattr(module, call.given.op), kwargs

    def expected(self, module: ModuleType, arrays: Arrays) -> dict[str, np.ndarray]:
        """What `run` should give, by the functions of `module`."""
        results: dict[str, np.ndarray] = {}
        for call, (function, kwargs) in zip(self.public_calls, self.invocations(module, arrays)):
            found = function(**kwargs)
            named = dict(zip(call.operator.results, found if isinstance(found, tuple) else [found]))
            results |= {name: named[name] for name in call.results}
        return results


def examples() -> list[Case]:
    """The small forward calls that the specifications list."""
    return [
        Case(operator.function.format(rank=len(shapes[0]) - 2), shapes, kwargs=options)
        for operator in OPERATORS.values()
        for shapes, options in operator.examples
    ]
