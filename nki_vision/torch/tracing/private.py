"""The names that PyTorch does not promise to keep. Check each against a new release."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch._dynamo.eval_frame import set_code_exec_strategy
from torch._dynamo.types import FrameAction, FrameExecStrategy
from torch._higher_order_ops import wrap

FakeTensorMode = torch._subclasses.fake_tensor.FakeTensorMode
FunctionalTensorMode = torch._subclasses.functional_tensor.FunctionalTensorMode
OP_TYPES = torch._ops.OpOverload, torch._ops.OpOverloadPacket
assume = torch._check
function_from_graph = torch._C._create_function_from_graph
function_modes = torch.overrides._get_current_function_mode_stack
innermost_mode_paused = torch.overrides._pop_mode_temporarily
is_fake = torch._subclasses.fake_tensor.is_fake
nn_functions = torch._C._nn
script_as_builtin = torch.jit._builtins._register_builtin
spare_backend_name = torch._C._get_privateuse1_backend_name
suggest_memory_format = torch._prims_common.suggest_memory_format
tag_activation_checkpoint = wrap.tag_activation_checkpoint
torch_functions_disabled = torch._C.DisableTorchFunction
traced_stack = torch._guards.TracingContext.extract_stack
transforms_are_active = torch._C._are_functorch_transforms_active


def below_autograd(op: Any, keys: Any, args: Any) -> Any:
    """Go on from an op's autograd kernel, which was called with `keys`, to its next kernel."""
    with torch._C._AutoDispatchBelowAutograd():
        return op.redispatch(keys & torch._C._after_autograd_keyset, *args)


def compile_only_inlined(function: Any) -> None:
    """Dynamo still traces it as part of a caller. Called eagerly, it and its callees stay so."""
    set_code_exec_strategy(function.__code__, FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP))


def has_saved_tensor_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def example_of(symbol: torch.SymInt | torch.SymFloat) -> Any:
    """Its value in the run that is being traced, with no guard. None if that depends on data."""
    return symbol.node.hint


def overloads_of(op: Any) -> Any:
    """The entry in `torch.ops` of an op, or of what `torch.library.custom_op` returned."""
    return getattr(op, "_opoverload", op).overloadpacket


def jit_trace_paused() -> AbstractContextManager[None]:
    """While `torch.jit.trace` runs, every size is a tensor. In this block it is an int."""
    return _without_tracing_state() if torch.jit.is_tracing() else nullcontext()


@contextmanager
def _without_tracing_state() -> Iterator[None]:
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]


def backward_reaches(node: Any) -> bool:
    """Whether the backward pass that is running uses the gradient that flows into `node`."""
    try:
        return torch._C._will_engine_execute_node(node)
    except RuntimeError:  # It refuses to say for a leaf whose gradient `autograd.grad` returns.
        return True
