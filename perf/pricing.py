"""Modelled figures, worked out once for each workload in a test run."""

import os
from functools import cache
from typing import NamedTuple
from unittest import mock

import nki_vision as nv
from nki_vision.bench import workloads
from nki_vision.hardware import CHIPS, Target


class Price(NamedTuple):
    latency_us: float
    floor_us: float
    instructions: int

    @property
    def ratio(self):
        return self.latency_us / self.floor_us


def price_call(fn, *args, target="trn1", cores=1, **kwargs):
    """The price of `fn(*args, **kwargs)`, whatever core count the environment asks for."""
    with mock.patch.dict(os.environ, NEURON_LOGICAL_NC_CONFIG=str(cores)):
        profile = nv.profile(fn, *args, target=target, **kwargs)
    return Price(profile.latency_us, profile.floor_us, profile.instructions)


@cache
def _price(workload, target, cores):
    fn, args, kwargs = workload.call()
    priced = price_call(fn, *args, target=target, cores=cores, **kwargs)
    return priced._replace(floor_us=workload.floor_us(Target(CHIPS[target], cores)))


def price(workload, target="trn1", cores=1):
    """The price of a `Workload`, or of the listed workload of that name."""
    if isinstance(workload, str):
        workload = workloads.named(workload)
    return _price(workload, target, cores)
