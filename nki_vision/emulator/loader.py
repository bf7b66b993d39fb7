"""The stand-in `nki`, and private copies of kernel modules that import it.

Nothing goes into `sys.modules`, so the real SDK can be imported in the same process.
"""

import builtins
import inspect
from collections.abc import Callable
from functools import cache, update_wrapper
from importlib.util import find_spec, module_from_spec, resolve_name
from types import ModuleType, SimpleNamespace
from typing import Any

from nki_vision import hardware
from nki_vision.emulator import language
from nki_vision.emulator.isa import dma, gpsimd, matmul, vector
from nki_vision.emulator.machine import names
from nki_vision.emulator.machine.errors import KernelError
from nki_vision.emulator.machine.tensor import Tensor


class Kernel:
    """What `@nki.jit` makes of a function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        update_wrapper(self, function)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        raise KernelError(
            f"{self.function.__name__} is an entry point: launch it with emulator.run, and leave "
            "@nki.jit off the functions that a kernel calls"
        )


class NKIObject:
    """`nl.NKIObject`: a constant with named fields, which a kernel may take as an argument."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle cannot find a class of a private copy by its name."""
        return _unpickle, (type(self).__module__, type(self).__name__, vars(self))


def _unpickle(module_name: str, class_name: str, fields: dict[str, Any]) -> NKIObject:
    return getattr(load(module_name), class_name)(**fields)


@cache
def sdk() -> ModuleType:
    """The stand-in for `nki`, with `jit`, `isa` and `language`."""
    enums = {"engine": names.Engine, "oob_mode": names.OobMode, "dge_mode": names.DgeMode}
    isa = _module("nki.isa", dma, gpsimd, matmul, vector, **enums)
    tile_size = SimpleNamespace(
        pmax=hardware.PARTITIONS,
        gemm_moving_fmax=hardware.MATMUL_MOVING_MAX,
        psum_bank_fmax=hardware.PSUM_BANK_BYTES // hardware.FLOAT32.itemsize,
    )
    nl = _module("nki.language", language, **names.CONSTANTS)
    vars(nl).update(tile_size=tile_size, NkiTensor=Tensor, NKIObject=NKIObject)
    return _module("nki", jit=Kernel, isa=isa, language=nl)


def _module(name: str, *sources: ModuleType, **members: Any) -> ModuleType:
    """A module of `members`, and of the public functions that `sources` define."""
    module = ModuleType(name)
    vars(module).update(members)
    for source in sources:
        for label, function in inspect.getmembers(source, inspect.isfunction):
            if function.__module__ == source.__name__ and not label.startswith("_"):
                setattr(module, label, function)
    return module


@cache
def load(module_name: str) -> ModuleType:
    """A second copy of a module of NKI, in which it and those that it imports use the stand-in."""
    spec = find_spec(module_name)
    if spec is None or spec.loader is None or spec.submodule_search_locations:
        raise ModuleNotFoundError(f"no kernel module named {module_name!r}", name=module_name)
    module = module_from_spec(spec)
    vars(module)["__builtins__"] = {**vars(builtins), "__import__": _import}
    spec.loader.exec_module(module)
    return module


def _import(name: str, globals: Any, locals: Any, fromlist: Any, level: int) -> ModuleType:
    """`__import__` for modules of NKI, which are those in a package named `kernels`."""
    name = resolve_name("." * level + name, globals["__package__"])
    top, _, rest = name.partition(".")
    if top == "nki":
        if rest not in ("", "isa", "language"):
            raise ModuleNotFoundError(f"the emulator has no module {name!r}", name=name)
        return getattr(sdk(), rest) if rest and fromlist else sdk()
    if "kernels" not in name.split("."):
        return builtins.__import__(name, globals, locals, fromlist)
    if not fromlist:
        raise ImportError(f"import the kernel module {name!r} with `from`", name=name)
    return load(name)
