"""How a plan is launched on tensors: on the CPU, and by the three PyTorch stacks for Neuron.

- torch-xla calls its device "xla". A kernel call on its tensors adds a node to the lazy graph.
- TorchNeuron calls its device "neuron". Its compiler looks for kernels inside an `nki_op`.
- `libtorch_neuronx_lite` calls its device "neuron" too, and takes kernels through `wrap_nki`.

See `nki/guides/framework_custom_op.rst` and `torch/guides/how-to-work-with-nki.rst` in
aws-neuron/aws-neuron-sdk, and for the last `docs/neuron-notes.md` in foxl-ai/kiln. How that one
lowers a graph is read from its forerunner, `vllm_neuron/compile/hlo.py` in longdct/vllm-neuron.
"""

import hashlib
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from nki_vision import runtime
from nki_vision.hardware import BFLOAT16, FLOAT32
from nki_vision.planning.cache import cached_plans
from nki_vision.planning.plan import Plan
from nki_vision.runtime import sdk
from nki_vision.torch.tracing import private

LITE = "libtorch_neuronx_lite"
XLA_DOWNCASTS = ("XLA_USE_BF16", "XLA_DOWNCAST_BF16")
# Held weakly, so that a plan's tables leave the device when the plan leaves the cache.
_uploaded: WeakKeyDictionary[Plan, dict[torch.device, list[Tensor | None]]] = WeakKeyDictionary()


def neuron_op(name: str, body: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """An op that runs `body` on "neuron" tensors, or None on a host that has no such device.

    A compiler traces into it to find the kernel. It cannot serve CPU tensors too, as their NumPy
    backends cannot be traced.
    """
    # Both stacks give this name to PyTorch's spare backend. `import torch` loads TorchNeuron, but
    # the other may be imported after us.
    named = private.spare_backend_name() == "neuron"
    if LITE not in sys.modules and find_spec(LITE) is None and not named:
        return None
    nki_op = getattr(sys.modules.get("torch_neuronx"), "nki_op", None)
    if nki_op is not None and LITE not in sys.modules:
        return nki_op(f"nki_vision_neuron::{name}", mutates_args={}, fake_fn=fake)(body)

    def trace_body(mode: Any, op: Any, types: Any, args: Any, kwargs: Any) -> Any:
        with mode:
            return body(*args, **kwargs)

    op = torch.library.custom_op(f"{_lite_namespace()}::{name}", body, mutates_args=())
    op.register_fake(fake)
    op.register_torch_dispatch(private.FunctionalTensorMode, trace_body)
    return op


@cache
def _lite_namespace() -> str:
    """That library keys its binaries on the text of Dynamo's graph, which shows only our op.

    With a digest of our source in the op's name, an upgrade cannot run an old kernel.
    """
    files = sorted(Path(__file__).parents[2].rglob("*.py"))
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files))
    return f"nki_vision_lite_{digest.hexdigest()[:12]}"


@torch.compiler.assume_constant_result
def obstacle(device_type: str) -> str | None:
    """Why no kernel can run on this kind of device, as the process is set up."""
    if device_type not in ("cpu", "xla", "neuron", "meta"):
        return f"the tensor is on {device_type}, not on Neuron or the CPU"
    for name in XLA_DOWNCASTS if device_type == "xla" else ():
        if os.environ.get(name, "").lower() not in ("", "0", "false"):
            return (
                f"{name} is set, so XLA would give the kernels bfloat16 for float32; unset it, "
                "and use torch.autocast or model.to(torch.bfloat16)"
            )
    return None


def launch(plan: Plan, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Run `plan` on tensors whose axes are in storage order, and return `plan.outputs`.

    An input that the plan reads is copied if it is not contiguous.
    """
    if inputs[0].is_cpu:
        arrays = runtime.launch(plan, [_as_array(tensor) for tensor in inputs])
        return [_as_tensor(array) for array in arrays]
    if reason := obstacle(inputs[0].device.type):
        raise NotImplementedError(f"nki_vision: {reason}.")
    tensors = [
        None if tensor is None else tensor.contiguous().view(spec.shape)
        for tensor, spec in zip(plan.read(inputs), plan.inputs, strict=True)
    ]
    arguments = *tensors, *_tables(plan, inputs[0]), runtime.sdk_launch(plan)
    with runtime.launching(plan):
        if LITE in sys.modules:
            # That library lowers a graph by running it on XLA tensors, so the device says nothing.
            outputs = _call_wrapped(plan, arguments)
        else:
            outputs = runtime.sdk_kernel(plan)(*arguments)
    return [outputs] if isinstance(outputs, Tensor) else list(outputs)


def _call_wrapped(plan: Plan, arguments: Sequence[Any]) -> Any:
    from libtorch_neuronx_lite.nki.nki_hop import wrap_nki

    sdk.supported_nki()
    kernel = sdk.jit_function(plan)
    named = inspect.signature(kernel.func).bind(*arguments).arguments
    return wrap_nki(kernel)[plan.target.cores](**named)


def _as_array(tensor: Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:
        return _as_array(tensor.view(torch.int16)).view(BFLOAT16)
    return tensor.detach().numpy()


def _as_tensor(array: np.ndarray) -> Tensor:
    if array.dtype == BFLOAT16:
        return _as_tensor(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _tables(plan: Plan, beside: Tensor) -> list[Tensor | None]:
    device = beside.device
    if private.is_fake(beside):
        # A trace keeps them as constants of its graph, and its tensors must not outlive it.
        return [_upload(table, device) for table in plan.tables]
    by_device = _uploaded.setdefault(plan, {})
    if device not in by_device:
        by_device[device] = [_upload(table, device) for table in plan.tables]
        cached_plans.charge(plan, plan.table_bytes)
    return by_device[device]


def _upload(table: np.ndarray | None, device: torch.device) -> Tensor | None:
    if table is None:
        return None
    if table.dtype == BFLOAT16:
        return torch.tensor(table.astype(FLOAT32), dtype=torch.bfloat16, device=device)
    return torch.tensor(table, device=device)
