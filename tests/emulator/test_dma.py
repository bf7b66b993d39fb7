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


def gather(x, indices, offset, length, skip=False):
    tile = sbuf(indices.shape[0], length)
    nisa.memset(tile, -1.0)
    view = x.ap([[999, tile.shape[0]], [1, length]], offset, loaded(indices))
    nisa.dma_copy(tile, view, oob_mode=nisa.oob_mode.skip if skip else nisa.oob_mode.error)
    return stored(tile)


def scatter(values, indices, stride):
    out, zeros = hbm(12), sbuf(1, 12)
    nisa.memset(zeros, 0.0)
    nisa.dma_copy(out, zeros)
    view = out.ap([[1, values.shape[0]], [stride, values.shape[1]]], vector_offset=loaded(indices))
    nisa.dma_copy(view, loaded(values), oob_mode=nisa.oob_mode.skip)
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


def test_skipped_rows_are_left_untouched():
    assert_array_equal(run(gather, X, column(5, 1, -1), 0, 1, True)[0], [[-1], [6], [-1]])
    assert_array_equal(run(gather, X, column(5), 0, 1, True)[0], [[-1]])


def test_scatter_may_interleave_and_skip_rows():
    (got,) = run(scatter, counting(3, 3) + 1, column(1, 99, 0), 2)
    assert_array_equal(got, [7, 1, 8, 2, 9, 3] + [0] * 6)


@pytest.mark.parametrize(
    ("kernel", "args", "message"),
    [
        (gather, (X, column(0, 5), 0, 6), "index 5 is outside the base's 5 rows"),
        (gather, (X, column(-1), 0, 6), "index -1 is outside"),
        (gather, (X, column(4), 1, 6, True), "runs out of bounds"),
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
        (lambda: nisa.dma_copy(sbuf(2, 4), hbm(2, 4), oob_mode=1), "oob_mode is 1"),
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
        (lambda: (sbuf(128, 1700), hbm(128, 1700)), TRN1, 8 * 400),
        (lambda: (sbuf(128, 2300), hbm(128, 2300)), TRN2, 8 * 400),
        (lambda: (sbuf(128, 3300), hbm(128, 3300)), TRN3, 8 * 400),
        # Fewer partitions reach fewer engines.
        (lambda: (sbuf(16, 1700), hbm(16, 1700)), TRN1, 8 * 400),
        (lambda: (sbuf(3, 1700), hbm(3, 1700)), TRN1, 3 * 400),
        (lambda: (sbuf(128, 850), sbuf(4, 27200)), TRN1, 128 * 200),
        (lambda: (hbm(68000), hbm(68000)), TRN1, 1000),
        # Short runs cost 11 ns each.
        (lambda: (sbuf(128, 100), hbm(128, 200)[:, ::2]), TRN1, 8 * 100 * 11),
        (lambda: (sbuf(128, 20, 8)[:, :, :6], hbm(128, 30, 5)[:, :, :4]), TRN1, 8 * 60 * 11),
        (lambda: (sbuf(128, 1700, dtype=nl.uint8), hbm(128, 1700)), TRN1, 8 * 400),
        (lambda: (sbuf(128, 1700), rows_of(hbm(200, 1700), 128, 1700)), TRN1, 8 * 400),
        (lambda: (sbuf(128, 1), rows_of(hbm(200), 128, 1)), TRN1, 750),
    ],
)
def test_price(sides, chip, want_ns):
    timeline = price(lambda: nisa.dma_copy(*sides()), chip=chip)
    assert timeline.busy_us["dma"] == pytest.approx(want_ns / 1000)
    assert timeline.latency_us == pytest.approx(10 + want_ns / 1000 + 1.3)
