"""Covering (output, input) pairs with few strided patterns, each of which is one instruction."""

from typing import NamedTuple

from nki_vision.plan.resize.moves import Dim

_LONGEST_LAG = 160
_SAMPLE = 512


class Lattice(NamedTuple):
    """Pairs that start at (`out`, `src`). In each `Dim`, `hbm` steps the input and `sbuf` the output."""

    out: int
    src: int
    dims: tuple[Dim, ...]
