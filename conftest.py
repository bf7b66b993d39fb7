"""Make the property tests repeatable, and load the fake SDK and the rules of a device run."""

from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.support.device_run", "tests.support.fake_sdk"]

# No deadline: an example on a device includes a compile.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
