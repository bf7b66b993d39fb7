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
from nki_vision.specification.call import Call, checked, describe, results_of
from nki_vision.specification.operator import OPERATORS, Image, Opaque, Operator
from nki_vision.torch import _gradients, _launch, _private, _stacks, _tensors
from nki_vision.torch._launch import DTYPES
from nki_vision.torch._schemas import Schema
from nki_vision.torch._tensors import RESULT_DTYPES, Memo, example, memory_format

_library = torch.library.Library("nki_vision", "FRAGMENT")
_calls: Memo[tuple[Call, bool]] = Memo()


class Op:
    """Call it with the arguments of its schema."""

    def __init__(self, operator: Operator) -> None:
        self.operator, self.schema = operator, Schema(operator)
        self.name = operator.name

        def body(*args: Any) -> Any:
            return self._run(*args)

        kind, count = inspect.Parameter.POSITIONAL_OR_KEYWORD, len(operator.results)
        body.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [
                inspect.Parameter(name, kind, annotation=each)
                for name, each in self.schema.types.items()
            ],
            return_annotation=tuple.__class_getitem__((Tensor,) * count) if count > 1 else Tensor,
        )
        schema = torch.library.infer_schema(body, mutates_args=(), op_name=self.name)
        _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
        _library.impl(self.name, torch.compiler.disable(self._run), "CompositeExplicitAutograd")
        self.op = getattr(torch.ops.nki_vision, self.name).default
        torch.library.register_fake(self.op, self._fake, lib=_library)
        self.neuron_op = _stacks.neuron_op(self.name, body, self._fake)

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
        return _tensors.is_channels_last(image, arguments.get("rank") or image.dim() - 2)

    def _specs(
        self, tensors: Sequence[Tensor], rank: int | None, dtypes: Sequence[torch.dtype] = ()
    ) -> dict[str, TensorSpec]:
        _tensors.check(self.operator.function.format(rank=rank), tensors)
        found = zip(self.operator.inputs, tensors, dtypes or [each.dtype for each in tensors])
        return {name: TensorSpec(tuple(x.shape), DTYPES[dtype]) for name, x, dtype in found}

    def _split(self, args: Sequence[Any]) -> tuple[Sequence[Tensor], dict[str, Any], Any, bool]:
        """The tensors, the options, the rank and the layout."""
        arguments = dict(zip(self.schema.types, args))
        tensors, options = args[: len(self.operator.inputs)], self.schema.decode(arguments)
        return tensors, options, arguments.get("rank"), self.channels_last(arguments)

    def _checked(self, args: Sequence[Any]) -> tuple[Call, bool]:
        tensors, options, rank, channels_last = self._split(args)
        return self.check(tensors, options, rank), channels_last

    def _run(self, *args: Any) -> Any:
        count = len(self.operator.inputs)
        tensors, options = args[:count], args[count:]
        call, channels_last = _calls.find(self, tensors, options, self._checked, args)
        if call.is_empty:
            return self._blank(Tensor.zero_, call.results, tensors[0], channels_last)
        if call.work.copy_of:
            source = tensors[list(self.operator.inputs).index(call.work.copy_of)]
            return source.clone(memory_format=memory_format(source.dim(), channels_last))
        plan = call.plan(channels_last, runtime.current_target())
        stored = [
            tensor.movedim(1, -1) if channels_last and isinstance(role, Image) else tensor
            for tensor, role in zip(tensors, self.operator.inputs.values())
        ]
        outputs, results = iter(_launch.launch(plan, stored)), []
        for name, role in self.operator.results.items():
            if isinstance(role, Opaque):
                results.append(next(outputs))
            elif name in call.results:
                is_last = channels_last and isinstance(role, Image)
                results.append(_shaped(next(outputs), call.results[name].shape, is_last))
            else:
                results.append(tensors[0].new_empty(0))
        return tuple(results) if len(results) > 1 else results[0]

    def _fake(self, *args: Any) -> Any:
        tensors, options, rank, channels_last = self._split(args)
        outputs = {}
        if _tensors.has_example([*(each.shape for each in tensors), *options.values()]):
            call = self.check(tensors, options, rank)
            outputs = call.outputs(channels_last, runtime.current_target())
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


OPS = {name: Op(operator) for name, operator in OPERATORS.items()}

for _op in OPS.values():
    _gradients.Gradient(_op, OPS).register(_library)
    if _op.operator.function == "interpolate":
        _packets = [_private.overloads_of(each) for each in (_op.op, _op.neuron_op) if each]
        register_flop_formula(_packets)(lambda *_, out_shape: prod(out_shape))
