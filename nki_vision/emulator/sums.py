"""Which elements of a PSUM tile a matmul may add onto.

Sets of elements are Python ints with a bit for each 4-byte word, which keeps pricing quick.
"""

from functools import lru_cache

import numpy as np

from nki_vision.emulator.errors import KernelError
from nki_vision.emulator.layout import Layout

WORD_BYTES = 4

# A view's layout, its first byte and the size of its elements.
Place = tuple[Layout, int, int]


class RunningSums:
    def __init__(self) -> None:
        self._written = 0
        self._running: dict[int, int] = {}  # by bank
        # Most tiles never see a matmul, so other writes are only noted until one comes.
        self._overwrites: set[Place] = set()

    def overwrite(self, place: Place) -> None:
        """Note a write by anything but a matmul."""
        self._overwrites.add(place)

    def matmul(self, place: Place, bank: int, accumulate: bool | None) -> bool | np.ndarray:
        """Note a matmul, and return whether it adds: for all its elements, or for each."""
        self._apply_overwrites()
        words = _words(*place)
        if accumulate is False:
            adding, running = 0, 0
        else:
            adding = words if accumulate else words & self._written
            running = self._running.get(bank, 0)
        if adding & running != adding:
            raise KernelError(
                f"accumulate={accumulate} adds onto elements that are not the running sum of PSUM "
                f"bank {bank}; add only onto what a matmul wrote, and keep one sum in a bank, "
                "started with accumulate=False"
            )
        self._running[bank] = running | words
        self._written |= words
        return bool(adding) if adding in (0, words) else _flags(adding, place)

    def _apply_overwrites(self) -> None:
        while self._overwrites:
            words = _words(*self._overwrites.pop())
            self._written |= words
            self._running = {bank: kept & ~words for bank, kept in self._running.items()}


def _words(layout: Layout, start: int, item: int) -> int:
    whole, rest = divmod(start, WORD_BYTES)
    return _words_from(layout, rest, item) << whole


@lru_cache(maxsize=512)
def _words_from(layout: Layout, start: int, item: int) -> int:
    words = (start + layout.addresses() * item) // WORD_BYTES
    flags = np.zeros(words.max() + 1, bool)
    flags[words] = True
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def _flags(words: int, place: Place) -> np.ndarray:
    """For each element of a float32 view, whether it is among `words`."""
    layout, start, _ = place
    packed = (words >> start // WORD_BYTES).to_bytes(layout.span // 8 + 1, "little")
    flags = np.unpackbits(np.frombuffer(packed, np.uint8), bitorder="little").view(bool)
    return flags[layout.addresses()].reshape(layout.shape)
