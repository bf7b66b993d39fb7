"""A bound on the host memory that a block of code takes."""

import tracemalloc
from contextlib import contextmanager


@contextmanager
def little_memory(mib=1):
    tracemalloc.start()
    try:
        yield
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < mib * 2**20
