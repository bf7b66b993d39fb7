"""Room for the largest tiles that pass: the weights, or the dot products, of all a level's pixels.

As tiles of their own they would go through all of SBUF for every few queries, and each would have
to wait for whatever had its room before, such as a scatter-add.
"""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.records import DenseStyle


@dataclass
class Arena(nl.NKIObject):
    """Its words are handed out in turn, from `used` on. `passes` counts those that rectify."""

    style: DenseStyle
    words_sb: nl.NkiTensor
    used: int
    passes: int

    def take(self, partitions: int, size: int, dtype: object) -> nl.NkiTensor:
        per_word = 1 if dtype == nl.float32 else 2
        words = (size + per_word - 1) // per_word
        first = self.used if self.used + words <= self.style.arena_words else 0
        self.used = first + words
        return self.words_sb.view(dtype)[0:partitions, nl.ds(first * per_word, size)]

    def rectify(self, dst: nl.NkiTensor, psum: nl.NkiTensor) -> None:
        """relu, of finite values."""
        self.passes += 1
        if self.style.vector_period > 0 and self.passes % self.style.vector_period == 0:
            nisa.tensor_scalar(dst, psum, nl.maximum, 0.0)
        else:
            nisa.activation(dst, nl.relu, psum)


def make_arena(style: DenseStyle) -> Arena:
    return Arena(style, nl.ndarray((nl.tile_size.pmax, style.arena_words), nl.float32), 0, 0)
