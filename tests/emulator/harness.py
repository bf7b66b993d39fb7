"""Ways to try a few instructions without writing out a kernel."""

import numpy as np
import pytest

from nki_vision import emulator
from nki_vision.hardware import TRN1, Target

nki = emulator.sdk()
nisa, nl = nki.isa, nki.language


def sbuf(*shape, dtype=nl.float32):
    return nl.ndarray(shape, dtype)


def psum(*shape, dtype=nl.float32):
    return nl.ndarray(shape, dtype, buffer=nl.psum)


def hbm(*shape, dtype=nl.float32):
    return nl.ndarray(shape, dtype, buffer=nl.shared_hbm)


def loaded(tensor):
    tile = sbuf(*tensor.shape, dtype=tensor.dtype)
    nisa.dma_copy(tile, tensor)
    return tile


def stored(tile):
    result = hbm(*tile.shape, dtype=tile.dtype)
    if tile.buffer is nl.psum:
        tile, source = sbuf(*tile.shape, dtype=tile.dtype), tile
        nisa.tensor_copy(tile, source)
    nisa.dma_copy(result, tile)
    return result


def run(body, *args, chip=TRN1, cores=1):
    return emulator.run(nki.jit(body), args, Target(chip, cores))


def price(body, *args, chip=TRN1, cores=1):
    return emulator.price(nki.jit(body), args, Target(chip, cores))


def compute(body, shape, dtype, *arrays, chip=TRN1, buffer=nl.sbuf):
    """What `body(dst, *tiles)` leaves in a fresh `dst`, with the arrays loaded as tiles."""

    def kernel(*tensors):
        dst = nl.ndarray(shape, dtype, buffer=buffer)
        body(dst, *map(loaded, tensors))
        return stored(dst)

    return run(kernel, *arrays, chip=chip)[0]


def assert_refused(body, message, *args, **target):
    """Both running and pricing refuse `body`."""
    for launch in (run, price):
        with pytest.raises(emulator.KernelError, match=message):
            launch(body, *args, **target)


def cost(body, chip=TRN1):
    """The engine and the cycles of the one instruction in `body`, less those that any adds."""
    (event,) = price(body, chip=chip).events
    added = (32 if chip is TRN1 else 64) if event.engine in ("vector", "scalar") else 0
    return event.engine, pytest.approx(event.duration_ns * chip.clock_ghz(event.engine) - added)


def normal(*shape, dtype=nl.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def counting(*shape, dtype=nl.float32):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def row(*values, dtype=nl.float32):
    return np.array([values], dtype)
