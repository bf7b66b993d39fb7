"""What doctor reports, and pytest's own header and --require-device."""

import subprocess
import sys

import pytest

from nki_vision import runtime
from nki_vision.runtime import diagnosis, host
from nki_vision.runtime.probes import LAUNCH, PROBES
from tests.runtime.calls import pool
from tests.support.fake_sdk import REPOSITORY


@pytest.mark.parametrize(("chip", "cores"), [("trn1", "1"), ("trn2", "2"), ("trn3", "1")])
def test_the_emulator_makes_every_probed_assumption(monkeypatch, chip, cores):
    monkeypatch.setenv(host.TARGET, chip)
    monkeypatch.setenv(host.CORES, cores)
    results = [(result.name, result.status, result.detail) for result in diagnosis.run_probes()]
    assert results == [(probe.name, "holds", "") for probe in PROBES]


def test_every_probe_can_tell_a_wrong_answer(fake_sdk):
    fake_sdk(miscomputes=[probe.kernel for probe in PROBES])
    results = list(diagnosis.run_probes())
    assert [result.status for result in results] == ["differs"] * len(PROBES)
    assert "the first is 1, where" in results[0].detail


def test_a_probe_that_fails_or_kills_its_process_stops_no_other(fake_sdk):
    *_, refused, fatal = {probe.kernel: probe for probe in PROBES}.values()
    fake_sdk(fails_to_compile=[refused.kernel], crashes=[fatal.kernel])
    results = list(diagnosis.run_probes([refused, fatal, LAUNCH]))
    assert [result.status for result in results] == ["error", "error", "holds"]
    assert "NCC_FAKE001" in results[0].detail
    assert "exit status 134" in results[1].detail


def test_the_timing_probe_reports_several_durations_for_a_run(fake_sdk):
    fake_sdk(events_per_run=2)
    (result,) = diagnosis.run_probes([probe for probe in PROBES if probe.is_timed])
    assert "2 durations for each run" in result.detail


def test_every_probe_has_its_row_in_the_manual():
    page = (REPOSITORY / "docs/hardware.md").read_text(encoding="utf-8")
    assert [probe.name for probe in PROBES if f"| `{probe.name}` |" not in page] == []


def test_facts_name_the_host_and_no_other_variable(fake_sdk, monkeypatch):
    fake_sdk(chip="trn2", version="0.9.0")
    monkeypatch.setenv("NEURON_RT_VISIBLE_CORES", "1")
    monkeypatch.setenv("NEURON_RT_ROOT_COMM_ID", "private")
    facts = diagnosis.host_facts()
    assert (facts["backend"], facts["target"]) == ("device", "trn2, 2 cores")
    assert (facts["devices"], facts["neuronx-cc"]) == ("1 × trn2", "2.27+fake")
    assert facts["nki"].startswith("0.9.0 (newer")
    assert facts["NEURON_RT_VISIBLE_CORES"] == "1"
    assert "private" not in facts.values()


def test_a_broken_host_is_reported_and_not_raised(fake_sdk, monkeypatch):
    fake_sdk(version="placeholder")
    assert "placeholder" in diagnosis.host_facts()["nki"]
    assert "placeholder" in diagnosis.backend_problem()
    monkeypatch.setenv(host.TARGET, "gpu")
    assert "'gpu'" in diagnosis.host_facts()["target"]
    assert {result.status for result in diagnosis.run_probes()} == {"error"}


def test_compiling_needs_no_device(fake_sdk):
    with runtime.dry_run(runtime.current_target()) as plans:
        pool()
    sdk = fake_sdk(chip=None)
    assert diagnosis.has_compiler()
    assert diagnosis.compile_problem(plans[0]) is None
    assert [event["chip"] for event in sdk.events("compile")] == ["trn1"]
    fake_sdk(chip=None, fails_to_compile=[plans[0].kernel.rpartition(".")[2]])
    assert "NCC_FAKE001" in diagnosis.compile_problem(plans[0])


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ({"chip": "trn2"}, 0, "device (latency is measured); chip trn2, 2 cores; SDK: nki 0.6.0"),
        ({"chip": None}, 4, "--require-device: the backend is emulator"),
        ({"version": "0.3.0"}, 4, "--require-device: nki 0.3.0 is too old"),
    ],
)
def test_require_device(fake_sdk, options, status, message):
    fake_sdk(**options)
    command = [sys.executable, "-m", "pytest", "--require-device", "--collect-only", __file__]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert message in done.stdout + done.stderr
    assert done.returncode == status
