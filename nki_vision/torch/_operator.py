"""A specification as a PyTorch custom op, with its fake and its autograd."""

import inspect
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from nki_vision import runtime
from nki_vision.hardware import TensorSpec
from nki_vision.ops.call import Call, checked, describe, results_of
from nki_vision.ops.specification import OPERATORS, Image, Opaque, Operator
from nki_vision.torch import _gradients, _launch, _private, _stacks, _tensors
from nki_vision.torch._launch import DTYPES
from nki_vision.torch._schemas import Schema
from nki_vision.torch._tensors import RESULT_DTYPES, example, memory_format


class Op:
    """Call it with the arguments of its schema."""

    def __init__(self, operator: Operator) -> None:
        self.operator, self.schema = operator, Schema(operator)
        self.name = operator.name

        def body(*args: Any) -> Any:
            return self._run(dict(zip(self.schema.types, args)))

        def fake(*args: Any) -> Any:
            return self._fake(dict(zip(self.schema.types, args)))

        kind, count = inspect.Parameter.POSITIONAL_OR_KEYWORD, len(operator.results)
        body.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [
                inspect.Parameter(name, kind, annotation=each)
                for name, each in self.schema.types.items()
            ],
            return_annotation=tuple.__class_getitem__((Tensor,) * count) if count > 1 else Tensor,
        )
        self.op = torch.library.custom_op(f"nki_vision::{self.name}", body, mutates_args=())
        self.op.register_fake(fake)
        self.neuron_op = _stacks.neuron_op(self.name, body, fake) or self.op

    def __call__(self, *args: Any) -> Any:
        return self.neuron_op(*args) if args[0].device.type == "neuron" else self.op(*args)

    def check(
        self,
        tensors: Sequence[Tensor],
        options: Mapping[str, Any],
        rank: int | None,
        dtypes: Sequence[torch.dtype] = (),
    ) -> Call:
        """Symbolic sizes are checked at their example values. `dtypes` replace the tensors' own."""
        _tensors.check(self.operator.function.format(rank=rank), tensors)
        named = {
            name: TensorSpec(example(tensor.shape), DTYPES[dtype])
            for name, tensor, dtype in zip(
                self.operator.inputs, tensors, dtypes or [each.dtype for each in tensors]
            )
        }
        values = dict(zip(options, example(tuple(options.values()))))
        return checked(self.operator, named, values, example(rank))

    def channels_last(self, arguments: Mapping[str, Any]) -> bool:
        """The layout of the launch, and of its images."""
        if self.operator.image in (None, "input_shape"):
            return arguments.get("channels_last", False)
        image = arguments[str(self.operator.image)]
        return _tensors.is_channels_last(image, arguments.get("rank") or image.dim() - 2)

    def _split(self, arguments: Mapping[str, Any]) -> tuple[list[Tensor], dict[str, Any], Any]:
        options = self.schema.decode(arguments)
        if "input_shape" in arguments:
            options["input_shape"] = arguments["input_shape"]
        return [arguments[name] for name in self.operator.inputs], options, arguments.get("rank")

    def _run(self, arguments: Mapping[str, Any]) -> Any:
        call, channels_last = self.check(*self._split(arguments)), self.channels_last(arguments)
        if call.is_empty:
            blank = self._blank(call.results, arguments)
            return self._returned({name: each.zero_() for name, each in blank.items()}, arguments)
        if call.work.copy_of:
            source = arguments[call.work.copy_of]
            return source.clone(memory_format=memory_format(source.dim(), channels_last))
        return self._returned(self._launch(call, arguments, channels_last), arguments)

    def _launch(
        self, call: Call, arguments: Mapping[str, Any], channels_last: bool
    ) -> dict[str, Tensor]:
        plan = call.plan(channels_last, runtime.current_target())
        stored = [
            arguments[name].movedim(1, -1)
            if channels_last and isinstance(role, Image)
            else arguments[name]
            for name, role in self.operator.inputs.items()
        ]
        outputs, results = iter(_launch.launch(plan, stored)), {}
        for name, role in self.operator.results.items():
            if isinstance(role, Opaque):
                results[name] = next(outputs)
            elif name in call.results:
                (shape, dtype), output = call.results[name], next(outputs).contiguous()
                if channels_last and isinstance(role, Image):
                    output = output.view(shape[0], *shape[2:], shape[1]).movedim(-1, 1)
                else:
                    output = output.view(shape)
                # Autograd would forbid an in-place activation on a result that it took for a view.
                results[name] = output.detach().to(RESULT_DTYPES[dtype])
        return results

    def _fake(self, arguments: Mapping[str, Any]) -> Any:
        tensors, options, rank = self._split(arguments)
        _tensors.check(self.name, tensors)
        specs = {
            name: TensorSpec(tuple(tensor.shape), DTYPES[tensor.dtype])
            for name, tensor in zip(self.operator.inputs, tensors)
        }
        outputs = {}
        if _tensors.has_example([*(each.shape for each in tensors), *options.values()]):
            call = self.check(tensors, options, rank)
            outputs = call.outputs(self.channels_last(arguments), runtime.current_target())
        given = describe(self.operator, specs, options.pop("input_shape", None), rank)
        outputs |= results_of(self.operator, given, options)
        return self._returned(self._blank(outputs, arguments), arguments)

    def _blank(
        self, specs: Mapping[str, TensorSpec], arguments: Mapping[str, Any]
    ) -> dict[str, Tensor]:
        device, results = next(iter(arguments.values())).device, {}
        for name, (shape, dtype) in specs.items():
            is_image = isinstance(self.operator.results[name], Image)
            layout = memory_format(len(shape), is_image and self.channels_last(arguments))
            results[name] = torch.empty(
                shape, dtype=RESULT_DTYPES[dtype], device=device, memory_format=layout
            )
        return results

    def _returned(self, results: Mapping[str, Tensor], arguments: Mapping[str, Any]) -> Any:
        """A schema has no optional results, so one that is not asked for is an empty tensor."""
        first = next(iter(arguments.values()))
        every = [results[n] if n in results else first.new_empty(0) for n in self.operator.results]
        return tuple(every) if len(every) > 1 else every[0]


OPS = {name: Op(operator) for name, operator in OPERATORS.items()}

for _op in OPS.values():
    _gradient = _gradients.Gradient(_op, OPS)
    for _twin in {_op.op, _op.neuron_op}:
        _twin.register_autograd(_gradient.backward, setup_context=_gradient.setup_context)
for _twin in {OPS["interpolate"].op, OPS["interpolate"].neuron_op}:
    register_flop_formula(_private.overloads_of(_twin))(lambda *_, out_shape: prod(out_shape))
