"""The geometry of a pooling window along one axis."""

from typing import NamedTuple


class Window(NamedTuple):
    """Window `i` holds the positions `i * stride - low + q * dilation`, `0 <= q < size`.

    Only those in `[0, in_len)` are real; `low` and `high` are the padding on either side.
    """

    in_len: int
    out_len: int
    size: int
    stride: int
    low: int
    high: int
    dilation: int

    @classmethod
    def slide(
        cls, in_len: int, size: int, stride: int, low: int, high: int, dilation: int, ceil: bool
    ) -> "Window":
        """Count the windows as PyTorch does. `out_len` is below 1 when none fits."""
        slack = in_len + low + high - dilation * (size - 1) - 1
        out_len = (-(-slack // stride) if ceil else slack // stride) + 1
        if ceil and (out_len - 1) * stride >= in_len + low:
            out_len -= 1
        return cls(in_len, out_len, size, stride, low, high, dilation)
