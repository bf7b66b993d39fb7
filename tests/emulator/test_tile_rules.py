"""What holds for every compute instruction, shown on copies."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.emulator.harness import (
    assert_refused,
    compute,
    cost,
    counting,
    hbm,
    nisa,
    nl,
    price,
    psum,
    row,
    sbuf,
)


def copy_within(views):
    return lambda: nisa.tensor_copy(*views(sbuf(64, 4, 4)))


@pytest.mark.parametrize(
    ("sides", "message"),
    [
        (lambda: (sbuf(2, 4), hbm(2, 4)), "must be a tile"),
        (lambda: (sbuf(2, 4), 1.0), "must be a tile"),
        (lambda: (sbuf(2, 4), sbuf(4, 2)), "agree in partitions and free size"),
        (lambda: (sbuf(2, 4), sbuf(2, 1)), "nothing broadcasts"),
        (lambda: (sbuf(2, 4), sbuf(4, 4)[::2]), "consecutive"),
        (lambda: (sbuf(128, 4)[1:3], sbuf(2, 4)), "partition 1; .* multiple of 32"),
        (lambda: (sbuf(33, 4), sbuf(128, 4)[32:65]), "partition 32; .* multiple of 64"),
        (lambda: (sbuf(65, 4), sbuf(128, 4)[32:97]), "multiple of 128"),
        (lambda: [sbuf(1, 65536, dtype=nl.uint8)] * 2, "at most 65,535"),
        (lambda: (sbuf(1, 2), sbuf(1, 40000)[:, ::32768]), "at most 32,767"),
        (lambda: (sbuf(1, 4).ap([[4, 1], [0, 4]]), sbuf(1, 4)), "an element twice"),
        (lambda: (psum(1, 4, dtype=nl.bfloat16), sbuf(1, 4)), "4-byte dtype"),
        (lambda: (psum(1, 4), sbuf(1, 4), nisa.engine.gpsimd), "GpSimd cannot touch PSUM"),
        (lambda: (sbuf(1, 4), sbuf(1, 4), nisa.engine.tensor), "vector or nisa.engine.gpsimd"),
        (lambda: (sbuf(1, 4), sbuf(1, 4), "vector"), "nisa.engine.vector"),
    ],
)
def test_refused(sides, message):
    assert_refused(lambda: nisa.tensor_copy(*sides()), f"tensor_copy: .*{message}")


@pytest.mark.parametrize(
    "sides",
    [
        lambda: (sbuf(128, 4)[96:], sbuf(128, 4)[32:64]),
        lambda: (sbuf(128, 4)[64:], sbuf(64, 4)),
        lambda: [sbuf(1, 65535, dtype=nl.uint8)] * 2,
        lambda: (sbuf(1, 2), sbuf(1, 40000)[:, ::32767]),
    ],
)
def test_the_limits_themselves_are_allowed(sides):
    assert price(lambda: nisa.tensor_copy(*sides())).instructions == 1


@pytest.mark.parametrize(
    "views",
    [
        lambda t: (t[:, 1:], t[:, :3]),
        lambda t: (t[:, 0], t[:, :, 0]),
        lambda t: (t, t.ap([[16, 64], [1, 4], [4, 4]])),
        lambda t: (t[:, 0], t.view(nl.float16)[:, 0, :4]),
    ],
)
def test_dst_may_not_partly_overlap_an_input(views):
    assert_refused(copy_within(views), "partly overlaps")


@pytest.mark.parametrize(
    "views",
    [
        lambda t: (t, t.ap([[16, 64], [1, 16]])),
        lambda t: (t, t.view(nl.int32)),
        lambda t: (t[:, :, ::2], t[:, :, 1::2]),
        lambda t: (t[:32, 1:], t[32:, :3]),
    ],
)
def test_dst_may_be_an_input_or_interleave_with_it(views):
    assert price(copy_within(views)).instructions == 1


def test_elements_pair_up_in_row_major_order():
    x = counting(2, 3, 4)
    assert_array_equal(compute(nisa.tensor_copy, (2, 6, 2), nl.float32, x), x.reshape(2, 6, 2))


@pytest.mark.parametrize(
    ("dtype", "values", "want"),
    [
        (nl.uint8, (0.5, 1.5, 2.5, 2.7, -3, 300, np.nan), (0, 2, 2, 3, 0, 255, 0)),
        (nl.int32, (np.inf, -np.inf, 3e9, -2.5), (2**31 - 1, -(2**31), 2**31 - 1, -2)),
        (nl.bfloat16, (257, 259), (256, 260)),
        (nl.float16, (2049, 2051, 1e5), (2048, 2052, np.inf)),
    ],
)
def test_casts_round_to_even_and_saturate(dtype, values, want):
    got = compute(nisa.tensor_copy, (1, len(want)), dtype, row(*values))
    assert got.astype(float).tolist() == [list(want)]


def test_a_copy_is_bit_exact():
    assert compute(nisa.tensor_copy, (1, 1), nl.int32, row(2**24 + 1, dtype=nl.int32)) == 2**24 + 1


def test_fresh_memory_is_poisoned():
    assert np.isnan(compute(lambda dst: None, (2, 3), nl.bfloat16)).all()
    assert (compute(lambda dst: None, (2, 3), nl.uint32) == 0xA5A5A5A5).all()


@pytest.mark.parametrize(
    ("sides", "cycles"),
    [
        (lambda: (sbuf(128, 10), sbuf(128, 10)), 32),  # 64 in all
        (lambda: (sbuf(1, 100), sbuf(1, 200)[:, ::2]), 100),
        (lambda: (sbuf(1, 100), sbuf(1, 300)[:, ::3]), 150),
        (lambda: (sbuf(1, 100), sbuf(1, 400)[:, ::4]), 200),
        (lambda: (sbuf(1, 100, 5)[:, :, :1], sbuf(1, 100)), 200),
        (lambda: (sbuf(1, 20), sbuf(1, 100)[:, ::5]), 40),
    ],
)
def test_cycles_have_a_floor_and_grow_with_wide_strides(sides, cycles):
    assert cost(lambda: nisa.tensor_copy(*sides())) == ("vector", cycles)
