"""A pytest plugin: which tests run on a Neuron device, and which count as having passed there.

Every launch on NumPy arrays compiles, so by default a device runs only the `numeric` and `perf`
tests that are marked `on_device(workload)`, and each may launch that workload and nothing more.
"""

from contextlib import nullcontext, suppress
from unittest import mock

import pytest

from nki_vision import runtime
from nki_vision.runtime import diagnosis, dispatch, host

LEFT_OUT = pytest.StashKey[int]()
NOT_ON_DEVICE = pytest.StashKey[str]()


def on_device(workload, *values, name=None):
    """The `pytest.param` of a test that launches `workload` in the default device run."""
    return pytest.param(*values, id=name or workload.name, marks=pytest.mark.on_device(workload))


def pytest_addoption(parser):
    parser.addoption(
        "--require-device",
        action="store_true",
        help="fail unless there is a Neuron device, and count only what ran on it as passed",
    )
    parser.addoption(
        "--exhaustive",
        action="store_true",
        help="on a Neuron device, run every test there, which takes hours",
    )


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "on_device(workload): launches it in a device's default run; with none, under --exhaustive",
    )


def _has_device():
    with suppress(ValueError):  # a misspelt backend, which the header shows
        return runtime.current_backend() == "device"


def _is_short_run(config):
    return not config.getoption("--exhaustive") and _has_device()


def _workload(item):
    mark = item.get_closest_marker("on_device")
    return mark.args[0] if mark and mark.args else None


def _is_kernel_test(item):
    return bool(item.get_closest_marker("numeric") or item.get_closest_marker("perf"))


def pytest_sessionstart(session):
    if not session.config.getoption("--require-device"):
        return
    if not _has_device():
        raise pytest.UsageError(
            f"--require-device: the backend is {diagnosis.summary()['backend']}. Run on a host "
            "that has /dev/neuron0, with NKI_VISION_BACKEND unset or set to device."
        )
    if problem := diagnosis.backend_problem():
        raise pytest.UsageError(f"--require-device: {problem}")


@pytest.hookimpl(trylast=True)  # after -m and -k
def pytest_collection_modifyitems(config, items):
    if _is_short_run(config):
        left_out = {item for item in items if _is_kernel_test(item) and not _workload(item)}
        config.stash[LEFT_OUT] = len(left_out)
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


def pytest_report_header():
    facts = diagnosis.summary()
    latency = "measured" if facts["backend"] == "device" else "modelled"
    return (
        f"nki-vision: backend {facts['backend']} (latency is {latency}); chip {facts['target']}; "
        f"SDK: nki {facts['nki']}"
    )


def pytest_report_collectionfinish(config, items):
    if not _has_device():
        return []
    try:
        target = runtime.current_target()
    except (ValueError, runtime.NeuronError):  # which the line above shows
        return []
    plans = [plan for each in filter(None, map(_workload, items)) for plan in each.plans(target)]
    instructions = sum(runtime.price(plan).instructions for plan in plans)
    if _is_short_run(config):
        minutes = runtime.compile_seconds(instructions, len(plans)) / 60
        return (
            f"nki-vision: {len(plans)} launches on the device, about {max(1, round(minutes))} min "
            f"of compiling; --exhaustive runs {config.stash[LEFT_OUT]} more tests"
        )
    # A property test makes tens of launches, and only running it would count them.
    launches = len(plans) + sum(
        any(map(item.get_closest_marker, ("numeric", "on_device")))
        for item in items
        if not _workload(item)
    )
    minutes = runtime.compile_seconds(instructions, launches) / 60
    return (
        f"nki-vision: about {launches} launches on the device and those of the property tests, "
        f"{max(1, round(minutes))} min or more of compiling"
    )


@pytest.fixture(autouse=True)
def other_tests_use_the_emulator(request, monkeypatch):
    if not _workload(request.node) and _is_short_run(request.config):
        monkeypatch.setenv(host.BACKEND, "emulator")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    workload, required = _workload(item), item.config.getoption("--require-device")
    if not (workload or required):
        return (yield)
    on_cpu = []

    def watched(name, run):
        return lambda plan, arrays: on_cpu.append(name) or run(plan, arrays)

    runners = {name: watched(name, dispatch.RUNNERS[name]) for name in ("emulator", "simulator")}
    # A recording keeps plans alive, which a test of the plan cache would notice.
    recording = runtime.recording() if _is_kernel_test(item) else nullcontext([])
    with mock.patch.dict(dispatch.RUNNERS, runners), recording as plans:
        result = yield
    if workload:
        announced = workload.plans(runtime.current_target())
        assert len(plans) == len(announced), "the header's count of launches would be wrong"
    if required and on_cpu:
        item.stash[NOT_ON_DEVICE] = f"it ran on the {on_cpu[0]}, not on the device"
    elif required and item.get_closest_marker("numeric") and not plans:
        item.stash[NOT_ON_DEVICE] = "it launched nothing on the device"
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.when == "call" and report.passed and NOT_ON_DEVICE in item.stash:
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1] + 1, item.stash[NOT_ON_DEVICE])
    return report
