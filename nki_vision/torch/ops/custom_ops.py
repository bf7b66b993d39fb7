"""A specification as a PyTorch custom op, with its fake. `gradients` adds its autograd."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from nki_vision import runtime
from nki_vision.hardware import INT32, TensorSpec
from nki_vision.specification.call import Call, checked, describe, results_of
from nki_vision.specification.operator import OPERATORS, Image, Operator
from nki_vision.torch.ops import stacks
from nki_vision.torch.ops.schemas import OpSchema, as_returned
from nki_vision.torch.ops.tensors import DTYPES, check_tensors, is_channels_last, remembered
from nki_vision.torch.tracing import private
from nki_vision.torch.tracing.symbols import example, has_example

LIBRARY = torch.library.Library("nki_vision", "FRAGMENT")
# The kernels count in int32, and PyTorch's indices are int64.
_RESULT_DTYPES = {ours: theirs for theirs, ours in DTYPES.items()} | {INT32: torch.int64}


class CustomOp:
    """Call it with the arguments of its schema."""

    def __init__(self, operator: Operator) -> None:
        self.name, self.operator, self.schema = operator.name, operator, OpSchema(operator)

        def body(*args: Any) -> Any:
            return self._run(*args)

        vars(body)["__signature__"] = self.schema.signature
        # As `torch.library.custom_op` would do it, but without the 50 µs that it adds to a call.
        schema = torch.library.infer_schema(body, mutates_args=(), op_name=self.name)
        LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
        self.op = getattr(torch.ops.nki_vision, self.name).default
        LIBRARY.impl(self.op, torch.compiler.disable(self._run), "CompositeExplicitAutograd")
        torch.library.register_fake(self.op, self._fake, lib=LIBRARY)
        self.neuron_op = stacks.neuron_op(self.name, body, self._fake)
        if operator.function == "interpolate":
            for op in filter(None, (self.op, self.neuron_op)):
                count = register_flop_formula(private.overloads_of(op))
                count(lambda *_, out_shape: prod(out_shape))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.on(args[0])(*args, **kwargs)

    def on(self, tensor: Tensor) -> Any:
        """The op for the tensor's device."""
        has_twin = self.neuron_op is not None and tensor.device.type == "neuron"
        return self.neuron_op if has_twin else self.op

    def check(
        self, tensors: Sequence[Tensor], options: Mapping[str, Any], dtypes: Sequence[Any] = ()
    ) -> Call:
        """Symbolic sizes are checked at their example values. `dtypes` replace the tensors' own."""
        values = dict(zip(options, example(tuple(options.values()))))
        rank, _ = values.pop("rank", None), values.pop("channels_last", None)
        specs = self._specs(tensors, rank, dtypes)
        named = {name: TensorSpec(example(shape), dtype) for name, (shape, dtype) in specs.items()}
        return checked(self.operator, named, values, rank)

    def channels_last(self, tensors: Sequence[Tensor], options: Mapping[str, Any]) -> bool:
        """The layout of the launch, and of its images."""
        for name, tensor in zip(self.operator.inputs, tensors):
            if name == self.operator.image:
                return is_channels_last(tensor, options.get("rank") or tensor.dim() - 2)
        return options.get("channels_last", False)

    def stored(self, tensors: Sequence[Tensor], channels_last: bool) -> list[Tensor]:
        """The tensors, with their axes in the launch's storage order."""
        return [
            tensor.movedim(1, -1) if channels_last and isinstance(role, Image) else tensor
            for tensor, role in zip(tensors, self.operator.inputs.values())
        ]

    def _specs(
        self, tensors: Sequence[Tensor], rank: int | None, dtypes: Sequence[Any] = ()
    ) -> dict[str, TensorSpec]:
        check_tensors(self.operator.function.format(rank=rank), tensors)
        found = zip(self.operator.inputs, tensors, dtypes or [x.dtype for x in tensors])
        return {name: TensorSpec(tuple(x.shape), DTYPES[dtype]) for name, x, dtype in found}

    def _run(self, *args: Any) -> Any:
        tensors = args[: len(self.operator.inputs)]

        def check() -> tuple[Call, bool]:
            options = self.schema.decode(args)
            return self.check(tensors, options), self.channels_last(tensors, options)

        call, channels_last = remembered(self, tensors, args[len(tensors) :], check)
        if call.is_empty:
            blanks = self._blanks(call.results, tensors[0], channels_last)
            return as_returned([blank.zero_() for blank in blanks])
        if call.work.copy_of:
            source = self.schema.by_name(args)[call.work.copy_of]
            return source.clone(memory_format=_layout(source.shape, channels_last))
        stored, target = self.stored(tensors, channels_last), runtime.current_target()
        outputs = call.launch(stored, channels_last, target, stacks.launch)
        written, results = dict(zip(call.written, outputs)), []
        for name, role in self.operator.results.items():
            if name in call.results:
                is_last = channels_last and isinstance(role, Image)
                written[name] = _shaped(written[name], call.results[name].shape, is_last)
            results.append(written[name] if name in written else tensors[0].new_empty(0))
        return as_returned(results)

    def _fake(self, *args: Any) -> Any:
        tensors, options = args[: len(self.operator.inputs)], self.schema.decode(args)
        channels_last, outputs = self.channels_last(tensors, options), {}
        if has_example([*(x.shape for x in tensors), *options.values()]):
            outputs = self.check(tensors, options).outputs(channels_last, runtime.current_target())
        rank, shape = options.get("rank"), options.get("input_shape")
        given = describe(self.operator, self._specs(tensors, rank), shape, rank)
        declared = {name: options[name] for name in self.operator.options}
        outputs |= results_of(self.operator, given, declared)
        return as_returned(self._blanks(outputs, tensors[0], channels_last))

    def _blanks(
        self, specs: Mapping[str, TensorSpec], beside: Tensor, channels_last: bool
    ) -> list[Tensor]:
        """A schema has no optional results, so one that is not asked for has no elements."""
        blanks = []
        for name, role in self.operator.results.items():
            shape, dtype = specs.get(name, ((0,), DTYPES[beside.dtype]))
            layout = _layout(shape, channels_last and isinstance(role, Image) and name in specs)
            kind, device = _RESULT_DTYPES[dtype], beside.device
            blanks.append(torch.empty(shape, dtype=kind, device=device, memory_format=layout))
        return blanks


def _layout(shape: Sequence[int], channels_last: bool) -> torch.memory_format:
    last = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    return last if channels_last else torch.contiguous_format


def _shaped(output: Tensor, shape: Sequence[int], channels_last: bool) -> Tensor:
    if channels_last:
        output = output.contiguous().view(shape[0], *shape[2:], shape[1]).movedim(-1, 1)
    else:
        output = output.contiguous().view(*shape)
    # Autograd would forbid an in-place activation on a result that it took for a view.
    return output.long() if output.dtype == torch.int32 else output.detach()


OPS = {name: CustomOp(operator) for name, operator in OPERATORS.items()}
