"""What this machine has, found once, and what the environment asks for, read at each call."""

import os
import re
from functools import cache
from pathlib import Path

from nki_vision.hardware import CHIPS, TRN1, Chip, Target
from nki_vision.runtime.errors import NeuronError

BACKEND = "NKI_VISION_BACKEND"
TARGET = "NEURON_PLATFORM_TARGET_OVERRIDE"
CORES = "NEURON_LOGICAL_NC_CONFIG"
COMPILER_FLAGS = "NEURON_CC_FLAGS"
BACKENDS = ("emulator", "simulator", "device")

DEV = Path("/dev")
SYSFS = Path("/sys/devices/virtual/neuron_device")


@cache
def devices() -> tuple[str, ...]:
    """The names of the Neuron device files. In a container they need not start at neuron0."""
    return tuple(sorted(path.name for path in DEV.glob("neuron[0-9]*")))


@cache
def device_chip() -> Chip | None:
    """The chip of this host's devices, or None if it has none."""
    if not devices():
        return None
    files = SYSFS.glob("neuron*/neuron_core0/info/architecture/arch_type")
    arch = next((path.read_text().strip() for path in files), "")
    for chip in CHIPS.values():
        if arch == f"NCv{chip.generation}":
            return chip
    found = f"its cores are {arch}" if arch else f"{SYSFS} does not name its chip"
    raise NeuronError(
        f"this host has a Neuron device, but {found}. The kernels run on trn1, inf2, trn2 and "
        f"trn3; if it is one of them, name it in {TARGET}."
    )


def chip_named(name: str, setting: str) -> Chip:
    if not isinstance(name, str) or name not in CHIPS:
        raise ValueError(f"{setting}={name!r} is not a known chip; use one of {', '.join(CHIPS)}.")
    return CHIPS[name]


def current_backend() -> str:
    """`NKI_VISION_BACKEND`; without it, "device" on a Neuron host and "emulator" elsewhere."""
    name = os.environ.get(BACKEND) or ("device" if devices() else "emulator")
    if name not in BACKENDS:
        raise ValueError(f"{BACKEND}={name!r} is not a backend; use one of {', '.join(BACKENDS)}.")
    return name


def _configured_chip() -> Chip:
    """The chip that the environment names, else the device's, else trn1."""
    name = os.environ.get(TARGET)
    return chip_named(name, TARGET) if name else device_chip() or TRN1


def _requested_cores() -> int | None:
    """The variable, or the compiler's flag for the same thing, which sets the graph's cores."""
    cores, flags = os.environ.get(CORES), os.environ.get(COMPILER_FLAGS)
    flagged = flags and re.findall(r"(?:^|\s)--?(?:lnc|logical-nc-config)[=\s]+(\d+)", flags)
    if cores and flagged and flagged[-1] != cores:
        raise ValueError(
            f"{CORES}={cores}, but {COMPILER_FLAGS} compiles graphs for {flagged[-1]}; a kernel "
            "and its graph need the same number of cores, so remove that flag."
        )
    cores = flagged[-1] if flagged else cores
    if cores and cores not in ("1", "2"):
        raise ValueError(f"{CORES}={cores!r} is not a number of cores; set it to 1 or 2.")
    return int(cores) if cores else None


def _default_cores(chip: Chip) -> int:
    """Left alone, the Neuron runtime pairs the cores that it can, and a kernel must match it."""
    return 2 if chip.max_cores > 1 and devices() and chip == _configured_chip() else 1


def target_for(chip: Chip) -> Target:
    """`chip`, with as many of the requested cores as it has."""
    return Target(chip, min(_requested_cores() or _default_cores(chip), chip.max_cores))


def configured_target() -> Target:
    chip = _configured_chip()
    cores = _requested_cores() or _default_cores(chip)
    if cores > chip.max_cores:
        raise ValueError(
            f"{CORES}=2, or --lnc in {COMPILER_FLAGS}, asks for two cores, and {chip.name} runs a "
            f"kernel on one; unset it, or set {TARGET} to trn2 or trn3."
        )
    return Target(chip, cores)
