"""Arguments, results, room on the chip, and two cores."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nki_vision import emulator
from nki_vision.emulator import KernelError
from nki_vision.hardware import TRN1, TRN2, TRN3, Target, TensorSpec
from tests.emulator.harness import (
    assert_refused,
    counting,
    hbm,
    loaded,
    nisa,
    nki,
    nl,
    price,
    psum,
    run,
    sbuf,
    stored,
)

X = counting(4, 6)
TWO_CORES = {"chip": TRN2, "cores": 2}


def test_scalars_and_tuples_arrive_unchanged():
    seen, constants = [], (None, True, 2**31 - 1, (0.5, ("mode", -(2**31))))
    assert run(seen.append, constants) == ()
    assert seen == [constants]


def test_results_come_in_order():
    first, second = run(lambda x: (stored(x[:, 1:3]), stored(x)), X)
    assert_array_equal(first, X[:, 1:3])
    assert_array_equal(second, X)


def test_an_argument_is_no_result():
    assert_refused(lambda x: (stored(x), x), "that it allocated", X)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ([1, 2], "holds a list"),
        ((1, (2, [3])), "holds a list"),
        ((X,), "holds a ndarray"),
        (np.int32(1), "holds a int32"),
        (((2**31,),), "32 bits"),
        (X.T, "contiguous"),
        (X.astype(np.float64), "not one of nl's dtypes"),
        (X[:0], "empty dimension"),
    ],
)
def test_bad_arguments_are_refused(argument, message):
    assert_refused(lambda x: None, message, argument)


def test_only_pricing_takes_a_tensor_without_contents():
    spec = TensorSpec((1 << 20, 1 << 10), nl.float32)
    assert price(stored, spec).instructions == 1
    with pytest.raises(KernelError, match="holds a TensorSpec"):
        run(stored, spec)


def test_inputs_are_read_only():
    x = X.copy()
    assert_refused(lambda x: nisa.dma_copy(x, sbuf(4, 6)), "inputs are read-only", x)
    assert_array_equal(x, X)


@pytest.mark.parametrize(
    "body",
    [
        lambda: sbuf(1, 1),
        lambda: nl.ndarray((1,), nl.float32, buffer=nl.private_hbm),
        lambda: [hbm(1)],
        lambda: (hbm(1), 3),
    ],
)
def test_only_shared_hbm_is_returned(body):
    assert_refused(body, "must return a tensor in nl.shared_hbm")


def test_every_element_of_a_result_must_be_written():
    def kernel(x):
        out = hbm(4, 6)
        nisa.dma_copy(out[:, :5], x[:, :5])
        nisa.dma_copy(out[:3, 5], x[:3, 5])
        return out

    with pytest.raises(KernelError, match=r"no instruction wrote 1 elements .* at \(3, 5\)"):
        run(kernel, X)


def test_jit_marks_entry_points_only():
    assert_refused(lambda: nki.jit(stored)(hbm(1)), "stored is an entry point")
    with pytest.raises(KernelError, match=r"must be a @nki\.jit function"):
        emulator.run(stored, (X,), Target(TRN1))
    with pytest.raises(KernelError, match="outside a kernel"):
        sbuf(1, 1)


def live_together(*makers):
    def body():
        tiles = [make() for make in makers]
        for tile in tiles + tiles:
            nisa.memset(tile, 0.0)

    return body


@pytest.mark.parametrize(("chip", "room"), [(TRN1, 180_224), (TRN2, 212_984), (TRN3, 245_752)])
def test_live_tiles_must_fit_sbuf_however_few_their_partitions(chip, room):
    def filling(extra):
        return live_together(lambda: sbuf(1, 30000), lambda: sbuf(1, room // 4 - 30000 + extra))

    assert run(filling(0), chip=chip) == ()
    assert_refused(filling(1), f"memset: sbuf overflows .* {room + 4:,} bytes", chip=chip)
    assert_refused(lambda: sbuf(1, room // 4 + 1), f"ndarray: .* has {room:,}", chip=chip)


def test_psum_is_taken_in_whole_banks():
    assert run(live_together(*[lambda: psum(1, 513)] * 4)) == ()
    assert_refused(live_together(*[lambda: psum(1, 1)] * 9), "psum overflows")


def test_a_tile_lives_from_its_first_use_to_its_last():
    def body():
        for tile in [sbuf(128, 40000) for _ in range(3)]:
            nisa.memset(tile[:1, :1], 0.0)

    assert price(body).instructions == 3
    assert_refused(lambda: nisa.tensor_copy(sbuf(1, 30000), sbuf(1, 30000)), "sbuf overflows")


def test_a_dead_tiles_memory_is_freed_at_once():
    def kernel(x):
        memory = weakref.ref(loaded(x).storage.data)
        assert memory() is None

    gc.disable()
    try:
        run(kernel, X)
    finally:
        gc.enable()


def test_a_refused_price_leaves_the_collector_running():
    assert_refused(lambda: sbuf(129, 1), "partitions")
    assert gc.isenabled()


def test_two_cores_may_interleave_their_writes():
    def kernel(x):
        out, mine = hbm(4, 6), slice(nl.program_id(0), None, nl.num_programs(0))
        nisa.dma_copy(out[:, mine], x[:, mine])
        nisa.dma_copy(sbuf(4, 3), out[:, mine])
        return out

    assert_array_equal(run(kernel, X, **TWO_CORES)[0], X)


def test_each_core_has_its_own_private_hbm():
    def kernel(x):
        out, scratch = hbm(2, 6), nl.ndarray((6,), nl.float32, buffer=nl.private_hbm)
        if nl.program_id(0) == 0:
            nisa.dma_copy(scratch, x[0])
        nisa.dma_copy(out[nl.program_id(0)], scratch)
        return out

    assert_array_equal(run(kernel, X, **TWO_CORES)[0], [X[0], [np.nan] * 6])


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("write", "write", "core 1 writes .* core 0 writes"),
        ("write", "read", "core 1 reads .* core 0 writes"),
        ("read", "write", "core 1 writes .* core 0 reads"),
    ],
)
def test_cores_may_not_share_one_element(first, second, message):
    def kernel():
        core = nl.program_id(0)
        part, tile = hbm(7)[nl.ds(3 * core, 4)], sbuf(1, 4)
        nisa.dma_copy(*((part, tile) if (first, second)[core] == "write" else (tile, part)))

    assert_refused(kernel, message, **TWO_CORES)


def test_cores_may_not_scatter_to_one_row():
    def kernel(indices):
        mine = loaded(indices[nl.program_id(0)])
        nisa.dma_copy(hbm(4, 6).ap([[6, 2], [1, 6]], vector_offset=mine), sbuf(2, 6))

    assert run(kernel, np.int32([[[0], [2]], [[3], [1]]]), **TWO_CORES) == ()
    with pytest.raises(KernelError, match="which core 0 writes"):
        run(kernel, np.int32([[[0], [2]], [[3], [2]]]), **TWO_CORES)


@pytest.mark.parametrize(
    "body",
    [
        lambda: hbm(1 + nl.program_id(0)),
        lambda: hbm(1) if nl.program_id(0) else None,
        lambda: (None if nl.program_id(0) else hbm(1), None)[1],
        lambda: (hbm(1), hbm(1))[nl.program_id(0)],
    ],
)
def test_cores_must_allocate_and_return_the_same_tensors(body):
    assert_refused(body, "both must allocate", **TWO_CORES)


def test_the_grid_is_one_axis_of_as_many_cores_as_the_chip_has():
    assert_refused(lambda: None, "trn1 allows 1 to 1", cores=2)
    assert_refused(lambda: nl.program_id(1), "only axis 0")
