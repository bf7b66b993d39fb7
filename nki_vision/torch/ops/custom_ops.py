"""A specification as a PyTorch custom op, with its fake and its autograd."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from nki_vision import runtime
from nki_vision.hardware import TensorSpec
from nki_vision.specification.call import Call, checked, describe, results_of
from nki_vision.specification.operator import OPERATORS, Image, Operator
from nki_vision.torch.ops import stacks
from nki_vision.torch.ops.gradients import OpGradient
from nki_vision.torch.ops.launch import launch
from nki_vision.torch.ops.schemas import OpSchema
from nki_vision.torch.ops.tensors import (
    DTYPES,
    RESULT_DTYPES,
    TensorMemo,
    check_tensors,
    is_channels_last,
    memory_format,
)
from nki_vision.torch.tracing import private
from nki_vision.torch.tracing.symbols import example, has_example

OPS: dict[str, "CustomOp"] = {}
_library = torch.library.Library("nki_vision", "FRAGMENT")
_calls: TensorMemo[tuple[Call, bool]] = TensorMemo()


class CustomOp:
    """Call it with the arguments of its schema."""

    def __init__(self, operator: Operator) -> None:
        self.name, self.operator, self.schema = operator.name, operator, OpSchema(operator)

        def body(*args: Any) -> Any:
            return self._run(*args)

        vars(body)["__signature__"] = self.schema.signature(len(operator.results))
        # As `torch.library.custom_op` would do it, but without the 50 µs that it adds to a call.
        schema = torch.library.infer_schema(body, mutates_args=(), op_name=self.name)
        _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
        self.op = getattr(torch.ops.nki_vision, self.name).default
        gradient = OpGradient(self, OPS)
        _library.impl(self.op, torch.compiler.disable(self._run), "CompositeExplicitAutograd")
        _library.impl(self.op, gradient.kernel(), "Autograd", with_keyset=True)
        torch.library.register_fake(self.op, self._fake, lib=_library)
        self.neuron_op = stacks.neuron_op(self.name, body, self._fake)
        if self.neuron_op is not None:
            self.neuron_op.register_autograd(
                gradient.backward, setup_context=gradient.setup_context
            )
        if operator.function == "interpolate":
            for op in filter(None, (self.op, self.neuron_op)):
                count = register_flop_formula(private.overloads_of(op))
                count(lambda *_, out_shape: prod(out_shape))

    def __call__(self, *args: Any) -> Any:
        return self.on(args[0])(*args)

    def on(self, tensor: Tensor) -> Any:
        """The op for the tensor's device."""
        has_twin = self.neuron_op is not None and tensor.device.type == "neuron"
        return self.neuron_op if has_twin else self.op

    def check(
        self,
        tensors: Sequence[Tensor],
        options: Mapping[str, Any],
        rank: int | None,
        dtypes: Sequence[torch.dtype] = (),
    ) -> Call:
        """Symbolic sizes are checked at their example values. `dtypes` replace the tensors' own."""
        specs = self._specs(tensors, rank, dtypes)
        named = {name: TensorSpec(example(shape), dtype) for name, (shape, dtype) in specs.items()}
        values = dict(zip(options, example(tuple(options.values()))))
        return checked(self.operator, named, values, example(rank))

    def channels_last(self, arguments: Mapping[str, Any]) -> bool:
        """The layout of the launch, and of its images."""
        if self.operator.image in (None, "input_shape"):
            return arguments.get("channels_last", False)
        image = arguments[str(self.operator.image)]
        return is_channels_last(image, arguments.get("rank") or image.dim() - 2)

    def _specs(
        self, tensors: Sequence[Tensor], rank: int | None, dtypes: Sequence[torch.dtype] = ()
    ) -> dict[str, TensorSpec]:
        check_tensors(self.operator.function.format(rank=rank), tensors)
        found = zip(self.operator.inputs, tensors, dtypes or [x.dtype for x in tensors])
        return {name: TensorSpec(tuple(x.shape), DTYPES[dtype]) for name, x, dtype in found}

    def _split(self, args: Sequence[Any]) -> tuple[Sequence[Tensor], dict[str, Any], Any, bool]:
        """The tensors, the options, the rank and the layout."""
        arguments = dict(zip(self.operator.inputs, args)) | self.schema.options_by_name(args)
        tensors, options = args[: len(self.operator.inputs)], self.schema.decode(arguments)
        return tensors, options, arguments.get("rank"), self.channels_last(arguments)

    def _checked(self, args: Sequence[Any]) -> tuple[Call, bool]:
        tensors, options, rank, channels_last = self._split(args)
        return self.check(tensors, options, rank), channels_last

    def _run(self, *args: Any) -> Any:
        count = len(self.operator.inputs)
        tensors, options = args[:count], args[count:]
        call, channels_last = _calls.find(self, tensors, options, lambda: self._checked(args))
        if call.is_empty:
            return self._blank(Tensor.zero_, call.results, tensors[0], channels_last)
        if call.work.copy_of:
            source = tensors[list(self.operator.inputs).index(call.work.copy_of)]
            return source.clone(memory_format=memory_format(source.dim(), channels_last))
        stored = [
            tensor.movedim(1, -1) if channels_last and isinstance(role, Image) else tensor
            for tensor, role in zip(tensors, self.operator.inputs.values())
        ]
        outputs = call.launch(stored, channels_last, runtime.current_target(), launch)
        written, results = dict(zip(call.written, outputs)), []
        for name, role in self.operator.results.items():
            if name in call.results:
                is_last = channels_last and isinstance(role, Image)
                results.append(_shaped(written[name], call.results[name].shape, is_last))
            else:
                results.append(written[name] if name in written else tensors[0].new_empty(0))
        return tuple(results) if len(results) > 1 else results[0]

    def _fake(self, *args: Any) -> Any:
        tensors, options, rank, channels_last = self._split(args)
        outputs = {}
        if has_example([*(x.shape for x in tensors), *options.values()]):
            call = self.check(tensors, options, rank)
            outputs = call.outputs(channels_last, runtime.current_target())
        del options["assume_finite"]
        specs = self._specs(tensors, rank)
        given = describe(self.operator, specs, options.pop("input_shape", None), rank)
        outputs |= results_of(self.operator, given, options)
        return self._blank(lambda blank: blank, outputs, tensors[0], channels_last)

    def _blank(
        self, fill: Any, specs: Mapping[str, TensorSpec], beside: Tensor, channels_last: bool
    ) -> Any:
        """A schema has no optional results, so one that is not asked for has no elements."""
        results = []
        for name, role in self.operator.results.items():
            shape, dtype = specs.get(name, ((0,), DTYPES[beside.dtype]))
            is_last = channels_last and isinstance(role, Image) and name in specs
            layout, kind = memory_format(len(shape), is_last), RESULT_DTYPES[dtype]
            results.append(
                fill(torch.empty(shape, dtype=kind, device=beside.device, memory_format=layout))
            )
        return tuple(results) if len(results) > 1 else results[0]


def _shaped(output: Tensor, shape: Sequence[int], channels_last: bool) -> Tensor:
    if channels_last:
        output = output.contiguous().view(shape[0], *shape[2:], shape[1]).movedim(-1, 1)
    else:
        output = output.contiguous().view(*shape)
    # Autograd would forbid an in-place activation on a result that it took for a view.
    return output.long() if output.dtype == torch.int32 else output.detach()


OPS.update({name: CustomOp(operator) for name, operator in OPERATORS.items()})
