"""Fixtures that watch what reaches the runtime."""

import pytest

from nki_vision import runtime


@pytest.fixture
def launched(monkeypatch):
    """The arrays that reach the runtime."""
    seen, launch = [], runtime.launch

    def spy(plan, arrays):
        seen.extend(arrays)
        return launch(plan, arrays)

    monkeypatch.setattr(runtime, "launch", spy)
    return seen


@pytest.fixture
def no_launch(monkeypatch):
    monkeypatch.setattr(runtime, "launch", lambda *args: pytest.fail("a kernel was launched"))
