import pytest


@pytest.fixture(autouse=True)
def laptop(fake_sdk):
    """Each test starts with no device, no SDK and no settings, even on a Neuron host."""
    fake_sdk(chip=None, version=None, compiler=False)
