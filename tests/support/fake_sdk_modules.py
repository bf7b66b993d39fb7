"""The fake `nki`, `nki.runtime` and `nrtpy`.

Written from `nki/api/nki/__init__.py`, `neuron-runtime/nrtpy/` and
`neuron-runtime/guides/configuration-guide.rst` in aws-neuron/aws-neuron-sdk, from
`torch_neuronx/nki_hop.py` in aws-neuron/torch-neuronx, and from the nki wheel's
`nki/framework/compiled.py` and `nki/runtime`. Where AWS's own software would refuse a call, or
quietly use another default, so does this.
"""

import fcntl
import functools
import inspect
import json
import os
import pickle
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np

from nki_vision import emulator
from nki_vision.hardware import CHIPS, Target, TensorSpec

SLOWDOWN = 1.25


class Sdk:
    """One process's copy of the SDK."""

    def __init__(self, root):
        self.root = Path(root)
        self.options = json.loads((self.root / "options.json").read_text())
        self.artifacts = os.environ.get("NKI_ARTIFACTS_DIR")  # read at import, and never again
        self.held, self.lnc, self.neffs = [], None, {}
        # A fake of a framework sets this to `handler(run, args)`; `run` takes NumPy arguments.
        self.on_tensors = None

    def log(self, kind, **facts):
        with (self.root / "events.jsonl").open("a") as file:
            print(json.dumps({"kind": kind, "pid": os.getpid(), **facts}), file=file)

    def chip(self):
        name = os.environ.get("NEURON_PLATFORM_TARGET_OVERRIDE")
        if not name:
            self.log("neuron-ls")
            name = self.options["chip"] or "trn3"
        if name == "trn1n":
            raise ValueError(f"Invalid target: {name}")
        return CHIPS[name]

    def import_runtime(self):
        """nki gives one message, whatever kept it from importing nrtpy."""
        if not self.options["nrtpy"] and self.options["version"] >= "0.7":
            cause = ModuleNotFoundError("No module named 'nrtpy'")
        elif not self.options["libnrt"]:
            cause = ImportError("libnrt.so.1: cannot open shared object file")
        else:
            return
        raise ImportError("nki.runtime is not available on this platform.") from cause

    def start_runtime(self):
        """Claim cores until the process ends, by the settings of this moment."""
        if self.held:
            return
        count = self.options["logical_cores"] if self.options["chip"] else 0
        cores, wanted = range(count), int(os.environ.get("NEURON_RT_NUM_CORES", 0)) or count
        if visible := os.environ.get("NEURON_RT_VISIBLE_CORES"):
            first, _, last = visible.partition("-")
            cores = range(int(first), int(last or first) + 1)
            wanted = len(cores)
        for core in cores:
            if len(self.held) < wanted:
                self._claim(core)
        if not self.held or len(self.held) < wanted:
            while self.held:
                self.held.pop().close()
            print(
                "ERROR NRT:nrt_allocate_neuron_cores NeuronCore(s) not available", file=sys.stderr
            )
            raise RuntimeError("NRT Error NRT_FAILURE(1): Failed to initialize NRT runtime")
        default = CHIPS[self.options["chip"]].max_cores
        self.lnc = int(os.environ.get("NEURON_LOGICAL_NC_CONFIG", default))

    def _claim(self, core):
        file = (self.root / f"core{core}").open("w")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
        else:
            self.held.append(file)

    def compile(self, function, args, target):
        if not self.options["compiler"]:
            raise ModuleNotFoundError("No module named 'neuronxcc'")
        if function.__name__ in self.options["fails_to_compile"]:
            raise RuntimeError(f"[NCC_FAKE001] {function.__name__} does not compile")
        _check_constants([arg for arg in args if not isinstance(arg, np.ndarray)])
        specs = [TensorSpec(a.shape, a.dtype) if isinstance(a, np.ndarray) else a for a in args]
        arguments = inspect.signature(function).bind(*specs).arguments
        neff = Neff(function.__module__, function.__name__, arguments, target)
        self.log("compile", kernel=neff.name, chip=target.chip.name, cores=target.cores)
        print("Compiler status PASS")
        if self.artifacts:
            if os.listdir(self.artifacts):
                raise RuntimeError("[NCC_IDRV077] the output directory is not empty")
            Path(self.artifacts, "kernel.neff").write_bytes(pickle.dumps(neff))
        return neff

    def load(self, neff):
        self.start_runtime()
        if neff.target != Target(CHIPS[self.options["chip"]], self.lnc):
            raise RuntimeError("NRT Error NRT_FAILURE(1): Failed to load model")

    def execute(self, neff, args):
        if neff.name in self.options["crashes"]:
            os._exit(134)
        self.log("run", kernel=neff.name, cores_held=len(self.held))
        outputs = emulator.run(neff.kernel, args, neff.target)
        if neff.name in self.options["miscomputes"]:
            return tuple(np.ones_like(output) for output in outputs)
        return outputs


def _check_constants(values):
    """A record is read from its `__dict__`, and its class from the module that the kernel imports.

    One stack hashes every constant.
    """
    for value in values:
        hash(value)
        kind = type(value)
        if isinstance(value, emulator.sdk().language.NKIObject):
            assert kind is getattr(sys.modules[kind.__module__], kind.__name__), "a foreign class"
            _check_constants(vars(value).values())
        elif kind is tuple:
            _check_constants(value)


def _cache_key(value):
    """Anything with a shape and a dtype is known by them, and the rest by its `repr` alone."""
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return tuple(value.shape), str(value.dtype)
    return repr(value)


class Neff:
    def __init__(self, module, name, arguments, target):
        self.module, self.name, self.arguments, self.target = module, name, arguments, target
        self.latency_us = emulator.price(self.kernel, list(arguments.values()), target).latency_us

    @property
    def kernel(self):
        return getattr(emulator.load(self.module), self.name)


class Kernel:
    """`@nki.jit`. A call on NumPy arrays compiles every time, and one on tensors only once."""

    def __init__(self, sdk, func, lnc=None):
        functools.update_wrapper(self, func)
        self.sdk, self.func, self.lnc = sdk, func, lnc

    def __getitem__(self, lnc):
        return Kernel(self.sdk, self.func, lnc)

    def __call__(self, *args):
        if not any(isinstance(arg, np.ndarray) for arg in args):
            # The chip and the cores are settled at the call, though a lazy graph runs later.
            target = Target(self.sdk.chip(), self._cores())
            return self.sdk.on_tensors(functools.partial(self._run_cached, target), args)
        return self.simulate(*args) if os.environ.get("NKI_SIMULATOR") == "1" else self._run(*args)

    def _cores(self):
        reads_variable = self.sdk.options["version"] >= "0.7"
        return (
            self.lnc or (reads_variable and int(os.environ.get("NEURON_LOGICAL_NC_CONFIG", 0))) or 1
        )

    def _run(self, *args):
        neff = self.sdk.compile(self.func, args, Target(self.sdk.chip(), self._cores()))
        self.sdk.import_runtime()
        self.sdk.load(neff)
        return _returned(self.sdk.execute(neff, args))

    def _run_cached(self, target, *args):
        key = (self.func, target, *map(_cache_key, args))
        if key not in self.sdk.neffs:
            self.sdk.neffs[key] = self.sdk.compile(self.func, args, target)
        neff = self.sdk.neffs[key]
        self.sdk.load(neff)
        built_with = zip(args, neff.arguments.values())
        args = [arg if isinstance(arg, np.ndarray) else old for arg, old in built_with]
        return _returned(self.sdk.execute(neff, args))

    def simulate(self, *args):
        target = Target(self.sdk.chip(), self._cores())
        self.sdk.log("simulate", kernel=self.__name__, chip=target.chip.name, cores=target.cores)
        # Arguments are updated in place, and AWS does not say how it knows which have changed.
        assert all(arg.flags.writeable for arg in args if isinstance(arg, np.ndarray))
        return _returned(emulator.run(emulator.sdk().jit(self.func), args, target))


def _returned(outputs):
    return outputs[0] if len(outputs) == 1 else outputs


class Tensor:
    def __init__(self, array):
        self.array = array

    @classmethod
    def from_numpy(cls, array, name=None, core_id=0):
        return cls(np.array(array, order="C"))

    def numpy(self):
        return self.array.view(f"V{self.array.itemsize}")


class Model:
    sdk = None

    def __init__(self, neff):
        self.neff = neff
        tensors = {name: v for name, v in neff.arguments.items() if isinstance(v, TensorSpec)}
        # Nothing is promised about the order.
        self.input_tensors_info = {
            name: SimpleNamespace(shape=list(spec.shape), size=spec.nbytes)
            for name, spec in reversed(tensors.items())
        }

    @classmethod
    def load_from_neff(cls, neff_path, name=None, core_id=0):
        cls.sdk.import_runtime()
        neff = pickle.loads(Path(neff_path).read_bytes())
        cls.sdk.load(neff)
        return cls(neff)

    def __call__(self, inputs):
        given = {name: TensorSpec(t.array.shape, t.array.dtype) for name, t in inputs.items()}
        assert given == {name: self.neff.arguments[name] for name in self.input_tensors_info}
        args = [
            inputs[name].array if name in inputs else v for name, v in self.neff.arguments.items()
        ]
        outputs = list(enumerate(self.sdk.execute(self.neff, args)))
        return {f"output_{index}": Tensor(output) for index, output in reversed(outputs)}

    def benchmark(self, inputs, outputs=None, warmup_iter=5, benchmark_iter=5, mode="device"):
        """Run i takes SLOWDOWN times the modelled latency, plus i µs."""
        assert inputs.keys() == self.input_tensors_info.keys()
        self.sdk.log("benchmark", warmup=warmup_iter, iters=benchmark_iter, mode=mode)
        if mode == "device" and not self.sdk.options["device_clock"]:
            raise RuntimeError("No nc_exec_running events captured during benchmark.")
        events = self.sdk.options["events_per_run"]
        runs_us = SLOWDOWN * self.neff.latency_us + np.arange(benchmark_iter)
        return SimpleNamespace(durations_ms=np.repeat(runs_us / events / 1000, events).tolist())


def _add_runtime(module, sdk, prefix):
    setattr(module, f"{prefix}Model", type(f"{prefix}Model", (Model,), {"sdk": sdk}))
    setattr(module, f"{prefix}Tensor", Tensor)


def fill_nrtpy(name, root):
    _add_runtime(sys.modules[name], Sdk(root), "Nrtpy")


def fill_nki(name, root):
    nki, sdk = sys.modules[name], Sdk(root)
    nki.fake, nki.__version__ = sdk, sdk.options["version"]
    nki.jit = functools.partial(Kernel, sdk)
    nki.simulate = lambda kernel: kernel.simulate
    nki.isa = sys.modules["nki.isa"] = emulator.sdk().isa
    nki.language = sys.modules["nki.language"] = emulator.sdk().language
    if sdk.options["bundled_runtime"]:
        sys.modules["nki.runtime"] = ModuleType("nki.runtime")
        _add_runtime(
            sys.modules["nki.runtime"], sdk, "Nrtpy" if nki.__version__ >= "0.7" else "Spike"
        )
