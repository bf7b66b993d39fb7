"""A call of one of PyTorch's functions or of ours, bound to the op that can run it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nki_vision import runtime
from nki_vision.hardware import Target
from nki_vision.ops.arguments import ArgumentTypeError
from nki_vision.ops.call import Call
from nki_vision.ops.specification import RANKS, Image
from nki_vision.plan.common.limits import SizeLimitError
from nki_vision.plan.common.plan import Plan
from nki_vision.torch import _autocast, _jit, _private, _tensors
from nki_vision.torch._catalogue import CATALOGUE, ROWS, Finished, Row
from nki_vision.torch._operator import OPS, Op


class Launch(NamedTuple):
    """`copied` holds the caller's tensors that must first be copied into the plan's layout."""

    call: Call
    plan: Plan
    copied: tuple[Tensor, ...]


@dataclass
class Request:
    """A call of the function `name`. Its `options` are all there, and not yet checked."""

    name: str
    row: Row
    op: Op
    rank: int | None
    tensors: Sequence[Tensor]
    options: Mapping[str, Any]

    @property
    def spatial_axes(self) -> int:
        return self.rank or self.tensors[0].dim() - 2

    def needs(self) -> tuple[bool, ...]:
        return tuple([each.requires_grad and torch.is_grad_enabled() for each in self.tensors])

    def channels_last(self) -> bool:
        return self.op.channels_last(
            dict(zip(self.op.operator.inputs, self.tensors), rank=self.rank)
        )

    def has_example(self) -> bool:
        shapes = [each.shape for each in self.tensors]
        return _tensors.has_example([*shapes, *self.options.values()])

    def dtypes(self) -> list[torch.dtype]:
        """Those of the tensors once autocast has had its say."""
        return _autocast.dtypes(self.row, self.name, self.tensors, self.options)

    def check(self) -> Call:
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

    def ask(self, question: Callable[..., Any], *args: Any) -> Any:
        """`question(self, *args)` outside any tracer. None if sizes are unknown until the run."""
        if torch.compiler.is_dynamo_compiling():
            layouts = [(tuple(each.shape), each.stride()) for each in self.tensors]
            if not _tensors.is_static((layouts, list(self.options.values()))):
                return None
            kinds = list(zip(layouts, self.dtypes(), self.needs()))
            names = self.name, self.row.operator.name, self.op.name
            return _ask_once(question, args, names, self.rank, kinds, list(self.options.items()))
        if torch.jit.is_tracing():
            with _private.jit_trace_paused():
                return question(replace(self, options=_plain_options(self.options)), *args)
        return question(self, *args) if self.has_example() else None

    def run(self) -> Any:
        """The results. Images are channels-last if the input is a channels-last batch."""
        op = self.op
        tensors = [x if x.dtype == to else x.to(to) for x, to in zip(self.tensors, self.dtypes())]
        lengths = self.tensors[0].shape[-self.spatial_axes :]
        rank = [self.spatial_axes] if op.operator.takes_rank else []
        args = *tensors, *rank, *op.schema.encode(self.options, lengths)
        if torch.jit.is_tracing():
            return _jit.traced_call(op, args)
        # A stored program must not depend on what this release's plan saves.
        stand_in = None if torch.compiler.is_exporting() else op.operator.in_training
        if stand_in and any(self.needs()) and self.ask(_saves_something):
            results = OPS[stand_in.name](*args)[: len(op.operator.results)]
            return results if len(results) > 1 else results[0]
        return op(*args)

    def run_as_stock(self) -> Any:
        """The results, with the strides that PyTorch's own function would give them."""
        found = self.run()
        if self.op.operator.image is None:
            return found
        results = found if isinstance(found, tuple) else (found,)
        image, rank = self.tensors[0], self.spatial_axes
        if torch.jit.is_tracing():
            with _private.jit_trace_paused():
                keeps = self._keeps_layout(image, rank, results)
        else:
            keeps = self._keeps_layout(image, rank, results)
        if keeps is None:
            return found
        results = tuple([_restrided(each, -rank - 1 if keeps else -1) for each in results])
        return results if isinstance(found, tuple) else results[0]

    def _keeps_layout(self, image: Tensor, rank: int, results: tuple[Tensor, ...]) -> bool | None:
        """Whether stock's results have their channels innermost. None if ours are laid out so."""
        batched = image.dim() == rank + 2
        lifted = image if batched else image[None]
        if not _tensors.is_channels_last(
            lifted.unsqueeze(2) if rank == 1 else lifted, max(rank, 2)
        ):
            return None
        keeps = self.row.keeps_layout(Finished(results, rank, batched, self.options.get("mode")))
        return None if keeps == (batched and rank > 1) else keeps


def _restrided(result: Tensor, innermost: int) -> Tensor:
    stored = result.movedim(innermost, -1).clone(memory_format=torch.contiguous_format)
    return stored if innermost == -1 else stored.movedim(-1, innermost)


def _saves_something(request: Request) -> bool:
    if not _tensors.is_static([each.shape for each in request.tensors]):
        return False
    call = request.check()
    try:
        return call.in_training(request.channels_last(), runtime.current_target()) is not call
    except SizeLimitError:
        return False  # The launch says so, if there is one.


@torch.compiler.assume_constant_result
def _ask_once(
    question: Any, args: Any, names: Any, rank: int | None, kinds: Any, options: Any
) -> Any:
    """Dynamo runs this while it traces, and can pass it only constants."""
    tensors = [
        torch.empty_strided(
            *_tensors.example(layout), dtype=dtype, device="meta", requires_grad=needs
        )
        for layout, dtype, needs in kinds
    ]
    name, row, op = names
    return question(Request(name, ROWS[row], OPS[op], rank, tensors, dict(options)), *args)


def _plain(value: Any) -> Any:
    """Sizes come as NumPy values and tensors too. `torch.jit.trace` must keep its tensors."""
    if isinstance(value, (list, tuple)):
        return [each if type(each) is int else _plain(each) for each in value]
    if isinstance(value, Tensor) and torch.jit.is_tracing():
        return value if value.dim() == 0 else _plain(value.unbind()) if len(value) > 1 else value[0]
    if isinstance(value, Tensor):
        return value.item() if value.numel() == 1 else value.tolist()
    return value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value


def _plain_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) for name, value in options.items()}


class Route:
    """Binds the arguments of one function, which are those of its operator, as a `Request`."""

    def __init__(self, row: Row, rank: int | None) -> None:
        self.row, self.rank, operator = row, rank, row.operator
        self.name = operator.function.format(rank=rank)
        self.op = OPS[operator.name]
        self.with_indices = operator.with_indices and OPS[operator.with_indices.name]
        self.inputs = tuple(operator.inputs)
        self.parameters = *self.inputs, *operator.options, "return_indices"
        options = operator.options.items()
        self.defaults = {name: None if p.default is p.empty else p.default for name, p in options}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Request:
        options = {**self.defaults, **dict(zip(self.parameters, args)), **kwargs}
        if "self" in options:  # as `torch.ops.aten` calls it
            options["input"] = options.pop("self")
        tensors = tuple([options.pop(name, None) for name in self.inputs])
        for name, tensor in zip(self.inputs, tensors):
            if not isinstance(tensor, Tensor):
                raise ArgumentTypeError(
                    f"{self.name}: {name} is a {type(tensor).__name__}, and must be a "
                    "torch.Tensor; convert it with torch.as_tensor, or use nki_vision itself for "
                    "NumPy arrays."
                )
        name, op = self.name, self.op
        if self.with_indices and options.pop("return_indices", False):
            name, op = f"{name}_with_indices", self.with_indices
        return Request(name, self.row, op, self.rank, tensors, _plain_options(options))


FUNCTIONS = {
    row.operator.function.format(rank=rank): Route(row, rank)
    for row in CATALOGUE
    for rank in (RANKS if "{rank}" in row.operator.function else [None])
}
