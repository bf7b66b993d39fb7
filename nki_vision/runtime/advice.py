"""Turn a failure inside the SDK into an error that says what to do."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from nki_vision.runtime import host, sdk
from nki_vision.runtime.errors import NeuronError

NRTPY_PYTHON = "NKI_VISION_NRTPY_PYTHON"

# The runtime logs why it could not start, and raises only that it could not.
_NOT_STARTED = r"Core\(s\) not available|Failed to initialize NRT|nrt_init"
# The first match wins: nki reports a missing libnrt.so and a missing nrtpy in the same words.
_ADVICE = (
    (
        r"libnrt\.so",
        "The Neuron runtime library was not found. Install aws-neuronx-runtime-lib, and run: "
        "export LD_LIBRARY_PATH=/opt/aws/neuron/lib:$LD_LIBRARY_PATH",
    ),
    (
        r"No module named 'neuronxcc|No such file or directory: 'neuronx-cc|neuronx-cc: not found",
        f"The compiler, neuronx-cc, is missing or is PyPI's placeholder; {sdk.INSTALL}.",
    ),
    (
        r"No module named 'nrtpy|nki\.runtime is not available",
        "nrtpy is missing, and from 0.7 nki needs it to run NumPy arrays. In this environment, or "
        f"in that of {NRTPY_PYTHON} if you time with one, run: pip install nrtpy "
        f"--extra-index-url={sdk.INDEX}",
    ),
    (
        r"No module named 'nki\.runtime'|neither NrtpyModel",
        "Timing needs the Neuron runtime's Python layer. Make a second virtual environment, run "
        f"`pip install nrtpy ml_dtypes --extra-index-url={sdk.INDEX}` in it, and set "
        f"{NRTPY_PYTHON} to its python.",
    ),
    (
        _NOT_STARTED,
        "No NeuronCore is free: a core belongs to one process, and by default a process takes "
        "them all. `neuron-ls` shows which process holds them. Stop it, or name a free core in "
        "NEURON_RT_VISIBLE_CORES; if that is set already, unset it to take any free core.",
    ),
    (
        r"NCC_IDRV077",
        "The compiler needs an empty directory for each kernel. Unset NKI_ARTIFACTS_DIR.",
    ),
    (
        r"events? (were |are )?captured",
        "The device's clock could not be read, which needs the runtime of Neuron SDK 2.32 or "
        "later. Upgrade aws-neuronx-runtime-lib and aws-neuronx-dkms.",
    ),
    (
        r"failed to specialize NKI kernel",
        "nki's parser refused the kernel's Python. On nki 0.6, set NKI_COMPILER_FRONTEND=tracer, "
        "which runs real Python; on 0.7, unset that variable; from 0.5, upgrade. Please report "
        "this too.",
    ),
    (
        r"NCC_ENKI003",
        "The kernel was built for two cores and the graph around it for one, which would compute "
        f"half of the result. Start Python with {host.CORES}=2 and no --lnc=1 among the compiler's "
        f"arguments; if the error stays, as it may in eager mode, with {host.CORES}=1.",
    ),
    (
        r"NRT_\w+\(\d+\).*load|NCC_EVRF066",
        f"The kernel was built for another chip or core count than the runtime's. Check "
        f"{host.TARGET} and {host.CORES}; the runtime reads the second only once in a process.",
    ),
)


def advise(failure: str) -> str:
    if re.search(_NOT_STARTED, failure) and not host.devices():
        return (
            f"This host has no Neuron device: there is no {host.DEV}/neuron0. Install the driver, "
            f"aws-neuronx-dkms, pass the device into the container, or set {host.BACKEND}=emulator."
        )
    for pattern, advice in _ADVICE:
        if re.search(pattern, failure):
            return advice
    return "Please report this, with the output of `nki-vision doctor`."


@contextmanager
def explained(doing: str) -> Iterator[None]:
    try:
        yield
    except NeuronError:
        raise
    except Exception as error:
        # With the errors that caused it, which often alone say what is wrong.
        failure = "".join(traceback.format_exception(error, limit=0)).rstrip()
        raise NeuronError(f"{doing} failed. {advise(failure)}\n{failure}") from error
