"""Resizing the free axes of a tile with strided copies and multiply-adds."""

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.resize.kernels.planes import scaled
from nki_vision.families.resize.kernels.records import StepOperand, StridedStep, StridedSteps
from nki_vision.kernels.views import ap_pairs


def strided(
    y_sb: nl.NkiTensor,
    x_sb: nl.NkiTensor,
    taps_sb: nl.NkiTensor,
    columns: tuple,
    work: StridedSteps,
) -> None:
    """A value reaches only the outputs that have a tap on it, unless a "multiply" has zeros."""
    tiles = {"input": x_sb, "output": y_sb, "taps": taps_sb}
    if work.needs_sums:
        tiles["sums"] = nl.ndarray(y_sb.shape, dtype=nl.float32, buffer=nl.sbuf)
    if work.zeroed:
        # A fill costs the same for any element, so it writes the widest.
        nisa.memset(dst=y_sb.view(nl.uint32), value=0, engine=nisa.engine.gpsimd)
    taps_column = 0 if work.weights == None else columns[work.weights]
    for step in work.steps:
        _apply(tiles, taps_column, step)


def widen(y_sb: nl.NkiTensor, x_sb: nl.NkiTensor) -> None:
    """Bytes become floats. Two engines take half each."""
    half = x_sb.shape[1] // 2
    scaled(y_sb[:, :half], x_sb[:, :half], 1.0, on_vector=False)
    scaled(y_sb[:, half:], x_sb[:, half:], 1.0, on_vector=True)


def _apply(tiles: dict, taps_column: int, step: StridedStep) -> None:
    dst, src = _view(tiles, step.dst), _view(tiles, step.src)
    if step.op == "copy":
        # Only Vector and GpSimd promise to keep every bit.
        nisa.tensor_copy(dst=dst, src=src, engine=nisa.engine.vector)
    elif step.op in ("scale", "vector_scale"):
        scaled(dst, src, step.weight, on_vector=step.op == "vector_scale")
    elif step.op == "sum":
        axes = []
        for axis in range(len(dst.shape), len(src.shape)):
            axes.append(axis)
        nisa.tensor_reduce(dst=dst, op=nl.add, data=src, axis=tuple(axes))
    elif step.op == "add":
        nisa.tensor_tensor(dst=dst, data1=src, data2=_view(tiles, step.other), op=nl.add)
    elif step.op == "multiply_add":
        sums = _view(tiles, step.other)
        nisa.scalar_tensor_tensor(
            dst=dst, data=src, op0=nl.multiply, operand0=step.weight, op1=nl.add, operand1=sums
        )
    elif step.op == "multiply":
        weights = _view(tiles, step.other, taps_column)
        nisa.tensor_tensor(dst=dst, data1=src, data2=weights, op=nl.multiply)
    else:
        assert step.op == "select"
        is_tap = _view(tiles, step.other, taps_column, nl.uint32)
        nisa.tensor_copy_predicated(dst=dst, src=src, predicate=is_tap)


def _view(tiles: dict, operand: StepOperand, base: int = 0, dtype: object = None) -> nl.NkiTensor:
    tile = tiles[operand.tile]
    pattern = ap_pairs([[tile.shape[1], tiles["output"].shape[0]]], list(operand.pattern))
    return tile.ap(pattern=pattern, offset=base + operand.offset, dtype=dtype)
