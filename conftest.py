"""Make the property tests repeatable, and load the plugins of tests/support."""

from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.support.device_run", "tests.support.fake_sdk", "tests.support.maximum"]

# No deadline: an example on a device includes a compile.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
