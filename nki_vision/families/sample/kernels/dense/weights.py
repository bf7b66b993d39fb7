"""The bilinear weight of every pixel of a level for every sample, from one matmul and a relu.

Along an axis, one of a sample's two taps is even and one is odd. So a sample has few *features*:
its four weights, by the parities of y and x, and for each line of pixels the distance to the tap of
that line's parity. A pixel's column of the *selector* adds the weight of its parities, and takes
away the distances of its y and its x. That leaves the weight at a tap, and less than 0 elsewhere.
"""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.tiles import Span, spans
from nki_vision.kernels.arithmetic import cast, counting, filled, like, pairwise, repeated, scalar
from nki_vision.kernels.views import view

_WEIGHTS = 4  # They are the first features.


@dataclass(frozen=True)
class Selector(nl.NKIObject):
    """`matrix_sb` is `[feature, pixel]`, with zeros up to whole `chunks` of 128 pixels.

    `lines` has each axis's span of features, and `bias_sb` minus the number of each of those.
    """

    matrix_sb: nl.NkiTensor
    chunks: int
    lines: list
    bias_sb: nl.NkiTensor
    identity_sb: nl.NkiTensor

    def spread_taps(self, positions: list) -> nl.NkiTensor:
        """`[column, feature]`: the weights, and for each line the tap of its parity.

        That is the nearest pixel of the parity. Outside the image it is no line's number.
        """
        partitions, columns = positions[0].shape
        features, dtype = self.matrix_sb.shape[0], self.matrix_sb.dtype
        spread_sb, tents = nl.ndarray((partitions, columns * features), dtype), []
        in_each_column = [[0, columns], [1, 2]]
        parities = view(counting(partitions, [[1, 2]], 0, nl.float32), in_each_column)
        for at in range(2):
            lines = self.lines[at]
            away_sb = pairwise(repeated(positions[at], 2), nl.subtract, parities)
            pairs_sb = cast(scalar(away_sb, nl.multiply, 0.5, dtype=nl.int32), nl.float32)
            nisa.scalar_tensor_tensor(away_sb, pairs_sb, nl.multiply, -2.0, nl.add, away_sb)
            nisa.scalar_tensor_tensor(away_sb, away_sb, nl.multiply, -1.0, nl.minimum, away_sb)
            tents.append(scalar(away_sb, nl.add, 1.0))  # 1 - |distance|
            taps_sb = scalar(pairs_sb, nl.multiply, 2.0, nl.add, float(lines.start))
            taps_sb = pairwise(taps_sb, nl.add, parities, dtype)
            dst = view(spread_sb, [[features, columns], [1, lines.size]], lines.start)
            nisa.tensor_copy(dst, view(taps_sb, [[2, columns], [0, lines.size // 2], [1, 2]]))
        along_x = view(tents[1], [[2, columns], [0, 2], [1, 2]])
        weights = view(spread_sb, [[features, columns], [1, _WEIGHTS]])
        nisa.tensor_tensor(weights, repeated(tents[0], 2), along_x, nl.multiply)
        return spread_sb

    def features(self, spread_sb: nl.NkiTensor, columns: Span) -> list:
        """`[feature, column, partition]`, for every few columns that fill a bank of PSUM.

        Everything is finite, so a matmul can transpose it.
        """
        features, partitions, bundles = self.matrix_sb.shape[0], spread_sb.shape[0], []
        identity = self.identity_sb[0:partitions, 0:partitions]
        most = nl.tile_size.psum_bank_fmax // nl.tile_size.pmax
        for bundle in spans(columns.start, columns.size, most):
            size = bundle.size * partitions
            turned_psum = nl.ndarray((features, size), nl.float32, buffer=nl.psum)
            for at in range(bundle.size):
                column = Span(bundle.start + at, 1).of(spread_sb, features)
                dst = Span(at, 1).of(turned_psum, partitions)
                nisa.nc_matmul(dst, column, identity, accumulate=False)
            bundles.append(like(turned_psum, spread_sb.dtype))
            nisa.activation(bundles[-1], nl.abs, turned_psum, bias=self.bias_sb)
        return bundles


def make_selector(height: int, width: int, values: object) -> Selector:
    """For values of that dtype. Beside 16 bits a weight is float16, which has more digits."""
    dtype, pmax = nl.float32 if values == nl.float32 else nl.float16, nl.tile_size.pmax
    along_y = Span(_WEIGHTS, height + height % 2)
    along_x = Span(along_y.start + along_y.size, width + width % 2)
    features, chunks = along_x.start + along_x.size, (height * width - 1) // pmax + 1
    matrix_sb = filled(features, chunks * pmax, 0.0, dtype)
    pixels = matrix_sb[:, 0 : height * width]
    _mark(pixels, [[-1, height], [0, width]], along_y.start, -1.0)
    _mark(pixels, [[0, height], [-1, width]], along_x.start, -1.0)
    for y in range(min(2, height)):
        for x in range(min(2, width)):
            pairs = [[2 * width, (height + 1 - y) // 2], [2, (width + 1 - x) // 2]]
            alike = view(matrix_sb, pairs, y * width + x)
            _mark(alike, [[0, alike.size // features]], 2 * y + x, 1.0)
    bias_sb = nl.ndarray((features, 1), nl.float32)
    nisa.iota(bias_sb, [[0, 1]], channel_multiplier=-1)
    nisa.memset(bias_sb[0:_WEIGHTS, :], 0.0)
    identity_sb = filled(pmax, pmax, 0.0, dtype)
    _mark(identity_sb, [[-1, pmax]], 0, 1.0)
    return Selector(matrix_sb, chunks, [along_y, along_x], bias_sb, identity_sb)


def _mark(dst: nl.NkiTensor, pattern: list, first: int, value: float) -> None:
    """Write `value` in partition `first` less the pattern's count."""
    nisa.affine_select(dst, pattern, 1, dst, value, cmp_op=nl.not_equal, offset=-first)
