"""A pytest plugin that fakes TorchNeuron or `libtorch_neuronx_lite`, on top of the fake SDK.

The device is PyTorch's spare backend, named "neuron". Its memory is the host's, and every crossing
between the two is noted in `transfers`. A backend can be named only once, so each stack needs a
process of its own: `FAKE_STACK=native|lite pytest -p tests.torch.fake_stack`.
"""

import inspect
import os
import sys
import types
from unittest import mock

import nki
import numpy as np
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.utils._pytree import tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from nki_vision import runtime

STACK = os.environ["FAKE_STACK"]
DEVICE = torch.device("privateuseone", 0)
aten = torch.ops.aten

transfers = []
graph_texts = []
_memory = []
_kernels = []


def _alias(tensor, blank):
    """`blank`, a tensor of the other device, pointed at the memory of `tensor`."""
    memory = tensor.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(
        memory.data_ptr(), blank.device, memory.nbytes()
    )
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    on_cpu = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
    return aten.set_.source_Storage_storage_offset.redispatch(on_cpu, blank, storage, *layout)


def _to_host(tensor):
    return tensor if tensor.is_cpu else _alias(tensor, torch.empty(0, dtype=tensor.dtype))


def _to_device(tensor):
    _memory.append(tensor)
    return _alias(tensor, torch._C._acc.create_empty_tensor((0,), tensor.dtype))


def _run_aten(op, *args, **kwargs):
    if op is aten._copy_from.default:
        source, destination = args[:2]
        if source.is_cpu != destination.is_cpu:
            transfers.append("upload" if source.is_cpu else "download")
        _to_host(destination).copy_(_to_host(source))
        return destination
    if op is aten._local_scalar_dense.default:
        transfers.append("download")
    host_args, kwargs = tree_map_only(torch.Tensor, _to_host, (args, kwargs))
    if "device" in kwargs:
        kwargs["device"] = "cpu"
    result = op(*host_args, **kwargs)
    return args[0] if op.__name__.split(".")[0].endswith("_") else _on_device(result)


def _on_device(result):
    return tree_map_only(torch.Tensor, _to_device, result)


def _as_array(tensor):
    assert not tensor.is_cpu and tensor.is_contiguous(), "a kernel takes dense device tensors"
    dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
    return _to_host(tensor).view(torch.uint8).numpy().view(dtype)


def _as_tensor(array):
    return torch.from_numpy(array.view(np.uint8)).view(getattr(torch, array.dtype.name))


@torch.library.custom_op("fake_stack::kernel", mutates_args=())
def _kernel(index: int, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """A kernel call is one node of a graph, and has no gradient."""
    run, args, _ = _kernels[index]
    arrays = map(_as_array, tensors)
    outputs = run(*(next(arrays) if arg is torch.Tensor else arg for arg in args))
    outputs = outputs if isinstance(outputs, tuple) else [outputs]
    return _on_device([_as_tensor(each) for each in outputs])


@_kernel.register_fake
def _(index, tensors):
    outputs = _kernels[index][2]
    return [tensors[0].new_empty(shape, dtype=getattr(torch, kind.name)) for shape, kind in outputs]


def _call_kernel(run, args):
    tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
    # The SDK finds the results' shapes by tracing the kernel; here they are the plan's.
    (plan,) = runtime.sdk_launch.call_args.args
    constants = [torch.Tensor if isinstance(arg, torch.Tensor) else arg for arg in args]
    _kernels.append((run, constants, plan.outputs))
    outputs = _kernel(len(_kernels) - 1, [tensor.detach() for tensor in tensors])
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _nki_op(name, mutates_args, fake_fn):
    """A custom op whose body is traced into a compiled graph."""

    def register(body):
        def traced(mode, op, types, args, kwargs):
            with mode:
                return body(*args, **kwargs)

        op = torch.library.custom_op(name, body, mutates_args=mutates_args)
        op.register_fake(fake_fn)
        op.register_torch_dispatch(FunctionalTensorMode, traced)
        return op

    return register


def _lower(graph, inputs):
    known = {"aten", "prims", "fake_stack"}
    spaces = {getattr(node.target, "namespace", "aten") for node in graph.graph.nodes}
    assert spaces <= known, f"the compiler cannot lower ops of {spaces - known}"
    return torch._functorch.aot_autograd.make_boxed_func(graph.forward)


class _WrappedKernel:
    """`wrap_nki(kernel)[cores](**arguments)`, which works only in a graph that is being lowered."""

    lowering = False

    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, cores):
        return _WrappedKernel(self.kernel[cores])

    def __call__(self, **arguments):
        assert self.lowering, "wrap_nki needs torch.compile"
        args = inspect.signature(self.kernel.func).bind(**arguments).args
        with mock.patch.object(nki.fake, "on_tensors", _call_kernel):
            return self.kernel(*args)


def _without_torch_neuronx(run, args):
    raise ModuleNotFoundError("No module named 'torch_neuronx'", name="torch_neuronx")


def _lower_lite(graph, inputs):
    """That library takes Dynamo's graph as it is, and finds its binary by the graph's text."""
    graph_texts.append(graph.code)

    def run(*inputs):
        with mock.patch.object(_WrappedKernel, "lowering", True):
            return graph(*inputs)

    return run


def _module(name, **contents):
    sys.modules[name] = types.ModuleType(name)
    vars(sys.modules[name]).update(contents)


_setup_privateuseone_for_python_backend("neuron")
_library = torch.library.Library("_", "IMPL")
_library.fallback(_run_aten, "PrivateUse1")
runtime.sdk_launch = mock.Mock(wraps=runtime.sdk_launch)
if STACK == "native":
    nki.fake.on_tensors = _call_kernel
    _module("torch_neuronx", nki_op=_nki_op)
    torch._dynamo.register_backend(aot_autograd(fw_compiler=_lower), name="neuron")
else:
    nki.fake.on_tensors = _without_torch_neuronx
    _module("libtorch_neuronx_lite")
    _module("libtorch_neuronx_lite.nki")
    _module("libtorch_neuronx_lite.nki.nki_hop", wrap_nki=_WrappedKernel)
    torch._dynamo.register_backend(_lower_lite, name="neuron_libtorch")
