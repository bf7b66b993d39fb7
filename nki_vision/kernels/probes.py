"""Tiny kernels, each asking the hardware one thing that the other kernels take for granted.

Tensors are [cores, P, F], and each core answers for its own [P, F].
"""

import nki
import nki.isa as nisa
import nki.language as nl


def _load(x_hbm: nl.NkiTensor) -> nl.NkiTensor:
    x_sb = nl.ndarray((x_hbm.shape[1], x_hbm.shape[2]), x_hbm.dtype, buffer=nl.sbuf)
    nisa.dma_copy(x_sb, x_hbm[nl.program_id(0)])
    return x_sb


def _store(y_sb: nl.NkiTensor) -> nl.NkiTensor:
    shape = (nl.num_programs(0), y_sb.shape[0], y_sb.shape[1])
    y_hbm = nl.ndarray(shape, y_sb.dtype, buffer=nl.shared_hbm)
    nisa.dma_copy(y_hbm[nl.program_id(0)], y_sb)
    return y_hbm


@nki.jit
def copy(x_hbm: nl.NkiTensor) -> nl.NkiTensor:
    """x, by DMA alone."""
    return _store(_load(x_hbm))
