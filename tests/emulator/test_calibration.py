"""The model is within its stated error of each published measurement in docs/cost-model.md."""

import re
from pathlib import Path

import pytest

from nki_vision.hardware import TRN1, TRN2
from tests.emulator.harness import hbm, nisa, nl, price, psum, sbuf


def tile(width=512, dtype=nl.float32):
    return sbuf(128, width, dtype=dtype)


def half():
    return tile(dtype=nl.bfloat16)


def bank():
    return psum(128, 512)


def rows(nbytes):
    return hbm(999, nbytes // 4).ap([[1, 128], [1, nbytes // 4]], vector_offset=tile(1, nl.int32))


def load(nbytes):
    nisa.dma_copy(tile(nbytes // 4), hbm(128, nbytes // 4), dge_mode=nisa.dge_mode.none)


def scatter_add(nbytes):
    view = rows(nbytes)
    nisa.dma_compute(view, [view, tile(nbytes // 4)], nl.add)


def ns(chip, body):
    (event,) = price(body, chip=chip).events
    return event.duration_ns


def add(dst, first, second):
    nisa.tensor_tensor(dst, first, second, nl.add)


# The model's figure for each measurement, in the order of the table.
MODELLED = [
    lambda: ns(TRN1, lambda: add(tile(), tile(), tile())),
    lambda: ns(TRN1, lambda: add(tile(), tile(), bank())),
    lambda: ns(TRN1, lambda: nisa.scalar_tensor_tensor(tile(), tile(), nl.add, 1, nl.add, bank())),
    lambda: ns(TRN1, lambda: nisa.tensor_reduce(tile(1), nl.add, tile(2048), 1)),
    lambda: ns(TRN1, lambda: nisa.tensor_scalar(tile(64), tile(64), nl.add, 1)),
    lambda: ns(TRN1, lambda: nisa.activation(tile(), nl.copy, tile())),
    lambda: ns(
        TRN1, lambda: nisa.nc_matmul(bank(), tile(128, nl.bfloat16), half(), accumulate=False)
    ),
    lambda: ns(TRN1, lambda: nisa.nc_matmul(bank(), tile(128), tile(), accumulate=False)),
    lambda: 128 * 8192 / ns(TRN1, lambda: load(8192)),
    lambda: 128 * 512 / ns(TRN1, lambda: load(512)),
    lambda: ns(TRN1, lambda: nisa.dma_copy(tile(), rows(2048))),
    lambda: ns(TRN1, lambda: nisa.dma_copy(tile(32), rows(128))),
    lambda: ns(TRN1, lambda: nisa.nc_n_gather(tile(), tile(1024), tile(dtype=nl.uint32))),
    lambda: ns(TRN2, lambda: add(tile(), tile(), tile())),
    lambda: ns(TRN2, lambda: add(half(), half(), half())),
    lambda: ns(TRN2, lambda: load(512)),
    lambda: ns(TRN2, lambda: load(2048)),
    lambda: ns(TRN2, lambda: load(8192)),
    lambda: ns(TRN2, lambda: nisa.dma_copy(tile(128), rows(512))),
    lambda: ns(TRN2, lambda: scatter_add(256)),
    lambda: ns(TRN2, lambda: scatter_add(2048)),
    lambda: ns(TRN2, lambda: scatter_add(8192)),
    lambda: 1000 * price(lambda: None, chip=TRN2).latency_us,
]


def published():
    """Each measurement, with the error in percent that the manual states for it."""
    page = (Path(__file__).parents[2] / "docs/cost-model.md").read_text("utf-8")
    for measured, errors in re.findall(r"^\| trn\d [^|]+\|([^|]+)\|([^|]+)\|$", page, re.MULTILINE):
        figures = (map(int, cell.replace(",", "").split(";")) for cell in (measured, errors))
        yield from zip(*figures, strict=True)


@pytest.mark.parametrize(("modelled", "row"), list(zip(MODELLED, published(), strict=True)))
def test_measurement(modelled, row):
    measured, percent = row
    assert modelled() == pytest.approx(measured, rel=percent / 100)
