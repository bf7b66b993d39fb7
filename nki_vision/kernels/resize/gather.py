"""Resizing one axis with a table of its own in each partition."""

import nki.isa as nisa
import nki.language as nl

from nki_vision.kernels.common.tiles import view


def gather(
    x_sb: nl.NkiTensor,
    index_sb: nl.NkiTensor,
    index_at: tuple,
    taps_sb: nl.NkiTensor,
    taps_at: tuple,
    work: tuple,
    dtype: object,
) -> nl.NkiTensor:
    """Pick `width` inputs for each output and, unless that is a plain copy, weight and sum them."""
    window, outputs, width, picks, weighted = work
    partitions, taps_len = x_sb.shape[0], outputs * width
    # An output with fewer taps picks this zero, so that no neighbour's NaN can reach it.
    nisa.memset(dst=x_sb[:, window : window + 1], value=0)
    picks_sb = index_sb.view(nl.uint32)[0:partitions, index_at[picks] : index_at[picks] + taps_len]
    picked_sb = nl.ndarray((partitions, taps_len), dtype=x_sb.dtype, buffer=nl.sbuf)
    for start in range(0, taps_len, 512):
        some = slice(start, min(start + 512, taps_len))
        nisa.nc_n_gather(dst=picked_sb[:, some], data=x_sb, indices=picks_sb[:, some])
    if not weighted:
        return picked_sb
    weights_sb = taps_sb[0:partitions, taps_at[0] : taps_at[0] + taps_len]
    terms_sb = nl.ndarray((partitions, taps_len), dtype=nl.float32, buffer=nl.sbuf)
    nisa.tensor_tensor(dst=terms_sb, data1=picked_sb, data2=weights_sb, op=nl.multiply)
    y_sb = nl.ndarray((partitions, outputs), dtype=dtype, buffer=nl.sbuf)
    by_output = view(terms_sb, partitions, 0, [(width, outputs), (1, width)])
    nisa.tensor_reduce(dst=y_sb, op=nl.add, data=by_output, axis=(2,))
    return y_sb
