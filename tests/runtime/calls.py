"""One small call, for tests of how calls are run."""

import numpy as np

import nki_vision as nv
from tests.support.compare import assert_exact
from tests.support.data import noise

IMAGE = noise((2, 3, 8, 10), np.float32)


def pool(image=IMAGE):
    return nv.max_pool2d(image, 2)


def assert_pooled(result):
    assert_exact(result, nv.golden.max_pool2d(IMAGE, 2))
