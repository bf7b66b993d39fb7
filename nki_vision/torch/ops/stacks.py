"""What differs between the three PyTorch stacks for Neuron.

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

import torch
from torch import Tensor

from nki_vision import runtime
from nki_vision.planning.plan import Plan
from nki_vision.runtime import sdk
from nki_vision.torch.tracing import private

LITE = "libtorch_neuronx_lite"
XLA_DOWNCASTS = ("XLA_USE_BF16", "XLA_DOWNCAST_BF16")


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
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[2].rglob("*.py")):
        digest.update(path.read_bytes())
    return f"nki_vision_lite_{digest.hexdigest()[:12]}"


@torch.compiler.assume_constant_result
def obstacle(device_type: str) -> str | None:
    """Why no kernel can run on this kind of device, as the process is set up."""
    if device_type == "xla":
        for name in XLA_DOWNCASTS:
            if os.environ.get(name, "").lower() not in ("", "0", "false"):
                return (
                    f"{name} is set, so XLA would give the kernels bfloat16 for float32; unset "
                    "it, and use torch.autocast or model.to(torch.bfloat16)"
                )
    return None


def call_kernel(plan: Plan, tensors: Sequence[Tensor | None]) -> list[Tensor]:
    """Call the plan's kernel on its inputs and tables, which are on a device."""
    arguments = *tensors, runtime.sdk_launch(plan)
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
