"""Compile and run a plan with the Neuron SDK."""

import os
import sysconfig
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakSet

import numpy as np

from nki_vision.hardware import Target
from nki_vision.planning.plan import Plan
from nki_vision.runtime import child, host, sdk
from nki_vision.runtime.advice import explained
from nki_vision.runtime.backends import Arrays, kernel_results, price, sdk_arguments

# Reported for lone kernels on trn1 with SDK 2.32: `docs/neuron-notes.md` in foxl-ai/kiln.
START_SECONDS = 2.0
INSTRUCTION_SECONDS = 0.35e-3
LONG_INSTRUCTIONS = 100_000  # over half a minute, which looks like a hang
# All five engines of a core together cannot run more, at 64 cycles or more for each instruction.
MOST_INSTRUCTIONS_PER_US = 110

_checked: WeakSet[Plan] = WeakSet()


def compile_seconds(instructions: int, launches: int = 1) -> float:
    """The likely time to compile different launches, which have `instructions` in all."""
    return launches * START_SECONDS + instructions * INSTRUCTION_SECONDS


def _warn_if_long(plan: Plan) -> None:
    """Warn, once for each plan, before a compile of more than `LONG_INSTRUCTIONS`."""
    if plan in _checked:
        return
    _checked.add(plan)
    # Most launches are too brief to hold that many. Counting the rest is far faster than compiling.
    if plan.estimate_us * plan.target.cores * MOST_INSTRUCTIONS_PER_US <= LONG_INSTRUCTIONS:
        return
    instructions = price(plan).instructions
    if instructions > LONG_INSTRUCTIONS:
        warnings.warn(
            f"nki_vision: this launch of {plan.kernel} has {instructions:,} instructions, and is "
            f"likely to take {compile_seconds(instructions):.0f} s to compile. To shorten that, "
            "split the batch or the channels over several calls of one shape, which under PyTorch "
            "share one compile.",
            stacklevel=1,
        )


@contextmanager
def launching(plan: Plan) -> Iterator[None]:
    """Surround the SDK's call of a kernel for a device, on NumPy arrays or a framework's tensors.

    It warns of a long compile, names the chip and the cores, and explains the SDK's errors.
    """
    _warn_if_long(plan)
    if plan.target.chip.max_cores > 1:
        # It stays set: a framework compiles the graph later, and must take the kernel's cores.
        os.environ[host.CORES] = str(plan.target.cores)
    with sdk.environment(sdk.target_variables(plan.target)), explained(f"Running {plan.kernel}"):
        yield


def run(plan: Plan, arrays: Sequence[np.ndarray]) -> Arrays:
    """Compile and run. The SDK compiles anew at every such call, so it must never be timed."""
    with sdk.environment(variables(plan.target)), launching(plan):
        outputs = sdk.sdk_kernel(plan)(*sdk_arguments(plan, arrays))
    return kernel_results(plan, outputs)


def variables(target: Target) -> dict[str, str]:
    return {
        **sdk.target_variables(target),
        # Take one free core rather than all, which leaves the others to a timing process.
        # NEURON_RT_VISIBLE_CORES, if the user has set it, overrides this.
        "NEURON_RT_NUM_CORES": os.environ.get("NEURON_RT_NUM_CORES") or "1",
        # nki runs neuronx-cc by name, and this interpreter's environment may not be activated.
        "PATH": os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")]),
    }


@contextmanager
def compiled(plan: Plan) -> Iterator[Path]:
    """The plan's NEFF, until the block ends. This needs a compiler but no free core or device.

    nki has no compile-only call. It keeps the NEFF of an ordinary call, even of one that cannot
    run, in an empty directory that was named before nki was imported.
    """
    sdk.supported_nki()
    _warn_if_long(plan)
    with tempfile.TemporaryDirectory(prefix="nki-vision-") as directory:
        neff = Path(directory, "kernel.neff")
        settings = {**variables(plan.target), "NKI_ARTIFACTS_DIR": directory}
        with explained(f"Compiling {plan.kernel}"):
            try:
                list(child.stream(_call_once, (plan,), settings))
            except ChildProcessError:
                if not neff.exists():
                    raise
            neff.stat()
        yield neff


def _call_once(plan: Plan) -> Iterator[None]:
    zeros = [np.zeros(spec.shape, spec.dtype) for spec in plan.inputs]
    sdk.sdk_kernel(plan)(*sdk_arguments(plan, zeros))
    yield
