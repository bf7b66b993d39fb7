import pytest

from nki_vision import runtime


@pytest.fixture(autouse=True)
def cpu_tensors_stay_on_the_cpu(request, monkeypatch):
    """On a Neuron host each launch would compile. Only the numeric tests are for the device."""
    if runtime.current_backend() == "device" and not request.node.get_closest_marker("numeric"):
        monkeypatch.setenv("NKI_VISION_BACKEND", "emulator")
