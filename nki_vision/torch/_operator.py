"""Bind one operator to PyTorch: a custom op, and the form that each Neuron stack documents."""

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.types import Device

from nki_vision import runtime
from nki_vision.hardware import TensorSpec
from nki_vision.ops.call import Call
from nki_vision.torch import _launch, _stacks
from nki_vision.torch._launch import DTYPES

# The result's shape and whether it is channels-last, from the operator's own arguments.
Result = Callable[..., tuple[Sequence[int], bool]]

SYMBOLS = (torch.SymInt, torch.SymFloat)
OPERATORS: dict[str, "Operator"] = {}


def is_channels_last(tensor: Tensor, rank: int) -> bool:
    """Whether PyTorch would lay out a result of this tensor channels-last."""
    return tensor.dim() == rank + 2 and suggest_memory_format(tensor) != torch.contiguous_format


def empty(shape: Sequence[int], dtype: torch.dtype, device: Device, channels_last: bool) -> Tensor:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    layout = formats[len(shape)] if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=dtype, device=device, memory_format=layout)


def launch(call: Call, tensors: Sequence[Tensor], channels_last: bool) -> list[Tensor]:
    """The results of a call that is not empty. Only a tensor in another layout is copied."""
    plan = call.plan(channels_last, runtime.current_target())
    order = call.dims.axis_order(channels_last)
    outputs = _launch.launch(plan, [tensor.permute(order) for tensor in tensors])
    back = np.argsort(order).tolist()
    # Autograd would forbid an in-place activation on a result that it took for a view.
    return [
        output.contiguous().view([spec.shape[axis] for axis in order]).permute(back).detach()
        for output, spec in zip(outputs, call.results)
    ]


def check_dtype(op: str, dtype: torch.dtype) -> None:
    if dtype not in DTYPES:
        raise TypeError(
            f"{op}: a tensor has dtype {dtype}, and the kernels take float32, bfloat16, float16 "
            "and uint8; cast it to float32 first."
        )


def has_examples(value: Any) -> bool:
    """False if a size depends on a trace's data. Such a call is checked when it runs."""
    if isinstance(value, Tensor):
        return has_examples(value.shape)
    if isinstance(value, (list, tuple)):
        return all(has_examples(each) for each in value)
    return not isinstance(value, SYMBOLS) or value.node.hint is not None


def _example(value: Any) -> Any:
    """`value` at the sizes that a trace is being run on. Unlike `int`, this adds no guard."""
    if isinstance(value, (list, tuple)):
        return tuple(_example(each) for each in value)
    return value.node.hint if isinstance(value, SYMBOLS) else value


@lru_cache(maxsize=1024)
def _describe_once(describe: Callable[..., Call], args: tuple[Any, ...], spelling: str) -> Call:
    return describe(*args)


class Operator:
    """`describe` gives the name and the signature, with a `TensorSpec` for each tensor."""

    setup_context: Callable[..., None]
    backward: Callable[..., tuple[Tensor | None, ...]]
    # The backward launch, from the forward `Call` and the arguments that are not tensors.
    describe_backward: Callable[..., Call] | None = None

    def __init__(self, describe: Callable[..., Call], result: Result, indices: bool) -> None:
        self.name = describe.__name__
        self._describe = describe
        self.result = result
        self._indices = indices
        self.op = torch.library.custom_op(f"nki_vision::{self.name}", self._body(), mutates_args=())
        self.op.register_fake(self._fake)
        self.native_op = _stacks.neuron_op(self.name, self._body(), self._fake) or self.op
        OPERATORS[self.name] = self

    def __call__(self, *args: Any) -> Any:
        device = args[0].device.type
        return self.native_op(*args) if device == "neuron" else self.op(*args)

    def register_autograd(
        self, setup_context: Callable[..., None], backward: Callable[..., tuple[Tensor | None, ...]]
    ) -> None:
        self.setup_context, self.backward = setup_context, backward
        for op in {self.op, self.native_op}:
            op.register_autograd(backward, setup_context=setup_context)

    def run(self, *args: Any) -> Any:
        call = self.check(args)
        if call.is_empty:
            return self._fake(*args)
        tensors = [arg for arg in args if isinstance(arg, Tensor)]
        results = launch(call, tensors, channels_last=self.result(*args)[1])
        return (results[0], results[1].long()) if self._indices else results[0]

    def describe(self, *args: Any) -> Call:
        """Checked once, as a model repeats its calls in every step."""
        # To a cache 2.0 equals 2 and True equals 1, but the checks tell them apart.
        spelling = repr([arg for arg in args if not isinstance(arg, TensorSpec)])
        return _describe_once(self._describe, args, spelling)

    def check(self, args: Sequence[Any]) -> Call:
        """Symbolic sizes are checked at their example values."""
        devices = sorted({str(arg.device) for arg in args if isinstance(arg, Tensor)})
        if len(devices) > 1:
            raise ValueError(
                f"{self.name}: the tensors are on {' and '.join(devices)}; move them to one device."
            )
        return self.describe(*(self._described(arg) for arg in args))

    def calls(self, args: Sequence[Any], backward: bool) -> list[Call]:
        """The forward launch and, if asked for, the backward one."""
        call = self.check(args)
        if not backward or self.describe_backward is None:
            return [call]
        return [call, self.describe_backward(call, *_example(args[1:]))]

    def _described(self, arg: Any) -> Any:
        if not isinstance(arg, Tensor):
            return _example(arg)
        check_dtype(self.name, arg.dtype)
        return TensorSpec(_example(arg.shape), DTYPES[arg.dtype])

    def _fake(self, *args: Any) -> Any:
        if has_examples(args):
            self.check(args)
        shape, channels_last = self.result(*args)
        values = empty(shape, args[0].dtype, args[0].device, channels_last)
        if self._indices:
            return values, empty(shape, torch.int64, args[0].device, channels_last)
        return values

    def _body(self) -> Callable[..., Any]:
        """`run`, with the annotations from which PyTorch infers a schema."""

        def body(*args: Any) -> Any:
            return self.run(*args)

        parameters = [
            each.replace(annotation=Tensor) if each.annotation is TensorSpec else each
            for each in inspect.signature(self._describe).parameters.values()
        ]
        returns = tuple[Tensor, Tensor] if self._indices else Tensor
        body.__signature__ = inspect.Signature(parameters, return_annotation=returns)  # type: ignore[attr-defined]
        return body


def operator(result: Result, *, indices: bool = False) -> Callable[[Callable[..., Call]], Operator]:
    return lambda describe: Operator(describe, result, indices)
