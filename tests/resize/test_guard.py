"""The guard's primitives, around one matmul."""

import numpy as np
import pytest

from nki_vision import emulator
from nki_vision.hardware import BFLOAT16, FLOAT16, FLOAT32, TRN1, TRN2, Target

guard = emulator.load("nki_vision.kernels.guard")
nki = emulator.sdk()
nl, nisa = nki.language, nki.isa


@nki.jit
def sums_of_pairs(x_hbm, pairs_hbm):
    x_sb, pos_sb, neg_sb = (nl.ndarray(x_hbm.shape, x_hbm.dtype) for _ in range(3))
    pairs_sb = nl.ndarray(pairs_hbm.shape, pairs_hbm.dtype)
    nisa.dma_copy(dst=x_sb, src=x_hbm)
    nisa.dma_copy(dst=pairs_sb, src=pairs_hbm)
    guard.flag(pos_sb, neg_sb, x_sb)
    guard.clear(x_sb)
    shape = (pairs_hbm.shape[1], x_hbm.shape[1])
    sums, pos, neg = (nl.ndarray(shape, nl.float32, buffer=nl.psum) for _ in range(3))
    for dst, src in ((sums, x_sb), (pos, pos_sb), (neg, neg_sb)):
        nisa.nc_matmul(dst=dst, stationary=pairs_sb, moving=src, accumulate=False)
    y_sb, pos_sb, neg_sb = (nl.ndarray(shape, nl.float32) for _ in range(3))
    for dst, counts in ((pos_sb, pos), (neg_sb, neg)):
        nisa.activation(dst=dst, op=nl.copy, data=counts, scale=16.0)
    guard.patch(y_sb, sums, pos_sb, neg_sb)
    y_hbm = nl.ndarray(shape, nl.float32, buffer=nl.shared_hbm)
    nisa.dma_copy(dst=y_hbm, src=y_sb)
    return y_hbm


@pytest.mark.parametrize("chip", [TRN1, TRN2], ids=["trn1", "trn2"])
@pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16, FLOAT16], ids=str)
def test_a_guarded_matmul_adds_as_floats_do(dtype, chip):
    values = np.array([np.nan, -np.nan, np.inf, -np.inf, 0, 1.5, -60000], dtype)
    rows = np.stack([*np.meshgrid(values, values)]).reshape(2, -1)
    x = np.concatenate([rows, np.ones_like(rows)])
    (y,) = emulator.run(sums_of_pairs, (x, np.eye(2, dtype=dtype).repeat(2, 0)), Target(chip))
    with np.errstate(invalid="ignore"):
        expected = x.astype(FLOAT32).reshape(2, 2, -1).sum(axis=1)
    np.testing.assert_array_equal(y, expected)
