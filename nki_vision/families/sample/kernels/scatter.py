"""Adding the weighted gradients of a group of columns into tables in scratch.

`dma_compute` adds rows, but their indices must differ. So a matmul gives every sample of a column
the sum over all that share its row, and only the first of them is sent. What is not finite
goes round that matmul as flags.
"""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.flags import (
    add_infinities,
    flag_terms,
    overflowing,
    take_flags,
)
from nki_vision.families.sample.kernels.records import Accumulator
from nki_vision.families.sample.kernels.samples import ColumnGroup
from nki_vision.families.sample.kernels.sums import in_each_pixel
from nki_vision.families.sample.kernels.tables import zeroed_tables
from nki_vision.families.sample.kernels.tiles import Span, channel_offset, spans
from nki_vision.families.sample.kernels.windows import over_window
from nki_vision.kernels.arithmetic import (
    constant,
    exact_counting,
    exact_sum,
    pairwise,
    reduced,
    repeated,
    scalar,
)
from nki_vision.kernels.guard import LARGEST
from nki_vision.kernels.views import merged, view

# Rows are compared as floats, which hold no integer past 2**24. With this added, the bits of every
# row's number are those of a different float, and one that is far from subnormal and infinite.
_ROW_AS_FLOAT = 0x20000000


@dataclass
class Sums(nl.NKIObject):
    """One level's `tables`. `earlier_sb` is a square that is 1 at `[p, q]` where q < p."""

    accumulator: Accumulator
    tables: list
    turn: int
    earlier_sb: nl.NkiTensor


def start_sums(accumulators: tuple, static: bool) -> list:
    """A `Sums` of zeros for each level that has an accumulator, and None for the others."""
    by_level = []
    distances_sb = nl.ndarray((nl.tile_size.pmax, nl.tile_size.pmax), nl.float32)
    nisa.iota(distances_sb, [[-1, nl.tile_size.pmax]], channel_multiplier=1)
    earlier_sb = scalar(distances_sb, nl.greater, 0.0, dtype=nl.bfloat16)
    for accumulator in accumulators:
        sums = None
        if accumulator != None:
            sums = Sums(accumulator, zeroed_tables(accumulator, static), 0, earlier_sb)
        by_level.append(sums)
    return by_level


@dataclass(frozen=True)
class Terms(nl.NKIObject):
    """What a group adds, as `[column, pixel, channel]`. Under the guard `finite` leaves out what
    `flags` and `negated_flags` hold. The latter, of negative weights, may be None."""

    finite: nl.NkiTensor
    flags: nl.NkiTensor
    negated_flags: nl.NkiTensor


def plain_terms(weights: list, gradient_psum: nl.NkiTensor, group: ColumnGroup) -> Terms:
    weights_sb = over_window(weights, group.level, group.columns, nl.multiply, nl.float32, nl.sbuf)
    gradients = in_each_pixel(gradient_psum, False, group)
    return Terms(
        pairwise(repeated(weights_sb, group.channels.size), nl.multiply, gradients), None, None
    )


def guarded_terms(
    weights: list, mixed: list, signed: bool, gradient_sb: nl.NkiTensor, group: ColumnGroup
) -> Terms:
    """The weights are finite, and negative only if `signed`. One of 0 passes on no flag."""
    level, columns, channels = group.level, group.columns, group.channels.size
    weights_psum = over_window(weights, level, columns, nl.multiply, nl.float32, nl.psum)
    flags = in_each_pixel(take_flags(gradient_sb), False, group)
    finite = in_each_pixel(gradient_sb, False, group)
    terms_sb = pairwise(repeated(weights_psum, channels), nl.multiply, finite)
    pairs = [[1, weights_psum.shape[1]], [0, channels]]
    if not signed:
        return Terms(terms_sb, flag_terms(weights_psum, nl.greater, pairs, flags), None)
    highest, lowest = weights_psum, weights_psum
    if len(mixed) > 0:  # The taps on a pixel can also weigh over 1 together, and overflow.
        nisa.tensor_scalar(
            terms_sb, terms_sb, nl.maximum, -LARGEST, op1=nl.minimum, operand1=LARGEST
        )
        mixed_sb = over_window(mixed, level, columns, nl.maximum, nl.float32, nl.sbuf)
        turned_sb = pairwise(scalar(mixed_sb, nl.multiply, -1.0), nl.multiply, weights_psum)
        highest = pairwise(turned_sb, nl.maximum, weights_psum)
        lowest = pairwise(turned_sb, nl.minimum, weights_psum)
    negated_sb = flag_terms(lowest, nl.less, pairs, flags)
    return Terms(terms_sb, flag_terms(highest, nl.greater, pairs, flags), negated_sb)


def scatter_add(into: Sums, rows_sb: nl.NkiTensor, terms: Terms, group: ColumnGroup) -> None:
    """The tables take turns, as transfers into one tensor wait for each other."""
    accumulator, tables = into.accumulator, into.tables
    partitions, columns, channels = group.partitions, group.columns, group.channels
    size = group.level.window * channels.size
    table = accumulator.table
    pixels = len(table.lines) * table.width
    pieces, piece_size = group.level.window // pixels, pixels * channels.size
    in_row = merged([[table.tiling.box.size.channel, pixels], [1, channels.size]])
    pattern = [[table.shape[1], partitions]] + in_row
    offset = channel_offset(table.layout, channels.start)
    rows = rows_sb[:, nl.ds(columns.start, columns.size)]
    keys_sb = exact_sum(rows, constant(partitions, columns.size, _ROW_AS_FLOAT, nl.int32))
    same_sb = _compare_rows(keys_sb)
    patterns = [] if terms.flags == None else overflowing(same_sb)
    repeats_sb = _repeats(same_sb if terms.flags == None else patterns[0], into.earlier_sb)
    targets_sb = _targets(rows_sb, repeats_sb, accumulator, columns, pieces)
    for at in range(columns.size):
        sums_sb = _sums_of_same(same_sb, patterns, terms, at, size)
        for piece in range(pieces):
            index = targets_sb[:, nl.ds(at * pieces + piece, 1)]
            table_hbm = tables[into.turn]
            dst = table_hbm.ap(pattern, offset=offset, vector_offset=index, indirect_dim=0)
            sums = sums_sb[:, nl.ds(piece * piece_size, piece_size)]
            nisa.dma_compute(dst, [dst, sums], nl.add, oob_mode=nisa.oob_mode.skip)
            into.turn = (into.turn + 1) % len(tables)


def _compare_rows(keys_sb: nl.NkiTensor) -> nl.NkiTensor:
    """`[column, partition]`: 1 where two partitions have the same row."""
    partitions, columns = keys_sb.shape
    same_sb = nl.ndarray((partitions, columns * partitions), nl.float32)
    for bank in spans(0, columns, nl.tile_size.psum_bank_fmax // partitions):
        size = bank.size * partitions
        others_psum = nl.ndarray((partitions, size), nl.float32, buffer=nl.psum)
        for at in range(bank.size):
            pattern = [[columns, partitions], [0, partitions]]
            column = keys_sb.ap(pattern, offset=bank.start + at, dtype=nl.float32)
            nisa.nc_transpose(others_psum[:, nl.ds(at * partitions, partitions)], column)
        pattern = [[columns, partitions], [1, bank.size], [0, partitions]]
        own = keys_sb.ap(pattern, offset=bank.start, dtype=nl.float32)
        nisa.tensor_tensor(
            same_sb[:, nl.ds(bank.start * partitions, size)], own, others_psum, nl.equal
        )
    return same_sb


def _repeats(same_sb: nl.NkiTensor, earlier_sb: nl.NkiTensor) -> nl.NkiTensor:
    """For each column, a predicate that is set where an earlier partition has the row.

    Vector takes bfloat16 at twice the rate.
    """
    partitions, size = same_sb.shape
    pattern = [[earlier_sb.shape[1], partitions], [0, size // partitions], [1, partitions]]
    before_sb = pairwise(same_sb, nl.multiply, earlier_sb.ap(pattern, offset=0), nl.bfloat16)
    return scalar(
        reduced(nl.maximum, before_sb, partitions, nl.bfloat16), nl.greater, 0.0, dtype=nl.uint8
    )


def _targets(
    rows_sb: nl.NkiTensor,
    repeats_sb: nl.NkiTensor,
    accumulator: Accumulator,
    columns: Span,
    pieces: int,
) -> nl.NkiTensor:
    """The rows to add to, as `[column, piece]`. A repeat's is past the table, so it is skipped."""
    partitions = rows_sb.shape[0]
    steps_sb = exact_counting(partitions, merged([[0, columns.size]] + list(accumulator.pieces)), 0)
    targets_sb = exact_sum(view(rows_sb, [[1, columns.size], [0, pieces]], columns.start), steps_sb)
    past = constant(partitions, columns.size * pieces, accumulator.table.shape[0], nl.int32)
    nisa.tensor_copy_predicated(targets_sb, past, repeated(repeats_sb, pieces))
    return targets_sb


def _sums_of_same(
    same_sb: nl.NkiTensor, patterns: list, terms: Terms, column: int, size: int
) -> nl.NkiTensor:
    partitions = same_sb.shape[0]
    square = Span(column * partitions, partitions)
    same, sums_sb = (
        same_sb[:, nl.ds(square.start, partitions)],
        nl.ndarray((partitions, size), nl.float32),
    )
    for part in spans(0, size, nl.tile_size.gemm_moving_fmax):
        sums_psum = nl.ndarray((partitions, part.size), nl.float32, buffer=nl.psum)
        in_terms = Span(column * size + part.start, part.size)
        moving = terms.finite[:, nl.ds(in_terms.start, part.size)]
        nisa.nc_matmul(sums_psum, same, moving, is_stationary_onezero=True, accumulate=False)
        if terms.flags != None:
            add_infinities(sums_psum, patterns, square, terms.flags, in_terms)
        if terms.negated_flags != None:
            negated = [patterns[1], patterns[0]]
            add_infinities(sums_psum, negated, square, terms.negated_flags, in_terms)
        nisa.activation(sums_sb[:, nl.ds(part.start, part.size)], nl.copy, sums_psum)
    return sums_sb
