"""Which elements of a PSUM tile a matmul may add onto.

Sets of elements are Python ints with a bit for each 4-byte word, which keeps pricing quick.
"""

from functools import lru_cache

import numpy as np

from nki_vision.emulator.machine.errors import KernelError
from nki_vision.emulator.machine.layout import Layout

WORD_BYTES = 4

# A view's layout, its first byte and the size of its elements.
Place = tuple[Layout, int, int]


class RunningSums:
    def __init__(self) -> None:
        self._running = 0
        self._regions: set[int] = set()
        self._accumulates = False
        # Most tiles never see a matmul, so other writes are only noted until one comes.
        self._overwrites: set[Place] = set()

    def overwrite(self, place: Place) -> None:
        """Note a write by anything but a matmul."""
        self._overwrites.add(place)

    def matmul(self, place: Place, accumulate: bool) -> None:
        while self._overwrites:
            self._running &= ~_words(*self._overwrites.pop())
        words = _words(*place)
        self._regions.add(words)
        self._accumulates |= accumulate
        if self._accumulates and len(self._regions) > 1:
            raise KernelError(
                "one matmul accumulates in a PSUM tile and another writes a different region of "
                "it, which gives wrong sums on real chips; give each sum a tile of its own"
            )
        if accumulate and words & self._running != words:
            raise KernelError(
                "accumulate=True adds onto elements that are not a running sum; add only "
                "onto what a matmul wrote, and start a sum with accumulate=False"
            )
        self._running |= words


def _words(layout: Layout, start: int, item: int) -> int:
    whole, rest = divmod(start, WORD_BYTES)
    return _words_from(layout, rest, item) << whole


@lru_cache(maxsize=512)
def _words_from(layout: Layout, start: int, item: int) -> int:
    words = (start + layout.addresses() * item) // WORD_BYTES
    flags = np.zeros(words.max() + 1, bool)
    flags[words] = True
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")
