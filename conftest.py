"""Say what the tests run on, and make the property tests repeatable."""

import pytest
from hypothesis import HealthCheck, settings

from nki_vision.runtime import diagnosis
from tests.support.fake_sdk import fake_sdk  # noqa: F401

# No deadline: an example on a device includes a compile.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--require-device",
        action="store_true",
        help="fail the run unless the kernels run on a Neuron device",
    )


def pytest_report_header():
    facts = diagnosis.summary()
    latency = "measured" if facts["backend"] == "device" else "modelled"
    return (
        f"nki-vision: backend {facts['backend']} (latency is {latency}); chip {facts['target']}; "
        f"SDK: nki {facts['nki']}"
    )


def pytest_sessionstart(session):
    if not session.config.getoption("--require-device"):
        return
    backend = diagnosis.summary()["backend"]
    if backend != "device":
        raise pytest.UsageError(
            f"--require-device: the backend is {backend}. Run on a host that has /dev/neuron0, "
            "with NKI_VISION_BACKEND unset or set to device."
        )
    if problem := diagnosis.backend_problem():
        raise pytest.UsageError(f"--require-device: {problem}")
