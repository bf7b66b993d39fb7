import pytest
from numpy.testing import assert_array_equal

from nki_vision.emulator import KernelError
from nki_vision.hardware import TRN1, TRN2, TRN3
from tests.emulator.harness import (
    assert_refused,
    compute,
    counting,
    hbm,
    loaded,
    nisa,
    nl,
    price,
    psum,
    row,
    run,
    sbuf,
    stored,
)

X = counting(5, 6)


def column(*indices):
    return row(*indices, dtype=nl.int32).T.copy()


def rows_of(tensor, count, length):
    return tensor.ap([[1, count], [1, length]], vector_offset=sbuf(count, 1, dtype=nl.int32))


def gather(x, indices, offset, length):
    tile = sbuf(indices.shape[0], length)
    view = x.ap([[999, tile.shape[0]], [1, length]], offset, loaded(indices))
    nisa.dma_copy(tile, view)
    return stored(tile)


def scatter(values, indices, stride):
    out, zeros = hbm(12), sbuf(1, 12)
    nisa.memset(zeros, 0.0)
    nisa.dma_copy(out, zeros)
    view = out.ap([[1, values.shape[0]], [stride, values.shape[1]]], vector_offset=loaded(indices))
    nisa.dma_copy(view, loaded(values))
    return out


def test_only_the_element_counts_must_match():
    assert_array_equal(compute(nisa.dma_copy, (3, 2, 5), nl.float32, X), X.reshape(3, 2, 5))


def test_unequal_dtypes_convert_through_float32():
    big = row(2**24 + 1, dtype=nl.int32)
    assert compute(nisa.dma_copy, (1, 1), nl.int32, big) == 2**24 + 1
    assert compute(nisa.dma_copy, (1, 1), nl.uint32, big) == 2**24


def test_gather_steps_by_the_bases_rows_and_ignores_the_first_stride():
    assert_array_equal(run(gather, X, column(4, 0, 4), 2, 3)[0], X[[4, 0, 4], 2:5])


def test_gather_from_a_flat_base_takes_element_offsets():
    assert_array_equal(run(gather, X.ravel(), column(7, 27), 0, 3)[0], [[7, 8, 9], [27, 28, 29]])


def test_scatter_may_interleave_rows():
    (got,) = run(scatter, counting(2, 3) + 1, column(1, 0), 2)
    assert_array_equal(got, [4, 1, 5, 2, 6, 3] + [0] * 6)


@pytest.mark.parametrize(
    ("kernel", "args", "message"),
    [
        (gather, (X, column(0, 5), 0, 6), "index 5 is outside the base's 5 rows"),
        (gather, (X, column(-1), 0, 6), "index -1 is outside"),
        (gather, (X, column(4), 1, 6), "runs out of bounds"),
        (scatter, (counting(2, 3), column(4, 4), 1), "writes element 4 twice"),
        (scatter, (counting(2, 3), column(4, 2), 1), "writes element 4 twice"),
        (scatter, (counting(1, 3), column(4), 0), "writes element 4 twice"),
    ],
)
def test_bad_indices_are_refused(kernel, args, message):
    with pytest.raises(KernelError, match=f"dma_copy: .*{message}"):
        run(kernel, *args)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda: nisa.dma_copy(psum(2, 4), hbm(2, 4)), "HBM or SBUF"),
        (lambda: nisa.dma_copy(hbm(2, 4), psum(2, 4)), "HBM or SBUF"),
        (lambda: nisa.dma_copy(sbuf(2, 4), hbm(2, 5)), "as many elements"),
        (lambda: nisa.dma_copy(hbm(8).ap([[2, 2], [1, 4]]), sbuf(2, 4)), "an element twice"),
        (lambda: nisa.dma_copy(sbuf(4, 2), rows_of(hbm(8, 4), 2, 4)), "lead with"),
        (lambda: nisa.dma_copy(rows_of(hbm(8), 2, 1), rows_of(hbm(8), 2, 1)), "must be in SBUF"),
        (lambda: nisa.dma_copy(hbm(2, 1), rows_of(hbm(8), 2, 1)), "must be in SBUF"),
    ],
)
def test_refused(body, message):
    assert_refused(body, f"dma_copy: .*{message}")


@pytest.mark.parametrize(
    ("sides", "chip", "want_ns"),
    [
        (lambda: (sbuf(1, 1), hbm(1)), TRN1, 750),
        (lambda: (sbuf(128, 1700), hbm(128, 1700)), TRN1, 8 * 418),
        (lambda: (sbuf(128, 2300), hbm(128, 2300)), TRN2, 8 * 418),
        (lambda: (sbuf(128, 3300), hbm(128, 3300)), TRN3, 8 * 418),
        # Fewer partitions reach fewer engines.
        (lambda: (sbuf(16, 1700), hbm(16, 1700)), TRN1, 8 * 418),
        (lambda: (sbuf(3, 1700), hbm(3, 1700)), TRN1, 3 * 418),
        (lambda: (sbuf(128, 850), sbuf(4, 27200)), TRN1, 128 * 218),
        (lambda: (hbm(68000), hbm(68000)), TRN1, 16018 / 16),
        # A run is contiguous on both sides, and counts at the wider element size.
        (lambda: (sbuf(128, 17), hbm(128, 34)[:, ::2]), TRN1, 8 * (17 * 18 + 4)),
        (
            lambda: (sbuf(128, 34, 8)[:, :, :6], hbm(128, 51, 5)[:, :, :4]),
            TRN1,
            8 * (102 * 18 + 48),
        ),
        (lambda: (sbuf(128, 1700, dtype=nl.uint8), hbm(128, 1700)), TRN1, 8 * 418),
        (lambda: (sbuf(128, 1700), rows_of(hbm(200, 1700), 128, 1700)), TRN1, 8 * 418),
        (lambda: (sbuf(128, 1), rows_of(hbm(200), 128, 1)), TRN1, 1450),
    ],
)
def test_price(sides, chip, want_ns):
    timeline = price(lambda: nisa.dma_copy(*sides()), chip=chip)
    assert timeline.busy_us["dma"] == pytest.approx(want_ns / 1000)
    assert timeline.latency_us == pytest.approx(10 + want_ns / 1000 + 1.3)


class TestBannedForms:
    @pytest.mark.parametrize(
        "pattern",
        [
            [[100, 2], [10, 3], [1, 4]],
            [[100, 2], [4, 3], [1, 4]],  # The inner two merge, and hold three partitions.
            [[0, 2], [1, 12]],
            [[100, 4], [1, 6]],  # A partition straddles two rows.
        ],
    )
    def test_partitions_come_from_one_dimension(self, pattern):
        assert_refused(lambda: nisa.dma_copy(sbuf(6, 4), hbm(400).ap(pattern)), "more than one")
        assert_refused(lambda: nisa.dma_copy(hbm(400).ap(pattern), sbuf(6, 4)), "more than one")

    @pytest.mark.parametrize(
        "pattern", [[[30, 2], [10, 3], [1, 4]], [[10, 12], [1, 2]], [[1, 24]], [[0, 6], [1, 4]]]
    )
    def test_dimensions_may_merge_or_split_first(self, pattern):
        assert price(lambda: nisa.dma_copy(sbuf(6, 4), hbm(400).ap(pattern))).instructions == 1

    def test_no_scatter_from_a_broadcast(self):
        def body():
            nisa.dma_copy(rows_of(hbm(8, 4), 2, 4), sbuf(2, 2).ap([[2, 2], [0, 2], [1, 2]]))

        assert_refused(body, "a scatter for each repeat")

    def test_an_indirect_row_has_three_dimensions_at_most_once_merged(self):
        def body(outer):
            pattern = [[1, 2], [outer, 2], [16, 2], [4, 2], [1, 2]]
            nisa.dma_copy(sbuf(2, 16), hbm(8, 99).ap(pattern, 0, sbuf(2, 1, dtype=nl.int32)))

        assert price(body, 32).instructions == 1
        assert_refused(body, "over 3 dimensions", 64)

    def test_some_core_reads_each_argument(self):
        def body(a, b):
            loaded(a if nl.program_id(0) == 0 else b)

        assert_refused(body, "no core reads the argument", X, X)
        assert price(body, X, None).instructions == 1
        assert price(body, X, X, chip=TRN2, cores=2).instructions == 2


class TestWithinSbuf:
    def test_each_partition_fetches_from_the_next(self):
        def body(x):
            tile = loaded(x)
            nisa.dma_copy(tile[:4, 4:], tile[1:, :2])
            return stored(tile)

        want = X.copy()
        want[:4, 4:] = X[1:, :2]
        assert_array_equal(run(body, X)[0], want)

    def test_it_holds_the_engines_of_both_sides(self):
        def body(other_partition):
            nisa.dma_copy(sbuf(128, 1700)[:8], sbuf(128, 1700)[8:16])
            nisa.dma_copy(sbuf(128, 1700)[other_partition], hbm(1700))

        starts = [price(body, partition).events[1].start_ns for partition in (0, 8, 16)]
        assert starts == pytest.approx([8 * 418, 8 * 418, 750])


class TestDescriptors:
    def test_static_ones_issue_sooner(self):
        def body():
            nisa.dma_copy(sbuf(1, 1), hbm(1), dge_mode=nisa.dge_mode.none)

        assert price(body).busy_us["dma"] == pytest.approx(0.32)

    def test_a_launch_has_under_a_million_static_runs(self):
        def body(runs):
            nisa.dma_copy(sbuf(100, runs), hbm(100, runs, 2)[:, :, 0], dge_mode=nisa.dge_mode.none)

        assert price(body, 9999).instructions == 1
        assert_refused(body, "1,000,000 runs", 5000, chip=TRN2, cores=2)

    @pytest.mark.parametrize(
        ("src", "mode", "message"),
        [
            (lambda: rows_of(hbm(8, 4), 2, 4), nisa.dge_mode.none, "none for a plain copy"),
            (lambda: hbm(2, 4), "none", "dge_mode is 'none'"),
        ],
    )
    def test_refused(self, src, mode, message):
        assert_refused(lambda: nisa.dma_copy(sbuf(2, 4), src(), dge_mode=mode), message)


def scatter_add(start, values, *indices):
    out = stored(loaded(start))
    for rows in indices:
        view = out.ap([[16, values.shape[0]], [1, values.shape[1]]], 2, loaded(rows))
        nisa.dma_compute(view, [view, loaded(values)], nl.add, oob_mode=nisa.oob_mode.skip)
    return out


class TestScatterAdd:
    def test_adds_to_the_rows_in_bounds(self):
        want, values = counting(3, 16), counting(3, 4)
        (got,) = run(scatter_add, want.copy(), values, column(2, 9, 0), column(9, 2, 9))
        want[2, 2:6] += values[0] + values[1]
        want[0, 2:6] += values[2]
        assert_array_equal(got, want)

    def test_every_row_may_be_skipped(self):
        (got,) = run(scatter_add, counting(3, 16), counting(2, 4), column(3, -1))
        assert_array_equal(got, counting(3, 16))

    def test_only_a_named_mode_skips(self):
        def body(indices, mode):
            view = hbm(3, 16).ap([[16, 1], [1, 4]], 0, loaded(indices))
            nisa.dma_compute(
                view, [view, sbuf(1, 4)], nl.add, oob_mode=getattr(nisa.oob_mode, mode, 1)
            )

        assert_refused(body, "oob_mode is 1", column(0), "a number")
        with pytest.raises(KernelError, match="index 3 is outside"):
            run(body, column(3), "error")

    def test_repeated_indices_are_refused(self):
        with pytest.raises(KernelError, match=r"dma_compute: .*indices must not repeat"):
            run(scatter_add, counting(3, 16), counting(2, 4), column(1, 1))

    @pytest.mark.parametrize(
        ("view", "srcs", "op", "message"),
        [
            (lambda: hbm(2, 4), lambda v: [v, sbuf(2, 4)], nl.add, "indirect view"),
            (lambda: rows_of(hbm(8, 16), 2, 4), lambda v: [sbuf(2, 4)] * 2, nl.add, "own view"),
            (lambda: rows_of(hbm(8, 16), 2, 4), lambda v: [v, sbuf(2, 4)], nl.maximum, "nl.add"),
            (lambda: rows_of(hbm(8, 15), 2, 4), lambda v: [v, sbuf(2, 4)], nl.add, "at least 64"),
            (lambda: rows_of(hbm(8, 16), 2, 17), lambda v: [v, sbuf(2, 17)], nl.add, "one row"),
        ],
    )
    def test_refused(self, view, srcs, op, message):
        def body():
            dst = view()
            nisa.dma_compute(dst, srcs(dst), op)

        assert_refused(body, message)

    @pytest.mark.parametrize(("length", "want_ns"), [(16, 2150), (1700, 8 * 818)])
    def test_those_into_one_tensor_take_turns(self, length, want_ns):
        def body():
            view = rows_of(hbm(200, length), 128, length)
            for _ in range(2):
                nisa.dma_compute(view, [view, sbuf(128, length)], nl.add)

        assert price(body).latency_us == pytest.approx(10 + 2 * (want_ns + 1300) / 1000)
