from typing import NamedTuple

import pytest

from nki_vision.cli.app import run


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def refusal(self):
        """The one line of a command that failed."""
        assert self.status != 0
        (line,) = self.err.splitlines()
        return line


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Run a command line in an empty folder, on the emulated trn1. C libraries' output counts."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NKI_VISION_BACKEND", "emulator")
    monkeypatch.setenv("NEURON_PLATFORM_TARGET_OVERRIDE", "trn1")
    monkeypatch.setenv("NEURON_LOGICAL_NC_CONFIG", "1")

    def invoke(line, *more):
        capfd.readouterr()
        return Outcome(run([*line.split(), *more]), *capfd.readouterr())

    return invoke
