"""The simulator backend, against the fake SDK."""

import os

import numpy as np
import pytest

import nki_vision as nv
from nki_vision import runtime
from nki_vision.runtime import host
from tests.runtime.calls import IMAGE, assert_pooled, pool
from tests.support.compare import assert_close


@pytest.fixture
def simulator(fake_sdk, monkeypatch):
    def install(**options):
        sdk = fake_sdk(chip=None, **options)
        monkeypatch.setenv(host.BACKEND, "simulator")
        return sdk

    return install


@pytest.mark.parametrize(
    ("settings", "chip", "cores"),
    [
        ({}, "trn1", 1),
        ({host.TARGET: "trn1n"}, "trn1", 1),
        ({host.TARGET: "gen3", host.CORES: "2"}, "trn2", 2),
    ],
)
def test_it_models_the_planned_target(simulator, monkeypatch, settings, chip, cores):
    sdk = simulator()
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    before = dict(os.environ)
    assert_pooled(pool())
    assert [(event["chip"], event["cores"]) for event in sdk.events("simulate")] == [(chip, cores)]
    assert not sdk.events("compile")
    assert dict(os.environ) == before


def test_read_only_input_and_tables_are_accepted(simulator):
    simulator()
    image = np.broadcast_to(IMAGE, IMAGE.shape)
    options = {"size": (5, 7), "mode": "bicubic"}
    assert_close(nv.interpolate(image, **options), nv.golden.interpolate(image, **options), 10)


def test_it_follows_whichever_nki_is_importable(simulator):
    first = simulator()
    pool()
    second = simulator()
    pool()
    assert len(first.events("simulate")) == len(second.events("simulate")) == 1


def test_without_an_sdk_it_says_so_and_restores_the_environment(simulator):
    simulator(version=None)
    before = dict(os.environ)
    with pytest.raises(runtime.NeuronError, match=r"not installed.*pip install"):
        pool()
    assert dict(os.environ) == before
