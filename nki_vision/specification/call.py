"""A checked operator call, described by shapes alone so that every framework can run it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, TypeVar

from nki_vision.hardware import MAX_KERNEL_INT, Target, TensorSpec
from nki_vision.planning.limits import SizeLimitError
from nki_vision.planning.plan import Plan
from nki_vision.specification import arguments
from nki_vision.specification.arguments import ArgumentTypeError, ArgumentValueError, Given, plain
from nki_vision.specification.operator import Composition, Image, Opaque, Operator, Step, Work

T = TypeVar("T")

# A model repeats its calls in every step. One takes about 2 KiB, and holds no plan.
CACHED_CALLS = 4096


@dataclass(frozen=True, eq=False)
class Call:
    """`results` holds those that are asked for and not opaque, in the caller's `data_format`."""

    operator: Operator
    given: Given
    options: Mapping[str, Any]
    results: Mapping[str, TensorSpec]
    work: Work | Composition
    _derived: dict[Any, "Call"] = field(default_factory=dict, repr=False)

    @cached_property
    def tensors(self) -> tuple[TensorSpec, ...]:
        return (*self.given.tensors.values(), *self.results.values())

    @cached_property
    def nbytes(self) -> int:
        """What the call cannot avoid moving, which sets its floor."""
        return sum(tensor.nbytes for tensor in self.tensors)

    @cached_property
    def is_empty(self) -> bool:
        """Such a call launches nothing, and its results are zeros."""
        return not self.results or any(tensor.size == 0 for tensor in self.tensors)

    @cached_property
    def written(self) -> tuple[str, ...]:
        """The names of `results` and of the opaque ones, in the order that `launch` gives them."""
        roles = self.operator.results
        return tuple(name for name in roles if name in self.results or type(roles[name]) is Opaque)

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        if isinstance(self.work, Composition):
            return self.work.steps
        return (Step(self.work, tuple(self.operator.inputs), self.written),)

    @cached_property
    def _footprint(self) -> tuple[TensorSpec, int]:
        """The largest tensor in HBM, and the bytes of them all."""
        scratch = self.work.scratch if isinstance(self.work, Composition) else ()
        held = *self.tensors, *scratch
        return max(held, key=lambda tensor: tensor.size), sum(tensor.nbytes for tensor in held)

    def plans(self, channels_last: bool, target: Target) -> list[Plan]:
        """Each step's plan, for images stored channels-last or not. Not for an empty call."""
        way_out = "split the batch or the channels over several calls, or use a smaller size."
        chip, (largest, nbytes) = target.chip, self._footprint
        try:
            if largest.size > MAX_KERNEL_INT:
                raise SizeLimitError(
                    f"a tensor of shape {largest.shape} has {largest.size:,} elements, "
                    f"and a kernel addresses at most {MAX_KERNEL_INT:,}; {way_out}"
                )
            if nbytes > chip.hbm_bytes:
                raise SizeLimitError(
                    f"the arguments and results take {nbytes / 2**30:.1f} GiB, and a "
                    f"{chip.name} core has {chip.hbm_bytes >> 30} GiB of HBM; {way_out}"
                )
            return [step.work.plan(channels_last, target) for step in self.steps]
        except SizeLimitError as error:
            raise SizeLimitError(f"{self.given.op}: {error}") from error

    def launch(
        self,
        stored: Sequence[T],
        channels_last: bool,
        target: Target,
        launcher: Callable[[Plan, list[T]], Sequence[T]],
    ) -> list[T]:
        """Run every step on any framework's tensors, whose axes are in storage order.

        The results are those named by `written`, each still in the shape of its plan.
        """
        known = dict(zip(self.operator.inputs, stored))
        for step, plan in zip(self.steps, self.plans(channels_last, target)):
            known.update(zip(step.writes, launcher(plan, [known[name] for name in step.reads])))
        return [known[name] for name in self.written]

    def outputs(self, channels_last: bool, target: Target) -> dict[str, TensorSpec]:
        """`results`, and the opaque ones that the plan has."""
        opaque = [name for name, role in self.operator.results.items() if isinstance(role, Opaque)]
        saved = self.plans(channels_last, target)[-1].outputs[len(self.results) :] if opaque else ()
        return {**self.results, **dict(zip(opaque, saved))}

    def in_training(self, channels_last: bool, target: Target) -> "Call":
        """The forward call that autograd makes: one that saves something, where its plan does."""
        operator = self.operator.in_training
        if operator is None or self.is_empty or self.work.copy_of:
            return self
        call = self._derive(operator, self.given.tensors)
        return call if len(call.outputs(channels_last, target)) > len(call.results) else self

    def backward(self, needs: Sequence[bool], saved: Mapping[str, TensorSpec]) -> "Call":
        """The call for the gradients that `needs` marks. `saved` has any opaque results."""
        known, output = {**self.given.tensors, **saved}, next(iter(self.results.values()))
        operator = self.operator.backward
        tensors = {name: known.get(name, output) for name in operator.inputs}
        return self._derive(operator, tensors, tuple(needs[: len(operator.results)]))

    def _derive(
        self, operator: Operator, tensors: Mapping[str, TensorSpec], needs: tuple[bool, ...] = ()
    ) -> "Call":
        key = operator, *tensors.values(), needs
        if key not in self._derived:
            given = self.given
            known = {**self.options, "input_shape": given.shape, "output_mask": needs}
            options = {name: known[name] for name in (*operator.options, "input_shape")}
            options["assume_finite"] = given.assume_finite
            rank = given.rank if operator.takes_rank else None
            data_format = arguments.DATA_FORMATS[given.channels_last]
            self._derived[key] = checked(operator, tensors, options, rank, data_format)
        return self._derived[key]


def checked(
    operator: Operator,
    tensors: Mapping[str, TensorSpec],
    options: Mapping[str, Any],
    rank: int | None = None,
    data_format: str = "channels_first",
) -> Call:
    """Check a call, or raise `ArgumentValueError` or `ArgumentTypeError`.

    `options` are those of the public function, and may include `input_shape`, `return_indices` and
    `assume_finite`.
    """
    values = plain(tuple(options.values()))
    data_format = plain(data_format)
    # To a cache 2.0 equals 2 and True equals 1, but the checks tell them apart: hence the repr.
    key = operator, tuple(tensors.items()), tuple(options), values, repr(values), rank, data_format
    try:
        hash(key)
    except TypeError:
        return _check.__wrapped__(*key)
    return _check(*key)


@lru_cache(maxsize=CACHED_CALLS)
def _check(
    operator: Operator,
    tensors: Sequence[tuple[str, TensorSpec]],
    names: Sequence[str],
    values: Sequence[Any],
    spelling: str,
    rank: int | None,
    data_format: str,
) -> Call:
    op, options = operator.function.format(rank=rank), dict(zip(names, values))
    indices = options.pop("return_indices", False) if operator.with_indices else False
    if arguments.flag(op, "return_indices", indices) and operator.with_indices:
        operator = operator.with_indices
    channels_last = arguments.is_channels_last(op, data_format)
    specs, shape = dict(tensors), options.pop("input_shape", None)
    for name, role in operator.inputs.items():
        if not isinstance(role, Opaque):
            arguments.check_dtype(op, name, specs[name].dtype, role.dtypes)
    declared = operator.inputs.get(operator.image or "")
    image = declared if isinstance(declared, Image) else Image()
    if operator.image:
        shape = specs[operator.image].shape if operator.image in specs else shape
        arguments.check_shape(op, shape, rank, image.min_rank)
    finite = arguments.flag(op, "assume_finite", options.pop("assume_finite", False))
    given = describe(operator, specs, shape, rank, channels_last)._replace(assume_finite=finite)
    if operator.image:
        arguments.check_lengths(given, image.min_channels)
    options = _with_defaults(op, operator, options)
    work = operator.check(given, **options)
    return Call(operator, given, options, results_of(operator, given, options), work)


def _with_defaults(op: str, operator: Operator, options: Mapping[str, Any]) -> dict[str, Any]:
    declared = operator.options
    complete = {name: options.get(name, option.default) for name, option in declared.items()}
    for name in options.keys() - complete.keys():
        raise ArgumentTypeError(f"{op}: there is no option {name}; use {', '.join(complete)}.")
    for name, option in declared.items():
        if complete[name] is option.empty:
            raise ArgumentTypeError(f"{op}: {name} has no default; pass it.")
    mask, count = complete.get("output_mask"), len(operator.results)
    if "output_mask" in complete and (
        not isinstance(mask, tuple) or list(map(type, mask)) != [bool] * count
    ):
        raise ArgumentValueError(
            f"{op}: output_mask={mask!r} does not say which of {', '.join(operator.results)} to "
            f"compute; pass {count} bools."
        )
    return complete


def describe(
    operator: Operator,
    tensors: Mapping[str, TensorSpec],
    input_shape: Any,
    rank: int | None,
    channels_last: bool = False,
) -> Given:
    """What `check` and `shapes` are given. Nothing is checked, so sizes may be symbolic."""
    tensors = {name: tensors[name] for name in operator.inputs}
    if operator.image == "input_shape":
        shape, dtype = tuple(input_shape), tensors["grad_output"].dtype
    else:
        shape, dtype = tensors[operator.image or next(iter(tensors))]
    op = operator.function.format(rank=rank)
    return Given(op, tensors, shape, dtype, rank or len(shape) - 2, channels_last)


def results_of(
    operator: Operator, given: Given, options: Mapping[str, Any]
) -> dict[str, TensorSpec]:
    results = zip(operator.results, operator.shapes(given, **options))
    mask = options.get("output_mask", [True] * len(operator.results))
    return {name: spec for (name, spec), wanted in zip(results, mask) if wanted}
