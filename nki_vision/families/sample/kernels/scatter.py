"""Adding the weighted gradients of a group of columns into tables in scratch.

`dma_compute` adds rows, but their indices must differ. So a matmul gives every sample of a column
the sum over all that share its row, and only the first of them is sent. What is not finite
goes round that matmul as flags.
"""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.flags import flag_terms, guarded_matmul, take_flags
from nki_vision.families.sample.kernels.records import Accumulator, SampleProgram
from nki_vision.families.sample.kernels.samples import ColumnGroup, Samples
from nki_vision.families.sample.kernels.tables import zeroed_tables
from nki_vision.families.sample.kernels.tiles import Span, spans
from nki_vision.kernels.arithmetic import (
    cast,
    constant,
    exact_counting,
    exact_sum,
    fill_where,
    pairwise,
    reduced,
    repeated,
    scalar,
)
from nki_vision.kernels.guard import LARGEST
from nki_vision.kernels.views import merged, size_of, view

# Rows are compared as floats, which hold no integer past 2**24. With this added, the bits of every
# row's number are those of a different float, and one that is far from subnormal and infinite.
_ROW_AS_FLOAT = 0x20000000


@dataclass
class Scatterer(nl.NKIObject):
    """One level's `tables`. `earlier_sb` is a square that is 1 at `[p, q]` where q < p."""

    program: SampleProgram
    accumulator: Accumulator
    tables: list
    turn: int
    earlier_sb: nl.NkiTensor

    def add(self, samples: Samples, dy_psum: nl.NkiTensor, group: ColumnGroup) -> None:
        """The tables take turns, as transfers into one tensor wait for each other."""
        table, partitions, channels = self.accumulator.table, group.tile.partitions, group.channels
        size, pixels = group.level.window * channels.size, len(table.lines) * table.width
        pieces, offset = group.level.window // pixels, table.layout.channel_offset(channels.start)
        in_row = merged([[table.channels, pixels], [1, channels.size]])
        pattern = [[table.shape[1], partitions]] + in_row
        terms_sb, flags = self._terms(samples, dy_psum, group)
        same_sb = _compare_rows(group.columns.of(group.windows.accumulator_rows))
        matmul = guarded_matmul(same_sb, True, terms_sb, flags)
        # Vector takes a pattern's bfloat16 at twice the rate.
        targets_sb = self._targets(matmul.patterns[0] if self.program.guarded else same_sb, group)
        for column in range(group.columns.size):
            sums_sb = nl.ndarray((partitions, size), nl.float32)
            for part in spans(0, size, nl.tile_size.gemm_moving_fmax):
                sums_psum = nl.ndarray((partitions, part.size), nl.float32, buffer=nl.psum)
                terms = Span(column * size + part.start, part.size)
                matmul.multiply(sums_psum, Span(column * partitions, partitions), terms, False)
                nisa.activation(part.of(sums_sb), nl.copy, sums_psum)
            for piece in range(pieces):
                index = targets_sb[:, nl.ds(column * pieces + piece, 1)]
                table_hbm = self.tables[self.turn].hbm
                sums = Span(piece, 1).of(sums_sb, size // pieces)
                dst = table_hbm.ap(pattern, offset=offset, vector_offset=index, indirect_dim=0)
                nisa.dma_compute(dst, [dst, sums], nl.add, oob_mode=nisa.oob_mode.skip)
                self.turn = (self.turn + 1) % len(self.tables)

    def _terms(self, samples: Samples, dy_psum: nl.NkiTensor, group: ColumnGroup) -> tuple:
        """What the group adds, as `[column, pixel, channel]`, and the flags of a `GuardedMatmul`.

        The weights are finite, and one of 0 passes on no flag.
        """
        program, windows, channels = self.program, group.windows, group.channels.size
        if not program.guarded:
            weights = repeated(group.products(windows.scaled, nl.sbuf), channels)
            return pairwise(weights, nl.multiply, group.in_each_pixel(dy_psum, False)), []
        if program.rois == None:
            dy_sb = nl.ndarray((group.tile.partitions, group.columns.size * channels), nl.float32)
            group.attend(dy_sb, samples.attention, dy_psum)
        else:
            dy_sb = cast(dy_psum, nl.float32)
        weights_psum = group.products(windows.scaled, nl.psum)
        flags = group.in_each_pixel(take_flags(dy_sb), False)
        finite = group.in_each_pixel(dy_sb, False)
        terms_sb = pairwise(repeated(weights_psum, channels), nl.multiply, finite)
        highest, lowest = weights_psum, weights_psum
        if len(windows.mixed) > 0:  # The taps on a pixel can also weigh over 1, and overflow.
            nisa.tensor_scalar(
                terms_sb, terms_sb, nl.maximum, -LARGEST, op1=nl.minimum, operand1=LARGEST
            )
            mixed_sb = group.any_of(windows.mixed, nl.float32, nl.sbuf)
            turned_sb = pairwise(scalar(mixed_sb, nl.multiply, -1.0), nl.multiply, weights_psum)
            highest = pairwise(turned_sb, nl.maximum, weights_psum)
            lowest = pairwise(turned_sb, nl.minimum, weights_psum)
        pairs = [[1, weights_psum.shape[1]], [0, channels]]
        negated_sb = flag_terms(lowest, nl.less, pairs, flags) if program.filter.taps > 2 else None
        return terms_sb, [flag_terms(highest, nl.greater, pairs, flags), negated_sb]

    def _targets(self, same_sb: nl.NkiTensor, group: ColumnGroup) -> nl.NkiTensor:
        """The rows to add to, as `[column, piece]`.

        One that an earlier partition has is put past the table, so that it is skipped.
        """
        partitions, columns = group.tile.partitions, group.columns
        pattern = [[self.earlier_sb.shape[1], partitions], [0, columns.size], [1, partitions]]
        earlier = self.earlier_sb.ap(pattern, offset=0)
        before_sb = pairwise(same_sb, nl.multiply, earlier, nl.bfloat16)
        any_sb = reduced(nl.maximum, before_sb, partitions, nl.bfloat16)
        repeats_sb = scalar(any_sb, nl.greater, 0.0, dtype=nl.uint8)
        steps, table = list(self.accumulator.pieces), self.accumulator.table
        pieces = size_of(steps)
        steps_sb = exact_counting(partitions, merged([[0, columns.size]] + steps), 0)
        rows = view(group.windows.accumulator_rows, [[1, columns.size], [0, pieces]], columns.start)
        targets_sb = exact_sum(rows, steps_sb)
        fill_where(targets_sb, table.shape[0], repeated(repeats_sb, pieces))
        return targets_sb


def start_scattering(accumulators: tuple, program: SampleProgram) -> list:
    """A `Scatterer` with tables of zeros for each."""
    scatterers, pmax = [], nl.tile_size.pmax
    distances_sb = nl.ndarray((pmax, pmax), nl.float32)
    nisa.iota(distances_sb, [[-1, pmax]], channel_multiplier=1)
    earlier_sb = scalar(distances_sb, nl.greater, 0.0, dtype=nl.bfloat16)
    for accumulator in accumulators:
        tables = zeroed_tables(accumulator, program)
        scatterers.append(Scatterer(program, accumulator, tables, 0, earlier_sb))
    return scatterers


def _compare_rows(rows: nl.NkiTensor) -> nl.NkiTensor:
    """`[column, partition]`: 1 where two partitions have the same row."""
    partitions, columns = rows.shape
    keys_sb = exact_sum(rows, constant(partitions, columns, _ROW_AS_FLOAT, nl.int32))
    same_sb = nl.ndarray((partitions, columns * partitions), nl.float32)
    for bank in spans(0, columns, nl.tile_size.psum_bank_fmax // partitions):
        others_psum = nl.ndarray((partitions, bank.size * partitions), nl.float32, buffer=nl.psum)
        for at in range(bank.size):
            pattern = [[columns, partitions], [0, partitions]]
            column = keys_sb.ap(pattern, offset=bank.start + at, dtype=nl.float32)
            nisa.nc_transpose(Span(at, 1).of(others_psum, partitions), column)
        pattern = [[columns, partitions], [1, bank.size], [0, partitions]]
        own = keys_sb.ap(pattern, offset=bank.start, dtype=nl.float32)
        nisa.tensor_tensor(bank.of(same_sb, partitions), own, others_psum, nl.equal)
    return same_sb
