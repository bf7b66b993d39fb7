"""Resizing the free axes of a tile with strided copies and multiply-adds."""

import nki.isa as nisa
import nki.language as nl

from nki_vision.kernels.common.tiles import dtype_named, view


def strided(x_sb: nl.NkiTensor, stages: tuple) -> nl.NkiTensor:
    """One stage for each axis. A value reaches only the outputs that have a tap on it."""
    partitions = x_sb.shape[0]
    for stage in stages:
        length, dtype, needs_sums, steps = stage
        y_sb = nl.ndarray((partitions, length), dtype=dtype_named(dtype), buffer=nl.sbuf)
        sums_sb = y_sb
        if needs_sums:
            sums_sb = nl.ndarray((partitions, length), dtype=nl.float32, buffer=nl.sbuf)
        for step in steps:
            _apply(y_sb, sums_sb, x_sb, step)
        x_sb = y_sb
    return x_sb


def _apply(y_sb: nl.NkiTensor, sums_sb: nl.NkiTensor, x_sb: nl.NkiTensor, step: tuple) -> None:
    op, last, out_offset, out_pattern, src_offset, src_pattern, weight, other_offset = step
    partitions = y_sb.shape[0]
    sums = view(sums_sb, partitions, out_offset, out_pattern)
    out = view(y_sb, partitions, out_offset, out_pattern) if last else sums
    if op == "zero":
        nisa.memset(dst=out, value=0)
        return
    src = view(x_sb, partitions, src_offset, src_pattern)
    if op == "copy":
        # Only Vector and GpSimd promise to keep every bit.
        nisa.tensor_copy(dst=out, src=src, engine=nisa.engine.vector)
    elif op == "scale":
        nisa.activation(dst=out, op=nl.copy, data=src, scale=weight)
    elif op == "sum":
        nisa.tensor_reduce(dst=out, op=nl.add, data=src, axis=(len(src_pattern),))
    elif op == "rescale":
        nisa.activation(dst=out, op=nl.copy, data=sums, scale=weight)
    elif op == "pair":
        other = view(x_sb, partitions, other_offset, src_pattern)
        nisa.tensor_tensor(dst=out, data1=src, data2=other, op=nl.add)
    elif op == "add":
        nisa.tensor_tensor(dst=out, data1=src, data2=sums, op=nl.add)
    else:
        assert op == "multiply_add"
        nisa.scalar_tensor_tensor(
            dst=out, data=src, op0=nl.multiply, operand0=weight, op1=nl.add, operand1=sums
        )
