"""Price a model's pooling and resize calls, layer by layer, by the cost model."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nki_vision import runtime
from nki_vision.hardware import Target
from nki_vision.ops.call import Call
from nki_vision.runtime import host
from nki_vision.torch import _support
from nki_vision.torch._requests import Request
from nki_vision.torch._router import Router
from nki_vision.torch._table import Table
from nki_vision.torch._usage import Scope


class LayerCost(NamedTuple):
    """One launch. `shape` is that of the forward input; the times are modelled, not measured."""

    layer: str
    operator: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    latency_us: float
    floor_us: float
    ratio: float


class _Launch(NamedTuple):
    layer: str
    call: Call
    dtype: torch.dtype
    channels_last: bool


class _Survey(Router):
    """Notes the launches that the kernels would make, and leaves the arithmetic to PyTorch."""

    def __init__(self, backward: bool, target: Target) -> None:
        super().__init__(Scope())
        self.backward, self.target = backward, target
        self.layers = [""]
        self.launches: list[_Launch] = []

    def route(self, request: Request, stock: Any, args: Any, kwargs: Any) -> Any:
        if _support.refusal(request) is None:
            self.record_direct(request)
        return stock(*args, **kwargs)

    def record(self, name: str, input: Tensor, reason: str | None) -> None:
        """A survey is no part of the model's own report."""

    def record_direct(self, request: Request) -> None:
        tensors = [
            x.detach().requires_grad_(self.backward and x.is_floating_point())
            for x in request.tensors
        ]
        with torch.enable_grad():
            for call in replace(request, tensors=tensors).calls(self.target):
                dtype, channels_last = request.dtypes()[0], request.channels_last()
                self.launches.append(_Launch(self.layers[-1], call, dtype, channels_last))

    @contextmanager
    def following(self, name: str, module: nn.Module) -> Iterator[None]:
        def leave(*_: Any) -> None:
            self.layers.pop()

        with (
            module.register_forward_pre_hook(lambda *_: self.layers.append(name)),
            module.register_forward_hook(leave),
        ):
            yield


def profile_layers(
    model: nn.Module, /, *args: Any, target: str = "trn1", backward: bool = False, **kwargs: Any
) -> Table[LayerCost]:
    """Modelled latency against floor for each launch of `model(*args, **kwargs)`, in order.

    The model need not be accelerated. It runs once, without gradients, and its buffers, its
    report and the CPU's random state are left as they were. `backward` adds each gradient's
    launch. Returns a tuple of named tuples, which prints as a table.
    """
    runtime.profile(lambda: None, target=target)  # refuse an unknown chip before the model runs
    survey = _Survey(backward, host.target_for(host.chip_named(target, "target")))
    with ExitStack() as stack, torch.no_grad(), torch.random.fork_rng(devices=[]):
        for name, module in model.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):
                stack.enter_context(survey.following(name, module))
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        with torch.compiler.set_stance("force_eager"), survey:
            torch.func.functional_call(model, buffers, args, kwargs)
    return Table(_price(each, target) for each in survey.launches)


def _price(each: _Launch, target: str) -> LayerCost:
    call = each.call

    def launch() -> None:
        runtime.launch(call.plan(each.channels_last, runtime.current_target()), [])

    cost = runtime.profile(launch, target=target)
    times = cost.latency_us, cost.floor_us, cost.latency_us / cost.floor_us
    return LayerCost(each.layer, call.given.op, call.given.shape, each.dtype, *times)
