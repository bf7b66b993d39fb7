"""A pytest plugin: run a test under each thing that a chip's `maximum` may do with NaN."""

import pytest

from nki_vision import emulator


@pytest.fixture(params=emulator.MAXIMUM_MEANINGS)
def maximum_meaning(request):
    with emulator.maximum_gives(request.param):
        yield request.param
