"""A strict NumPy stand-in for the part of NKI that our kernels use, and its cost model.

`load` imports a kernel module against the stand-in. `run` executes one of its kernels, and `price`
schedules the same instructions without their arithmetic. Both raise `KernelError` for anything
that a chip or its compiler would refuse or leave undefined.
"""

from nki_vision.emulator.isa.numerics import MAXIMUM_MEANINGS, maximum_gives
from nki_vision.emulator.launch import price, run
from nki_vision.emulator.loader import load, sdk
from nki_vision.emulator.machine.errors import KernelError
from nki_vision.emulator.timing.schedule import ENGINES, Event, Timeline
