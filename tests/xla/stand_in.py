"""What takes the place of a kernel call on XLA tensors. All around it is real torch-xla.

On Neuron that call adds a node to the lazy graph. XLA on the CPU offers no public way to run Python
from a graph, so the stand-in has two states:

- At first it downloads the operands, runs the emulator, and keeps operands and results.
- Inside `lazily()` it adds plain XLA operations that look the operands up among those it has kept.
  Nothing is then computed or transferred before the graph runs, and operands that were never seen
  give NaN, or zeros in an integer type.
"""

from collections import defaultdict
from contextlib import contextmanager

import numpy as np
import torch
import torch_xla
from torch_xla.debug import metrics

XLA = torch_xla.device()

# XLA may fuse a whole graph otherwise than it does its pieces, and round differently.
SAME_OPERAND = 1e-4


class StandIn:
    def __init__(self, sdk):
        self.sdk = sdk
        self.calls = 0
        self._kept = defaultdict(list)
        self._lazy = False

    @contextmanager
    def lazily(self):
        torch_xla.sync(wait=True)
        self._lazy = True
        yield
        self._lazy = False

    def __call__(self, run, args):
        self.calls += 1
        tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
        for tensor in tensors:
            # nki takes the dtype from the tensor, and the kernel gets what XLA really holds.
            held = torch_xla._XLAC._get_xla_tensor_shape_type(tensor)
            assert held == _XLA_TYPES[tensor.dtype], f"{tensor.dtype} is held as {held}"
        key = repr([(a.shape, a.dtype) if isinstance(a, torch.Tensor) else a for a in args])
        kept = self._kept[key]
        results = _look_up(kept, tensors) if self._lazy else _compute(run, args, kept)
        return results[0] if len(results) == 1 else tuple(results)


_XLA_TYPES = {
    torch.float32: "f32",
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.uint8: "u8",
    torch.uint16: "u16",
    torch.uint32: "u32",
    torch.int32: "s32",
}


def _compute(run, args, kept):
    arrays = [_download(arg) if isinstance(arg, torch.Tensor) else arg for arg in args]
    results = run(*arrays)
    results = results if isinstance(results, tuple) else (results,)
    operands = [_upload(each) for each in arrays if isinstance(each, np.ndarray)]
    kept.append((operands, [_upload(each) for each in results]))
    return [_upload(each) for each in results]


def _look_up(kept, tensors):
    assert kept, "this launch was not made before lazily()"
    results = [
        torch.full_like(each, torch.nan if each.is_floating_point() else 0) for each in kept[0][1]
    ]
    for operands, outputs in kept:
        gaps = [(one.float() - other.float()).abs().max() for one, other in zip(operands, tensors)]
        same = torch.stack(gaps).max() < SAME_OPERAND
        results = [torch.where(same, new, old) for new, old in zip(outputs, results)]
    return results


def _download(tensor):
    dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
    return tensor.detach().cpu().view(torch.uint8).numpy().view(dtype)


def _upload(array):
    return torch.from_numpy(array.view(np.uint8)).view(getattr(torch, array.dtype.name)).to(XLA)


def activity():
    """What XLA has done since this was last called."""
    torch_xla.sync(wait=True)
    counts = {
        name: (metrics.metric_data(metric) or (0,))[0]
        for name, metric in (
            ("compiles", "CompileTime"),
            ("uploads", "TransferToDeviceTime"),
            ("downloads", "TransferFromDeviceTime"),
        )
    }
    counts["cached graphs"] = metrics.counter_value("CachedCompile") or 0
    ops = metrics.counter_names()
    counts["on the CPU"] = [op for op in ops if op.startswith("aten::")]
    counts["stock"] = [op for op in ops if "pool" in op or "upsample" in op]
    metrics.clear_all()
    return counts
