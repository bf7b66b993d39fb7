"""The record that states an operator once, for NumPy, PyTorch, `bench`, `doctor` and the tests."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any, Literal, NamedTuple

from numpy.typing import ArrayLike

from nki_vision.hardware import Target, TensorSpec
from nki_vision.planning.plan import Plan
from nki_vision.specification.arguments import FLOATS, Dtypes, Given, check_gradient

OPERATORS: dict[str, "Operator"] = {}
ADJOINT = "adjoint"
RANKS = (1, 2, 3)


class Image(NamedTuple):
    """A tensor with channels and spatial axes. A launch stores all its images in one layout."""

    dtypes: Dtypes = FLOATS
    min_channels: int = 1
    min_rank: int = 1


class AsGiven(NamedTuple):
    """A tensor that the kernel sees in the caller's order of axes, whatever the layout.

    With `INTEGERS` it holds positions or counts, and has no gradient.
    """

    dtypes: Dtypes = FLOATS


class Opaque:
    """What a launch saves for its gradient. It comes last, and the plan gives its shape."""


class Work(NamedTuple):
    """What a checked call has to do. `plan` is told whether the images are stored channels-last.

    `copy_of` names the tensor that the result equals, if the call changes nothing.
    """

    plan: Callable[[bool, Target], Plan]
    copy_of: str | None = None


class Step(NamedTuple):
    """One launch, with a name for each tensor of its plan."""

    work: Work
    reads: tuple[str, ...]
    writes: tuple[str, ...]


class Composition(NamedTuple):
    """What a call has to do if it is made of other operators' work, in place of a `Work`.

    Steps name the operator's inputs and results, and what earlier steps wrote. The tensors that
    pass between them are `scratch`, and lie in the layout of the call.
    """

    steps: tuple[Step, ...]
    scratch: tuple[TensorSpec, ...] = ()
    copy_of: str | None = None


class Example(NamedTuple):
    """A small valid call: a batched, channels-first shape for each input, and the options."""

    shapes: tuple[tuple[int, ...], ...]
    options: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Operator:
    """One kind of call. Making the record enters it in `OPERATORS`, and so in `torch.ops`."""

    name: str
    # The public function, in which `{rank}` stands for each of `RANKS`.
    function: str
    # Both in the order of the plan's. With an option `output_mask`, only some results are made.
    inputs: Mapping[str, Image | AsGiven | Opaque]
    results: Mapping[str, Image | AsGiven | Opaque]
    # `check(given, **options)` refuses a wrong call. Its signature declares the options.
    check: Callable[..., Work | Composition]
    # `shapes(given, **options)` gives each result that is not opaque. It is arithmetic alone, so
    # that symbolic sizes pass through it.
    shapes: Callable[..., tuple[TensorSpec, ...]]
    # The operator whose results are the gradients of `inputs`, or of the first few: the rest have
    # none. It is passed whatever it names of this one's tensors and options, and the gradient of
    # the result as its remaining tensor.
    # If only the first has one, and the result is linear in it, `ADJOINT` derives it from `check`.
    gradient: str | None = None
    # Whether the caller states the number of spatial axes, and may then leave out the batch.
    takes_rank: bool = False
    # What runs in its place with `return_indices=True`.
    with_indices: "Operator | None" = None
    # What runs in its place under autograd, if that one's plan has an opaque result.
    in_training: "Operator | None" = None
    # The dtype under autocast: that of PyTorch's function of the same name, or a fixed rule.
    autocast: Literal["stock", "float32", "unchanged"] = "stock"
    examples: tuple[Example, ...] = ()
    # `example_values(given, rng, **options)` gives, by name, the inputs for which noise would not
    # do, such as boxes. It serves examples and workloads of every shape, an empty batch included.
    example_values: Callable[..., Mapping[str, ArrayLike]] | None = None

    def __post_init__(self) -> None:
        OPERATORS[self.name] = self
        if self.gradient == ADJOINT:
            object.__setattr__(self, "gradient", _adjoint(self).name)

    @property
    def backward(self) -> "Operator":
        return OPERATORS[str(self.gradient)]

    @property
    def differentiable(self) -> tuple[str, ...]:
        """The inputs that have a gradient."""
        return tuple(self.inputs)[: len(self.backward.results)] if self.gradient else ()

    @property
    def functions(self) -> dict[str, int | None]:
        """Each public function's name, with the rank that it stands for."""
        ranks = RANKS if "{rank}" in self.function else [None]
        return {self.function.format(rank=rank): rank for rank in ranks}

    @cached_property
    def options(self) -> dict[str, inspect.Parameter]:
        return dict(list(inspect.signature(self.check).parameters.items())[1:])

    @cached_property
    def image(self) -> str | None:
        """The argument that gives the axes and the layout. A gradient's may be `input_shape`."""
        images = [name for name, role in self.inputs.items() if isinstance(role, Image)]
        fallback = "input_shape" if images else None
        return next((name for name in images if name != "grad_output"), fallback)


def _adjoint(forward: Operator) -> Operator:
    """An operator that is linear in its image and its adjoint are each other's gradient."""
    _, *others = forward.inputs.items()

    @wraps(forward.check)
    def check(given: Given, **options: Any) -> Work | Composition:
        work = forward.check(given._replace(adjoint=True), **options)
        check_gradient(given, "grad_output", forward.shapes(given, **options)[0])
        return work

    return replace(
        forward,
        name=f"{forward.name}_backward",
        function=f"{forward.function}_backward",
        inputs={"grad_output": Image(), **dict(others)},
        results={"grad_input": Image()},
        check=check,
        shapes=like_input,
        gradient=forward.name,
        examples=(),
    )


def like_input(given: Given, **_: Any) -> tuple[TensorSpec, ...]:
    """The `shapes` of an operator whose one result is the gradient of its image."""
    return (TensorSpec(given.shape, given.dtype),)


def like_inputs(given: Given, **_: Any) -> tuple[TensorSpec, ...]:
    """The `shapes` of an operator that gives the gradient of each tensor but `grad_output`."""
    return tuple(spec for name, spec in given.tensors.items() if name != "grad_output")
