"""Room for the largest tiles that pass: the weights, or the dot products, of all a level's pixels.

As tiles of their own they would go through all of SBUF for every few queries, and each would have
to wait for whatever had its room before, such as a scatter-add.
"""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.tiles import Span, spans
from nki_vision.kernels.views import view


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

    def weights(self, stationary: list, moving: nl.NkiTensor, dtype: object) -> list:
        """relu of each product, of features and selector in either order. Two share a pass."""
        bank, size, weights = nl.tile_size.psum_bank_fmax, moving.shape[1], []
        for pair in spans(0, len(stationary), 2):
            partitions = stationary[0].shape[1]
            products_psum = nl.ndarray((partitions, pair.size * bank), nl.float32, buffer=nl.psum)
            pair_sb = self.take(partitions, pair.size * size, dtype)
            for at in range(pair.size):
                product = products_psum[:, nl.ds(at * bank, size)]
                nisa.nc_matmul(product, stationary[pair.start + at], moving, accumulate=False)
                weights.append(Span(at, 1).of(pair_sb, size))
            nisa.activation(pair_sb, nl.relu, view(products_psum, [[bank, pair.size], [1, size]]))
        return weights


def make_arena(words: int) -> Arena:
    return Arena(nl.ndarray((nl.tile_size.pmax, words), nl.float32), 0)
