import pytest

from nki_vision import runtime


@pytest.fixture(autouse=True)
def cpu_tensors_stay_on_the_cpu(monkeypatch):
    """On a Neuron host each NumPy launch would compile. `test_device.py` covers the device."""
    if runtime.current_backend() == "device":
        monkeypatch.setenv("NKI_VISION_BACKEND", "emulator")
