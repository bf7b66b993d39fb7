import ast
import re
from dataclasses import replace

import pytest

from nki_vision import runtime
from nki_vision.bench.real_calls import real_call
from nki_vision.cli import doctor
from nki_vision.runtime import diagnosis
from nki_vision.runtime.probes import PROBES

POOL = real_call("max_pool2d", (2, 3, 8, 10), kernel_size=2)
RESIZE = real_call("interpolate", (2, 3, 8, 10), size=13, mode="bicubic")


@pytest.fixture
def two_calls(monkeypatch):
    monkeypatch.setattr(doctor, "doctor_calls", lambda: [POOL, RESIZE])
    monkeypatch.setattr(doctor, "PROBES", ())


def kernel_of(call):
    (plan,) = call.plans(runtime.current_target())
    return plan.kernel.rpartition(".")[2]


def test_on_a_device_every_probe_and_call_runs_there(cli, fake_sdk):
    sdk = fake_sdk(chip="trn2")
    done = cli("doctor")
    assert (done.status, done.out.splitlines()[-1]) == (0, "No check failed."), done.out
    calls = doctor.doctor_calls()
    assert done.out.count("\n  ok ") == 1 + len(PROBES) + len(calls)
    kernels = {plan.kernel for call in calls for plan in call.plans(runtime.current_target())}
    assert {name.rpartition(".")[2] for name in kernels} <= {e["kernel"] for e in sdk.events("run")}


def test_without_an_sdk_the_report_says_what_it_could_not_check(cli, fake_sdk, two_calls):
    fake_sdk(chip=None, version=None, compiler=False)
    done = cli("doctor")
    assert done.status == 0
    assert "only a device can settle them" in done.out
    assert "skipped there is no Neuron compiler" in done.out


def test_a_compiler_needs_no_device_and_its_failure_is_shown(cli, fake_sdk, two_calls):
    fake_sdk(chip=None, fails_to_compile=[kernel_of(RESIZE)])
    done = cli("doctor")
    compiles = done.out.partition("\nCompiler\n")[2]
    assert f"ok      {POOL.name} (" in compiles and f"FAILED  {RESIZE.name} (" in compiles
    assert done.status == 1 and "Checks that failed: 1." in done.out


@pytest.mark.parametrize(("fault", "status"), [("miscomputes", "DIFFERS"), ("crashes", "ERROR  ")])
def test_a_call_that_fails_on_the_device_is_named(cli, fake_sdk, two_calls, fault, status):
    fake_sdk(**{fault: [kernel_of(POOL)]})
    done = cli("doctor")
    assert f"{status} {POOL.name} (" in done.out and f"ok      {RESIZE.name} (" in done.out
    assert "Affects: the calls for which nv.profile names the same method: " in done.out
    assert "accelerate(model, skip=['max_pool2d'])" in done.out
    assert done.status == 1 and "Checks that failed: 1." in done.out


def test_a_probe_that_differs_names_its_calls_and_a_way_out(cli, monkeypatch, two_calls):
    (probe,) = (probe for probe in PROBES if probe.name == "rounding")
    wrong = replace(probe, expected=tuple(array + 1 for array in probe.expected))
    monkeypatch.setattr(doctor, "PROBES", [wrong])
    done = cli("doctor")
    assert done.status == 1 and "DIFFERS rounding: " in done.out
    assert "Affects: interpolate on uint8" in done.out
    assert "What to do: convert the image to float32" in done.out


def test_every_way_out_through_accelerate_works(cli, monkeypatch):
    torch = pytest.importorskip("torch")
    from nki_vision.torch import accelerate

    failure = diagnosis.Outcome("differs", "")
    monkeypatch.setattr(diagnosis, "run_checks", lambda checks: [failure] * len(checks))
    report = cli("doctor").out
    assert report.count("What to do: ") == len(PROBES) + len(doctor.doctor_calls())
    skips = re.findall(r"skip=(\[.*\])", report)
    assert len(skips) > len(PROBES)
    for skip in skips:
        accelerate(torch.nn.Identity(), skip=ast.literal_eval(skip))


def test_a_neuron_host_with_a_placeholder_sdk_is_told_what_to_install(cli, fake_sdk):
    fake_sdk(version="placeholder", compiler=False)
    done = cli("doctor")
    assert done.status == 1
    assert "FAILED" in done.out and "pip install" in done.out


def test_a_wrong_setting_is_reported_in_full(cli, monkeypatch):
    monkeypatch.setenv("NKI_VISION_BACKEND", "gpu")
    done = cli("doctor")
    assert (done.status, done.err) == (1, "")
    assert "'gpu' is not a backend" in done.out
