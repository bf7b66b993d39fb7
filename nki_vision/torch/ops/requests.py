"""A call of one of PyTorch's functions or of ours, bound to the op that can run it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nki_vision import runtime
from nki_vision.families.max_pool.xla_windows import window_rank
from nki_vision.hardware import Target
from nki_vision.planning.limits import SizeLimitError
from nki_vision.specification.arguments import ArgumentTypeError, ArgumentValueError
from nki_vision.specification.call import Call
from nki_vision.specification.operator import OPERATORS, Operator
from nki_vision.torch.ops import compiles, gradients, stock  # noqa: F401 - to register autograd
from nki_vision.torch.ops.custom_ops import OPS, CustomOp
from nki_vision.torch.ops.schemas import as_returned, as_tuple
from nki_vision.torch.ops.tensors import check_is_tensor, check_tensors, obstacle, remembered
from nki_vision.torch.tracing import context, private, symbols


class Verdict(NamedTuple):
    """What the checks and the planners make of a request. By default, nothing is known."""

    refusal: str | None = None
    dtypes: Sequence[torch.dtype] = ()
    saves_for_backward: bool = False
    launch_names: tuple[str, ...] = ()
    encoded: Sequence[Any] = ()


UNKNOWN = Verdict()


@dataclass
class OpRequest:
    """A call of the function `name`. Its `options` are all there, with `rank`, and not yet checked.

    A function that does more than one op prepares `tensors` itself, and sets `finish`, which makes
    its result from the op's. It sets `declined` to a reason if the op cannot stand for this call.
    The op also runs on any `further_tensors`, shaped like the first, and the results are joined.
    """

    name: str
    op: CustomOp
    tensors: Sequence[Tensor]
    options: dict[str, Any]
    finish: Callable[[Any], Any] | None = None
    declined: str | None = None
    further_tensors: Sequence[Sequence[Tensor]] = ()
    verdict: Verdict = UNKNOWN

    def refusal(self, target: Target | None = None) -> str | None:
        """Why the kernels cannot take the call, and its gradient if that is needed.

        A graph for many shapes cannot fall back for some; its op raises if one is too large.
        """
        return self.declined or obstacle(self.tensors) or self._judged(target).refusal

    def insist(self) -> None:
        """Raise the error that says why the kernels cannot take the call."""
        if reason := self.declined or obstacle(self.tensors):
            check_tensors(self.name, self.tensors)
            raise NotImplementedError(f"{self.name}: {reason}; use PyTorch's own function.")
        # Under Dynamo the op's fake names a wrong argument, and a launch names a size limit.
        if self._judged().refusal and not torch.compiler.is_dynamo_compiling():
            self._checked()

    def run(self, as_stock: bool = False) -> Any:
        """The result, after `refusal` or `insist`.

        Images are channels-last if the input is such a batch; with `as_stock`, if PyTorch's own
        function would make them so.
        """
        found = self._call_op(self.tensors)
        if self.further_tensors:
            found = torch.cat([found, *[self._call_op(more) for more in self.further_tensors]])
        if as_stock and self.op.operator.image is not None:
            name = "adaptive_avg_pool" if self.options.get("mode") == "area" else self.op.name
            results = stock.laid_out(name, self.tensors[0], self._rank(), as_tuple(found))
            found = as_returned(results)
        return found if self.finish is None else self.finish(found)

    def channels_last(self) -> bool:
        return self.op.channels_last(self.tensors, self.options)

    def dtypes(self) -> list[torch.dtype]:
        """Those of the tensors once autocast has had its say."""
        return stock.dtypes(self.op.operator, self.tensors, self.options)

    def calls(self, target: Target) -> list[Call]:
        """The calls that launch a kernel: forward, and backward if a gradient is needed."""
        calls, needs = [self._checked()], self._needs()
        if any(needs[: len(self.op.operator.differentiable)]):
            channels_last = self.channels_last()
            forward = calls[0].in_training(channels_last, target)
            calls = [forward, forward.backward(needs, forward.outputs(channels_last, target))]
        return [call for call in calls if not call.is_empty and not call.work.copy_of]

    def _rank(self) -> int:
        return self.options["rank"] or self.tensors[0].dim() - 2

    def _needs(self) -> tuple[bool, ...]:
        return tuple([x.requires_grad and torch.is_grad_enabled() for x in self.tensors])

    def _checked(self) -> Call:
        with private.jit_trace_paused():
            options = symbols.plain_options(self.options)
            if stock.autocast_dtype(self.tensors[0]):
                # `dtypes` asks PyTorch, which would log a traceback for a wrong call.
                wide = [torch.float32 if x.is_floating_point() else x.dtype for x in self.tensors]
                self.op.check(self.tensors, options, wide)
            return self.op.check(self.tensors, options, self.dtypes())

    def _judged(self, target: Target | None = None) -> Verdict:
        """A model repeats its calls in every step, so each kind is judged once."""
        if torch.compiler.is_dynamo_compiling():
            layouts = [(tuple(x.shape), x.stride()) for x in self.tensors]
            if symbols.is_static((layouts, list(self.options.values()))):
                kinds = list(zip(layouts, self.dtypes(), self._needs()))
                found = _judge_constants(self.op.name, kinds, list(self.options.items()))
                self.verdict = Verdict(*found)
        elif torch.jit.is_tracing():
            with private.jit_trace_paused():
                untraced = replace(self, options=symbols.plain_options(self.options))
                self.verdict = untraced._judged(target)
        else:
            chip = target or runtime.current_target()
            key = self.op, self._needs(), stock.autocast_dtype(self.tensors[0]), chip
            self.verdict = remembered(key, self.tensors, self.options, lambda: self._judge(chip))
        return self.verdict

    def _judge(self, target: Target) -> Verdict:
        sizes = [*(x.shape for x in self.tensors), *self.options.values()]
        if not symbols.has_example(sizes):
            return UNKNOWN
        try:
            calls = self.calls(target)
            launch_names = compiles.launch_names(calls, self.channels_last(), target)
        # Any other error is a wrong setting or a fault of ours, and must not become a fallback.
        except (ArgumentTypeError, ArgumentValueError, SizeLimitError) as error:
            return Verdict(str(error).split(": ", 1)[-1].rstrip("."))  # without the function's name
        if not symbols.is_static(sizes):
            return UNKNOWN
        saves = any(call.operator is self.op.operator.in_training for call in calls)
        return Verdict(None, tuple(self.dtypes()), saves, launch_names, self._encoded())

    def _encoded(self) -> list[Any]:
        return self.op.schema.encode(self.options, tuple(self.tensors[0].shape)[-self._rank() :])

    def _call_op(self, given: Sequence[Tensor]) -> Any:
        op, dtypes = self.op, self.verdict.dtypes or self.dtypes()
        tensors = [x if x.dtype == dtype else x.to(dtype) for x, dtype in zip(given, dtypes)]
        if torch.jit.is_tracing():
            return symbols.traced_call(
                op.on(tensors[0]), op.schema.types, tensors + self._encoded()
            )
        args = *tensors, *(self.verdict.encoded or self._encoded())
        # A stored program must not depend on what this release's plan saves.
        stand_in = op.operator.in_training
        if stand_in and self.verdict.saves_for_backward and not context.is_exporting():
            return as_returned(OPS[stand_in.name](*args)[: len(op.operator.results)])
        return op(*args)


@torch.compiler.assume_constant_result
def _judge_constants(op: str, kinds: Any, options: Any) -> tuple[Any, ...]:
    """Dynamo runs this while it traces, and can pass it only constants."""
    tensors = [
        torch.empty_strided(*symbols.example(layout), dtype=kind, device="meta", requires_grad=grad)
        for layout, kind, grad in kinds
    ]
    request = OpRequest(op, OPS[op], tensors, dict(options))
    return tuple(request._judge(runtime.current_target())._replace(encoded=()))


class Binder:
    """Binds the arguments of one function, which are those of its operator, as a request."""

    def __init__(self, name: str, operator: Operator, rank: int | None) -> None:
        self.name, self.operator = name, operator
        self.parameters = *operator.inputs, *operator.options, "return_indices"
        self.defaults = {
            name: None if option.default is option.empty else option.default
            for name, option in operator.options.items()
        } | {"rank": rank, "assume_finite": False}

    def __call__(self, /, *args: Any, **kwargs: Any) -> OpRequest:
        name, operator = self.name, self.operator
        options = {**self.defaults, **dict(zip(self.parameters, args)), **kwargs}
        if "self" in options:  # as `torch.ops.aten` calls it
            options["input"] = options.pop("self")
        tensors = [options.pop(input, None) for input in operator.inputs]
        for input, tensor in zip(operator.inputs, tensors):
            check_is_tensor(name, input, tensor)
        if operator.with_indices and options.pop("return_indices", False):
            name, operator = f"{name}_with_indices", operator.with_indices
        op, options = operator.name, symbols.plain_options(options)
        if name == "select_and_scatter":
            options["rank"] = window_rank(tensors[0].dim(), options["window_dimensions"])
        if options.get("scale_factor") is not None and torch.compiler.is_compiling():
            op, options = symbols.resize_in_a_graph(tensors[0], options)
        return OpRequest(name, OPS[op], tensors, options)


# Other operators only stand in for these, or are their gradients, and have no examples.
BINDERS = {
    name: Binder(name, operator, rank)
    for operator in OPERATORS.values()
    for name, rank in operator.functions.items()
    if operator.examples
}
