"""The stand-in `nki`, and private copies of kernel modules that import it.

Nothing goes into `sys.modules`, so the real SDK can be imported in the same process.
"""

import builtins
from functools import cache, partial
from importlib.util import find_spec, module_from_spec, resolve_name
from types import ModuleType, SimpleNamespace
from typing import Any

from nki_vision import hardware
from nki_vision.emulator import language
from nki_vision.emulator.isa import dma, elementwise, fills, gather, matmul, reduce
from nki_vision.emulator.launch import Kernel, Record
from nki_vision.emulator.machine import names
from nki_vision.emulator.machine.tensor import Tensor

_INSTRUCTIONS = (
    dma.dma_compute,
    dma.dma_copy,
    elementwise.activation,
    elementwise.scalar_tensor_tensor,
    elementwise.tensor_copy,
    elementwise.tensor_copy_predicated,
    elementwise.tensor_scalar,
    elementwise.tensor_tensor,
    fills.affine_select,
    fills.iota,
    fills.memset,
    gather.nc_n_gather,
    matmul.nc_matmul,
    matmul.nc_transpose,
    reduce.tensor_reduce,
)
_FUNCTIONS = (
    language.ds,
    language.ndarray,
    language.num_programs,
    language.program_id,
)
_BUFFERS = (names.SBUF, names.PSUM, names.SHARED_HBM, names.PRIVATE_HBM)
_TILE_SIZE = SimpleNamespace(
    pmax=hardware.PARTITIONS,
    gemm_moving_fmax=hardware.MATMUL_MOVING_MAX,
    psum_bank_fmax=hardware.PSUM_BANK_BYTES // hardware.FLOAT32.itemsize,
)


class NKIObject(Record):
    """`nl.NKIObject`. Pickle cannot find a class of a private copy by its name."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (type(self).__module__, type(self).__name__, vars(self))


@cache
def sdk() -> ModuleType:
    """The stand-in for `nki`, with `jit`, `isa` and `language`."""
    isa = _module(
        "nki.isa",
        **{instruction.__name__: instruction for instruction in _INSTRUCTIONS},
        engine=names.Engine,
        oob_mode=names.OobMode,
        dge_mode=names.DgeMode,
    )
    nl = _module(
        "nki.language",
        **{function.__name__: function for function in _FUNCTIONS},
        **{constant.name: constant for constant in (*_BUFFERS, *names.ACTIVATIONS)},
        **{dtype.name: dtype for dtype in names.DTYPES},
        **names.OPS,
        tile_size=_TILE_SIZE,
        NkiTensor=Tensor,
        NKIObject=NKIObject,
    )
    return _module("nki", jit=Kernel, isa=isa, language=nl)


@cache
def load(module_name: str) -> ModuleType:
    """A second copy of a kernel module, in which it and its relatives import the stand-in.

    Its relatives are the modules of its own package, and of any package named `kernels`.
    """
    spec = find_spec(module_name)
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(f"no kernel module named {module_name!r}", name=module_name)
    module = module_from_spec(spec)
    redirected = {**vars(builtins), "__import__": partial(_import, module_name.rpartition(".")[0])}
    vars(module)["__builtins__"] = redirected
    spec.loader.exec_module(module)
    return module


def _module(name: str, **members: Any) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(members)
    return module


def _import(
    package: str,
    name: str,
    globals: Any = None,
    locals: Any = None,
    fromlist: Any = (),
    level: int = 0,
) -> ModuleType:
    """`__import__` for the modules of `package`."""
    name = resolve_name("." * level + name, package)
    top, _, rest = name.partition(".")
    if top == "nki":
        if rest not in ("", "isa", "language"):
            raise ModuleNotFoundError(f"the emulator has no module {name!r}", name=name)
        return getattr(sdk(), rest) if rest and fromlist else sdk()
    if "kernels" not in name.split(".") and not f"{name}.".startswith(f"{package}."):
        return builtins.__import__(name, globals, locals, fromlist)
    if not fromlist:
        raise ImportError(f"import the kernel module {name!r} with `from`", name=name)
    module = load(name)
    if not hasattr(module, "__path__"):
        return module
    return _module(name, **{item: load(f"{name}.{item}") for item in fromlist})


def _unpickle(module_name: str, class_name: str, fields: dict[str, Any]) -> NKIObject:
    return getattr(load(module_name), class_name)(**fields)
