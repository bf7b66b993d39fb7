"""Running a block of calls on another chip, or on one so small that everything is tiled."""

import os
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

from nki_vision import runtime

TARGETS = [("trn1", 1), ("trn2", 1), ("trn2", 2), ("trn3", 1), ("trn3", 2)]


@contextmanager
def emulating(chip, cores):
    """The emulator stands in for any chip. Afterwards, checks that the launches were for it."""
    settings = {
        "NKI_VISION_BACKEND": "emulator",
        "NEURON_PLATFORM_TARGET_OVERRIDE": chip,
        "NEURON_LOGICAL_NC_CONFIG": str(cores),
    }
    with mock.patch.dict(os.environ, settings), runtime.recording() as plans:
        yield plans
    assert {(plan.target.chip.name, plan.target.cores) for plan in plans} == {(chip, cores)}


@contextmanager
def with_sbuf(nbytes):
    """Plan for `nbytes` of SBUF in a partition, which the emulator also holds the kernels to."""
    target = runtime.current_target()
    small = replace(target, chip=replace(target.chip, sbuf_bytes=nbytes))
    with mock.patch.object(runtime, "current_target", lambda: small), runtime.recording() as plans:
        yield plans
    assert {plan.target for plan in plans} == {small}
