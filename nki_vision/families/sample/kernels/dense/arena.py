"""Room for the largest tiles that pass: the weights, or the dot products, of all a level's pixels.

As tiles of their own they would go through all of SBUF for every few queries, and each would have
to wait for whatever had its room before, such as a scatter-add.
"""

from dataclasses import dataclass

import nki.language as nl


@dataclass
class Arena(nl.NKIObject):
    """Its words are handed out in turn, from `used` on."""

    words_sb: nl.NkiTensor
    used: int

    def take(self, partitions: int, size: int, dtype: object) -> nl.NkiTensor:
        per_word = 1 if dtype == nl.float32 else 2
        words = (size + per_word - 1) // per_word
        first = self.used if self.used + words <= self.words_sb.shape[1] else 0
        self.used = first + words
        return self.words_sb.view(dtype)[0:partitions, nl.ds(first * per_word, size)]


def make_arena(words: int) -> Arena:
    return Arena(nl.ndarray((nl.tile_size.pmax, words), nl.float32), 0)
