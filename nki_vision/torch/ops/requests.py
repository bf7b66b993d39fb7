"""A call of one of PyTorch's functions or of ours, bound to the op that can run it."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nki_vision import runtime
from nki_vision.hardware import Target
from nki_vision.planning.limits import SizeLimitError
from nki_vision.specification.arguments import ArgumentTypeError, ArgumentValueError
from nki_vision.specification.call import Call
from nki_vision.torch.ops import autocast, compiles, strides
from nki_vision.torch.ops.catalogue import LISTINGS, Listing
from nki_vision.torch.ops.custom_ops import OPS, CustomOp
from nki_vision.torch.ops.obstacles import obstacle
from nki_vision.torch.ops.tensors import DTYPES, TensorMemo, dtype_refusal
from nki_vision.torch.tracing import context, jit, private, symbols


class Verdict(NamedTuple):
    """What the checks and the planners make of a request. By default, nothing is known."""

    refusal: str | None = None
    dtypes: Sequence[torch.dtype] = ()
    saves_for_backward: bool = False
    launch_names: tuple[str, ...] = ()
    encoded: Sequence[Any] = ()


UNKNOWN = Verdict()
_verdicts: TensorMemo[Verdict] = TensorMemo()


@dataclass
class OpRequest:
    """A call of the function `name`. Its `options` are all there, and not yet checked.

    A function that does more than one op prepares `tensors` itself, and sets `finish`, which makes
    its result from the op's. It sets `declined` to a reason if the op cannot stand for this call.
    The op also runs on any `further_tensors`, shaped like the first, and the results are joined.
    """

    name: str
    listing: Listing
    op: CustomOp
    rank: int | None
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
        for tensor in self.tensors:
            if tensor.dtype not in DTYPES:
                return dtype_refusal(tensor.dtype)
        return self.declined or obstacle(self.tensors) or self._judged(target).refusal

    def insist(self) -> None:
        """Raise the error that says why the kernels cannot take the call."""
        reason = self.declined or obstacle(self.tensors)
        if reason is not None:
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
            results = found if isinstance(found, tuple) else (found,)
            call = strides.Finished(self.tensors[0], results, self._spatial_axes(), self.options)
            results = strides.as_stock(call, self.listing.keeps_layout)
            found = results if isinstance(found, tuple) else results[0]
        return found if self.finish is None else self.finish(found)

    def channels_last(self) -> bool:
        arguments = dict(zip(self.op.operator.inputs, self.tensors), rank=self.rank)
        return self.op.channels_last(arguments)

    def dtypes(self) -> list[torch.dtype]:
        """Those of the tensors once autocast has had its say."""
        function = self.op.operator.function.format(rank=self.rank)
        return autocast.dtypes(self.listing, function, self.tensors, self.options)

    def calls(self, target: Target) -> list[Call]:
        """The calls that launch a kernel: forward, and backward if a gradient is needed."""
        calls, needs = [self._checked()], self._needs()
        if any(needs[: len(self.op.operator.differentiable)]):
            channels_last = self.channels_last()
            forward = calls[0].in_training(channels_last, target)
            calls = [forward, forward.backward(needs, forward.outputs(channels_last, target))]
        return [call for call in calls if not call.is_empty and not call.work.copy_of]

    def _spatial_axes(self) -> int:
        return self.rank or self.tensors[0].dim() - 2

    def _needs(self) -> tuple[bool, ...]:
        return tuple([x.requires_grad and torch.is_grad_enabled() for x in self.tensors])

    def _checked(self) -> Call:
        with private.jit_trace_paused() if torch.jit.is_tracing() else nullcontext():
            options = symbols.plain_options(self.options)
            try:
                dtypes = self.dtypes()
            except Exception:
                # Autocast asks PyTorch, which refuses a wrong call in its words. Ours come first.
                self.op.check(self.tensors, options, self.rank)
                raise
            return self.op.check(self.tensors, options, self.rank, dtypes)

    def _judged(self, target: Target | None = None) -> Verdict:
        """A model repeats its calls in every step, so each kind is judged once."""
        if torch.compiler.is_dynamo_compiling():
            layouts = [(tuple(x.shape), x.stride()) for x in self.tensors]
            if symbols.is_static((layouts, list(self.options.values()))):
                kinds = list(zip(layouts, self.dtypes(), self._needs()))
                names = self.name, self.listing.operator.name, self.op.name
                found = _judge_constants(names, self.rank, kinds, list(self.options.items()))
                self.verdict = Verdict(*found)
        elif torch.jit.is_tracing():
            with private.jit_trace_paused():
                untraced = replace(self, options=symbols.plain_options(self.options))
                self.verdict = untraced._judged(target)
        else:
            chip = target or runtime.current_target()
            key = self.op, self.rank, self._needs(), autocast.state(self.tensors[0]), chip
            self.verdict = _verdicts.find(
                key, self.tensors, self.options, lambda: self._judge(chip)
            )
        return self.verdict

    def _judge(self, target: Target) -> Verdict:
        sizes = [*(x.shape for x in self.tensors), *self.options.values()]
        if not symbols.has_example(sizes):
            return UNKNOWN
        launch_names = []
        try:
            calls = self.calls(target)
            for call in calls:
                launch_names += compiles.launch_names(call, self.channels_last(), target)
        # Any other error is a wrong setting or a fault of ours, and must not become a fallback.
        except (ArgumentTypeError, ArgumentValueError, SizeLimitError) as error:
            return Verdict(str(error).split(": ", 1)[-1].rstrip("."))  # without the function's name
        if not symbols.is_static(sizes):
            return UNKNOWN
        saves = any(call.operator is self.op.operator.in_training for call in calls)
        return Verdict(None, tuple(self.dtypes()), saves, tuple(launch_names), self._encoded())

    def _encoded(self) -> list[Any]:
        """The op's arguments after its tensors."""
        rank = self._spatial_axes()
        options = self.op.schema.encode(self.options, tuple(self.tensors[0].shape)[-rank:])
        return [rank, *options] if self.op.operator.takes_rank else options

    def _call_op(self, given: Sequence[Tensor]) -> Any:
        op, dtypes = self.op, self.verdict.dtypes or self.dtypes()
        tensors = [x if x.dtype == dtype else x.to(dtype) for x, dtype in zip(given, dtypes)]
        if torch.jit.is_tracing():
            return jit.traced_call(op.on(tensors[0]), op.schema.types, [*tensors, *self._encoded()])
        args = *tensors, *(self.verdict.encoded or self._encoded())
        # A stored program must not depend on what this release's plan saves.
        stand_in = op.operator.in_training
        if stand_in and self.verdict.saves_for_backward and not context.is_exporting():
            results = OPS[stand_in.name](*args)[: len(op.operator.results)]
            return results if len(results) > 1 else results[0]
        return op(*args)


@torch.compiler.assume_constant_result
def _judge_constants(names: Any, rank: int | None, kinds: Any, options: Any) -> tuple[Any, ...]:
    """Dynamo runs this while it traces, and can pass it only constants."""
    tensors = [
        torch.empty_strided(
            *symbols.example(layout), dtype=dtype, device="meta", requires_grad=grad
        )
        for layout, dtype, grad in kinds
    ]
    request = OpRequest(names[0], LISTINGS[names[1]], OPS[names[2]], rank, tensors, dict(options))
    return tuple(request._judge(runtime.current_target())._replace(encoded=()))
