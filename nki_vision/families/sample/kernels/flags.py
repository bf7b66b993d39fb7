"""The guard of the matmuls that sum an image's gradient, which would spread NaN by their zeros.

A gradient's two flags travel in one word, so that one product hands both to its taps. Two more
matmuls then add +inf and -inf to the sums of the finite part, by overflowing.
"""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.tiles import Span
from nki_vision.kernels.arithmetic import like, pairwise
from nki_vision.kernels.guard import HUGE, clear, flag
from nki_vision.kernels.views import view


@dataclass(frozen=True)
class GuardedMatmul(nl.NKIObject):
    """Two finite operands. `flags` has what the second leaves out, for its positive and negative
    weights, or None. `patterns` are the first and its negative, so large that a flag overflows."""

    stationary: nl.NkiTensor
    is_onezero: bool
    moving: nl.NkiTensor
    patterns: list
    flags: list

    def multiply(self, sums_psum: nl.NkiTensor, rows: Span, elements: Span, adds: bool) -> None:
        """Each sign has its own matmul, as within one the two could cancel before they overflow."""
        stationary, moving = rows.of(self.stationary), elements.of(self.moving)
        nisa.nc_matmul(
            sums_psum, stationary, moving, is_stationary_onezero=self.is_onezero, accumulate=adds
        )
        for sign in range(len(self.flags)):
            if self.flags[sign] == None:
                continue
            for half in range(2):
                pattern = rows.of(self.patterns[(sign + half) % 2])
                flags = _half(self.flags[sign], half, elements)
                nisa.nc_matmul(sums_psum, pattern, flags, accumulate=True)


def guarded_matmul(
    stationary_sb: nl.NkiTensor, is_onezero: bool, moving_sb: nl.NkiTensor, flags: list
) -> GuardedMatmul:
    """Without the guard there are no `flags`. The stationary weights are at most 1 in size."""
    patterns = []
    if len(flags) > 0:
        for scale in (HUGE, -HUGE):
            patterns.append(like(stationary_sb, nl.bfloat16))
            nisa.activation(patterns[-1], nl.copy, stationary_sb, scale=scale)
    return GuardedMatmul(stationary_sb, is_onezero, moving_sb, patterns, flags)


def take_flags(gradient_sb: nl.NkiTensor) -> nl.NkiTensor:
    """Leave the finite part in place. Returns int32 words, whose halves are the bfloat16 flags."""
    partitions, size = gradient_sb.shape
    flags_sb = nl.ndarray((partitions, size), nl.int32)
    flag(_half(flags_sb, 0, Span(0, size)), _half(flags_sb, 1, Span(0, size)), gradient_sb)
    clear(gradient_sb)
    return flags_sb


def flag_terms(weights: nl.NkiTensor, op: object, pairs: list, flags: nl.NkiTensor) -> nl.NkiTensor:
    """The `flags` where `op(weight, 0)` holds, for the weights in the order of `pairs`.

    Doubling a word turns each 1 in it into 2 ** 127, and float32 holds the product exactly.
    """
    # A PSUM input doubles the rate on trn1, where the weights fit a bank or two.
    buffer = nl.psum if weights.shape[1] <= 2 * nl.tile_size.psum_bank_fmax else nl.sbuf
    taps = nl.ndarray(weights.shape, nl.float32, buffer=buffer)
    nisa.tensor_scalar(taps, weights, op, 0.0, op1=nl.multiply, operand1=2.0)
    return pairwise(view(taps, pairs), nl.multiply, flags, nl.int32)


def _half(words_sb: nl.NkiTensor, half: int, words: Span) -> nl.NkiTensor:
    partitions, size = words_sb.shape
    pattern = [[2 * size, partitions], [2, words.size]]
    return words_sb.ap(pattern, offset=2 * words.start + half, dtype=nl.bfloat16)
