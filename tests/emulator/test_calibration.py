"""The model gives the figures in the calibration table of docs/cost-model.md."""

import pytest

from nki_vision.hardware import TRN1, TRN2
from tests.emulator.harness import hbm, nisa, nl, price, psum, sbuf


def tile(width=512, dtype=nl.float32):
    return sbuf(128, width, dtype=dtype)


def half():
    return tile(dtype=nl.bfloat16)


def rows(nbytes):
    return hbm(999, nbytes // 4).ap([[1, 128], [1, nbytes // 4]], vector_offset=tile(1, nl.int32))


def load(nbytes):
    nisa.dma_copy(tile(nbytes // 4), hbm(128, nbytes // 4), dge_mode=nisa.dge_mode.none)


def scatter_add(nbytes):
    view = rows(nbytes)
    nisa.dma_compute(view, [view, tile(nbytes // 4)], nl.add)


@pytest.mark.parametrize(
    ("chip", "body", "want_ns"),
    [
        (TRN1, lambda: nisa.tensor_tensor(tile(), tile(), tile(), nl.add), 943),
        (TRN1, lambda: nisa.tensor_tensor(tile(), tile(), psum(128, 512), nl.add), 486),
        (
            TRN1,
            lambda: nisa.scalar_tensor_tensor(tile(), tile(), nl.add, 1, nl.add, psum(128, 512)),
            486,
        ),
        (TRN1, lambda: nisa.tensor_reduce(tile(1), nl.add, tile(2048), 1), 1857),
        (TRN1, lambda: nisa.tensor_scalar(tile(64), tile(64), nl.add, 1), 86),
        (TRN1, lambda: nisa.activation(tile(), nl.copy, tile()), 389),
        (TRN1, lambda: nisa.nc_matmul(psum(128, 512), tile(128, nl.bfloat16), half()), 209),
        (TRN1, lambda: nisa.nc_matmul(psum(128, 512), tile(128), tile()), 836),
        (TRN1, lambda: load(8192), 3999),
        (TRN1, lambda: load(512), 385),
        (TRN1, lambda: nisa.dma_copy(tile(), rows(2048)), 1450),
        (TRN1, lambda: nisa.dma_copy(tile(32), rows(128)), 1450),
        (TRN1, lambda: nisa.nc_n_gather(tile(), tile(1024), tile(dtype=nl.uint32)), 20221),
        (TRN2, lambda: nisa.tensor_tensor(tile(), tile(), tile(), nl.add), 600),
        (TRN2, lambda: nisa.tensor_tensor(half(), half(), half(), nl.add), 333),
        (TRN2, lambda: load(512), 322),
        (TRN2, lambda: load(2048), 856),
        (TRN2, lambda: load(8192), 2993),
        (TRN2, lambda: nisa.dma_copy(tile(128), rows(512)), 1450),
        (TRN2, lambda: scatter_add(256), 2150),
        (TRN2, lambda: scatter_add(2048), 2150),
        (TRN2, lambda: scatter_add(8192), 5843),
    ],
)
def test_row(chip, body, want_ns):
    (event,) = price(body, chip=chip).events
    assert event.duration_ns == pytest.approx(want_ns, abs=0.5)


def test_a_launch_that_does_nothing():
    assert price(lambda: None, chip=TRN2).latency_us == 10
