import ast
import cProfile
import pstats
from pathlib import Path

from nki_vision import kernels, runtime
from nki_vision.cli import doctor
from nki_vision.runtime import diagnosis


def test_the_samples_reach_every_public_function_of_the_kernels(cli):
    with cProfile.Profile() as calls:
        for _, plan in doctor.sample_plans():
            runtime.price(plan)
    reached = {(Path(file).name, name) for file, _, name in pstats.Stats(calls).stats}
    defined = {
        (path.name, node.name)
        for path in Path(kernels.__file__).parent.rglob("*.py")
        for node in ast.parse(path.read_text("utf-8")).body
        if isinstance(node, ast.FunctionDef) and node.name[0] != "_" and path.stem != "probes"
    }
    assert defined
    assert defined - reached == set(), "add a call that reaches these to doctor.SAMPLES"


def test_without_an_sdk_the_report_says_what_it_could_not_check(cli, fake_sdk):
    fake_sdk(chip=None, version=None, compiler=False)
    done = cli("doctor")
    assert done.status == 0
    assert "only a device can settle them" in done.out
    assert done.out.count("\n  holds ") == len(diagnosis.PROBES)
    assert "skipped there is no Neuron compiler" in done.out


def test_a_compiler_needs_no_device_and_its_failure_is_shown(cli, fake_sdk, monkeypatch):
    monkeypatch.setattr(doctor, "SAMPLES", (doctor.SAMPLES[0], doctor.SAMPLES[-1]))
    good, bad = (plan.kernel for _, plan in doctor.sample_plans())
    fake_sdk(chip=None, fails_to_compile=(bad.rpartition(".")[2],))
    done = cli("doctor")
    assert done.status == 1
    assert f"ok      {good} (" in done.out
    assert f"FAILED  {bad} (" in done.out
    assert done.out.endswith("Checks that failed: 1.\n")


def test_a_probe_that_differs_on_the_device_fails_the_report(cli, fake_sdk, monkeypatch):
    fake_sdk()
    differs = diagnosis.ProbeResult("ties", "The first wins.", "differs", "got [bold]2")
    monkeypatch.setattr(doctor, "SAMPLES", ())
    monkeypatch.setattr(diagnosis, "backend_problem", lambda: None)
    monkeypatch.setattr(diagnosis, "run_probes", lambda: [differs])
    done = cli("doctor")
    assert done.status == 1
    assert (
        "Probes (on the device)\n  DIFFERS ties: The first wins.\n          got [bold]2" in done.out
    )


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
