"""What doctor reports."""

from dataclasses import replace

import numpy as np
import pytest

from nki_vision import runtime
from nki_vision.runtime import diagnosis, host
from nki_vision.runtime.probes import LAUNCH, PROBES
from tests.runtime.calls import pool


@pytest.mark.parametrize(("chip", "cores"), [("trn1", "1"), ("trn2", "2"), ("trn3", "1")])
def test_the_emulator_makes_every_probed_assumption(monkeypatch, chip, cores):
    monkeypatch.setenv(host.TARGET, chip)
    monkeypatch.setenv(host.CORES, cores)
    outcomes = dict(zip((probe.name for probe in PROBES), diagnosis.run_checks(PROBES)))
    assert {name: outcome for name, outcome in outcomes.items() if outcome.status != "ok"} == {}


def named(name):
    return [probe for probe in PROBES if probe.name == name]


def test_what_maximum_does_with_nan_is_named(maximum_meaning):
    words = {"nan": "NaN", "other": "the other operand", "second": "the second operand"}
    (outcome,) = diagnosis.run_checks(named("maximum_of_nan"))
    gives = words[maximum_meaning]
    assert outcome == ("ok", f"the maximum of two tiles gives {gives}, and a reduction {gives}")


@pytest.mark.parametrize(("slowdown", "status"), [(2, "ok"), (1.2, "differs")])
def test_a_load_of_windows_is_timed_against_the_model(fake_sdk, slowdown, status):
    fake_sdk()  # whose device takes 1.25 times the modelled latency
    (outcome,) = diagnosis.run_checks([replace(*named("window_time"), slowdown=slowdown)])
    assert outcome.status == status
    assert outcome.detail.startswith("measured ")


def test_every_probe_can_tell_a_wrong_answer(fake_sdk):
    fake_sdk(miscomputes=[probe.kernel or probe.name for probe in PROBES])
    outcomes = list(diagnosis.run_checks(PROBES))
    assert [outcome.status for outcome in outcomes] == ["differs"] * len(PROBES)
    assert "the first is 1, where" in outcomes[0].detail


@pytest.mark.parametrize(
    ("name", "side"), [("subnormals", 0), ("subnormals", 1), ("mixed_halves", 0)]
)
def test_a_matmul_that_flushes_subnormals_is_found(name, side):
    (probe,) = named(name)
    inputs = list(probe.inputs)
    inputs[side] = inputs[side] * (abs(inputs[side]) >= np.finfo(np.float16).smallest_normal)
    (outcome,) = diagnosis.run_checks([replace(probe, inputs=inputs)])
    assert outcome.status == "differs"


def test_a_probe_that_fails_or_kills_its_process_stops_no_other(fake_sdk):
    refused, fatal = named("matmul") + named("scatter_add")
    fake_sdk(fails_to_compile=[refused.name], crashes=[fatal.name])
    outcomes = list(diagnosis.run_checks([refused, fatal, LAUNCH]))
    assert [outcome.status for outcome in outcomes] == ["error", "error", "ok"]
    assert "NCC_FAKE001" in outcomes[0].detail
    assert "exit status 134" in outcomes[1].detail


def test_the_timing_probe_reports_several_durations_for_a_run(fake_sdk):
    fake_sdk(events_per_run=2)
    (outcome,) = diagnosis.run_checks(named("timing"))
    assert "2 durations for each run" in outcome.detail


@pytest.mark.parametrize(
    ("chip", "nki", "compiler", "torch", "words"),
    [
        ("trn1", "0.6.0", "2.27.5334.0", "2.9.0.2.15.32035", None),
        ("trn2", "0.7.0", "2.28.7631.0", "2.14.3.0.281+dc70ffa", None),
        ("trn1", "0.9.0", "2.30.1.0", "not installed", None),
        ("trn1", "0.6.0", "2.28.7631.0", "not installed", "nki 0.6 goes with neuronx-cc 2.27"),
        ("inf2", "0.7.0", "2.28.7631.0", "2.14.3.0", "is for trn2 and trn3"),
    ],
)
def test_packages_that_do_not_go_together(fake_sdk, monkeypatch, chip, nki, compiler, torch, words):
    fake_sdk(chip=chip)
    versions = {"nki": nki, "neuronx-cc": compiler, "torch-neuronx": torch}
    monkeypatch.setattr(diagnosis.metadata, "version", versions.get)
    assert [words in problem for problem in diagnosis.install_problems()] == (
        [True] if words else []
    )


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
    assert {outcome.status for outcome in diagnosis.run_checks(PROBES)} == {"error"}


def test_compiling_needs_no_device(fake_sdk):
    with runtime.dry_run(runtime.current_target()) as plans:
        pool()
    sdk = fake_sdk(chip=None)
    assert diagnosis.has_compiler()
    assert diagnosis.compile_problem(plans[0]) is None
    assert [event["chip"] for event in sdk.events("compile")] == ["trn1"]
    fake_sdk(chip=None, fails_to_compile=[plans[0].kernel.rpartition(".")[2]])
    assert "NCC_FAKE001" in diagnosis.compile_problem(plans[0])
