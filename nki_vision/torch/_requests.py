"""A call of one of PyTorch's functions or of ours, bound to the op that can run it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nki_vision import runtime
from nki_vision.hardware import Target
from nki_vision.planning.limits import SizeLimitError
from nki_vision.planning.plan import Plan
from nki_vision.specification.arguments import ArgumentTypeError, ArgumentValueError
from nki_vision.specification.call import Call
from nki_vision.specification.operator import Image
from nki_vision.torch import _autocast, _jit, _private, _strides, _tensors
from nki_vision.torch._catalogue import ROWS, Row
from nki_vision.torch._operator import OPS, Op
from nki_vision.torch._tensors import Memo, example


class Launch(NamedTuple):
    """`copied` holds the caller's tensors that must first be copied into the plan's layout."""

    call: Call
    plan: Plan
    copied: tuple[Tensor, ...]


class Verdict(NamedTuple):
    """What the checks and the planners make of a request. By default, nothing is known."""

    refusal: str | None = None
    dtypes: Sequence[torch.dtype] = ()
    saves_for_backward: bool = False
    encoded: Sequence[Any] = ()


UNKNOWN = Verdict()
_verdicts: Memo[Verdict] = Memo()


@dataclass
class Request:
    """A call of the function `name`. Its `options` are all there, and not yet checked."""

    name: str
    row: Row
    op: Op
    rank: int | None
    tensors: Sequence[Tensor]
    options: Mapping[str, Any]
    verdict: Verdict = UNKNOWN

    @property
    def spatial_axes(self) -> int:
        return self.rank or self.tensors[0].dim() - 2

    def needs(self) -> tuple[bool, ...]:
        return tuple([each.requires_grad and torch.is_grad_enabled() for each in self.tensors])

    def channels_last(self) -> bool:
        arguments = dict(zip(self.op.operator.inputs, self.tensors), rank=self.rank)
        return self.op.channels_last(arguments)

    def dtypes(self) -> list[torch.dtype]:
        """Those of the tensors once autocast has had its say."""
        return _autocast.dtypes(self.row, self.name, self.tensors, self.options)

    def check(self) -> Call:
        if torch.jit.is_tracing():
            with _private.jit_trace_paused():
                return replace(self, options=_tensors.plain_options(self.options)).check()
        try:
            dtypes = self.dtypes()
        except Exception:
            # Autocast asks PyTorch, which refuses a wrong call in its own words. Ours come first.
            self.op.check(self.tensors, self.options, self.rank)
            raise
        return self.op.check(self.tensors, self.options, self.rank, dtypes)

    def calls(self, target: Target) -> list[Call]:
        """The calls that launch a kernel: forward, and backward if a gradient is needed."""
        calls, needs = [self.check()], self.needs()
        if any(needs) and self.op.operator.gradient:
            channels_last = self.channels_last()
            forward = calls[0].in_training(channels_last, target)
            calls = [forward, forward.backward(needs, forward.outputs(channels_last, target))]
        return [call for call in calls if not call.is_empty and not call.work.copy_of]

    def launches(self, target: Target) -> list[Launch]:
        """What `run` and its gradient would launch on `target`."""
        channels_last, launches, copied = self.channels_last(), [], {}
        for (name, role), tensor in zip(self.op.operator.inputs.items(), self.tensors):
            stored = tensor.movedim(1, -1) if channels_last and isinstance(role, Image) else tensor
            if not stored.is_contiguous():
                copied[name] = tensor
        for call in self.calls(target):
            plan = call.plan(channels_last, target)
            read = plan.read(list(call.operator.inputs))
            launches.append(Launch(call, plan, tuple(copied[n] for n in read if n in copied)))
        return launches

    def judge(self, target: Target | None = None) -> Verdict:
        """A model repeats its calls in every step, so each kind is judged once."""
        if torch.compiler.is_dynamo_compiling():
            layouts = [(tuple(each.shape), each.stride()) for each in self.tensors]
            if _tensors.is_static((layouts, list(self.options.values()))):
                kinds = list(zip(layouts, self.dtypes(), self.needs()))
                names = self.name, self.row.operator.name, self.op.name
                found = _judge_constants(names, self.rank, kinds, list(self.options.items()))
                self.verdict = Verdict(*found)
        elif torch.jit.is_tracing():
            with _private.jit_trace_paused():
                untraced = replace(self, options=_tensors.plain_options(self.options))
                self.verdict = untraced.judge(target)
        else:
            target = target or runtime.current_target()
            state = self.op, self.rank, self.needs(), _autocast.state(self.tensors[0]), target
            self.verdict = _verdicts.find(state, self.tensors, self.options, _judge, self, target)
        return self.verdict

    def encoded(self) -> list[Any]:
        """The op's arguments after its tensors."""
        rank = self.spatial_axes
        options = self.op.schema.encode(self.options, tuple(self.tensors[0].shape)[-rank:])
        return [rank, *options] if self.op.operator.takes_rank else options

    def run(self) -> Any:
        """The results, once judged. Images are channels-last if the input is such a batch."""
        op, dtypes = self.op, self.verdict.dtypes or self.dtypes()
        tensors = [x if x.dtype == dtype else x.to(dtype) for x, dtype in zip(self.tensors, dtypes)]
        if torch.jit.is_tracing():
            return _jit.traced_call(op, [*tensors, *self.encoded()])
        args = *tensors, *(self.verdict.encoded or self.encoded())
        # A stored program must not depend on what this release's plan saves.
        stand_in = op.operator.in_training
        if stand_in and self.verdict.saves_for_backward and not _is_exporting():
            results = OPS[stand_in.name](*args)[: len(op.operator.results)]
            return results if len(results) > 1 else results[0]
        return op(*args)

    def run_as_stock(self) -> Any:
        """The results, with the strides that PyTorch's own function would give them."""
        found = self.run()
        if self.op.operator.image is None:
            return found
        results = found if isinstance(found, tuple) else (found,)
        call = _strides.Finished(self.tensors[0], results, self.spatial_axes, self.options)
        results = _strides.as_stock(call, self.row.keeps_layout)
        return results if isinstance(found, tuple) else results[0]


def _judge(request: Request, target: Target) -> Verdict:
    sizes = [*(each.shape for each in request.tensors), *request.options.values()]
    if not _tensors.has_example(sizes):
        return UNKNOWN
    try:
        calls = request.calls(target)
        for call in calls:
            call.plan(request.channels_last(), target)
    # Any other error is a wrong setting or a fault of ours, and must not become a fallback.
    except (ArgumentTypeError, ArgumentValueError, SizeLimitError) as error:
        return Verdict(str(error).split(": ", 1)[-1].rstrip("."))  # without the function's name
    if not _tensors.is_static(sizes):
        return UNKNOWN
    saves = any(call.operator is request.op.operator.in_training for call in calls)
    return Verdict(None, tuple(request.dtypes()), saves, request.encoded())


@torch.compiler.assume_constant_result
def _judge_constants(names: Any, rank: int | None, kinds: Any, options: Any) -> tuple[Any, ...]:
    """Dynamo runs this while it traces, and can pass it only constants."""
    tensors = [
        torch.empty_strided(*example(layout), dtype=dtype, device="meta", requires_grad=needs)
        for layout, dtype, needs in kinds
    ]
    request = Request(names[0], ROWS[names[1]], OPS[names[2]], rank, tensors, dict(options))
    return tuple(_judge(request, runtime.current_target())._replace(encoded=()))


@torch.compiler.assume_constant_result
def _is_exporting() -> bool:
    """If the Dynamo of PyTorch 2.9 traced this, it would be true under `torch.compile` too."""
    return torch.compiler.is_exporting()
