"""The device backend, against the fake SDK."""

import os
from contextlib import nullcontext

import numpy as np
import pytest

import nki_vision as nv
from nki_vision import runtime
from nki_vision.runtime import advice, device, host, stopwatch
from nki_vision.testing import benchmark, bfloat16
from tests.runtime.calls import IMAGE, assert_pooled, pool
from tests.support.compare import assert_close, assert_exact
from tests.support.fake_sdk_modules import SLOWDOWN


@pytest.mark.parametrize("version", ["0.5.0", "0.6.0+g1a2b", "0.7.0"])
@pytest.mark.parametrize(
    ("chip", "setting", "cores"), [("trn1", "", 1), ("trn2", "", 2), ("trn3", "1", 1)]
)
def test_a_call_runs_on_one_logical_core(fake_sdk, monkeypatch, version, chip, setting, cores):
    sdk = fake_sdk(version=version, chip=chip)
    monkeypatch.setenv(host.CORES, setting)
    before = dict(os.environ)
    assert_pooled(pool())
    assert [(event["chip"], event["cores"]) for event in sdk.events("compile")] == [(chip, cores)]
    assert [event["cores_held"] for event in sdk.events("run")] == [1]
    assert not sdk.events("neuron-ls")
    assert dict(os.environ) == before


@pytest.mark.parametrize(
    ("flags", "cores"),
    [("", 2), ("-O1 --lnc 1", 1), ("--logical-nc-config=1 -O1", 1), ("--lnc=1 -lnc 2", 2)],
)
def test_a_graph_that_is_compiled_later_takes_the_kernels_cores(
    fake_sdk, monkeypatch, flags, cores
):
    fake_sdk(chip="trn2")
    monkeypatch.setenv(host.COMPILER_FLAGS, flags)
    with runtime.dry_run(runtime.current_target()) as plans:
        pool()
    with runtime.launching(plans[0]):
        pass
    assert (plans[0].target.cores, os.environ[host.CORES]) == (cores, str(cores))


def test_a_compiler_flag_may_not_contradict_the_cores(fake_sdk, monkeypatch):
    sdk = fake_sdk(chip="trn2")
    monkeypatch.setenv(host.CORES, "2")
    monkeypatch.setenv(host.COMPILER_FLAGS, "--lnc=1")
    with pytest.raises(ValueError, match=r"compiles graphs for 1.*remove that flag"):
        pool()
    assert not sdk.events("compile")


@pytest.mark.parametrize("call", [pool, benchmark(pool)], ids=["call", "benchmark"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"version": None}, "not installed.*pip install"),
        ({"version": "placeholder"}, "placeholder.*pip install"),
        ({"version": "0.4.0"}, "0.4.0 is too old.*pip install"),
        ({"compiler": False}, "neuronx-cc, is missing.*pip install"),
        ({"version": "0.7.0", "nrtpy": False}, "nrtpy is missing.*pip install nrtpy"),
        ({"version": "0.7.0", "libnrt": False}, r"LD_LIBRARY_PATH.*\n.*libnrt\.so\.1"),
    ],
)
def test_an_unusable_sdk_is_an_error_and_not_the_emulator(fake_sdk, call, options, message):
    fake_sdk(**options)
    with pytest.raises(runtime.NeuronError, match=message):
        call()


@pytest.mark.parametrize("call", [pool, benchmark(pool)], ids=["call", "benchmark"])
def test_busy_cores_are_named(fake_sdk, call):
    fake_sdk().occupy()
    with pytest.raises(runtime.NeuronError, match=r"No NeuronCore is free.*neuron-ls"):
        call()


def test_a_cause_is_found_in_the_log_of_a_timing_process(fake_sdk, monkeypatch):
    monkeypatch.setenv(advice.NRTPY_PYTHON, fake_sdk(libnrt=False).nrtpy_python())
    with pytest.raises(runtime.NeuronError, match="LD_LIBRARY_PATH"):
        benchmark(pool)()


def test_one_free_core_is_enough(fake_sdk):
    fake_sdk().occupy(0)
    assert_pooled(pool())


@pytest.mark.parametrize(
    ("chip", "name", "value", "message"),
    [
        (None, host.BACKEND, "device", "no Neuron device"),
        ("trn1", host.TARGET, "trn2", "another chip"),
        ("trn1", "NKI_SIMULATOR", "1", "NKI_SIMULATOR is set"),
    ],
)
def test_a_setting_that_the_host_contradicts(fake_sdk, monkeypatch, chip, name, value, message):
    fake_sdk(chip=chip)
    monkeypatch.setenv(name, value)
    with pytest.raises(runtime.NeuronError, match=message):
        pool()


@pytest.mark.parametrize(
    ("failure", "way_out"),
    [
        ("libnrt.so.1: cannot open shared object file", "LD_LIBRARY_PATH"),
        ("[NCC_IDRV077] Compilation artifacts already exist", "Unset NKI_ARTIFACTS_DIR"),
        ("error: failed to specialize NKI kernel:", "NKI_COMPILER_FRONTEND=tracer"),
        ("[NCC_ENKI003] NKI kernel k was traced for 2 NeuronCores", f"half.*{host.CORES}=1"),
        ("something new", "nki-vision doctor"),
    ],
)
def test_the_sdks_own_words_follow_the_advice(failure, way_out):
    with pytest.raises(runtime.NeuronError, match=way_out) as caught, advice.explained("Running"):
        raise RuntimeError(failure)
    assert str(caught.value).endswith(failure)


@pytest.mark.parametrize(("version", "chip"), [("0.5.0", "trn1"), ("0.7.0", "trn2")])
def test_p99_is_the_device_time_of_one_compile(fake_sdk, version, chip):
    sdk = fake_sdk(version=version, chip=chip)
    bench = benchmark(warmup=3, iters=101)(nv.interpolate)
    result = bench(IMAGE, size=(5, 7), mode="bicubic")
    assert_close(result, nv.golden.interpolate(IMAGE, size=(5, 7), mode="bicubic"), 10)
    modelled = nv.profile(nv.interpolate, IMAGE, size=(5, 7), mode="bicubic", target=chip)
    latency = bench.benchmark_result.nc_latency
    assert bench.benchmark_result.source == "measured"
    assert latency.get_latency_percentile(99) == pytest.approx(SLOWDOWN * modelled.latency_us + 99)
    assert len(sdk.events("compile")) == 1
    assert [(e["warmup"], e["iters"], e["mode"]) for e in sdk.events("benchmark")] == [
        (3, 101, "device")
    ]


def test_timing_works_when_this_process_owns_the_only_core(fake_sdk, monkeypatch):
    sdk = fake_sdk()
    monkeypatch.setenv("NEURON_RT_VISIBLE_CORES", "0")
    pool()
    values, indices = np.empty((2, 3, 4, 5), np.float32), np.empty((2, 3, 4, 5), np.int64)
    benchmark(nv.max_pool2d)(IMAGE, 2, values, indices, return_indices=True)
    assert_pooled(values)
    assert_exact(indices, nv.golden.max_pool2d(IMAGE, 2, return_indices=True)[1])
    assert {event["pid"] for event in sdk.events("run")} == {os.getpid()}


def test_nrtpy_times_in_its_own_process_beside_one_that_has_launched(fake_sdk, monkeypatch):
    sdk = fake_sdk(bundled_runtime=False)
    pool()
    monkeypatch.setenv(advice.NRTPY_PYTHON, sdk.nrtpy_python())
    image = IMAGE.astype(bfloat16)
    assert_exact(benchmark(pool)(image), nv.golden.max_pool2d(image, 2))
    assert [event["pid"] != os.getpid() for event in sdk.events("benchmark")] == [True]


@pytest.mark.parametrize(
    ("options", "python", "message"),
    [
        ({"bundled_runtime": False}, "", f"pip install nrtpy.*{advice.NRTPY_PYTHON}"),
        ({"device_clock": False}, "", "SDK 2.32"),
        ({}, "no such python", "is not a program"),
    ],
)
def test_timing_never_settles_for_wall_time(fake_sdk, monkeypatch, options, python, message):
    sdk = fake_sdk(**options)
    monkeypatch.setenv(advice.NRTPY_PYTHON, python)
    with pytest.raises(runtime.NeuronError, match=message):
        benchmark(pool)()
    assert all(event["mode"] == "device" for event in sdk.events("benchmark"))


def test_the_parts_of_a_run_and_the_launches_of_a_call_are_added(fake_sdk):
    fake_sdk(events_per_run=2)

    def twice():
        return pool(pool())

    bench = benchmark(twice, iters=5)
    with pytest.warns(UserWarning, match="2 durations for each run"):
        bench()
    fastest = bench.benchmark_result.nc_latency.get_latency_percentile(0)
    assert fastest == pytest.approx(SLOWDOWN * nv.profile(twice).latency_us)


@pytest.mark.parametrize(
    ("names", "durations", "message"),
    [(["output_0"], 3, "lost events"), (["y", "z"], 4, r"outputs \['y', 'z'\]")],
)
def test_an_unexpected_report_is_not_guessed_at(fake_sdk, monkeypatch, names, durations, message):
    fake_sdk()
    monkeypatch.setattr(device, "compiled", nullcontext)
    report = dict.fromkeys(names, b""), [1.0] * durations
    monkeypatch.setattr(stopwatch, "time_neff", lambda *_: [report])
    with pytest.raises(runtime.NeuronError, match=message):
        benchmark(pool, iters=4)()
