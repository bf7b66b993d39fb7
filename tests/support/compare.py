"""Comparisons with a reference: exact for selected values, a tolerance by dtype for sums."""

import numpy as np


def _assert_same_kind(got, want):
    assert got.shape == want.shape, f"shape {got.shape}, expected {want.shape}"
    assert got.dtype == want.dtype, f"dtype {got.dtype}, expected {want.dtype}"


def _assert_none(wrong, got, want, rule):
    if wrong.any():
        first = tuple(int(i) for i in np.unravel_index(wrong.argmax(), wrong.shape))
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} values are not {rule}; "
            f"the first, at {first}, is {got[first]!r} for {want[first]!r}"
        )


def _differs(got, want):
    return (got != want) & ~(np.isnan(got) & np.isnan(want))


def assert_exact(got, want):
    """Equal shape, dtype and values. Any NaN equals any other, and -0 equals +0."""
    _assert_same_kind(got, want)
    with np.errstate(invalid="ignore"):
        _assert_none(_differs(got, want), got, want, "equal")


def assert_same_bits(got, want):
    _assert_same_kind(got, want)
    bits = f"u{got.itemsize}"
    _assert_none(got.view(bits) != want.view(bits), got, want, "the same bits")


def tolerance(dtype, longest_axis):
    """The error allowed in a float sum, as a share of the size of the inputs that it reads.

    PyTorch's own float32 coordinates move a result by the term that grows with the axis.
    """
    float32 = 1e-5 + 2.4e-7 * longest_axis
    return {"float32": float32, "float16": 2**-9, "bfloat16": 2**-6}[np.dtype(dtype).name]


def assert_close(got, want, longest_axis, reads=None):
    """Within `tolerance`, or one level in uint8. Values that are not finite must be equal.

    `reads` is the size of each result's inputs. By default the largest result stands for it, which
    holds ordinary data, whose terms do not cancel, closer than the docs promise.
    """
    _assert_same_kind(got, want)
    dtype = want.dtype
    got, want = got.astype(np.float32), want.astype(np.float32)
    if reads is None:
        reads = float(abs(want).max(initial=0, where=np.isfinite(want)))
    allowed = 1 if dtype == np.uint8 else tolerance(dtype, longest_axis) * reads
    with np.errstate(invalid="ignore", over="ignore"):
        wrong = ~((abs(got - want) <= allowed) & np.isfinite(want)) & _differs(got, want)
    _assert_none(wrong, got, want, f"within {np.max(allowed, initial=0):.3g}")
